"""CUDA graphs: launches recorded once, and replayed together."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tilery.dialect.contract.errors import DeviceError, LaunchError
from tilery.runtime.captures import Capture, capturing, choose_stream, refuse_in_capture
from tilery.runtime.faults import FaultRecord
from tilery.runtime.storage import using
from tilery.runtime.streams import HOST_STREAM, Launch, Stream


class Graph:
    """Recorded launches. It keeps their arguments alive, and replays on the same memory."""

    def __init__(self) -> None:
        self._capture = Capture()
        self._executable: Any = None
        self._fault_record: FaultRecord | None = None
        """Where its kernels report, once it is complete."""

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        stream = self._capture.stream
        if self._executable and stream and stream.gpu and not is_finalizing():
            with suppress(DeviceError), stream.gpu.active() as cuda:
                cuda.cuGraphExecDestroy(self._executable)

    def replay(self, stream: Any = None) -> Launch:
        """Queues the recorded work, on the stream that a launch with its arguments would use."""
        recorded, record = self._capture, self._fault_record
        if record is None:
            raise LaunchError("a graph can be replayed only after its `capture()` block has ended")
        source = recorded.stream or HOST_STREAM
        refuse_in_capture("replay a graph", source.ordinal)
        if recorded.stream is None:
            return Launch(source, record)
        target = choose_stream(stream, source.ordinal, recorded.libraries)
        target.raise_if_failed([record, target.fault_record()])
        with using(target, recorded.storages):
            self._run_on(target)
        for storage in recorded.written:
            storage.note_write([record])
        if record.has_failed or any(function.manifest.faults for function in recorded.functions):
            # The record stays open until the source has passed this replay.
            source.wait(target)
            target.watch(record)
        return Launch(target, record, target.fault_record())

    def _run_on(self, stream: Stream) -> None:
        if stream.gpu:
            with stream.gpu.active() as cuda:
                cuda.cuGraphLaunch(self._executable, stream.handle)
        for step in self._capture.host_steps:
            step()

    def _finish(self, keep: bool) -> None:
        stream = self._capture.stream
        if stream and stream.gpu:
            with stream.gpu.active() as cuda:
                status, recorded = cuda.api.cuStreamEndCapture(stream.handle)
                if status and keep:
                    raise cuda.error("cuStreamEndCapture", status)
                if not status:
                    try:
                        self._executable = cuda.cuGraphInstantiate(recorded, 0) if keep else None
                    finally:
                        cuda.cuGraphDestroy(recorded)
        if keep:
            self._fault_record = (stream or HOST_STREAM).fault_record()


@contextmanager
def capture() -> Iterator[Graph]:
    """Records this thread's launches in the block, without running them."""
    graph, succeeded = Graph(), False
    try:
        with capturing(graph._capture):
            yield graph
        succeeded = True
    finally:
        graph._finish(keep=succeeded)
