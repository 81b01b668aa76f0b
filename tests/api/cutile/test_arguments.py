"""What `from_cutile` takes, and which arguments share code."""

import dataclasses
import enum
import math
import pickle
from typing import Annotated

import numpy as np
import pytest

import tilery

ct = pytest.importorskip("cuda.tile")


@ct.kernel
def fill(out, value: ct.Constant, scale=1):
    ct.store(out, (0,), ct.full((1,), value, out.dtype) * scale)


def filled(value, *more, dtype=np.float32, **named):
    out = np.zeros(1, dtype)
    tilery.from_cutile(fill)(out, value, *more, grid=1, **named)
    return out[0]


def test_constants_that_compare_equal_are_told_apart():
    values = [filled(value, 1) for value in (0.0, -0.0, 0.0, 2, math.nan, 2)]
    assert [str(value) for value in values] == ["0.0", "-0.0", "0.0", "2.0", "nan", "2.0"]


def test_keywords_defaults_and_other_types():
    assert [filled(3), filled(3, scale=2), filled(3, 0.5)] == [3, 6, 1.5]
    assert [filled(3, True, dtype=np.int64), filled(3, 2, dtype=np.int64)] == [3, 6]


def test_a_numpy_float64_is_passed_as_any_float_is():
    assert filled(3, 1 / np.sqrt(16)) == 0.75
    assert filled(1, np.float64(0.1), dtype=np.float64) == float(np.float32(0.1))


class Mode(enum.Enum):
    FIRST = 0
    SECOND = 1


@dataclasses.dataclass(frozen=True)
class Pair:
    first: object
    second: object


@ct.kernel
def nested(out, pair, sizes: tuple[ct.Constant[int], int], mode, dtype, nothing):
    source = pair.first if mode == Mode.FIRST else pair.second[0]
    tile = ct.load(source, (0,), (sizes[0],)).astype(dtype) + sizes[1] + pair.second[1]
    ct.store(out, (0,), tile.astype(out.dtype) if nothing is None else tile)


def test_tuples_dataclasses_and_implicit_constants():
    fast, out = tilery.from_cutile(nested), np.zeros(2, np.float32)
    pair = Pair(np.array([1.5, 2.5], np.float32), (np.array([7.5, 8.5], np.float32), 100))
    fast(out, pair, (2, 10), Mode.FIRST, ct.float32, None, grid=1)
    assert out.tolist() == [111.5, 112.5]
    fast(out, pair, (2, 20), Mode.SECOND, np.int32, None, grid=1)
    assert out.tolist() == [127, 128]


@ct.kernel
def add_up(arrays, out):
    total = ct.zeros((4,), ct.int32)
    for k in range(len(arrays)):
        total += ct.load(arrays[k], (0,), (4,), padding_mode=ct.PaddingMode.ZERO)
    ct.store(out, (0,), total)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_list_of_arrays(device):
    arrays = [tilery.arange(n, device=device) for n in (4, 3, 2)]
    out = tilery.zeros([4], "i32", device)
    tilery.from_cutile(add_up)(arrays, out, grid=1)
    assert out.numpy().tolist() == [0, 3, 4, 3]


@ct.kernel
def clear_first(arrays):
    ct.store(arrays[0], (0,), ct.zeros((4,), ct.float32))


def test_autograd_sees_a_write_to_an_array_in_a_list():
    torch = pytest.importorskip("torch")
    saved = torch.zeros(4, requires_grad=True).exp()
    tilery.from_cutile(clear_first)([saved], grid=1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.sum().backward()


Static = Annotated[ct.Array, ct.ArrayAnnotation(static_shape_dims=(-1,), static_stride_dims=(0,))]


@ct.kernel
def second_row(x: Static, out):
    ct.store(out, (0, 0), ct.load(x, (1, 0), (1, x.shape[1])))


def test_static_extents_and_strides_select_the_code():
    fast, whole = tilery.from_cutile(second_row), np.arange(32).reshape(4, 8)
    out = np.zeros((1, 4), np.int64)
    for x in (whole[:, :2], whole[:, :4], whole[::2, :4]):
        fast(x, out, grid=1)
        assert out[0, : x.shape[1]].tolist() == x[1].tolist()
    with pytest.raises(tilery.LaunchError, match="static stride of 8"):
        fast.compile(whole[:2, :4], out, arch="sm_80")(whole[::2, :4], out, grid=1)


def test_a_compiled_kernel_keeps_its_constants():
    out = np.zeros(1, np.float32)
    compiled = tilery.from_cutile(fill).with_options(warps=2).compile(out, 3, 1, arch="sm_90a")
    assert compiled.manifest["threads"] == 64
    assert "ct.store(out, (0,)" in compiled.explain()
    compiled(out, 3, 5, grid=1)
    assert out[0] == 15
    pickle.loads(pickle.dumps(compiled))(out, 7, grid=1)
    assert out[0] == 21
    with pytest.raises(tilery.LaunchError, match="compiled for other constants"):
        compiled(out, 4, 5, grid=1)


VECTOR = np.zeros(4, np.int32)


@pytest.mark.parametrize(
    "kernel, args, problem",
    [
        (fill, (VECTOR,), "missing a required argument: 'value'"),
        (fill, (VECTOR, VECTOR), "`value`: a constant cannot be ndarray"),
        (fill, (VECTOR, 1, 2**31), "`scale`: 2147483648"),
        (fill, (VECTOR[::-1], 1), "`out`: cuTile takes no negative strides"),
        (fill, ({}, 1), "`out`: expected an array, found dict"),
        (add_up, ([], VECTOR), "`arrays`: expected arrays that agree"),
        (add_up, ([VECTOR, VECTOR[None]], VECTOR), "`arrays`: expected arrays that agree"),
        (nested, (VECTOR, 1, (1,), 1, 1, 1), "`sizes`: expected a tuple of 2 items"),
    ],
)
def test_wrong_arguments(kernel, args, problem):
    with pytest.raises(tilery.LaunchError, match=problem):
        tilery.from_cutile(kernel)(*args, grid=1)


def test_only_kernels_are_taken():
    assert tilery.from_cutile(fill) is tilery.from_cutile(fill)
    with pytest.raises(tilery.LaunchError, match=r"expected a function marked `@ct\.kernel`"):
        tilery.from_cutile(filled)
