"""Tile IR for tests: exported from cuTile Python's kernels, or put together op by op.

Importing this skips the test module if cuTile Python is not installed.
"""

import io
from contextlib import contextmanager
from importlib import import_module

import pytest

import tilery
from tilery.compilation import Source

ct = pytest.importorskip("cuda.tile")
api, bc = import_module("cuda.tile.compilation"), import_module("cuda.tile._bytecode")

VERSIONS = ["13.1", "13.2", "13.3", "13.4", "13.5"]


def array(dtype, rank, aligned=False, alias_groups=()):
    """If `aligned`, row-major with rows that start on 16 bytes."""
    facts = {
        "stride_constant": [None] * (rank - 1) + [1],
        "stride_divisible_by": [8] * (rank - 1) + [1],
        "shape_divisible_by": 16,
        "base_addr_divisible_by": 16,
    }
    return api.ArrayConstraint(
        dtype,
        rank,
        index_dtype=ct.int32,
        stride_lower_bound_incl=0,
        alias_groups=alias_groups,
        may_alias_internally=False,
        **(facts if aligned else {}),
    )


def exported(kernel, *constraints, version="13.5"):
    """One entry, named `entry`."""
    convention, file = api.CallingConvention.cutile_python_v1(), io.BytesIO()
    signatures = [api.KernelSignature(constraints, convention, "entry")]
    options = {"output_format": "tileir_bytecode", "bytecode_version": version}
    api.export_kernel(kernel, signatures, file, gpu_code="sm_90", **options)
    return file.getvalue()


def loaded(data):
    return tilery.Kernels([Source.from_bytes("test.tileirbc", bytes(data))])


def flat(*arguments):
    """What cuTile passes for each NumPy array: its address, its extents and its strides."""
    values = []
    for each in arguments:
        if hasattr(each, "strides"):
            values += [
                tilery.pointer(each),
                *each.shape,
                *(n // each.itemsize for n in each.strides),
            ]
        else:
            values.append(each)
    return values


class Assembly:
    """An entry that takes one pointer to `i32`, and whose ops all lie on line 7 of `made.py`."""

    def __init__(self, writer, code, out):
        self.writer, self.types, self.code, self.out = writer, writer.type_table, code, out

    def tile(self, *shape, of="I32"):
        return self.types.tile(self.types.simple(bc.SimpleType[of]), shape)

    def pointers(self, *shape):
        return self.types.tile(self.types.pointer(self.types.I32, bc.PtrAttr.Missing), shape)

    def op(self, name, *operands, **named):
        return getattr(bc, f"encode_{name}Op")(self.code, *operands, **named)

    def number(self, value):
        return self.op("Constant", self.tile(), (value % 2**32).to_bytes(4, "little"))

    def element(self, base, index):
        return self.op("Offset", self.pointers(), base, self.number(index))

    def load(self, pointer):
        weak = bc.MemoryOrderingSemantics.WEAK
        results = self.tile(), self.types.Token
        return self.op("LoadPtrTko", *results, pointer, None, None, None, weak, None, None)[0]

    def store(self, pointer, value):
        weak = bc.MemoryOrderingSemantics.WEAK
        self.op("StorePtrTko", self.types.Token, pointer, value, None, None, weak, None, None)


@contextmanager
def assembled(data):
    """Fills the bytearray with what the `with` block writes."""
    with bc.write_bytecode(1, data, bc.BytecodeVersion.V_13_5) as writer:
        types, nowhere = writer.type_table, bc.MISSING_DEBUG_ATTR_ID
        parameter = types.tile(types.pointer(types.I32, bc.PtrAttr.Missing), ())
        with writer.function("entry", [parameter], (), True, {}, nowhere) as (code, (out,)):
            with code.debug_attr(writer.debug_attr_table.loc(nowhere, "made.py", 7, 4)):
                yield Assembly(writer, code, out)
            bc.encode_ReturnOp(code, ())
