"""Has cuTile Python compile a kernel to bytecode."""

import enum
import io
from collections.abc import Mapping, Set
from importlib import import_module
from typing import Any

from tilery.cutile.arguments import Array, ArrayList, Constant, Form, Group, Layout, Scalar
from tilery.dialect.contract.errors import ArgumentError, TileryError
from tilery.dialect.elements import Element
from tilery.runtime.dtypes import element_of

BYTECODE_VERSION = "13.5"

_DTYPE_NAMES = {"bool": "bool_", "tf32": "tfloat32", "f4e2m1fnx2": "float4_e2m1fn_x2"}


def cutile(module: str = "") -> Any:
    """`cuda.tile`, or one of its modules."""
    try:
        return import_module(f"cuda.tile.{module}".rstrip("."))
    except ModuleNotFoundError as error:
        advice = "install it with `pip install 'tilery[cutile]'`"
        raise TileryError(f"cuTile Python 1.9 or later is missing ({error}); {advice}") from None


def export(
    kernel: Any, name: str, form: Group, layouts: Mapping[str, Layout], separate: Set[str]
) -> bytes:
    """`layouts` gives that of each `Array` in the form, and `separate` the lists that overlap no
    other argument."""
    api = cutile("compilation")
    constraints = _Constraints(form, layouts, separate)
    parameters = [constraints.of(item) for item in form.items]
    signature = api.KernelSignature(parameters, api.CallingConvention.cutile_python_v3(), name)
    bytecode = io.BytesIO()
    api.export_kernel(
        kernel,
        [signature],
        bytecode,
        output_format="tileir_bytecode",
        bytecode_version=BYTECODE_VERSION,
    )
    return bytecode.getvalue()


def _dtype(element: Element) -> Any:
    found = getattr(cutile(), _DTYPE_NAMES.get(element.name, element.numpy), None)
    if found is None:
        raise ArgumentError(f"cuTile Python has no arrays of {element.name}")
    return found


def _constant(value: Any) -> Any:
    """Another library's dtype stands for cuTile's."""
    is_plain = isinstance(value, int | float | str | enum.Enum | cutile().DType | None)
    return value if is_plain else _dtype(element_of(value))


class _Constraints:
    """cuTile is told that any two arrays may overlap, so that it moves no access past another.

    Whether they do is found at launch, and the compiler here makes use of it. Of lists it knows
    only what the tokens say, so cuTile is told which are separate.
    """

    def __init__(self, form: Group, layouts: Mapping[str, Layout], separate: Set[str]) -> None:
        self._api, self._layouts, self._separate = cutile("compilation"), layouts, separate
        self._alias_groups = () if self._count_members(form) == 1 else ("arrays",)

    def _count_members(self, form: Form) -> int:
        """As cuTile does when it refuses a group of one: it does not look into dataclasses."""
        if isinstance(form, Group):
            return sum(map(self._count_members, form.items)) if form.kind is tuple else 0
        if isinstance(form, ArrayList):
            return form.name not in self._separate
        return isinstance(form, Array | Layout)

    def of(self, form: Form) -> Any:
        match form:
            case Constant(value=value):
                return self._api.ConstantConstraint(_constant(value))
            case Scalar(element):
                return self._api.ScalarConstraint(_dtype(element))
            case Array(name):
                return self._array(self._layouts[name])
            case Layout():
                return self._array(form)
            case ArrayList(name, layout):
                item = self._array(layout, is_separate=name in self._separate)
                return self._api.ListConstraint(item, alias_groups=(), elements_may_alias=True)
            case Group(kind, items) if kind is not tuple:
                return self._api.DataclassConstraint(kind, [self.of(item) for item in items])
        return self._api.TupleConstraint([self.of(item) for item in form.items])

    def _array(self, layout: Layout, is_separate: bool = False) -> Any:
        return self._api.ArrayConstraint(
            _dtype(layout.element),
            len(layout.shape),
            index_dtype=cutile().int64 if layout.is_wide else cutile().int32,
            stride_lower_bound_incl=0,
            alias_groups=() if is_separate else self._alias_groups,
            may_alias_internally=True,
            shape_constant=layout.shape,
            stride_constant=layout.strides,
            base_addr_divisible_by=layout.divisor,
            shape_divisible_by=layout.extent_divisors,
            stride_divisible_by=layout.stride_divisors,
        )
