"""As much of CuPy as a launch touches, over Tilery's own GPU memory."""

from contextlib import contextmanager
from types import SimpleNamespace

_current = SimpleNamespace(ptr=0)


@contextmanager
def stream(handle):
    _current.ptr = handle
    try:
        yield
    finally:
        _current.ptr = 0


class ndarray:
    def __init__(self, ours):
        ours.storage.stream.synchronize()
        start, end = ours.allocation
        self.ours, self.data = (
            ours,
            SimpleNamespace(mem=SimpleNamespace(ptr=start, size=end - start)),
        )
        self.__dlpack_device__ = ours.__dlpack_device__

    def __dlpack__(self, stream=None, **options):
        return self.ours.__dlpack__(stream=-1, **options)


cuda = SimpleNamespace(get_current_stream=lambda device: SimpleNamespace(ptr=_current.ptr))
