"""What a kernel may write is known to autograd, to `autotune` and to the read-only check."""

import numpy as np
import pytest

import tilery
from tilery import LaunchError
from tilery.runtime import dlpack
from tilery.runtime.arguments import Strided

WAYS_TO_WRITE = {
    "output": lambda k, z, x: k.add(z, x, x, B=4),
    "partition": lambda k, z, x: k.add(tilery.partition(z, [4]), x, x),
    "shared": lambda k, z, x: k.bump_shared(z, x, B=4, grid=1),
    "pointer": lambda k, z, x: k.fill(tilery.pointer(z), 4, 1.0, B=4, grid=1),
    "imported": lambda k, z, x: k.add(tilery.from_dlpack(z), tilery.from_dlpack(x), x, B=4),
}
each_way = pytest.mark.parametrize("write", WAYS_TO_WRITE.values(), ids=WAYS_TO_WRITE)


def check_versions(z, x, write, times):
    for _ in range(times):
        before = z._version
        write()
        assert z._version > before
    assert x._version == 0


@each_way
def test_each_launch_raises_the_version_of_what_it_writes(fake_torch, kernels, repeats, write):
    z, x = (fake_torch.Tensor(tilery.zeros([4])) for _ in range(2))
    check_versions(z, x, lambda: write(kernels, z, x), repeats)


@each_way
@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_autograd_sees_the_write(torch, kernels, repeats, write, where):
    x = torch.zeros(4, device=where)
    saved = torch.zeros(4, device=where, requires_grad=True).exp()
    check_versions(saved, x, lambda: write(kernels, saved, x), repeats)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.sum().backward()
    with torch.inference_mode():
        untracked = torch.zeros(4, device=where)
        for _ in range(repeats):
            write(kernels, untracked, x).sync()


def test_each_replay_raises_the_version(fake_torch, kernels):
    z, x = (fake_torch.Tensor(tilery.zeros([4])) for _ in range(2))
    with tilery.capture() as graph:
        kernels.add(z, x, x, B=4)
    check_versions(z, x, graph.replay, 2)


def test_the_manifest_names_what_is_written(kernels):
    assert kernels.add.compile(E="f32", B=4).manifest["writes"] == ["z"]
    assert kernels.bump_shared.compile(B=4).manifest["writes"] == ["x"]
    assert kernels.bump_listed.compile().manifest["writes"] is None


@pytest.mark.parametrize("way", ["shared", "pointer"])
def test_a_read_only_array_is_refused_only_if_it_may_be_written(device, kernels, repeats, way):
    z, x = tilery.zeros([4], device=device), tilery.ones([4], device=device)
    frozen = tilery.Tensor(Strided(x.address, x.element, x.shape, x.strides, True), x.storage)
    for _ in range(repeats):
        WAYS_TO_WRITE[way](kernels, z, frozen)
    with pytest.raises(LaunchError, match=r"may write through `\w+`, which is read-only"):
        WAYS_TO_WRITE[way](kernels, frozen, z)
    assert x.numpy().tolist() == [1] * 4


@pytest.mark.gpu
def test_a_pointer_to_a_jax_array_is_refused(kernels, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    x = pytest.importorskip("jax").numpy.zeros(4)
    with pytest.raises(LaunchError, match="read-only"):
        kernels.fill(tilery.pointer(x), 4, 1.0, B=4, grid=1)


def test_tuning_undoes_writes_through_a_shared_tensor(device, kernels):
    x, y = tilery.zeros([4], device=device), tilery.ones([4], device=device)
    tilery.autotune(kernels.bump_shared, B=[4, 8])(x, y, grid=1)
    assert x.numpy().tolist() == [1] * 4


def test_tuning_undoes_writes_past_the_view_of_a_pointer(gpu, kernels):
    whole = tilery.zeros([8])
    tilery.autotune(kernels.fill, B=[8, 16]).best(whole[:1].device_pointer(), 8, 1.0, grid=1)
    assert not whole.numpy().any()


def test_tuning_is_refused_if_the_writes_are_unknown(device, kernels):
    z = tilery.zeros([1], device=device)
    table = tilery.asarray(np.array([int(z.device_pointer())]), device)
    with pytest.raises(LaunchError, match="could not be undone"):
        tilery.autotune(kernels.bump_listed, warps=[1, 2])(table, grid=1)
    assert z.item() == 0


class Copier:
    """A DLPack producer that cannot share its memory."""

    def __init__(self, refuses):
        self.array, self.refuses = np.ones(4, np.float32), refuses
        self.__dlpack_device__ = self.array.__dlpack_device__

    def __dlpack__(self, *, max_version=None, copy=None):
        if copy is False and self.refuses:
            raise BufferError("cannot share")
        return self.array.__dlpack__(max_version=max_version, copy=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Copier(refuses=True),
        lambda: Copier(refuses=False),
        lambda: tilery.from_dlpack(Copier(refuses=True)),
        lambda: Copier(refuses=False).__dlpack__(max_version=(1, 0)),
    ],
)
def test_a_copy_made_for_export_is_an_input_only(kernels, make):
    z = np.zeros(4, np.float32)
    kernels.add(z, make(), make(), B=4)
    assert z.tolist() == [2] * 4
    for write in WAYS_TO_WRITE["output"], WAYS_TO_WRITE["shared"], WAYS_TO_WRITE["pointer"]:
        with pytest.raises(LaunchError, match="only a copy"):
            write(kernels, make(), z)


def test_an_export_says_whether_it_is_a_copy(device):
    x, version = tilery.ones([4], device=device), {"max_version": (1, 0)}
    assert not dlpack.is_copied(x.__dlpack__(**version))
    assert dlpack.is_copied(x.__dlpack__(copy=True, **version))
    assert dlpack.is_copied(x.__dlpack__(dl_device=(1, 0), **version)) == (device != "cpu")
    assert not tilery.from_dlpack(x.__dlpack__(copy=True, **version)).readonly
