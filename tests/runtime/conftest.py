"""`gpu` runs a test twice: against the mock driver, and on a real GPU if there is one."""

import gc
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import tilery
from support import mock_torch
from tilery import launcher
from tilery.runtime import devices, driver
from tilery.runtime.devices import default_device, has_gpu, load_driver

ROOT = Path(__file__).parents[2]
REAL = pytest.param("real_gpu", marks=pytest.mark.gpu)


def forget_driver():
    load_driver.cache_clear()
    has_gpu.cache_clear()
    default_device.cache_clear()


@pytest.fixture
def mock(monkeypatch):
    pytest.importorskip("cuda.bindings")
    from support.mock_driver import MockDriver

    api = MockDriver()
    with monkeypatch.context() as patch:
        patch.setattr(driver, "load_api", lambda: api)
        patch.setattr(devices, "_devices", {})
        forget_driver()
        yield api
    forget_driver()
    assert not api.crashes


@pytest.fixture
def real_gpu():
    if not tilery.has_gpu():
        pytest.skip("needs a GPU")
    yield
    tilery.synchronize()


@pytest.fixture(params=["mock", REAL])
def gpu(request):
    """`steps` makes `slow_copy` outlast what the host does next."""
    is_mock = request.getfixturevalue(request.param) is not None
    return SimpleNamespace(steps=2 if is_mock else 20_000_000, is_mock=is_mock)


@pytest.fixture(params=["cpu", "mock", REAL])
def device(request):
    if request.param == "cpu":
        return "cpu"
    request.getfixturevalue(request.param)
    return "cuda:0"


@pytest.fixture(params=["python", "native"])
def repeats(request, monkeypatch):
    """How many launches bring a kernel to the path under test."""
    for threshold in ("HOT_REPEATS", "WARM_REPEATS"):
        monkeypatch.setattr(launcher, threshold, 1 if request.param == "native" else 10**9)
    return 5


@pytest.fixture
def kernels():
    """Loaded anew for each test, since a kernel remembers the devices that it has run on."""
    return tilery.load(Path(__file__).with_name("kernels.rs"))


@pytest.fixture
def yardstick():
    return tilery.load(ROOT / "examples" / "yardstick.rs")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cuda_torch(real_gpu, torch):
    if not torch.cuda.is_available():
        pytest.skip("needs a build of PyTorch for CUDA")
    return torch


@pytest.fixture
def fake_torch(mock, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", mock_torch)
    return mock_torch


@pytest.fixture
def no_collector():
    """Memory must be freed by reference counts alone."""
    gc.disable()
    yield
    gc.enable()
