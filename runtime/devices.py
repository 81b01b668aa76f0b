"""GPUs: their contexts, their fault records, and work that waits for them."""

import ctypes
import re
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

from tilery.dialect.contract.errors import ArgumentError, DeviceError
from tilery.runtime import driver, faults
from tilery.runtime.arguments import CPU
from tilery.runtime.driver import Driver, NoDevice

RETAINED_BYTES = 1 << 30
"""How much freed memory the pool keeps from other libraries across a synchronisation."""

_lock = threading.RLock()
_devices: dict[int, "Device"] = {}


class Device:
    """One GPU, through the primary context that PyTorch, CuPy and JAX also use."""

    def __init__(self, cuda: Driver, ordinal: int) -> None:
        from tilery.runtime.streams import Stream

        self.cuda, self.ordinal = cuda, ordinal
        self._handle = cuda.cuDeviceGet(ordinal)
        self.capability = (
            self.attribute("COMPUTE_CAPABILITY_MAJOR"),
            self.attribute("COMPUTE_CAPABILITY_MINOR"),
        )
        self.arch = driver.arch_name(*self.capability)
        self.processors = self.attribute("MULTIPROCESSOR_COUNT")
        self.context = int(cuda.cuDevicePrimaryCtxRetain(self._handle))
        self.default_stream = Stream.borrow(self, 0)
        self.prints = False
        self.modules: dict[str, Any] = {}
        self._waiting: deque[Callable[[], bool]] = deque()
        with self.active():
            record = int(cuda.cuMemHostAlloc(8, cuda.api.CU_MEMHOSTALLOC_DEVICEMAP))
            self.fault_address = int(cuda.cuMemHostGetDevicePointer(record, 0))
        self.fault_record = ctypes.c_uint64.from_address(record)
        self.fault_record.value = 0
        faults.check_at_exit(synchronize)

    def attribute(self, name: str) -> int:
        which = getattr(self.cuda.api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self.cuda.cuDeviceGetAttribute(which, self._handle))

    @cached_property
    def name(self) -> str:
        return str(self.cuda.cuDeviceGetName(256, self._handle).partition(b"\0")[0].decode())

    @contextmanager
    def active(self) -> Iterator[Driver]:
        """Makes the context current, and keeps calls within from breaking a graph capture."""
        cuda = self.cuda
        current = int(cuda.cuCtxGetCurrent())
        if not current and self.ordinal == 0:
            # A thread with no context is on device 0 to every library, so this one can stay.
            cuda.cuCtxSetCurrent(current := self.context)
        if current != self.context:
            cuda.cuCtxPushCurrent(self.context)
        relaxed = cuda.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        mode = cuda.cuThreadExchangeStreamCaptureMode(relaxed)
        try:
            yield cuda
        finally:
            cuda.cuThreadExchangeStreamCaptureMode(mode)
            if current != self.context:
                cuda.cuCtxPopCurrent()

    @cached_property
    def pool(self) -> Any:
        api = self.cuda.api
        properties = api.CUmemPoolProps()
        properties.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.ordinal
        threshold = api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        with self.active() as cuda:
            pool = cuda.cuMemPoolCreate(properties)
            cuda.cuMemPoolSetAttribute(pool, threshold, api.cuuint64_t(RETAINED_BYTES))
        return pool

    def retry_later(self, attempt: Callable[[], bool]) -> None:
        """Calls `attempt` now and then, until it returns true."""
        self._waiting.append(attempt)

    def collect(self, thorough: bool = False) -> None:
        """Retries what is waiting; unless `thorough`, only until one has to wait longer."""
        for _ in range(len(self._waiting)):
            try:
                attempt = self._waiting.popleft()
            except IndexError:  # another thread took it
                return
            if not attempt():
                self._waiting.append(attempt)
                if not thorough:
                    return

    def raise_fault(self) -> None:
        if not self.fault_record.value:
            return
        # Blocks of the failed kernel that are still running would report it again.
        with self.active() as cuda:
            cuda.api.cuCtxSynchronize()
        with _lock:
            record, self.fault_record.value = self.fault_record.value, 0
        if record:
            raise faults.decode_record(record)

    def after_waiting(self) -> None:
        """What follows every wait for the GPU."""
        if self.prints:
            ctypes.CDLL(None).fflush(None)
        self.collect(thorough=True)
        self.raise_fault()

    def synchronize(self) -> None:
        with self.active() as cuda:
            cuda.cuCtxSynchronize()
        self.after_waiting()


@cache
def load_driver() -> Driver:
    return Driver(driver.load_api())


def get_device(ordinal: int) -> Device:
    if ordinal not in _devices:
        with _lock:
            cuda = load_driver()
            count = cuda.cuDeviceGetCount()
            if not 0 <= ordinal < count:
                raise DeviceError(
                    f"there is no cuda:{ordinal} among the {count} visible GPUs;"
                    " check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
                )
            if ordinal not in _devices:
                _devices[ordinal] = Device(cuda, ordinal)
    return _devices[ordinal]


@cache
def has_gpu() -> bool:
    """Raises `DeviceError` if there is one that cannot be used."""
    try:
        return bool(load_driver().cuDeviceGetCount())
    except NoDevice:
        return False


def ordinal_of(device: Any = None) -> int:
    """Reads `"cpu"`, `"cuda"` (the thread's current GPU), `"cuda:1"` or a `torch.device`."""
    name = ("cuda" if has_gpu() else "cpu") if device is None else str(device)
    if name == "cpu":
        return CPU
    if name == "cuda":
        cuda = load_driver()
        return int(cuda.cuCtxGetDevice()) if int(cuda.cuCtxGetCurrent()) else 0
    if not re.fullmatch(r"cuda:[0-9]{1,4}", name):
        raise ArgumentError(f'the device must be "cpu", "cuda" or like "cuda:1", not {device!r}')
    return int(name.removeprefix("cuda:"))


def synchronize() -> None:
    """Waits for all work on every GPU that Tilery has used, and raises any `KernelError`."""
    faults.raise_host_error()
    for device in list(_devices.values()):
        if not device.cuda.is_forked:
            device.synchronize()
