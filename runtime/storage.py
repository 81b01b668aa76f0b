"""Memory, and the stream that last used it. Other uses, and freeing, are ordered after that.

Threads may launch on one storage at once, and the quick launchers take no lock. So each use looks
twice: before it is queued, to wait for the last stream; and after, since another thread may have
moved the storage meanwhile, to a stream that has not waited for this use.
"""

import ctypes
import sys
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tilery.dialect.contract.errors import DeviceError
from tilery.runtime.arguments import ALL_MEMORY, Bounds
from tilery.runtime.captures import Recording, recording_on
from tilery.runtime.devices import Device
from tilery.runtime.driver import DriverError
from tilery.runtime.faults import FaultRecord
from tilery.runtime.libraries import version_raiser
from tilery.runtime.streams import HOST_STREAM, PER_THREAD_HANDLE, Event, Stream, private_stream

HOST_ALIGNMENT = 64
"""A cache line, so that code on the CPU may assume as much as on a GPU."""

_ADDRESS_SPACE = 1 << 48
"""No allocation is so large, and the bindings overflow on some that are."""

_MOVING = -1
"""A handle that is in no launcher's key."""

moves = ctypes.c_uint64()
"""Counts moves of storages between streams. A quick launch that sees none need not look again."""

_lock = threading.RLock()
_rooted: dict[int, tuple[Stream, Any]] = {}
"""Each GPU storage's stream and owner. The collector finalises a cycle in any order, so without
this a stream could be destroyed, or a deleter run, before the storage has done with it."""


class Storage:
    """Memory that `owner` keeps alive. A GPU's is let go only once its last stream is past it."""

    __slots__ = ("allocation", "fault_records", "handle", "home", "is_torch", "owner", "stream")

    def __init__(
        self, stream: Stream, owner: Any, allocation: Bounds = ALL_MEMORY, is_torch: bool = False
    ) -> None:
        self.owner, self.allocation = owner, allocation
        self.is_torch = is_torch
        """Whether the owner is a PyTorch tensor, whose version counter tells autograd of writes."""
        self.home = stream.handle if is_torch else None
        """A stream on which the owner's allocator makes dropping the memory safe by itself."""
        self.fault_records: frozenset[FaultRecord] = frozenset()
        """Of the launches that its contents may have come from."""
        self._place_on(stream)

    def _place_on(self, stream: Stream) -> None:
        self.stream, self.handle = stream, stream.handle
        if stream.gpu:
            _rooted[id(self)] = (stream, self.owner)

    def move_to(self, stream: Stream) -> None:
        """Makes `stream` wait for all uses so far, and stand for them from now on."""
        if self.handle == stream.handle:
            return
        with _lock:
            previous = self.stream
            if previous.handle == stream.handle:
                return
            self.handle = _MOVING
            moves.value += 1
            try:
                stream.wait(previous)
            except BaseException:
                self.handle = previous.handle
                raise
            self._place_on(stream)
        if record := previous.fault_records.get(threading.get_ident()):
            self.depend_on([record])

    def before_use(self, stream: Stream, recording: Recording | None) -> None:
        """Orders what `stream` does next after all earlier uses."""
        if recording:
            # A graph cannot wait for work outside it. PyTorch synchronises before it captures.
            previous = recording.storages.get(self, self.stream)
            if previous.handle != stream.handle and previous.is_capturing:
                stream.wait(previous)
            if self.home is None or recording.holds_all:
                recording.storages[self] = stream
        elif not stream.is_bare:
            self.move_to(stream)
        elif (previous := self.stream).handle != stream.handle:
            stream.wait(previous)

    def after_use(self, stream: Stream) -> None:
        """Orders all later uses after the work that `stream` has been given to run."""
        if stream.is_bare and (self.stream.is_bare or self.handle != stream.handle):
            stream = stream.stand_in()
        self.move_to(stream)

    def depend_on(self, records: Collection[FaultRecord]) -> None:
        """A read of the memory is to raise what these launches report."""
        if not self.fault_records.issuperset(records):
            open_ones = (r for r in self.fault_records if r.has_failed or not r.is_closed)
            self.fault_records = frozenset((*open_ones, *records))

    def note_write(self, records: Collection[FaultRecord]) -> None:
        """Tells autograd and later reads that work which reports to `records` may write it."""
        self.depend_on(records)
        if self.is_torch:
            version_raiser()((self.owner,))

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if is_finalizing() or _rooted.pop(id(self), None) is None:
            return
        if self.stream.handle != self.home:
            with suppress(DeviceError):
                self._release()

    def _release(self) -> None:
        stream, owner = self.stream, [self.owner]
        last_use: Event | None = None

        def attempt() -> bool:
            nonlocal last_use
            if last_use is None and not stream.is_capturing:
                last_use = Event(timing=False).record(stream)
            if last_use and last_use.query():
                owner.clear()
            return not owner

        if stream.gpu and not attempt():
            stream.gpu.retry_later(attempt)


class PooledStorage(Storage):
    """Memory from the device's stream-ordered pool. `owner` is its address."""

    __slots__ = ()

    def _release(self) -> None:
        stream, address, gpu = self.stream, self.owner, self.stream.gpu
        assert gpu

        def attempt() -> bool:
            if stream.is_capturing:
                return False
            with gpu.active() as cuda:
                cuda.cuMemFreeAsync(address, stream.handle)
            return True

        if not attempt():
            gpu.retry_later(attempt)


@contextmanager
def using(stream: Stream, storages: Iterable[Storage]) -> Iterator[Recording | None]:
    """Around queueing work on the storages. Gives what records the work, if it does not run."""
    storages, recording = list(storages), recording_on(stream)
    for storage in storages:
        storage.before_use(stream, recording)
    try:
        yield recording
    finally:
        if not recording:
            for storage in storages:
                storage.after_use(stream)


def hand_over(stream: Stream, storages: Iterable[Storage]) -> None:
    """For work that someone else is about to queue on the stream."""
    with using(stream, storages):
        pass


def allocate(size: int, stream: Stream) -> tuple[Storage, int]:
    """Uninitialised memory on the stream's device, and its address."""
    gpu = stream.gpu
    if not gpu:
        return _allocate_on_host(size)
    gpu.collect()
    # Allocated within a capture, the memory would exist only while the graph runs.
    # The pool must not learn of a per-thread stream, which ends with its thread.
    is_unfit = stream.is_capturing or stream.handle == PER_THREAD_HANDLE
    home = private_stream(gpu) if is_unfit else stream
    address = _allocate_from_pool(gpu, size, home)
    if not address and size < _ADDRESS_SPACE and not stream.is_capturing:
        gpu.synchronize()
        with gpu.active() as cuda:
            cuda.cuMemPoolTrimTo(gpu.pool, 0)
        address = _allocate_from_pool(gpu, size, home)
    if not address:
        with gpu.active() as cuda:
            _, free, total = cuda.api.cuMemGetInfo()
        raise DeviceError(
            f"{stream.device} is out of memory: {size:,} bytes were asked for, and {free:,} of"
            f" {total:,} are free; drop some tensors, or call `torch.cuda.empty_cache()` if"
            " PyTorch holds the rest"
        )
    storage = PooledStorage(home, address, (address, address + size))
    storage.after_use(home)
    if home is not stream:
        home.block()
    return storage, address


def _allocate_from_pool(gpu: Device, size: int, stream: Stream) -> int:
    """0 if there is no room."""
    if size >= _ADDRESS_SPACE:
        return 0
    with gpu.active() as cuda:
        try:
            return int(cuda.cuMemAllocFromPoolAsync(max(size, 1), gpu.pool, stream.handle))
        except DriverError as error:
            if error.status != "OUT_OF_MEMORY":
                raise
            return 0


def _allocate_on_host(size: int) -> tuple[Storage, int]:
    import numpy as np

    try:
        block = np.empty(size + HOST_ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise DeviceError(
            f"the host is out of memory: {size:,} bytes were asked for; use smaller tensors"
        ) from None
    start = block.ctypes.data
    address = start + -start % HOST_ALIGNMENT
    return Storage(HOST_STREAM, block, (address, address + size)), address
