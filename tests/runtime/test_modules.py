"""Loaded code: its statics, its target, and its end."""

import gc
import pickle

import pytest

import tilery
from tilery import kernels as kernels_module
from tilery.compiler.target import TARGETS
from tilery.dialect.contract.targets import SHARED_KIB

COUNTER = """
static N: Global<i32, {[]}> = Global::new(10);
fn next() -> Tile<i32, {[1]}> {
    N.atomic_add(scalar_to_tile(1), ordering::Relaxed, scope::Device).0.reshape(shape![1])
}
#[cutile::entry] fn count<const C: i32>(z: &mut Tensor<i32, {[1]}>, n: i32) { z.store(next()); }
#[cutile::entry] fn other(z: &mut Tensor<i32, {[1]}>) { z.store(next()); }
"""


def test_a_static_has_one_copy_for_a_loaded_source(device, monkeypatch):
    monkeypatch.setattr(kernels_module, "MAX_VARIANTS", 1)
    loaded, z = tilery.loads(COUNTER), tilery.zeros([1], "i32", device)
    calls = [
        lambda: loaded.count(z, 1, C=0),
        lambda: loaded.count(z, 2, C=0),
        lambda: loaded.count(z, 2, C=1),
        lambda: loaded.other(z),
        lambda: loaded.other.with_options(warps=2)(z),
        lambda: loaded.other.compile(z)(z),
        lambda: tilery.autotune(loaded.other, warps=[1, 2])(z),
        lambda: loaded.count(z, 1, C=0),
    ]
    for expected, call in enumerate(calls, 10):
        call()
        assert z.item() == expected
        gc.collect(1)
        tilery.synchronize()
    for fresh in (tilery.loads(COUNTER).other, pickle.loads(pickle.dumps(loaded.other))):
        fresh(z)
        assert z.item() == 10


def test_a_static_has_a_copy_for_each_device(mock):
    other = tilery.loads(COUNTER).other
    for device in ("cuda:0", "cuda:1", "cpu"):
        other(z := tilery.zeros([1], "i32", device))
        assert z.item() == 10


def test_code_that_nothing_holds_is_unloaded(mock):
    z = tilery.zeros([1], "i32")
    for _ in range(3):
        tilery.loads(COUNTER).other(z)
        gc.collect()
    assert len(mock.modules) == 1
    tilery.synchronize()
    assert not mock.modules


def test_code_stays_while_it_runs_or_a_graph_holds_it(gpu, request):
    path, z, x = request.path.with_name("kernels.rs"), tilery.zeros([64]), tilery.ones([64])
    with tilery.capture() as graph:
        tilery.load(path).bump(z, 1.0, B=64)
    tilery.load(path).slow_copy(z, x, gpu.steps, stream=tilery.Stream())
    gc.collect()
    tilery.loads(COUNTER).other(tilery.zeros([1], "i32"))
    graph.replay()
    assert z.numpy().tolist() == [2] * 64


@pytest.mark.parametrize(
    ("major", "minor", "shared_kib", "arch"),
    [(8, 8, 99, "sm_86"), (10, 7, 227, "sm_103"), (10, 1, 99, "sm_89"), (13, 0, 99, "sm_121")],
)
def test_an_unlisted_gpu_runs_the_best_target_for_it(mock, kernels, major, minor, shared_kib, arch):
    mock.attributes |= {
        "COMPUTE_CAPABILITY_MAJOR": major,
        "COMPUTE_CAPABILITY_MINOR": minor,
        "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": shared_kib << 10,
    }
    kernels.bump(x := tilery.zeros([4]), 1.0, B=4)
    assert x.numpy()[0] == 1
    assert f".target {arch}".encode() in mock.images[-1]


def test_a_gpu_that_is_too_old(mock, kernels):
    mock.attributes["COMPUTE_CAPABILITY_MAJOR"] = 7
    with pytest.raises(tilery.DeviceError, match="is sm_70, but kernels need sm_80"):
        kernels.bump(tilery.zeros([4]), 1.0, B=4)


def test_the_runtime_and_the_compiler_know_the_same_gpus():
    assert {each.capability: each.shared_bytes >> 10 for each in TARGETS.values()} == SHARED_KIB
