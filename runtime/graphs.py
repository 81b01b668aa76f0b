"""CUDA graphs: launches recorded once, and replayed together."""

import ctypes
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from tilery.dialect.contract.errors import DeviceError, LaunchError
from tilery.runtime import faults
from tilery.runtime.streams import Launch, Stream, default_stream

if TYPE_CHECKING:
    from tilery.runtime.storage import Storage

open_captures = ctypes.c_int64()
"""How many threads are inside `capture`. While any is, launches take no shortcuts."""

_lock = threading.Lock()
_thread = threading.local()


class Graph:
    """Recorded launches. It keeps their arguments alive, and replays on the same memory."""

    def __init__(self) -> None:
        self._stream: Stream | None = None
        self._executable: Any = None
        self._storages: set[Storage] = set()
        self._host_steps: list[Callable[[], None]] = []
        self._is_complete = False
        self._prefers_torch = False

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if self._executable and self._stream and self._stream.gpu and not is_finalizing():
            with suppress(DeviceError), self._stream.gpu.active() as cuda:
                cuda.cuGraphExecDestroy(self._executable)

    def stream_for(self, ordinal: int, uses_torch: bool) -> Stream:
        """The stream that records. The first work decides which device the graph is on."""
        self._prefers_torch |= uses_torch
        if self._stream is None:
            self._stream = Stream(default_stream(ordinal).device)
            if self._stream.gpu:
                with self._stream.gpu.active() as cuda:
                    mode = cuda.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
                    cuda.cuStreamBeginCapture(self._stream.handle, mode)
        if self._stream.ordinal != ordinal:
            raise LaunchError(
                f"this graph is on {self._stream.device}, and cannot use another device"
            )
        return self._stream

    def is_capturing(self, stream: Stream) -> bool:
        return stream is self._stream

    def keep(self, storage: "Storage") -> None:
        self._storages.add(storage)

    def add_host_step(self, step: Callable[[], None]) -> None:
        self._host_steps.append(step)

    def replay(self, stream: Any = None) -> Launch:
        """Queues the recorded work, on the stream that a launch with its arguments would use."""
        from tilery.runtime.interop import choose_stream

        if not self._is_complete:
            raise LaunchError("a graph can be replayed only after its `capture()` block has ended")
        if active_capture():
            raise LaunchError("a graph cannot be replayed inside `capture()`")
        if self._stream is None:
            return Launch(Stream("cpu"))
        target = choose_stream(stream, self._stream.ordinal, self._prefers_torch)
        if target.gpu:
            target.gpu.raise_fault()
            for storage in self._storages:
                storage.use_on(target)
            with target.gpu.active() as cuda:
                cuda.cuGraphLaunch(self._executable, target.handle)
            for storage in self._storages:
                storage.settle()
        else:
            faults.raise_host_error()
            for step in self._host_steps:
                step()
        return Launch(target)

    def _finish(self, keep: bool) -> None:
        if self._stream and self._stream.gpu:
            with self._stream.gpu.active() as cuda:
                status, recorded = cuda.api.cuStreamEndCapture(self._stream.handle)
                if status and keep:
                    raise cuda.error("cuStreamEndCapture", status)
                if not status:
                    try:
                        self._executable = cuda.cuGraphInstantiate(recorded, 0) if keep else None
                    finally:
                        cuda.cuGraphDestroy(recorded)
        self._is_complete = keep


def active_capture() -> Graph | None:
    """The graph that this thread is recording."""
    return getattr(_thread, "graph", None) if open_captures.value else None


@contextmanager
def capture() -> Iterator[Graph]:
    """Records this thread's launches in the block, without running them."""
    if active_capture():
        raise LaunchError("`capture()` cannot be nested")
    graph = _thread.graph = Graph()
    with _lock:
        open_captures.value += 1
    succeeded = False
    try:
        yield graph
        succeeded = True
    finally:
        _thread.graph = None
        with _lock:
            open_captures.value -= 1
        graph._finish(keep=succeeded)
