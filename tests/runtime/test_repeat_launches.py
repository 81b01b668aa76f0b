"""A shortcut, in Python or native code, must do just what the first launch would."""

import sys

import numpy as np
import pytest

import tilery
from support import mock_torch
from tilery import LaunchError
from tilery.runtime import dispatch


def warm(repeats, call):
    for _ in range(repeats):
        call()


def test_new_addresses_are_used(gpu, kernels, repeats):
    for n in range(repeats + 2):
        z, x = tilery.zeros([8]), tilery.full([8], float(n))
        kernels.add(z.partition([8]), x, x)
        assert z.numpy().tolist() == [2 * n] * 8


@pytest.mark.parametrize(
    ("dtype", "amounts", "too_large"),
    [
        ("u8", [1, 17, 33], 257),
        ("i16", [-15, 1, -31], 2**15 + 1),
        ("u32", [2**31 + 1, 2**31 + 17], 2**32 + 1),
        ("i64", [2**40, -(2**41)], 2**63),
        ("u64", [2**40, 2**63], -(2**40)),
        ("f32", [0.5, -2.25, 16, 32], 1e39),
        ("f64", [0.1, 1e300, 16, 32], 2**1024),
        ("bool", [True, False], 2),
        ("bf16", [1.0, 2.0], 1e39),
        ("f16", [1.0, -0.5], 65520.0),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_scalars_are_passed_and_range_checked(gpu, kernels, repeats, dtype, amounts, too_large):
    x = tilery.zeros([4], dtype)
    for amount in amounts:
        warm(repeats - 1, lambda: kernels.fill(x.device_pointer(), 4, amount, B=4, grid=1))  # noqa: B023
        assert x.numpy()[3] == amount
    with pytest.raises(LaunchError, match=r"`value`: .* is outside"):
        kernels.fill(x.device_pointer(), 4, too_large, B=4, grid=1)


def test_overlap_is_checked_again(gpu, kernels, repeats):
    both, x = tilery.ones([32]), tilery.ones([16])
    warm(repeats, lambda: kernels.add(both[:16], both[16:], x, B=16))
    with pytest.raises(LaunchError, match="`z` shares memory with `x`"):
        kernels.add(both[:16], both[12:28], x, B=16)
    wide = tilery.ones([2, 16])
    warm(repeats, lambda: kernels.copy(wide[:, :8], wide[:, 8:], S=(2, 8)))
    with pytest.raises(LaunchError, match="`z` shares memory with `x`"):
        kernels.copy(wide[:, :8], wide[:, 4:12], S=(2, 8))


def test_checks_on_scalars_run_again(gpu, kernels, repeats):
    z, x = tilery.zeros([4]), tilery.arange(80, "f32")
    warm(repeats, lambda: kernels.pick(z, x, 1))
    kernels.pick(z, x, 17)
    with pytest.raises(LaunchError, match="`index` is 33"):
        kernels.pick(z, x, 33)
    assert z.numpy()[0] == 68


def test_keywords_are_part_of_the_key(gpu, kernels, repeats):
    x = tilery.zeros([16])
    warm(repeats, lambda: kernels.fill(x.device_pointer(), 16, 1.0, B=4, grid=(1,)))
    kernels.fill(x.device_pointer(), 16, 2.0, B=4, grid=[3])
    kernels.fill(x.device_pointer(), 16, 3.0, B=4, grid=(2,))
    kernels.fill(x.device_pointer(), 16, 4.0, B=2, grid=(1,))
    assert x.numpy().tolist() == [4] * 2 + [3] * 6 + [2] * 4 + [0] * 4


class Mutable:
    """Hashed by identity, like a tensor of rank 0."""

    def __init__(self, value):
        self.value = self.cuda_stream = value

    def __index__(self):
        return self.value


@pytest.mark.parametrize(
    "launch",
    [
        lambda k, x, n: k.fill(x.device_pointer(), 16, 1.0, B=4, grid=n),
        lambda k, x, n: k.fill(x.device_pointer(), 16, 1.0, B=4, grid=(n, 1)),
        lambda k, x, n: k.fill(x.device_pointer(), 16, 1.0, B=n, grid=4),
        lambda k, x, n: k.add(
            x.partition([n]).prefix(), ones := tilery.full([16], 0.5), ones, grid=4
        ),
    ],
)
def test_a_mutable_keyword_or_tile_is_read_each_time(gpu, kernels, repeats, launch):
    x, number = tilery.zeros([16]), Mutable(2)
    warm(repeats, lambda: launch(kernels, x, number))
    assert x.numpy().sum() == 8
    number.value = 4
    launch(kernels, x, number)
    assert x.numpy().sum() == 16


def test_a_mutable_stream_is_read_each_time(mock, kernels, repeats):
    x, side, stream = tilery.zeros([4]), tilery.Stream(), Mutable(0)
    warm(repeats, lambda: kernels.bump(x, 1.0, B=4, stream=stream))
    stream.cuda_stream = side.handle
    kernels.bump(x, 1.0, B=4, stream=stream)
    assert mock.launched_on[-1] == (0, side.handle)
    assert x.numpy()[0] == repeats + 1


def test_tensor_maps_are_addressed_again(gpu, yardstick, repeats):
    c, b = tilery.zeros([64, 64], "f16"), tilery.asarray(np.eye(64), dtype="f16")
    tiles = {"BM": 64, "BN": 64, "BK": 64}
    kept = [tilery.full([64, 64], float(n), "f16") for n in range(repeats)]
    for n, a in enumerate(kept):
        yardstick.gemm(c, a, b, **tiles)
        assert (c.numpy() == n).all()
    arguments = yardstick.gemm.compile(c, a, b, **tiles).manifest["arguments"]
    if c.storage.stream.gpu.arch == "sm_90a":
        assert any(argument["type"] == "tensor_map" for argument in arguments)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_dependent_launch_is_asked_for_where_the_code_waits(mock, kernels, repeats, arch):
    x = tilery.zeros([4])
    compiled = kernels.bump.compile(x, 1.0, B=4, arch=arch)
    warm(repeats, lambda: compiled(x, 1.0))
    wanted = [("CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION", 1)]
    assert mock.attributes_given == wanted * ("griddepcontrol.wait" in compiled.ptx)


def test_hot_launches_leave_python(mock, kernels, monkeypatch):
    monkeypatch.setattr("tilery.launcher.HOT_REPEATS", 2)
    monkeypatch.setattr("tilery.launcher.WARM_REPEATS", 2)
    mock.runs_kernels = False
    x = tilery.zeros([4])
    warm(5, lambda: kernels.bump(x, 1.0, B=4))
    monkeypatch.setattr(kernels.bump.dispatcher, "launch", None)
    counts = [sys.getrefcount(each) for each in (x.key, x, kernels.bump(x, 1.0, B=4))]
    warm(100, lambda: kernels.bump(x, 2.0, B=4))
    assert counts == [sys.getrefcount(each) for each in (x.key, x, kernels.bump(x, 1.0, B=4))]
    assert len(mock.launched_on) == 107


def test_torch_tensors_use_torchs_current_stream(mock, kernels, repeats, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", mock_torch)
    ours, side, other = tilery.zeros([8]), tilery.Stream(), tilery.Stream()
    x = mock_torch.Tensor(ours)
    warm(repeats, lambda: kernels.bump(x, 1.0, B=8))
    tilery.synchronize()
    with mock_torch.stream(side):
        warm(repeats, lambda: kernels.bump(x, 1.0, B=8))
        kernels.bump(x, 1.0, B=8, stream=other).sync()
    streams = [stream for _, stream in mock.launched_on]
    assert streams == [0] * repeats + [side.handle] * repeats + [other.handle]
    assert ours.numpy()[0] == 2 * repeats + 1
    for view in (ours[1:], ours[::2], ours[:4]):
        before = ours.numpy().sum()
        kernels.bump(mock_torch.Tensor(view), 1.0, B=8)
        assert ours.numpy().sum() == before + view.size


@pytest.mark.parametrize("step", [1, 2])
def test_a_lazily_negated_view_is_refused_after_its_twin(mock, kernels, repeats, monkeypatch, step):
    monkeypatch.setitem(sys.modules, "torch", mock_torch)
    ours = tilery.zeros([16])[::step]
    plain, negated = mock_torch.Tensor(ours), mock_torch.Tensor(ours)
    negated.is_negated = True
    warm(repeats, lambda: kernels.bump(plain, 1.0, B=8))
    with pytest.raises(LaunchError, match="`x`: the tensor is lazily negated"):
        kernels.bump(negated, 1.0, B=8)
    assert ours.numpy()[0] == repeats


def test_tables_of_plans_are_bounded():
    table = {}
    for key in range(10):
        dispatch.remember(table, key, key, limit=3)
    assert list(table) == [7, 8, 9]
