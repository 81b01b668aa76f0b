"""GPUs: their contexts, what is loaded on them, and work that waits for them."""

import ctypes
import re
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

from tilery.dialect.contract.errors import ArgumentError, DeviceError
from tilery.dialect.contract.targets import best_arch
from tilery.runtime import driver, faults
from tilery.runtime.arguments import CPU
from tilery.runtime.driver import Driver, EntryPoints, NoDevice
from tilery.runtime.faults import RECORD_BYTES, FaultRecord, Slot

RETAINED_BYTES = 1 << 30
"""How much freed memory the pool keeps from other libraries across a synchronisation."""

_PAGE_BYTES = 4096
"""Fault records are pinned a page at a time, since the driver pins no less."""

_lock = threading.RLock()
_devices: dict[int, "Device"] = {}


class Device:
    """One GPU, through the primary context that PyTorch, CuPy and JAX also use."""

    def __init__(self, cuda: Driver, ordinal: int) -> None:
        self.cuda, self.ordinal = cuda, ordinal
        self._handle = cuda.cuDeviceGet(ordinal)
        major, minor = (self.attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        self.capability = 10 * major + minor
        self.shared_bytes = self.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self.processors = self.attribute("MULTIPROCESSOR_COUNT")
        self.context = int(cuda.cuDevicePrimaryCtxRetain(self._handle))
        self.entry_points = EntryPoints(cuda)
        self.prints = False
        self.modules: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        """Loaded code that kernels may share, by its PTX."""
        self.unused_modules: deque[tuple[Any, list[int]]] = deque()
        """The handles and fault tags of code that nothing can launch any more."""
        self.fault_records: dict[int, dict[int, FaultRecord]] = {}
        """By the stream's handle, then by the thread."""
        self._free_slots: list[Slot] = []
        self._waiting: deque[Callable[[], bool]] = deque()
        with self.active():
            faults.check_at_exit(synchronize)

    @cached_property
    def arch(self) -> str:
        """The best target that it runs."""
        arch = best_arch(self.capability, self.shared_bytes)
        if arch is None:
            raise DeviceError(
                f"cuda:{self.ordinal} is sm_{self.capability}, but kernels need sm_80 or later"
            )
        return arch

    def attribute(self, name: str) -> int:
        """One of the driver's `CU_DEVICE_ATTRIBUTE_*`."""
        which = getattr(self.cuda.api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self.cuda.cuDeviceGetAttribute(which, self._handle))

    @cached_property
    def name(self) -> str:
        """The GPU's model."""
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
        """The stream-ordered pool that tensors come from."""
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

    def new_fault_record(self) -> FaultRecord:
        """One that this GPU can write."""
        with _lock:
            if not self._free_slots:
                with self.active() as cuda:
                    flags = cuda.api.CU_MEMHOSTALLOC_DEVICEMAP
                    on_host = int(cuda.cuMemHostAlloc(_PAGE_BYTES, flags))
                    on_device = int(cuda.cuMemHostGetDevicePointer(on_host, 0))
                offsets = range(0, _PAGE_BYTES, RECORD_BYTES)
                self._free_slots += [Slot(on_host + k, on_device + k) for k in offsets]
            return FaultRecord(self._free_slots.pop(), self._free_slots)

    def unload_unused_modules(self) -> None:
        """The driver waits for running kernels first, so call it only where a wait is expected."""
        with self.active() as cuda, _lock:
            while self.unused_modules:
                handle, tags = self.unused_modules.popleft()
                cuda.cuModuleUnload(handle)
                faults.release_tags(tags)

    def after_waiting(self) -> None:
        """What follows every wait for the GPU."""
        if self.prints:
            ctypes.CDLL(None).fflush(None)
        self.collect(thorough=True)

    def synchronize(self) -> None:
        """Waits for all its work, and raises no `KernelError`."""
        with self.active() as cuda:
            cuda.cuCtxSynchronize()
        self.after_waiting()
        self.unload_unused_modules()


@cache
def load_driver() -> Driver:
    """The driver, started."""
    cuda = Driver(driver.load_api())
    cuda.start()
    return cuda


def get_device(ordinal: int) -> Device:
    """Raises `DeviceError` if there is no such GPU."""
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
    """Leaves the driver unstarted. Raises `DeviceError` if there is a GPU that cannot be used."""
    try:
        return bool(Driver(driver.load_api()).count_devices())
    except NoDevice:
        return False


@cache
def default_device() -> str:
    """For work that is about to start, so this may start the driver, unlike `has_gpu`."""
    try:
        return "cuda" if load_driver().cuDeviceGetCount() else "cpu"
    except NoDevice:
        return "cpu"


def ordinal_of(device: Any = None) -> int:
    """Reads `"cpu"`, `"cuda"` (the thread's current GPU), `"cuda:1"` or a `torch.device`."""
    name = default_device() if device is None else str(device)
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
    for device in list(_devices.values()):
        if not device.cuda.is_forked:
            device.synchronize()
    faults.raise_any()
