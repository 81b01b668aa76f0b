"""Tensor maps: the limits of `cuTensorMapEncodeTiled`, and the addresses of a box."""

import math
from dataclasses import dataclass

import numpy as np

from support.simulator.errors import require


def swizzle(addresses, span):
    """Exchanges 16-byte chunks within each `span` bytes, by the number of the 128-byte line."""
    return addresses ^ (addresses >> 3 & span - 16) if span else addresses


def split_data_type(name):
    """The `element_bytes` and `float_type` that a member of `CUtensorMapDataType` stands for."""
    name = name.rpartition("_")[2]
    return int(name.rpartition("T")[2]) // 8, "" if name.startswith("UINT") else name


@dataclass(frozen=True)
class EncodedMap:
    element_bytes: int
    address: int
    extents: tuple
    strides: tuple
    box: tuple
    swizzle_bytes: int
    float_type: str = ""

    def __post_init__(self):
        rank, row = len(self.extents), self.box[0] * self.element_bytes
        rules = {
            "elements of 1, 2, 4 or 8 bytes": self.element_bytes in (1, 2, 4, 8),
            "a rank from 1 to 5": 1 <= rank <= 5,
            "a box and strides of its rank": len(self.box) == rank == len(self.strides) + 1,
            "an address that is a multiple of 16": self.address % 16 == 0,
            "extents from 1 to 2^32": all(0 < n <= 1 << 32 for n in self.extents),
            "strides that are multiples of 16": all(n % 16 == 0 for n in self.strides),
            "strides from 0 to 2^40": all(0 <= n < 1 << 40 for n in self.strides),
            "box extents from 1 to 256": all(0 < n <= 256 for n in self.box),
            "box rows that are a multiple of 16 bytes": row % 16 == 0,
            "a swizzle of 0, 32, 64 or 128 bytes": self.swizzle_bytes in (0, 32, 64, 128),
            # The driver also takes narrower rows, but their layout is not documented.
            "box rows as wide as the swizzle": self.swizzle_bytes in (0, row),
        }
        for rule, holds in rules.items():
            require(holds, "launch", f"a tensor map needs {rule}: {self}")

    @property
    def box_bytes(self):
        return math.prod(self.box) * self.element_bytes

    def pieces(self, corner, storing):
        """Cuts the box at `corner` into pieces that are wholly inside or outside the tensor.

        Gives their size, which ones are inside, and the global addresses of those.
        """
        start, end = corner[0] * self.element_bytes, self.extents[0] * self.element_bytes
        require(start % 16 == 0, "misaligned", f"the box starts {start} bytes into a row")
        # A store clips rows only to whole 16 bytes (seen on an H100), and so overruns a ragged one.
        size = 16 if storing else math.gcd(16, end)
        offsets = np.arange(start, start + self.box[0] * self.element_bytes, size)
        inside = (offsets >= 0) & (offsets < end)
        outer = zip(corner[1:], self.box[1:], self.extents[1:], self.strides)
        for first, count, extent, stride in outer:
            # Addresses wrap at 64 bits, here as in the hardware.
            indices = np.arange(first, first + count)[:, None]
            offsets = (indices * stride + offsets).ravel()
            inside = ((indices >= 0) & (indices < extent) & inside).ravel()
        return size, inside, self.address + offsets[inside]

    def chunks(self, address):
        """Where each 16 bytes of the box lie in shared memory."""
        require(address % 128 == 0, "misaligned", f"a box at {address:#x} is not 128-byte aligned")
        return swizzle(np.arange(address, address + self.box_bytes, 16), self.swizzle_bytes)
