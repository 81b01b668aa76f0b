"""The CUDA driver, with every failure turned into a `DeviceError` that says what to do."""

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from tilery.dialect.contract.errors import DeviceError
from tilery.dialect.contract.targets import DEFAULT_ARCH, best_arch

OLDEST_VERSION = 13000
"""CUDA 13.0, which can load what our `ptxas` assembles."""

_ENTRY_POINT_VERSION = 12000
"""The CUDA version whose signatures `EntryPoints` assumes."""

_USE_THE_CPU = 'pass NumPy arrays or `device="cpu"` to run on the CPU instead'
_UPDATE = "install NVIDIA driver 580 or later (CUDA 13)"
_RESTART = "the CUDA context is lost, so restart the process"
_UNSAFE = f"a kernel used a bad pointer, which takes unsafe code; {_RESTART}"
_ADVICE = {
    "NO_DEVICE": f"no GPU is visible; see `nvidia-smi` and CUDA_VISIBLE_DEVICES, or {_USE_THE_CPU}",
    "STUB_LIBRARY": "libcuda is the toolkit's stub; take its folder out of LD_LIBRARY_PATH",
    "SYSTEM_DRIVER_MISMATCH": "libcuda and the kernel module differ; reboot after a driver update",
    "NOT_INITIALIZED": "if this process was forked from one that used CUDA, use `spawn` instead",
    "UNSUPPORTED_PTX_VERSION": f"the driver is too old; {_UPDATE}",
    "OUT_OF_MEMORY": "the GPU is out of memory; free some tensors or use smaller ones",
    "ILLEGAL_ADDRESS": _UNSAFE,
    "MISALIGNED_ADDRESS": _UNSAFE,
    "LAUNCH_FAILED": _RESTART,
    "STREAM_CAPTURE_UNSUPPORTED": "nothing can wait for the GPU while a graph is being captured",
}
_COUNT_DEVICES = """
import ctypes
cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
print(cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)), count.value)
"""


class NoDevice(DeviceError):
    """The machine has no GPU, as opposed to one that fails."""


class DriverError(DeviceError):
    """A driver call failed. `status` is its error's name, such as `OUT_OF_MEMORY`."""

    status = ""


class Driver:
    """`driver.cuFoo(...)` returns what the call yields, or raises. `driver.api` is unchecked."""

    def __init__(self, api: Any) -> None:
        self.api = api
        self.is_forked = False
        version = self.cuDriverGetVersion()
        if version < OLDEST_VERSION:
            supported = f"{version // 1000}.{version % 1000 // 10}"
            raise DeviceError(f"the driver supports only CUDA {supported}; {_UPDATE}")

    def start(self) -> None:
        """After this, a forked child cannot use CUDA."""
        self.cuInit(0)
        os.register_at_fork(after_in_child=lambda: setattr(self, "is_forked", True))

    def count_devices(self) -> int:
        """Leaves the driver unstarted if it is so, by having another process ask."""
        status, count = self.api.cuDeviceGetCount()
        if status == self.api.CUresult.CUDA_ERROR_NOT_INITIALIZED:
            status, count = _count_in_another_process()
        if status:
            raise self.error("cuInit", status)
        return int(count)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = getattr(self.api, name)

        def checked(*arguments: Any) -> Any:
            self.refuse_if_forked()
            status, *results = function(*arguments)
            if status:
                raise self.error(name, status)
            return results[0] if results else None

        setattr(self, name, checked)
        return checked

    def refuse_if_forked(self) -> None:
        """Raises `DeviceError` in the child of a process that had started the driver."""
        if self.is_forked:
            raise DeviceError(
                "CUDA cannot be used in a process forked after its parent used it;"
                " fork earlier, or use the `spawn` start method"
            )

    def error(self, call: str, status: int) -> DeviceError:
        """The exception for a call that returned this status."""
        name = self.api.CUresult(status).name.removeprefix("CUDA_ERROR_")
        advice = f": {_ADVICE[name]}" if name in _ADVICE else ""
        message = f"{call} failed with CUDA_ERROR_{name}{advice}"
        if name in ("NO_DEVICE", "STUB_LIBRARY"):
            return NoDevice(message)
        error = DriverError(message)
        error.status = name
        return error


class EntryPoints:
    """The driver functions that launches call, which are too frequent for the bindings."""

    def __init__(self, cuda: Driver) -> None:
        def bind(name: str, arity: int) -> Any:
            address = int(cuda.cuGetProcAddress(name.encode(), _ENTRY_POINT_VERSION, 0))
            return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * arity)(address)

        self.launch = bind("cuLaunchKernelEx", 4)
        self.get_context = bind("cuCtxGetCurrent", 1)
        self.replace_address = bind("cuTensorMapReplaceAddress", 2)
        self.get_capture_status = bind("cuStreamIsCapturing", 2)

    def may_be_capturing(self, stream: int) -> bool:
        """Also true if the driver cannot tell, as when the thread has no context."""
        status = ctypes.c_int()
        return bool(self.get_capture_status(stream, ctypes.addressof(status)) or status.value)


def _count_in_another_process() -> tuple[int, int]:
    import subprocess

    command = [sys.executable, "-I", "-S", "-c", _COUNT_DEVICES]
    try:
        status, count = subprocess.check_output(command, stdin=subprocess.DEVNULL).split()[-2:]
        return int(status), int(count)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        raise DeviceError(f"cannot ask the driver for its GPUs: {error}") from None


def load_api() -> Any:
    """The driver's bindings. Raises `NoDevice` if there is no driver."""
    # The bindings take far longer to find out that there is no driver.
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise NoDevice(f"no NVIDIA driver was found; {_UPDATE}, or {_USE_THE_CPU}") from None
    from cuda.bindings import driver

    return driver


@cache
def local_arch() -> str:
    """The first visible GPU's architecture, or the default. Asks NVML, which survives a fork."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return DEFAULT_ARCH
    if nvml.nvmlInit_v2():
        return DEFAULT_ARCH
    handle, major, minor = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_int()
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    if first.isdecimal():
        failed = nvml.nvmlDeviceGetHandleByIndex_v2(int(first), ctypes.byref(handle))
    else:
        failed = nvml.nvmlDeviceGetHandleByUUID(os.fsencode(first), ctypes.byref(handle))
    failed = failed or nvml.nvmlDeviceGetCudaComputeCapability(
        handle, ctypes.byref(major), ctypes.byref(minor)
    )
    nvml.nvmlShutdown()
    return DEFAULT_ARCH if failed else best_arch(10 * major.value + minor.value) or DEFAULT_ARCH
