"""Failed checks: how a kernel's report becomes a `KernelError`, raised exactly once.

Each thread has a record of its own on each stream, which its launches there report to. So an
error reaches the launch that failed, its stream, and the tensors that it wrote, and nothing else.
"""

import atexit
import ctypes
import itertools
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from tilery.dialect.contract.errors import KernelError, TileryError
from tilery.dialect.contract.manifest import Fault, Manifest

RECORD_BYTES = 8

_checks: dict[int, tuple[str, tuple[Fault, ...]]] = {}
"""A kernel's name and its checks, by its tag."""
_tags = itertools.count(1)
_records: dict[int, weakref.ref["FaultRecord"]] = {}
_unclaimed: deque[KernelError] = deque()
"""Errors whose stream, launch and tensors are all gone."""


class Slot(NamedTuple):
    """Host memory that a GPU can write, by its address on either side."""

    on_host: int
    on_device: int


class FaultRecord:
    """Where launches report. Its owner must keep it for as long as they may be running."""

    def __init__(self, slot: Slot | None = None, free_slots: list[Slot] | None = None) -> None:
        self._slot, self._free_slots = slot, free_slots
        self.word = ctypes.c_uint64.from_address(slot.on_host) if slot else ctypes.c_uint64()
        """Not 0 while there is an error to raise. A kernel writes it as the manifest describes."""
        self.word.value = 0
        self.address = slot.on_device if slot else 0
        self.thread = threading.get_ident()
        self.is_closed = False
        """Whether every launch that reports here has finished, and no other will follow."""
        self._process = os.getpid()
        self._error: KernelError | None = None
        self._lock = threading.RLock()
        _records[id(self)] = weakref.ref(self)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_finalizing():
            return
        _records.pop(id(self), None)
        if error := self.take():
            _unclaimed.append(error)
        if self._slot and self._free_slots is not None:
            self._free_slots.append(self._slot)

    @property
    def has_failed(self) -> bool:
        """Whether there is an error to raise."""
        # A forked child does not inherit the driver's memory.
        is_readable = self._slot is None or self._process == os.getpid()
        return is_readable and bool(self.word.value)

    def report(self, error: KernelError) -> None:
        """Holds an error of the CPU device until the point where a GPU's would be noticed."""
        check_at_exit(raise_any)
        self._error = self._error or error
        self.word.value = 1

    def decode(self) -> None:
        """Turns a GPU's report into an error, which then no longer needs the kernel's tag."""
        if self.has_failed and self._error is None:
            tag, number = divmod(self.word.value, 1 << 32)
            self._error = _error_of(*_checks[tag], number - 1)

    def take(self) -> KernelError | None:
        """Clears the record. Wait for the kernel first, or its other blocks may report again."""
        if not self.has_failed:
            return None
        with self._lock:
            self.decode()
            error, self._error, self.word.value = self._error, None, 0
        return error


def fault_error(manifest: Manifest, index: int) -> KernelError:
    """The error for one of a manifest's `faults`."""
    return _error_of(manifest.signature.name, manifest.faults, index)


def _error_of(kernel: str, faults: tuple[Fault, ...], index: int) -> KernelError:
    fault = faults[index]
    return KernelError(f"kernel `{kernel}` failed at {fault.location}: {fault.message}")


def assign_tag(manifest: Manifest) -> int:
    """The number by which this kernel names itself in a fault record."""
    tag = next(_tags)
    _checks[tag] = (manifest.signature.name, manifest.faults)
    return tag


def release_tags(tags: Iterable[int]) -> None:
    """For kernels that have finished, and will not run again."""
    for record in _live_records():
        record.decode()
    for tag in tags:
        del _checks[tag]


def raise_first(records: Iterable[FaultRecord]) -> None:
    """Raises one error, the calling thread's own before any other's."""
    failed = [record for record in records if record.has_failed]
    for record in sorted(failed, key=lambda record: record.thread != threading.get_ident()):
        if error := record.take():
            raise error


def raise_any() -> None:
    """Raises an error of any launch on any device."""
    raise_first(_live_records())
    if _unclaimed:
        raise _unclaimed.popleft()


def _live_records() -> list[FaultRecord]:
    return [record for reference in _records.copy().values() if (record := reference())]


@cache
def check_at_exit(check: Callable[[], None]) -> None:
    """Reports the error that `check` raises as the process ends, and makes the status 1."""
    owner = os.getpid()

    def report() -> None:
        try:
            if os.getpid() == owner:
                check()
        except TileryError as error:
            print(f"tilery.{type(error).__name__}: {error}", file=sys.stderr)
            # Python ignores what its exit handlers raise. C's run after Python has shut down.
            libc = ctypes.CDLL(None)
            libc["__cxa_atexit"](libc._exit, ctypes.c_void_p(1), None)

    atexit.register(report)
