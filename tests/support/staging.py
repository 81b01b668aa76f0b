"""Copies a launch's arrays into one buffer, with guard bytes round each.

Strides, alignment and overlaps stay as they were, so a view reaches every device as the same view.
"""

import ctypes

import numpy as np
from numpy.lib.array_utils import byte_bounds

import tilery
from tilery.runtime.arguments import Pointer, Strided, Wrapped
from tilery.runtime.interop import as_tensor
from tilery.runtime.storage import Storage
from tilery.runtime.tensor import Tensor

ALIGNMENT = 64
GUARD_BYTES = 512
_GUARD = 0xFE
"""As any float it is NaN or huge, so that reading it shows too."""


class AddressTable:
    """An `i64` argument that holds the addresses which these arrays have on the device."""

    def __init__(self, *arrays):
        self.arrays = arrays


def _arrays_in(argument):
    """Each NumPy array, and whether the kernel may write between its elements."""
    if isinstance(argument, AddressTable):
        return [(array, True) for array in argument.arrays]
    if isinstance(argument, Wrapped):
        return [(array, isinstance(argument, Pointer)) for array, _ in _arrays_in(argument.array)]
    return [(argument, False)] if isinstance(argument, np.ndarray) else []


def _host_bytes(start, end):
    return np.frombuffer((ctypes.c_uint8 * (end - start)).from_address(start), np.uint8)


class Staging:
    def __init__(self, arguments, device):
        self.arrays = [found for argument in arguments for found in _arrays_in(argument)]
        self.shifts, spans, end = {}, [], 0
        for array, _ in sorted(self.arrays, key=lambda found: self._bounds(found[0])):
            low, high = self._bounds(array)
            if not spans or low >= spans[-1][1]:
                start = end + GUARD_BYTES
                spans.append([low, high, start + (low - start) % ALIGNMENT - low])
            spans[-1][1] = max(spans[-1][1], high)
            end = spans[-1][1] + spans[-1][2]
            self.shifts[id(array)] = spans[-1][2]
        self.before = np.full(end + GUARD_BYTES, _GUARD, np.uint8)
        for low, high, shift in spans:
            self.before[low + shift : high + shift] = _host_bytes(low, high)
        self.buffer = tilery.asarray(self.before, device=device)
        self.tables = []
        # An allocation for each span, so that pointers lie apart unless their arrays overlap.
        stream, base = self.buffer.storage.stream, self.buffer.address
        self.storages = [
            Storage(stream, self.buffer, (base + low + shift, base + high + shift))
            for low, high, shift in spans
        ]

    def place(self, argument):
        """The argument as the kernel is to get it."""
        if isinstance(argument, AddressTable):
            targets = [tilery.pointer(self.place(array)) for array in argument.arrays]
            # The CPU device lets a kernel reach a tensor only while a pointer to it lives.
            self.tables.append(targets)
            table = np.array([target.address for target in targets], np.int64)
            return tilery.asarray(table, device=self.buffer.device)
        if isinstance(argument, Wrapped):
            return argument.with_array(self.place(argument.array))
        if not isinstance(argument, np.ndarray):
            return argument
        host = as_tensor(argument)
        address = self.buffer.address + host.address + self.shifts[id(argument)]
        layout = Strided(address, host.element, host.shape, host.strides, host.readonly)
        start = layout.region[0]
        holders = (each for each in reversed(self.storages) if each.allocation[0] <= start)
        return Tensor(layout, next(holders))

    def copy_back(self):
        """Updates the arrays, and fails if any other byte has changed."""
        after = self.buffer.numpy()
        stray = after != self.before
        for array, whole_span in self.arrays:
            if not (array.size and array.flags.writeable):
                continue
            shift, (low, high) = self.shifts[id(array)], self._bounds(array)
            _host_bytes(low, high)[:] = after[low + shift : high + shift]
            if whole_span:
                stray[low + shift : high + shift] = False
            else:
                shape, strides = (*array.shape, array.itemsize), (*array.strides, 1)
                np.ndarray(shape, bool, stray, array.ctypes.data + shift, strides)[...] = False
        if stray.any():
            first = int(stray.argmax())
            array = min((a for a, _ in self.arrays), key=lambda a: abs(self._distance(a, first)))
            raise AssertionError(
                f"the kernel wrote {stray.sum()} bytes outside its arrays, the first at byte "
                f"{self._distance(array, first)} from the {array.dtype}{list(array.shape)} one"
            )

    def _distance(self, array, offset):
        return offset - array.ctypes.data - self.shifts[id(array)]

    @staticmethod
    def _bounds(array):
        return byte_bounds(array) if array.size else (array.ctypes.data,) * 2


def aligned_zeros(shape, dtype):
    """Starts on a sector, as GPU allocations do and NumPy's need not."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)
