"""What a caller passes for a tensor or pointer parameter, besides a plain array."""

import copy
import math
import operator
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, SupportsIndex, TypeAlias

from tilery.dialect.contract.errors import ArgumentError
from tilery.dialect.elements import Element
from tilery.runtime.dtypes import element_of

CPU = -1
"""The ordinal that stands for the host."""

MAX_AXES = 64
"""NumPy's limit."""

Shape: TypeAlias = SupportsIndex | Iterable[SupportsIndex]

Bounds: TypeAlias = tuple[int, int]
"""The first address of some memory, and the one past its last."""

ALL_MEMORY: Bounds = (0, 1 << 64)
"""Stands for an allocation whose bounds are unknown."""

exposed_regions: weakref.WeakValueDictionary[tuple[int, int, bool], Any] = (
    weakref.WeakValueDictionary()
)
"""Host memory whose address was read as a number, so that a kernel may reach it through data.
Each key is an address, a length, and whether it is read-only."""


def device_name(ordinal: int) -> str:
    """As `cpu` or `cuda:1`."""
    return "cpu" if ordinal == CPU else f"cuda:{ordinal}"


@contextmanager
def argument_errors() -> Iterator[None]:
    """Around a call that leaves it to NumPy to judge the caller's arguments."""
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        raise ArgumentError(str(error)) from None


def as_integer(number: SupportsIndex) -> int:
    """Raises `ArgumentError` for anything else."""
    try:
        return operator.index(number)
    except TypeError:
        raise ArgumentError.expected("an integer", number) from None


def as_integers(shape: Any) -> tuple[int, ...]:
    """From one integer, or from any iterable of them."""
    is_sequence = isinstance(shape, Iterable) and getattr(shape, "ndim", None) != 0
    try:
        return tuple(map(operator.index, shape if is_sequence else (shape,)))
    except TypeError:
        raise ArgumentError.expected("an integer or a list of them", shape) from None


def as_extents(shape: Shape) -> tuple[int, ...]:
    """A shape that an array can have."""
    extents = as_integers(shape)
    if any(extent < 0 for extent in extents):
        raise ArgumentError(f"shape {list(extents)} has a negative extent")
    if len(extents) > MAX_AXES or any(extent >> 63 for extent in extents):
        raise ArgumentError(f"a shape has at most {MAX_AXES} extents, each under 2^63")
    return extents


def row_major_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    """In elements."""
    return tuple(math.prod(max(n, 1) for n in shape[axis + 1 :]) for axis in range(len(shape)))


class Strided:
    """Where an array's elements lie. Strides count elements."""

    __slots__ = ("address", "element", "readonly", "shape", "strides")

    def __init__(
        self,
        address: int,
        element: Element,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        readonly: bool = False,
    ) -> None:
        self.address = address
        self.element = element
        self.shape = shape
        self.strides = strides
        self.readonly = readonly

    @property
    def dtype(self) -> str:
        """The element type's name in the language."""
        return self.element.name

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def span(self) -> tuple[int, int]:
        """The bytes that the elements lie within, as a half-open range from `address`."""
        if 0 in self.shape:
            return 0, 0
        size = self.element.bytes
        reaches = [(n - 1) * stride * size for n, stride in zip(self.shape, self.strides)]
        return sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + size

    @property
    def region(self) -> tuple[int, int]:
        """The span as an address and a length."""
        low, high = self.span
        return self.address + low, high - low

    @property
    def allocation(self) -> Bounds:
        """Of the memory that this is a view of, all of which a pointer to it may reach."""
        return ALL_MEMORY

    @property
    def host_owner(self) -> Any:
        """What keeps the memory alive, if it is the host's."""
        return None

    def partition(self, shape: Shape) -> "Partition":
        """This array as an output, cut into tiles of `shape`: one for each block."""
        return partition(self, shape)

    def device_pointer(self) -> "Pointer":
        """A typed pointer to the first element. It keeps the memory alive."""
        return Pointer(self, _itself)


class Spec(Strided):
    """An example argument with no memory. Its address is just its alignment."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"spec({self.dtype!r}, {self.shape}, strides={self.strides}, align={self.address})"


class Wrapped:
    """An array, with a hashable `key` that says how it is passed."""

    __slots__ = ("array", "key")
    array: Any
    key: Any

    def with_array(self, array: Any) -> "Wrapped":
        """Another array, passed in the same way."""
        twin = copy.copy(self)
        twin.array = array
        return twin


class Partition(Wrapped):
    """An output, and the tiles that it is cut into. Made by `partition`."""

    __slots__ = ()

    def __init__(
        self,
        array: Any,
        tile: tuple[int, ...],
        map_shape: tuple[int, ...] | None = None,
        blocks: int = 0,
        is_prefix: bool = False,
    ) -> None:
        self.array = array
        self.key = (tile, map_shape, blocks, is_prefix)

    def __repr__(self) -> str:
        return f"<Partition of {self.array!r} into {list(self.key[0])}>"

    def map(self, shape: Shape, blocks: SupportsIndex) -> "Partition":
        """A mapped partition, whose tiles `blocks` blocks visit in bands of `shape`."""
        return Partition(self.array, self.key[0], as_integers(shape), as_integer(blocks))

    def prefix(self) -> "Partition":
        """Allows a grid smaller than this partition's. The other tiles are left alone."""
        tile, map_shape, blocks, _ = self.key
        return Partition(self.array, tile, map_shape, blocks, is_prefix=True)


class Pointer(Wrapped):
    """An array that is passed as its address. Made by `pointer`."""

    __slots__ = ("_describe",)

    def __init__(self, array: Any, describe: Callable[[Any], Strided]) -> None:
        self.array = array
        self.key = "pointer"
        self._describe = describe

    def __repr__(self) -> str:
        return f"<Pointer to {self.array!r}>"

    @property
    def address(self) -> int:
        """As a number. From now on, a kernel on the CPU may reach the array through data."""
        described = self._describe(self.array)
        if described.host_owner is not None:
            # For as long as the memory lives, which a passing view of it does not tell.
            owner = described.host_owner if described is self.array else self.array
            for name in ("base", "_base"):  # NumPy's and PyTorch's
                if type(getattr(owner, name, None)) is type(owner):
                    owner = getattr(owner, name)
            exposed_regions[*described.region, described.readonly] = owner
        return described.address

    def __int__(self) -> int:
        return self.address


def partition(obj: Any, shape: Shape) -> Partition:
    """Any array as an output, cut into tiles of `shape`: one for each block."""
    # Lists and tuples are checked at launch, and only the first time.
    given: Any = shape
    return Partition(obj, tuple(given) if type(shape) in (list, tuple) else as_integers(shape))


def unwrapped(argument: Any) -> Any:
    """The array in a partition or a pointer, or else the argument itself."""
    return argument.array if isinstance(argument, Wrapped) else argument


def _itself(array: Strided) -> Strided:
    return array


def spec(dtype: Any, shape: Shape, strides: Shape | None = None, align: int = 16) -> Spec:
    """An example argument for `compile`. `strides` are in elements, and `align` is in bytes."""
    extents = as_extents(shape)
    steps = row_major_strides(extents) if strides is None else as_integers(strides)
    if len(steps) != len(extents):
        raise ArgumentError(f"strides {list(steps)} do not match shape {list(extents)}")
    align = as_integer(align)
    if align < 1 or align & (align - 1):
        raise ArgumentError(f"`align` must be a power of two, not {align}")
    return Spec(align, element_of(dtype), extents, steps)
