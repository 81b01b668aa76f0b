"""PyTorch, CuPy and JAX themselves. Each test skips where its library is not installed."""

import numpy as np
import pytest

import tilery


@pytest.mark.parametrize("where", ["cpu", "cuda"])
def test_torch_views_types_and_parameters(torch, kernels, repeats, where):
    if where == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    x = torch.nn.Parameter(torch.randn(6, 9, dtype=torch.bfloat16, device=where))
    z = torch.zeros(8, 5, dtype=torch.bfloat16, device=where)
    for view in [x[1:, 1:].T] * repeats + [x[:5, :8].T, x[0, :5].expand(8, 5)]:
        kernels.copy(tilery.partition(z, [4, 4]), view)
        assert torch.equal(z, view)
    for wrong in (z.to_sparse(), z.to("meta"), z.to(torch.complex64), torch._neg_view(z.T)):
        with pytest.raises(tilery.LaunchError, match="`x`"):
            kernels.copy(z, wrong, S=(4, 4))
    ours = tilery.ones([3, 2], torch.float8_e5m2, z.device).T
    theirs = torch.from_dlpack(ours)
    assert (theirs.data_ptr(), theirs.stride()) == (ours.address, ours.strides)
    assert (theirs.dtype, theirs.float().sum().item()) == (torch.float8_e5m2, 6)
    assert tilery.from_dlpack(x).address == x.data_ptr()


def test_the_imaginary_part_of_a_conjugate_is_refused(cuda_torch, kernels, repeats):
    numbers = cuda_torch.full([8], 1 + 2j, device="cuda")
    z = cuda_torch.zeros(8, device="cuda")
    for _ in range(repeats):
        kernels.add(z, numbers.real, numbers.imag, B=8)
    with pytest.raises(tilery.LaunchError, match="`y`: the tensor is lazily negated"):
        kernels.add(z, numbers.real, numbers.conj().imag, B=8)
    assert z.tolist() == [3] * 8


def test_a_dense_negated_view_is_refused_after_its_twin(cuda_torch, kernels, repeats):
    z, x = cuda_torch.zeros(8, device="cuda"), cuda_torch.ones(8, device="cuda")
    for _ in range(repeats):
        kernels.add(z, x, x, B=8)
    with pytest.raises(tilery.LaunchError, match="`y`: the tensor is lazily negated"):
        kernels.add(z, x, cuda_torch._neg_view(x), B=8)


def test_torchs_current_stream(cuda_torch, kernels, repeats):
    torch = cuda_torch
    x, side = torch.zeros(64, device="cuda"), torch.cuda.Stream()
    for _ in range(repeats):
        kernels.bump(x, 1.0, B=64)
    torch.cuda.synchronize()
    for stream in [None] * repeats + [tilery.Stream(), side, torch.cuda.Stream()]:
        with torch.cuda.stream(side):
            torch.cuda._sleep(20_000_000)
            x.fill_(5)
            kernels.bump(x, 1.0, B=64, stream=stream).sync()
            assert x[0].item() == 6


@pytest.mark.parametrize("warm_up", [0, 5])
def test_torchs_graphs(cuda_torch, kernels, repeats, warm_up):
    torch = cuda_torch
    x, ours = torch.zeros(8, device="cuda"), tilery.zeros([8])
    for _ in range(warm_up):
        kernels.bump(x, 0.0, B=8)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(repeats):
            kernels.bump(x, 1.0, B=8)
        kernels.add(ours, x, x, B=8)
    for _ in range(3):
        graph.replay()
    assert (x[0].item(), ours.numpy()[0]) == (3 * repeats, 6 * repeats)


def test_our_graph_over_torch_tensors(cuda_torch, kernels):
    x = cuda_torch.zeros(8, device="cuda")
    with tilery.capture() as graph:
        kernels.bump(x, 1.0, B=8)
    graph.replay()
    graph.replay()
    assert x[0].item() == 2


def test_cupy(real_gpu, kernels):
    cupy = pytest.importorskip("cupy")
    x = cupy.asarray(np.arange(12, dtype=np.float32).reshape(3, 4))
    z = cupy.zeros((4, 3), np.float32)
    for stream in (None, cupy.cuda.Stream(non_blocking=True)):
        kernels.copy(z, x[::-1].T, S=(4, 4), stream=stream).sync()
        np.testing.assert_array_equal(z.get(), x.get()[::-1].T)
    ours = tilery.arange(6)[::2]
    assert cupy.asarray(ours).tolist() == cupy.from_dlpack(ours).tolist() == [0, 2, 4]


def test_jax_arrays_are_inputs_only(kernels, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    x = jax.numpy.asarray(np.arange(8, dtype=np.float32))
    z = tilery.zeros([8], device=tilery.from_dlpack(x).device)
    kernels.add(z, x, x, B=8)
    assert z.numpy()[7] == 14
    with pytest.raises(tilery.LaunchError, match="read-only"):
        kernels.bump(x, 1.0, B=8)
