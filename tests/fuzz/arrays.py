"""The arguments of a random kernel, as recipes, so that each device gets the same fresh arrays."""

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import tilery
from tilery.dialect.elements import Element

LAYOUTS = ("dense", "aligned rows", "odd rows", "offset", "transposed", "stepped", "reversed")
SMALL = 2
"""The largest magnitude in an array of small integers."""


@dataclass
class Scalar:
    name: str
    element: Element
    value: float

    @property
    def declaration(self):
        return f"{self.name}: {self.element}"

    def make(self, _):
        return self.value, None


@dataclass
class Array:
    name: str
    element: Element
    shape: tuple
    layout: str
    seed: int
    small: bool = False
    written: bool = False
    pointer: bool = False
    declared: tuple | None = None
    """The shape in the kernel's signature, if any of it is static."""
    tile: tuple | None = None
    mapping: tuple | None = None
    """A mapped partition's band shape and block count."""
    signed_zeros: bool = True
    ulps: int = 0
    below: int | None = None
    """If set, it holds indices from 0 to below this."""
    original: str | None = None
    """If set, it is that argument's memory, from element `skip` on."""
    skip: int = 0

    @property
    def base(self):
        """An expression for a rank-0 pointer to the start of the memory."""
        return f"pointer_to_tile({self.name})" + f".offset({-self.skip})" * bool(self.skip)

    @property
    def declaration(self):
        if self.pointer:
            return f"{self.name}: *mut {self.element}"
        shape = f"{{{list(self.tile or self.declared or [-1] * len(self.shape))}}}"
        if self.mapping:
            bands = f"{{{list(self.mapping[0])}}}"
            return f"mut {self.name}: MappedPartitionMut<{self.element}, {shape}, {bands}>"
        return f"{self.name}: &{'mut ' * bool(self.tile)}Tensor<{self.element}, {shape}>"

    def make(self, earlier):
        """The argument, and the array in it. `earlier` has the arrays so far, by name."""
        array = earlier[self.original][self.skip :] if self.original else self._fresh()
        if self.tile:
            partition = tilery.partition(array, self.tile)
            return partition.map(*self.mapping) if self.mapping else partition, array
        return tilery.pointer(array) if self.pointer else array, array

    def _fresh(self):
        rng = np.random.default_rng(self.seed)
        array = _allocate(self.shape, np.dtype(self.element.numpy), self.layout, rng)
        array[...] = _contents(self.element, array.size, self.small, rng).reshape(self.shape)
        if self.below:
            array[...] = rng.integers(self.below, size=self.shape)
        if self.layout == "repeated" and array.size:
            array = np.broadcast_to(array[:1], self.shape)
        array.flags.writeable = self.written
        return array


def _allocate(shape, dtype, layout, rng):
    axes = list(range(len(shape)))
    if layout == "transposed":
        axes = axes[:-2] + axes[:-3:-1] if rng.random() < 0.6 else list(rng.permutation(axes))
    outer = [shape[axis] for axis in axes]
    width, step = outer[-1], 2 if layout == "stepped" else 1
    if layout in ("aligned rows", "transposed", "offset"):
        outer[-1] += -width % (16 // dtype.itemsize)
    outer[-1] = outer[-1] * step + (layout == "odd rows")
    skip = int(rng.choice([1, 2, 3, 4])) * dtype.itemsize * (layout == "offset")
    size = math.prod(outer) * dtype.itemsize
    raw = np.full(size + 128, 0xFE, np.uint8)
    array = raw[-raw.ctypes.data % 64 + skip :][:size].view(dtype).reshape(outer)
    array = array[..., : width * step : step].transpose(np.argsort(axes))
    return np.flip(array, rng.integers(len(shape))) if layout == "reversed" else array


def _contents(element, count, small, rng):
    dtype = np.dtype(element.numpy)
    if element.kind == "bool":
        return rng.random(count) < 0.5
    if small:
        return rng.integers(-SMALL * (element.kind != "unsigned"), SMALL + 1, count).astype(dtype)
    bits = np.dtype(f"u{dtype.itemsize}")
    if element.is_float:
        info = ml_dtypes.finfo(dtype)
        edges = [0, 1, 0.5, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal]
        edges = [sign * float(edge) for edge in edges for sign in (1, -1)]
        ordinary = rng.normal(size=count) * 4
    else:
        edges = [0, 1, element.wrap(-1), *element.limits]
        ordinary = rng.integers(-40, 200, count)
    with np.errstate(all="ignore"):
        pools = [ordinary.astype(dtype).view(bits), np.array(edges, dtype).view(bits)]
    pools[1] = rng.choice(pools[1], count)
    pools.append(rng.integers(0, 256, count * dtype.itemsize, np.uint8).view(bits))
    return np.choose(rng.choice(3, count, p=[0.85, 0.07, 0.08]), pools).view(dtype)
