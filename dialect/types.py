"""Tile types as Python values, and their MLIR counterparts.

A tile is a builtin ranked tensor. A rank-0 tile and a scalar are both the bare element type,
which is what `scf` wants for conditions and bounds.
"""

import json
import math
from dataclasses import dataclass
from typing import NamedTuple

from mlir import ir

from tilery.dialect.caches import cache_in_context
from tilery.dialect.elements import BY_MLIR, Element


class RuleError(Exception):
    """An op or a type breaks the dialect's rules."""


class Layout(NamedTuple):
    """Where a tile lives in registers. `tilery.compiler.layouts` explains the bases."""

    registers: tuple[int, ...]
    lanes: tuple[int, ...]
    warps: tuple[int, ...]


class SharedLayout(NamedTuple):
    """Where a tile lives in shared memory: one basis for each bit of the element's offset."""

    offsets: tuple[int, ...]


@dataclass(frozen=True)
class TileType:
    shape: tuple[int, ...]
    element: Element
    """Always signless: `TileType((4,), U8)` holds `I8`."""
    layout: Layout | SharedLayout | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "element", self.element.signless)

    def __str__(self) -> str:
        element = "i1" if self.element.kind == "bool" else self.element.name
        return f"tile<{'x'.join(map(str, self.shape))}x{element}>" if self.shape else element

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * self.element.bytes

    def with_element(self, element: Element) -> "TileType":
        return TileType(self.shape, element, self.layout)

    def with_shape(self, shape: tuple[int, ...]) -> "TileType":
        return TileType(shape, self.element)

    def with_layout(self, layout: Layout | SharedLayout | None) -> "TileType":
        return TileType(self.shape, self.element, layout)


def is_power_of_two(number: object) -> bool:
    return isinstance(number, int) and number > 0 and number & number - 1 == 0


def scalar(element: Element) -> TileType:
    return TileType((), element)


def type_of(value: ir.Value) -> TileType:
    return from_mlir(value.type)


@cache_in_context
def to_mlir(tile: TileType) -> ir.Type:
    element = ir.Type.parse(tile.element.mlir)
    if not tile.shape:
        return element
    encoding = None
    if tile.layout is not None:
        name = "layout" if isinstance(tile.layout, Layout) else "shared"
        encoding = ir.Attribute.parse(f"#tile.{name}<{[list(part) for part in tile.layout]}>")
    return ir.RankedTensorType.get(list(tile.shape), element, encoding)


@cache_in_context
def from_mlir(mlir_type: ir.Type) -> TileType:
    is_tensor = isinstance(mlir_type, ir.RankedTensorType)
    element = BY_MLIR.get(str(mlir_type.element_type if is_tensor else mlir_type))
    if element is None or (is_tensor and not mlir_type.shape):
        raise RuleError(f"`{mlir_type}` is not a tile or a scalar")
    if not is_tensor:
        return TileType((), element)
    layout = None if mlir_type.encoding is None else _parse_layout(str(mlir_type.encoding))
    return TileType(tuple(mlir_type.shape), element, layout)


def _parse_layout(text: str) -> Layout | SharedLayout:
    name, _, bases = text.removesuffix(">").partition("<")
    try:
        kind = {"#tile.layout": Layout, "#tile.shared": SharedLayout}[name]
        layout: Layout | SharedLayout = kind(*(tuple(map(int, part)) for part in json.loads(bases)))
    except (KeyError, TypeError, ValueError):
        raise RuleError(f"`{text}` is not a layout") from None
    return layout
