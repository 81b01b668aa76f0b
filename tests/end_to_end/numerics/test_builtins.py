"""Every case of the table, on each backend and for each target."""

import pytest

from end_to_end.numerics import kernels
from end_to_end.numerics.reference import ALL_FLOATS, FLOATS, INTEGERS, TYPES
from support import Interpreter


@pytest.mark.parametrize("name", TYPES)
def test_tiles(backend, name):
    kernels.on_tiles(name).check(backend)


@pytest.mark.parametrize("name", [*FLOATS, *INTEGERS, "bool"])
def test_scalars(backend, name):
    kernels.on_scalars(name).check(backend)


@pytest.mark.parametrize("name", TYPES)
def test_literals(backend, name):
    kernels.on_literals(name).check(backend)


@pytest.mark.parametrize("name", ALL_FLOATS)
def test_the_oldest_target_does_in_software_what_it_has_no_instruction_for(backend, name):
    if not isinstance(backend, Interpreter):
        kernels.on_tiles(name).check(backend, arch="sm_80")


# Each integer width and each signedness, but not every pairing: compiling is most of the time.
@pytest.mark.parametrize("arch", ["sm_80", "sm_89", "sm_90a", "sm_100", "sm_120"])
@pytest.mark.parametrize("name", [*ALL_FLOATS, "bool", "i4", "i8", "u16", "i32", "u64"])
def test_ptxas_assembles_every_op(name, arch):
    batch = kernels.on_tiles(name)
    compiled = batch.kernel.compile(*batch.outputs(), *batch.inputs, arch=arch)
    assert compiled.cubin.startswith(b"\x7fELF")
