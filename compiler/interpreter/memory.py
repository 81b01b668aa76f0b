"""Host memory as a kernel sees it: raw addresses, checked against the regions it was given."""

from bisect import bisect_right
from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np

from tilery.compiler.interpreter.arrays import Array

Region = tuple[int, int]
"""An address, and a count of bytes."""


class Fault(Exception):
    """An access that would crash. The text completes "the kernel ..."."""


class Memory:
    """The host memory that a launch may touch."""

    def __init__(self, regions: Sequence[Region], read_only: Sequence[Region] = ()) -> None:
        self._trespass: str = "accessed memory outside its arguments"
        self._writable = Memory(regions) if read_only else None
        if self._writable:
            self._writable._trespass = "wrote to read-only memory or outside its arguments"
        # The empty region at the start gives every address a region at or before it.
        self._starts, self._ends = [-(2**63)], [-(2**63)]
        for start, size in sorted((*regions, *read_only)):
            if start > self._ends[-1]:
                self._starts.append(start)
                self._ends.append(start)
            self._ends[-1] = max(self._ends[-1], start + size)

    @property
    def writable(self) -> "Memory":
        return self._writable or self

    def boxes(
        self, origins: Array, size: int, shape: Sequence[int] = (), strides: Sequence[int] = ()
    ) -> tuple[Array, slice | Array]:
        """An array over memory, and the index that picks from it the box at each origin.

        A box is `shape` unsigned integers of `size` bytes, `strides` elements apart. The index
        is a slice if the origins are evenly spaced, so that NumPy copies instead of gathering.
        """
        reaches = [(extent - 1) * stride * size for extent, stride in zip(shape, strides)]
        before = sum(reach for reach in reaches if reach < 0)
        after = sum(reach for reach in reaches if reach > 0) + size
        lowest, highest = int(origins.min()), int(origins.max())
        if not self._holds(lowest + before, highest + after):
            self._check_each(origins, before, after)
        if int(np.bitwise_or.reduce(origins)) % size:
            address = int(origins[origins % size != 0][0])
            raise Fault(f"accessed {size} bytes at the misaligned address {address:#x}")
        places = (origins - lowest) >> size.bit_length() - 1
        step = int(places[1] - places[0]) if len(places) > 1 else 1
        is_even = step != 0 and (len(places) < 3 or bool((places[1:] - places[:-1] == step).all()))
        if is_even:
            window = _window(int(origins[0]), size, (len(origins), *shape), (step, *strides))
            return window, slice(None)
        count = (highest - lowest) // size + 1
        return _window(lowest, size, (count, *shape), (1, *strides)), places

    def _holds(self, start: int, end: int) -> bool:
        return end <= self._ends[max(bisect_right(self._starts, start) - 1, 0)] and start >= 0

    def _check_each(self, origins: Array, before: int, after: int) -> None:
        regions = np.searchsorted(self._starts, origins, side="right") - 1
        is_inside = (regions > 0) & (after - before < 2**62)
        if is_inside.any():
            is_inside &= np.array(self._starts)[regions] - origins <= before
            is_inside &= np.array(self._ends)[regions] - origins >= after
        if not is_inside.all():
            address = int(origins[~is_inside][0]) % 2**64
            raise Fault(f"{self._trespass}, from address {address:#x}")


def _window(address: int, size: int, shape: Sequence[int], strides: Sequence[int]) -> Array:
    interface = {
        "version": 3,
        "data": (address, False),
        "typestr": f"<u{size}",
        "shape": tuple(shape),
        "strides": tuple(stride * size for stride in strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
