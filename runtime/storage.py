"""Memory, and the stream that last used it. Other uses, and freeing, are ordered after that."""

import sys
from contextlib import suppress
from typing import Any

from tilery.dialect.contract.errors import DeviceError
from tilery.runtime.driver import DriverError
from tilery.runtime.graphs import active_capture
from tilery.runtime.streams import HOST_STREAM, Event, Stream

HOST_ALIGNMENT = 64

_rooted: dict[int, tuple[Stream, Any]] = {}
"""Each GPU storage's stream and owner. The collector finalises a cycle in any order, so without
this a stream could be destroyed, or a deleter run, before the storage has done with it."""


class Storage:
    """Memory that `owner` keeps alive. A GPU's is let go only once its last stream is past it."""

    __slots__ = ("handle", "home", "owner", "stream")

    def __init__(self, stream: Stream, owner: Any, stream_ordered: bool = False) -> None:
        self.owner = owner
        self._move_to(stream)
        self.home = stream.handle if stream_ordered else None
        """A stream on which the owner's allocator makes dropping the memory safe by itself."""

    def _move_to(self, stream: Stream) -> None:
        self.stream, self.handle = stream, stream.handle
        if stream.gpu:
            _rooted[id(self)] = (stream, self.owner)

    def use_on(self, stream: Stream) -> None:
        """Orders what `stream` does next after all earlier uses."""
        graph = active_capture()
        if graph and graph.is_capturing(stream):
            graph.keep(self)
        # A graph cannot wait for work outside it. PyTorch synchronises before it captures.
        elif stream.handle != self.handle and (self.stream.is_capturing or not stream.is_capturing):
            stream.wait(self.stream)
            self._move_to(stream)

    def settle(self) -> None:
        """Follows any work on a stream of the caller's, which may be gone by the next use."""
        if self.stream.is_bare and not self.stream.is_capturing:
            self._move_to(self.stream.stand_in())

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if is_finalizing() or _rooted.pop(id(self), None) is None:
            return
        if self.handle != self.home:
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


def allocate(size: int, stream: Stream) -> tuple[Storage, int]:
    """Uninitialised memory on the stream's device, and its address."""
    gpu = stream.gpu
    if not gpu:
        return _allocate_on_host(size)
    gpu.collect()
    # Allocated within a capture, the memory would exist only while the graph runs.
    home = gpu.default_stream if stream.is_capturing else stream
    with gpu.active() as cuda:

        def attempt() -> int:
            try:
                return int(cuda.cuMemAllocFromPoolAsync(max(size, 1), gpu.pool, home.handle))
            except DriverError as error:
                if error.status != "OUT_OF_MEMORY":
                    raise
                return 0

        address = attempt() if size < 1 << 48 else 0
        if not address and size < 1 << 48 and home is stream:
            gpu.synchronize()
            cuda.cuMemPoolTrimTo(gpu.pool, 0)
            address = attempt()
        if not address:
            _, free, total = cuda.api.cuMemGetInfo()
            raise DeviceError(
                f"{stream.device} is out of memory: {size:,} bytes were asked for, and {free:,} of"
                f" {total:,} are free; drop some tensors, or call `torch.cuda.empty_cache()` if"
                " PyTorch holds the rest"
            )
    storage = PooledStorage(home, address)
    storage.use_on(stream)
    return storage, address


def _allocate_on_host(size: int) -> tuple[Storage, int]:
    import numpy as np

    try:
        block = np.empty(size + HOST_ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise DeviceError(
            f"the host is out of memory: {size:,} bytes were asked for; use smaller tensors"
        ) from None
    start = block.ctypes.data
    return Storage(HOST_STREAM, block), start + -start % HOST_ALIGNMENT
