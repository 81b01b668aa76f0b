"""Other libraries' current streams, and their graph captures."""

import gc
import sys
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import pytest

import tilery
from support import mock_cupy


@pytest.fixture(params=["fake_torch", pytest.param("cuda_torch", marks=pytest.mark.gpu)])
def torch_graph(request):
    """Makes a context manager that captures as `torch.cuda.graph` does."""
    torch = request.getfixturevalue(request.param)

    @contextmanager
    def real():
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            yield SimpleNamespace(replay=graph.replay, destroy=graph.reset)

    @contextmanager
    def fake():
        mock, side, graph = request.getfixturevalue("mock"), tilery.Stream(), SimpleNamespace()
        tilery.synchronize()
        mock.cuStreamBeginCapture(side.handle, 0)
        with torch.stream(side):
            yield graph
        _, handle = mock.cuStreamEndCapture(side.handle)
        graph.replay = partial(mock.cuGraphLaunch, handle, 0)
        graph.destroy = partial(mock.cuGraphDestroy, handle)

    return fake if request.param == "fake_torch" else real


@pytest.mark.parametrize("stream", [lambda: None, tilery.Stream], ids=["default", "given"])
@pytest.mark.parametrize("warm_up", [0, 5])
def test_launches_on_our_tensors_are_captured(torch_graph, kernels, repeats, warm_up, stream):
    z, stream = tilery.zeros([4]), stream()
    for _ in range(warm_up):
        kernels.bump(z, 0.0, B=4, stream=stream)
    with torch_graph() as graph:
        kernels.bump(z, 1.0, B=4, stream=stream)
    assert z.numpy()[0] == 0
    for _ in range(10):
        graph.replay()
    assert z.numpy()[0] == 10


def test_the_graph_keeps_temporaries_and_code_until_it_is_destroyed(torch_graph, request):
    z, x = tilery.zeros([4]), tilery.ones([4])
    with torch_graph() as graph:
        twos = tilery.full([4], 2.0)
        tilery.load(request.path.with_name("kernels.rs")).add(z, x, twos, B=4)
        address, gpu = twos.address, twos.storage.stream.gpu
        del twos
    gc.collect()
    tilery.synchronize()
    others = [tilery.full([4], 100.0) for _ in range(9)]
    graph.replay()
    assert z.numpy()[0] == 3
    assert address not in [other.address for other in others]
    loaded = len(gpu.modules)
    graph.destroy()
    for _ in range(1000):  # the driver tells us from a thread of its own
        tilery.synchronize()
        if len(gpu.modules) < loaded:
            break
    assert len(gpu.modules) < loaded


def test_what_cannot_be_captured_is_refused(torch_graph, kernels):
    z = tilery.zeros([4])
    with tilery.capture() as ours:
        kernels.bump(z, 1.0, B=4)
    with torch_graph():
        kernels.bump(z, 1.0, B=4)
        for action in (z.numpy, z.copy, ours.replay, lambda: tilery.arange(4)):
            with pytest.raises(tilery.LaunchError, match="while a graph is being captured"):
                action()


def test_a_failure_in_the_graph_is_raised(torch_graph, kernels):
    z, x = tilery.zeros([4]), tilery.full([4], -1.0)
    with torch_graph() as graph:
        kernels.positive(z, x, B=4)
    graph.replay()
    with pytest.raises(tilery.KernelError, match="negative"):
        z.numpy()


def test_cupys_arrays_use_its_current_stream(mock, kernels, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", mock_cupy)
    x, side = mock_cupy.ndarray(tilery.zeros([4])), tilery.Stream()
    with mock_cupy.stream(side.handle):
        kernels.bump(x, 1.0, B=4)
        kernels.fill(tilery.pointer(x), 4, 1.0, B=4, grid=1)
    assert mock.launched_on == [(0, side.handle)] * 2


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["side", "per thread"])
def test_cupy_reads_what_was_just_launched(real_gpu, kernels, kind):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) if kind == "side" else cupy.cuda.Stream.ptds:
        z = cupy.zeros(64, "f4")
        for value in range(20):
            x = cupy.array([value] * 64, "f4")
            kernels.slow_copy(z, x, 1_000_000)
            assert z.get()[0] == value


@pytest.mark.gpu
def test_cupys_capture(real_gpu, kernels):
    cupy = pytest.importorskip("cupy")
    ours, theirs = tilery.zeros([4]), cupy.zeros(4, "f4")
    kernels.bump(ours, 0.0, B=4).sync()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        kernels.bump(ours, 1.0, B=4)
        kernels.bump(theirs, 1.0, B=4)
        graph = stream.end_capture()
    for _ in range(3):
        graph.launch()
    assert (ours.numpy()[0], theirs.get()[0]) == (3, 3)
