"""Work that is being recorded into a graph, by Tilery or by another library; and so, which stream
new work goes on. A graph has to keep alive the memory and the code that its work uses."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from tilery.dialect.contract.errors import LaunchError
from tilery.runtime.arguments import device_name
from tilery.runtime.devices import Device
from tilery.runtime.faults import FaultRecord
from tilery.runtime.libraries import capturing_stream, current_stream
from tilery.runtime.streams import Stream, as_stream, default_stream

open_captures = ctypes.c_int64()
"""How many threads are inside `capture`. While any is, launches take no shortcuts."""

_SEMAPHORE_BYTES = 64
"""Room for a `sem_t`, which has 32 bytes on Linux."""

_lock = threading.RLock()
_thread = threading.local()


class Recording:
    """What the work of one graph uses."""

    holds_all = False
    """Whether it keeps PyTorch's tensors too. PyTorch's own graphs see to those, and reuse them."""

    def __init__(self) -> None:
        self.storages: dict[Any, Stream] = {}
        """With the stream on which the graph last uses each."""
        self.functions: set[Any] = set()


class Capture(Recording):
    """The recording of `tilery.capture()`. The first work decides which device it is on."""

    holds_all = True

    def __init__(self) -> None:
        super().__init__()
        self.stream: Stream | None = None
        self.libraries: tuple[str, ...] = ()
        self.written: set[Any] = set()
        self.host_steps: list[Callable[[], None]] = []

    def stream_for(self, ordinal: int, libraries: tuple[str, ...]) -> Stream:
        """The stream that records."""
        self.libraries = self.libraries or libraries
        if self.stream is None:
            self.stream = Stream(device_name(ordinal))
            if self.stream.gpu:
                with self.stream.gpu.active() as cuda:
                    mode = cuda.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
                    cuda.cuStreamBeginCapture(self.stream.handle, mode)
        if self.stream.ordinal != ordinal:
            raise LaunchError(
                f"this graph is on {self.stream.device}, and cannot use another device"
            )
        return self.stream


class _ForeignRecording(Recording):
    """Of another library's graph. CUDA posts a semaphore once it has done with the graph."""

    def __init__(self, gpu: Device, graph: Any) -> None:
        super().__init__()
        libc = _libc()
        # Not Python's memory, since the graph may be destroyed after the interpreter.
        self._semaphore = ctypes.c_void_p(libc.malloc(_SEMAPHORE_BYTES))
        libc.sem_init(self._semaphore, 0, 0)
        post = ctypes.cast(libc.sem_post, ctypes.c_void_p).value
        with gpu.active() as cuda:
            no_wait = cuda.api.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
            lease = cuda.cuUserObjectCreate(self._semaphore.value, post, 1, no_wait)
            move = cuda.api.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE
            cuda.cuGraphRetainUserObject(graph, lease, 1, move)

    def has_ended(self) -> bool:
        """True only once."""
        if _libc().sem_trywait(self._semaphore):
            return False
        _libc().free(self._semaphore)
        return True


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    return libc


@cache
def _foreign_recordings(gpu: Device) -> dict[int, _ForeignRecording]:
    """By the driver's id of the capture."""
    return {}


def _drop_ended(recordings: dict[int, _ForeignRecording]) -> bool:
    with _lock:
        ended = [recordings.pop(key) for key, each in list(recordings.items()) if each.has_ended()]
        is_empty = not recordings
    ended.clear()  # which frees memory, and so is left until the lock is
    return is_empty


def recording_on(stream: Stream) -> Recording | None:
    """None if work on the stream runs, as opposed to being recorded."""
    capture = active_capture()
    if capture and capture.stream is stream:
        return capture
    if not (stream.gpu and stream.is_capturing):
        return None
    with stream.gpu.active() as cuda:
        status, _, capture_id, graph, *_ = cuda.api.cuStreamGetCaptureInfo(stream.handle)
    if status or not int(graph):
        raise LaunchError("the stream's graph capture has been invalidated by an earlier error")
    with _lock:
        recordings = _foreign_recordings(stream.gpu)
        if int(capture_id) not in recordings:
            recordings[int(capture_id)] = _ForeignRecording(stream.gpu, graph)
            if len(recordings) == 1:
                stream.gpu.retry_later(partial(_drop_ended, recordings))
        return recordings[int(capture_id)]


def fault_record_for(stream: Stream, recording: Recording | None) -> FaultRecord:
    """Another library's graph may be replayed anywhere, but mostly is on the default stream."""
    is_foreign = isinstance(recording, _ForeignRecording)
    return (default_stream(stream.ordinal) if is_foreign else stream).fault_record()


def active_capture() -> Capture | None:
    """What this thread is recording with `tilery.capture()`."""
    return getattr(_thread, "capture", None) if open_captures.value else None


@contextmanager
def capturing(capture: Capture) -> Iterator[None]:
    """Makes it this thread's `active_capture`."""
    if active_capture():
        raise LaunchError("`capture()` cannot be nested")
    _thread.capture = capture
    with _lock:
        open_captures.value += 1
    try:
        yield
    finally:
        _thread.capture = None
        with _lock:
            open_captures.value -= 1


def refuse_in_capture(action: str, ordinal: int) -> None:
    """For work on this device that cannot be recorded, and so would run at once."""
    if active_capture():
        raise LaunchError(f"cannot {action} inside `capture()`; do it before or after")
    if capturing_stream(ordinal):
        raise LaunchError(f"cannot {action} while a graph is being captured; do it before or after")


def choose_stream(given: Any, ordinal: int, libraries: tuple[str, ...] = ()) -> Stream:
    """One that is recording this thread's work; else the given one; else the current one of the
    arguments' library; else Tilery's."""
    if capture := active_capture():
        return capture.stream_for(ordinal, libraries)
    if given is None and libraries:
        return current_stream(libraries[0], ordinal)
    stream = default_stream(ordinal) if given is None else as_stream(given, ordinal)
    recording = capturing_stream(ordinal)
    return recording if recording and not stream.is_capturing else stream
