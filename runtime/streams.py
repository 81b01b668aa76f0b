"""Streams, events, and the handle that a launch returns. On the CPU, all work is done at once."""

import sys
import threading
import time
from collections.abc import Generator, Iterable
from contextlib import suppress
from ctypes import c_void_p
from functools import cache, lru_cache
from typing import Any

from tilery.dialect.contract.errors import ArgumentError, DeviceError, LaunchError
from tilery.runtime import faults
from tilery.runtime.arguments import CPU, device_name
from tilery.runtime.devices import Device, get_device, ordinal_of
from tilery.runtime.faults import FaultRecord

LEGACY_HANDLE = 1
"""What DLPack and the CUDA array interface call the default stream, whose handle here is 0."""
PER_THREAD_HANDLE = 2
"""The per-thread default stream: one handle, which names another stream in each thread."""

_STAND_INS = 64
"""How many bare handles keep a stream of ours in reserve. Past it, one is made anew."""

_thread = threading.local()


class Stream:
    """A queue of work on one device. A new one does not wait for the default stream."""

    __slots__ = ("_is_ours", "_owner", "fault_records", "gpu", "handle")
    gpu: Device | None
    fault_records: dict[int, FaultRecord]
    """Of the work queued on it, by the thread or the graph that the work came from."""

    def __init__(self, device: Any = None) -> None:
        self._is_ours, self._owner, self.gpu, self.handle = False, None, None, 0
        self.fault_records = {}
        ordinal = ordinal_of(device)
        if ordinal != CPU:
            self.gpu = get_device(ordinal)
            with self.gpu.active() as cuda:
                flags = cuda.api.CUstream_flags.CU_STREAM_NON_BLOCKING
                self.handle = int(cuda.cuStreamCreate(flags))
            self.fault_records = self.gpu.fault_records.setdefault(self.handle, {})
            self._is_ours = True

    @classmethod
    def borrow(cls, gpu: Device, handle: int, owner: Any = None) -> "Stream":
        """Another library's stream, which `owner` keeps alive."""
        stream = cls.__new__(cls)
        stream._is_ours, stream._owner, stream.gpu = False, owner, gpu
        stream.handle = 0 if handle == LEGACY_HANDLE else handle
        home = _stand_in_for_thread(gpu).handle if handle == PER_THREAD_HANDLE else stream.handle
        stream.fault_records = gpu.fault_records.setdefault(home, {})
        return stream

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if self._is_ours and self.gpu and not is_finalizing():
            with suppress(DeviceError), self.gpu.active() as cuda:
                records = self.gpu.fault_records.pop(self.handle)
                if own := [record for key, record in records.items() if key == record.thread]:
                    _close_after(Event(timing=False).record(self), own, self.gpu)
                cuda.cuStreamDestroy(self.handle)

    def __reduce__(self) -> Any:
        raise TypeError("a stream cannot be pickled or copied")

    def __repr__(self) -> str:
        return f"Stream({self.device!r}, handle={self.handle:#x})"

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    @property
    def cuda_stream(self) -> int:
        """The handle, under PyTorch's name for it."""
        return self.handle

    @property
    def ordinal(self) -> int:
        return self.gpu.ordinal if self.gpu else CPU

    @property
    def device(self) -> str:
        """As `cpu` or `cuda:1`."""
        return device_name(self.ordinal)

    @property
    def is_bare(self) -> bool:
        """Whether its handle may mean something else later: we have only the handle, so it may be
        destroyed at any time, or it depends on the thread."""
        if self.handle == PER_THREAD_HANDLE:
            return True
        return bool(self.handle) and type(self._owner).__name__ in ("int", "CUstream")

    def stand_in(self) -> "Stream":
        """A stream of ours that has waited for the work queued so far on this bare one."""
        assert self.gpu
        if self.handle == PER_THREAD_HANDLE:
            stand_in = _stand_in_for_thread(self.gpu)
        else:
            stand_in = _stand_in_for_handle(self.gpu, self.handle)
        stand_in.wait(self)
        return stand_in

    def fault_record(self) -> FaultRecord:
        """The one that this thread's launches on it report to."""
        thread = threading.get_ident()
        if thread not in self.fault_records:
            self.fault_records[thread] = self.gpu.new_fault_record() if self.gpu else FaultRecord()
        return self.fault_records[thread]

    def watch(self, record: FaultRecord) -> None:
        """Waits for this stream are also to raise what a graph that runs on it reports."""
        for key, old in list(self.fault_records.items()):
            if old.is_closed and not old.has_failed:
                self.fault_records.pop(key, None)
        self.fault_records[-id(record)] = record

    def raise_if_failed(self, records: Iterable[FaultRecord]) -> None:
        """Raises what they hold by now. They are of work that this stream comes after."""
        if failed := [record for record in records if record.has_failed]:
            self.block()
            faults.raise_first(failed)

    @property
    def is_capturing(self) -> bool:
        """Whether work queued on it is recorded into a graph."""
        if not (self.gpu and self.handle):
            return False
        with self.gpu.active() as cuda:
            return bool(cuda.cuStreamIsCapturing(self.handle))

    def record(self) -> "Event":
        """An event that happens once the work queued so far is done."""
        return Event().record(self)

    def wait(self, other: "Event | Stream") -> None:
        """Makes later work wait for an event, or for what another stream has queued so far."""
        if self.gpu and isinstance(other, Stream) and _waits_on_the_host(self, other):
            assert other.gpu
            with other.gpu.active() as cuda:
                cuda.cuStreamSynchronize(other.handle)
            return
        event = other if isinstance(other, Event) else Event(timing=False).record(other)
        if self.gpu and event.handle:
            with self.gpu.active() as cuda:
                cuda.cuStreamWaitEvent(self.handle, event.handle, 0)

    def block(self) -> None:
        """Waits for the work queued so far, and raises no `KernelError`."""
        if self.gpu:
            with self.gpu.active() as cuda:
                cuda.cuStreamSynchronize(self.handle)
            self.gpu.after_waiting()

    def synchronize(self) -> None:
        """Waits for the work queued so far, and raises any `KernelError` of it."""
        self.block()
        faults.raise_first(list(self.fault_records.values()))

    sync = synchronize

    def __await__(self) -> Generator[Any, None, None]:
        return Event(timing=False).record(self).__await__()


HOST_STREAM = Stream("cpu")


def _waits_on_the_host(waiting: Stream, other: Stream) -> bool:
    """Once events have joined a per-thread stream to others and its thread has ended, freeing
    pooled memory on those others hangs the driver."""
    is_per_thread = other.gpu is not None and PER_THREAD_HANDLE in (waiting.handle, other.handle)
    return is_per_thread and not (waiting.is_capturing or other.is_capturing)


def _close_after(end: "Event", records: list[FaultRecord], gpu: Device) -> None:
    """Keeps a destroyed stream's records until its work has finished."""

    def attempt() -> bool:
        if not end.query():
            return False
        for record in records:
            record.is_closed = True
        return True

    gpu.retry_later(attempt)


@lru_cache(maxsize=_STAND_INS)
def _stand_in_for_handle(gpu: Device, handle: int) -> Stream:
    return Stream(device_name(gpu.ordinal))


def _stand_in_for_thread(gpu: Device) -> Stream:
    stand_ins: dict[Device, Stream] = vars(_thread).setdefault("stand_ins", {})
    if gpu not in stand_ins:
        stand_ins[gpu] = Stream(device_name(gpu.ordinal))
    return stand_ins[gpu]


@cache
def private_stream(gpu: Device) -> Stream:
    """For Tilery's own short tasks, which must not wait for the user's work or be captured."""
    return Stream(device_name(gpu.ordinal))


def default_stream(ordinal: int) -> Stream:
    """Tilery's stream: CUDA's default one, which PyTorch and CuPy also start on."""
    return HOST_STREAM if ordinal == CPU else Stream.borrow(get_device(ordinal), 0)


def handle_of(stream: Any) -> Any:
    """The handle of any library's stream. Anything else comes back as it is."""
    if hasattr(stream, "cuda_stream"):
        return stream.cuda_stream
    if hasattr(stream, "__cuda_stream__") and not isinstance(stream, type):
        protocol = stream.__cuda_stream__
        return (protocol() if callable(protocol) else protocol)[1]
    if type(stream).__name__ == "CUstream":
        return int(stream)
    if type(stream).__name__.endswith("Stream"):  # CuPy's or Numba's, from before the protocol
        handle = getattr(stream, "ptr", getattr(stream, "handle", stream))
        return handle.value or 0 if isinstance(handle, c_void_p) else handle
    return stream


def as_stream(stream: Any, ordinal: int) -> Stream:
    """Reads a `stream=` argument for work on this device."""
    if isinstance(stream, Stream):
        if stream.ordinal != ordinal:
            raise LaunchError(
                f"`stream` is on {stream.device}, but the data is on {device_name(ordinal)}"
            )
        return stream
    handle = handle_of(stream)
    if type(handle) is not int or not 0 <= handle < 1 << 64:
        raise LaunchError(
            "`stream` must be a tilery.Stream, a handle, or have `__cuda_stream__` or"
            f" `.cuda_stream`; found {type(stream).__name__}"
        )
    if ordinal == CPU:
        raise LaunchError("`stream` is a CUDA stream, but the data is on the CPU")
    return Stream.borrow(get_device(ordinal), handle, stream)


class Event:
    """A point in a stream, to wait for or to time."""

    def __init__(self, timing: bool = True) -> None:
        self.handle = 0
        self._timing = timing
        self._gpu: Device | None = None
        self._host_time: float | None = None
        self.fault_records: list[FaultRecord] = []
        """Of the work that it follows."""

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if self._gpu and not is_finalizing():
            with suppress(DeviceError):
                self._gpu.cuda.cuEventDestroy(self.handle)

    def __reduce__(self) -> Any:
        raise TypeError("an event cannot be pickled or copied")

    def record(self, stream: Any = None) -> "Event":
        """Marks the present end of `stream`, by default Tilery's."""
        if not isinstance(stream, Stream):
            ordinal = self._gpu.ordinal if self._gpu else ordinal_of()
            stream = default_stream(ordinal) if stream is None else as_stream(stream, ordinal)
        self.fault_records = list(stream.fault_records.values())
        if not stream.gpu:
            self._host_time = time.perf_counter()
            return self
        with stream.gpu.active() as cuda:
            if not self._gpu:
                flags = cuda.api.CUevent_flags
                untimed = flags.CU_EVENT_DISABLE_TIMING | flags.CU_EVENT_BLOCKING_SYNC
                self.handle = int(cuda.cuEventCreate(0 if self._timing else untimed))
                self._gpu = stream.gpu
            cuda.cuEventRecord(self.handle, stream.handle)
        return self

    def query(self) -> bool:
        """Whether the event has happened."""
        if not self._gpu:
            return True
        with self._gpu.active() as cuda:
            (status,) = cuda.api.cuEventQuery(self.handle)
            if status and status != cuda.api.CUresult.CUDA_ERROR_NOT_READY:
                raise cuda.error("cuEventQuery", status)
        return not status

    def synchronize(self) -> None:
        """Waits for the event, and raises any `KernelError` of its stream."""
        if self._gpu:
            self._block()
            self._gpu.after_waiting()
            if any(record.has_failed for record in self.fault_records):
                self._gpu.synchronize()  # the kernel may come after the event, and still run
        faults.raise_first(self.fault_records)

    sync = synchronize

    def elapsed_time(self, end: "Event") -> float:
        """Milliseconds from this event to `end`, which it waits for."""
        if not isinstance(end, Event):
            raise ArgumentError.expected("an `Event`", end)
        if self._host_time is not None and end._host_time is not None:
            return 1000 * (end._host_time - self._host_time)
        if not (self._gpu and end._gpu and self._timing and end._timing):
            raise ArgumentError("both events must be recorded, with timing, on one device")
        end.synchronize()
        with self._gpu.active() as cuda:
            return float(cuda.cuEventElapsedTime(self.handle, end.handle))

    def __await__(self) -> Generator[Any, None, None]:
        import asyncio

        if not self.query():
            yield from asyncio.to_thread(self._block).__await__()
        self.synchronize()

    def _block(self) -> None:
        if self._gpu:
            with self._gpu.active() as cuda:
                cuda.cuEventSynchronize(self.handle)


class Launch:
    """Queued work. Waiting for it waits for everything queued on its stream so far."""

    __slots__ = ("fault_records", "stream")

    def __init__(self, stream: Stream, *fault_records: FaultRecord) -> None:
        # Another thread may be the one that waits.
        is_per_thread = stream.handle == PER_THREAD_HANDLE and not stream.is_capturing
        self.stream = stream.stand_in() if is_per_thread else stream
        self.fault_records = fault_records

    def __repr__(self) -> str:
        return f"<Launch on {self.stream.device}>"

    def sync(self) -> None:
        """Waits for the work, and raises `KernelError` if a check failed."""
        self.stream.block()
        faults.raise_first(self.fault_records)

    def __await__(self) -> Generator[Any, None, None]:
        end = Event(timing=False).record(self.stream)
        end.fault_records = list(self.fault_records)
        return end.__await__()
