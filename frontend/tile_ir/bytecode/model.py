"""A Tile IR module as plain records."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from tilery.dialect.contract.errors import CompileError, Diagnostic, Label, Span
from tilery.dialect.elements import Element

DYNAMIC = -(2**63)
"""Stands in a tensor's type for an extent or a stride that is an operand."""


@dataclass(frozen=True)
class TokenType:
    """Orders accesses, and holds no data."""


TOKEN = TokenType()


@dataclass(frozen=True)
class PointerType:
    pointee: Element


@dataclass(frozen=True)
class TileOf:
    element: Element | PointerType
    shape: tuple[int, ...]


@dataclass(frozen=True)
class TensorOf:
    element: Element
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True)
class ViewOf:
    """A tensor cut into tiles: a partition, a strided view, or a gathering one."""

    tensor: TensorOf
    tile: tuple[int, ...]
    steps: tuple[int, ...]
    """How many elements apart the tiles start."""
    axes: tuple[int, ...]
    """The tensor's axis along which each of the tile's runs."""
    padding: str
    sparse_axis: int | None = None


@dataclass(frozen=True)
class FunctionType:
    parameters: tuple["Type", ...]
    results: tuple["Type", ...]


Type: TypeAlias = Element | TokenType | PointerType | TileOf | TensorOf | ViewOf | FunctionType


class Promise(NamedTuple):
    """What `assume` states of every element."""

    divisor: int = 1
    """A power of two."""
    lower: int | None = None
    upper: int | None = None


class Place(NamedTuple):
    """Where an op was written."""

    span: Span
    callers: tuple[Span, ...] = ()
    """The calls that it was inlined through, innermost first."""

    def error(
        self, code: str, message: str, label: str = "", *, help: str | None = None
    ) -> CompileError:
        calls = tuple(Label(span, "called from here") for span in self.callers)
        return CompileError(Diagnostic(code, message, Label(self.span, label), calls, help=help))

    def unsupported(self, what: str, help: str | None = None) -> CompileError:
        return self.error("E0912", f"{what} is not supported", help=help)


@dataclass(eq=False, slots=True)
class Value:
    type: Type


@dataclass(eq=False, slots=True)
class Op:
    name: str
    place: Place
    results: list[Value]
    fields: dict[str, Any]
    """Operands and attributes, named by the table of `formats`. An absent one is None."""
    blocks: list["Block"]

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]

    @property
    def operands(self) -> list[Value]:
        fields = (each if isinstance(each, tuple) else (each,) for each in self.fields.values())
        return [item for field in fields for item in field if isinstance(item, Value)]


class Block(NamedTuple):
    arguments: list[Value]
    ops: list[Op]

    def walk(self) -> Iterator[Op]:
        """Every op in program order, each before those nested in it."""
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()


class Entry(NamedTuple):
    name: str
    place: Place
    body: Block
    hints: dict[str, dict[str, int]]
    """By target, such as `sm_90` or `default`."""


class Global(NamedTuple):
    type: TileOf
    data: bytes
    alignment: int


class Module(NamedTuple):
    entries: dict[str, Entry]
    globals: dict[str, Global]
    files: frozenset[str]
    """The source files that its places name."""
