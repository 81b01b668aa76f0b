"""Copies within one device."""

import ctypes

from tilery.runtime.arguments import Strided
from tilery.runtime.driver import DriverError
from tilery.runtime.storage import Storage, allocate, using
from tilery.runtime.streams import Stream


def as_rows(array: Strided) -> tuple[int, int, int] | None:
    """How many evenly spaced, contiguous rows the array is, and their bytes and their pitch."""
    size = array.element.bytes
    runs = [(size, 1)]
    for extent, stride in zip(reversed(array.shape), reversed(array.strides)):
        count, step = runs[-1]
        if stride * size == count * step:
            runs[-1] = (count * extent, step)
        elif extent != 1:
            runs.append((extent, stride * size))
    (width, _), *outer = runs
    rows, pitch = outer[0] if outer else (1, width)
    return (rows, width, pitch) if len(outer) <= 1 and pitch >= width else None


def gather_rows(target: int, source: Strided, stream: Stream) -> bool:
    """Queues a row-major copy of a GPU's array. False if the driver cannot follow its strides."""
    layout = as_rows(source)
    if layout is None or not stream.gpu:
        return False
    rows, width, pitch = layout
    with stream.gpu.active() as cuda:
        if rows == 1:
            cuda.cuMemcpyDtoDAsync(target, source.address, width, stream.handle)
            return True
        copy = cuda.api.CUDA_MEMCPY2D()
        copy.srcMemoryType = copy.dstMemoryType = cuda.api.CUmemorytype.CU_MEMORYTYPE_DEVICE
        copy.srcDevice, copy.srcPitch = source.address, pitch
        copy.dstDevice, copy.dstPitch = target, width
        copy.WidthInBytes, copy.Height = width, rows
        try:
            cuda.cuMemcpy2DAsync(copy, stream.handle)
        except DriverError as error:
            # The driver may refuse any pitch that it did not choose itself.
            if error.status != "INVALID_VALUE":
                raise
            return False
    return True


class Snapshot:
    """A copy of some of a storage's bytes, which can be written back."""

    def __init__(self, storage: Storage, start: int, length: int, stream: Stream) -> None:
        self._stream, self._start, self._length = stream, start, length
        spare, self._saved = allocate(length, stream)
        self._storages = (storage, spare)
        self._copy(self._saved, self._start)

    def restore(self) -> None:
        """Queues the copy back."""
        self._copy(self._start, self._saved)

    def _copy(self, target: int, source: int) -> None:
        if not self._stream.gpu:
            ctypes.memmove(target, source, self._length)
        elif self._length:
            with using(self._stream, self._storages), self._stream.gpu.active() as cuda:
                cuda.cuMemcpyDtoDAsync(target, source, self._length, self._stream.handle)
