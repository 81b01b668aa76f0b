"""What expressions evaluate to while IR is emitted.

Only a `Tile` lives in IR. Everything else is a Python value around tiles: tuples for tuples,
arrays, structs and shapes; `None` or a 1-tuple for an `Option`; a string or flag for a marker.
A reference is the value that it refers to.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from mlir.ir import Value

from tilery.dialect import builder, rules, tile
from tilery.dialect.definition import OpDef
from tilery.dialect.elements import BOOL, I32, I64, POINTER, Element
from tilery.dialect.types import RuleError, TileType, type_of
from tilery.frontend import terms
from tilery.frontend.source import Place
from tilery.frontend.terms import Term, arguments, head

Shape = tuple[int, ...]


class Origin(NamedTuple):
    """Marks a coordinate of a mapped index, so that a store can tell where it came from."""

    partitions: tuple[Value, ...]
    """The base of each partition that it may be used with."""
    axis: int
    group: object
    """The same for all the coordinates of one index."""


@dataclass(eq=False, slots=True)
class Tile:
    """A tile, a pointer or a scalar. A constant enters IR only when an op needs it."""

    element: Element
    shape: Shape
    value: Value | None = None
    constant: Any = None
    origin: Origin | None = None

    @property
    def ir(self) -> Value:
        if self.value is not None:
            return self.value
        if self.element is POINTER:
            address = builder.constant(self.constant, TileType(self.shape, I64))
            return tile.INT_TO_PTR(address, result=self.type)
        return builder.constant(self.constant, self.type)

    @property
    def type(self) -> TileType:
        return TileType(self.shape, self.element)

    @property
    def unsigned(self) -> bool:
        return self.element.kind in ("unsigned", "bool")

    @property
    def identity(self) -> object:
        """Equal for two tiles that are sure to be the same."""
        return (self.type, repr(self.constant)) if self.value is None else self.value

    def like(self, value: Value) -> "Tile":
        return Tile(self.element, self.shape, value)


def constant(number: float, element: Element = I32, shape: Shape = ()) -> Tile:
    return Tile(element, shape, None, number)


TRUE, FALSE = constant(1, BOOL), constant(0, BOOL)


def apply(
    op: OpDef,
    *operands: Tile,
    element: Element | None = None,
    shape: Shape | None = None,
    **attributes: Any,
) -> Tile:
    """Emits an op. Unless given, the result's signedness is that of the last operand."""
    asked = None
    if element is not None or shape is not None:
        asked = TileType(
            operands[0].shape if shape is None else shape, element or operands[-1].element
        )
    result = op(*[operand.ir for operand in operands], result=asked, **attributes)
    found, meant = type_of(result), element or operands[-1].element
    return Tile(meant if meant.mlir == found.element.mlir else found.element, found.shape, result)


def reshape(source: Tile, shape: Shape) -> Tile:
    return source if source.shape == shape else apply(tile.RESHAPE, source, shape=shape)


def broadcast(source: Tile, shape: Shape) -> Tile:
    if source.value is None and not source.shape:
        return constant(source.constant, source.element, shape)
    return source if source.shape == shape else apply(tile.BROADCAST, source, shape=shape)


def check_shape(shape: Shape, place: Place) -> None:
    try:
        rules.check_shape(shape)
    except RuleError as error:
        help = "each extent is a power of two, and a tile holds at most 2^24 elements"
        message = f"`{list(shape)}` is not the shape of a tile"
        raise place.error("E0302", message, str(error), help=help) from None


def common_shape(*shapes: Shape) -> Shape:
    """What shapes that inference has let meet broadcast to."""
    largest = max(shapes, key=lambda shape: (math.prod(shape), len(shape)))
    return tuple(map(max, zip(*(shape for shape in shapes if len(shape) == len(largest)))))


def stretch(source: Tile, shape: Shape) -> Tile:
    """As `broadcast`, but a single element may have any rank."""
    return broadcast(source if len(source.shape) == len(shape) else reshape(source, ()), shape)


class Title(str):
    """How messages name a tensor."""


class Tensor(NamedTuple):
    base: Tile
    extents: tuple[Tile, ...]
    strides: tuple[Tile, ...]
    element: Element
    title: Title


class View(NamedTuple):
    """A tensor cut into tiles. Its axes are in the order of the tile's."""

    tensor: Tensor
    shape: Shape
    padding: str = "zero"
    per_block: Shape | None = None
    """If indices are local to the block: the number of tiles that a block owns, by axis."""
    bounds: tuple[Tile, ...] | None = None
    map: Shape | None = None
    steps: Shape | None = None
    """Set on strided and gathering views: the elements from one tile's start to the next's."""


class Span(NamedTuple):
    """What a `for` loop walks."""

    start: Tile
    stop: Tile
    step: Tile
    inclusive: bool = False
    item: Callable[[Tile], Any] | None = None
    """Makes the loop's variable from the counter."""
    base: Tile | None = None
    """After `.rev()`, the variable is this minus the counter; after another, this plus it."""
    descends: bool = False


def tile_type(kind: Term) -> tuple[Element, Shape] | None:
    """The element and shape, if values of this resolved type are `Tile`s."""
    name = head(kind)
    if isinstance(kind, Element):
        return kind, ()
    if name in ("Tile", "PointerTile"):
        element, shape = arguments(kind)
        return element if name == "Tile" else POINTER, arguments(shape)
    return (POINTER, ()) if name in terms.POINTERS else (I32, ()) if name == "Dim" else None


def from_known(value: Any, kind: Term) -> Any:
    """The value of something that inference has already evaluated."""
    if isinstance(kind, Element):
        return constant(kind.fit(value), kind)
    if not isinstance(value, tuple):
        return value
    name, inner = head(kind), arguments(kind)
    kinds = inner if name == "tuple" else [inner[0] if name == "array" else I32] * len(value)
    return tuple([from_known(*pair) for pair in zip(value, kinds)])
