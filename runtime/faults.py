"""Failed checks: how a kernel's report becomes a `KernelError`, raised exactly once."""

import atexit
import ctypes
import itertools
import os
import sys
from collections import deque
from collections.abc import Callable
from functools import cache

from tilery.dialect.contract.errors import KernelError, TileryError
from tilery.dialect.contract.manifest import Manifest

_manifests: dict[int, Manifest] = {}
_tags = itertools.count(1)
_host_errors: deque[KernelError] = deque()


def fault_error(manifest: Manifest, index: int) -> KernelError:
    fault = manifest.faults[index]
    name = manifest.signature.name
    return KernelError(f"kernel `{name}` failed at {fault.location}: {fault.message}")


def assign_tag(manifest: Manifest) -> int:
    """The number by which this kernel names itself in a fault record."""
    tag = next(_tags)
    _manifests[tag] = manifest
    return tag


def decode_record(record: int) -> KernelError:
    return fault_error(_manifests[record >> 32], (record & 0xFFFFFFFF) - 1)


def defer_host_error(error: KernelError) -> None:
    """Holds an error from the CPU device until the point where a GPU would have reported it."""
    check_at_exit(raise_host_error)
    _host_errors.append(error)


def raise_host_error() -> None:
    if _host_errors:
        raise _host_errors.popleft()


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
