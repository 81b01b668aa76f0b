"""What only the real driver shows of the generated C, which is called here as a shared library."""

import ctypes
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tilery
from tilery.cli import main
from tilery.runtime.devices import get_device

pytestmark = pytest.mark.gpu

HERE = Path(__file__).parent
PROJECT = f"""
[[kernel]]
file = "{HERE}/kernels.rs"
entry = "positive"
[[kernel]]
file = "{HERE}/kernels.rs"
entry = "ticket"
[[kernel]]
file = "{HERE}/../../../examples/yardstick.rs"
entry = "gemm"
generics = {{ E = "f16", BM = 64, BN = 64, BK = 64 }}
"""


class Status(ctypes.Structure):
    _fields_ = (("error", ctypes.c_int), ("result", ctypes.c_int), ("message", ctypes.c_char_p))


def as_struct(tensor):
    words = (tensor.address, *tensor.shape, *tensor.strides)

    class Struct(ctypes.Structure):
        _fields_ = [(f"word{k}", ctypes.c_int64) for k in range(len(words))]

    return Struct(*words)


@pytest.fixture(scope="module")
def call(tmp_path_factory):
    """Calls a function of the library, and returns its message."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    folder, gpu = tmp_path_factory.mktemp("library"), get_device(0)
    (folder / "tilery.toml").write_text(f'arch = "{gpu.arch}"\n{PROJECT}')
    assert main(["build", str(folder / "tilery.toml"), "-o", str(folder), "-j", "1"]) == 0
    command = "cc -shared -fPIC kernels.c -l:libcuda.so.1 -o kernels.so"
    subprocess.run(command.split(), cwd=folder, check=True)
    library = ctypes.CDLL(folder / "kernels.so")

    def call_function(name, *tensors, stream=0):
        function = library[name]
        function.restype = Status
        with gpu.active():
            return function(ctypes.c_void_p(stream), *map(as_struct, tensors)).message.decode()

    return call_function


def on_gpu(array):
    tensor = tilery.asarray(array, device="cuda")
    tilery.synchronize()
    return tensor


def test_variants_load_during_a_capture_and_share_their_statics(call):
    dense, spaced = on_gpu(np.zeros(4, np.int32)), on_gpu(np.zeros(8, np.int32))[::2]
    with get_device(0).active() as cuda:
        stream = cuda.cuStreamCreate(0)
        cuda.cuStreamBeginCapture(stream, cuda.api.CUstreamCaptureMode(0))
        assert [call("ticket", each, stream=int(stream)) for each in (dense, spaced)] == ["", ""]
        graph = cuda.cuGraphInstantiate(cuda.cuStreamEndCapture(stream), 0)
        for _ in range(2):
            cuda.cuGraphLaunch(graph, stream)
    assert not call("kernels_synchronize", stream=int(stream))
    assert (dense.numpy()[0], spaced.numpy()[0]) == (12, 13)


def test_every_variant_of_a_product_from_threads_at_once(call):
    rng = np.random.default_rng(0)
    shapes = [(128, 256, 4096), (77, 72, 40), (65, 67, 69), (1, 64, 64)]
    pairs = [
        [rng.integers(-1, 2, shape).astype(np.float16) for shape in ((m, k), (k, n))]
        for m, n, k in shapes
    ]
    calls = [
        [on_gpu(np.zeros((len(a), b.shape[1]), a.dtype)), *map(on_gpu, (a, b))] for a, b in pairs
    ]
    with ThreadPoolExecutor(len(calls)) as pool:
        assert not any(pool.map(lambda tensors: call("gemm", *tensors), calls))
    assert not call("kernels_synchronize")
    for (a, b), (c, _, _) in zip(pairs, calls):
        np.testing.assert_array_equal(c.numpy(), a.astype(np.float32) @ b.astype(np.float32))


def test_a_failed_check_is_reported_and_the_context_lives_on(call):
    good, bad = on_gpu(np.ones(4096, np.float32)), on_gpu(-np.ones(4096, np.float32))
    assert not call("positive", bad)
    assert call("kernels_synchronize").endswith('a "%s" element')
    assert not call("positive", good) and not call("kernels_synchronize")
