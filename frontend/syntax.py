"""The abstract syntax tree. Nodes hash by identity, so later stages keep their facts in tables."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Literal as OneOf
from typing import TypeVar, dataclass_transform

from tilery.dialect.contract.errors import Diagnostic
from tilery.frontend.source import Place, Source

_Node = TypeVar("_Node")


@dataclass_transform(eq_default=False)
def node(cls: type[_Node]) -> type[_Node]:
    # Each generated method costs start-up time, so all nodes share one `__repr__`.
    return dataclass(eq=False, repr=False)(cls)


@node
class Node:
    """A node of the tree."""

    place: Place

    def __repr__(self) -> str:
        parts = ", ".join(f"{f.name}={getattr(self, f.name)!r}" for f in fields(self)[1:])
        return f"{type(self).__name__}({parts})"


@node
class Name(Node):
    """An identifier."""

    text: str


# Expressions. Types reuse `Path`, `Tuple`, `Repeat`, `Borrow` and `Wildcard`, since a generic
# argument may be either a type or a constant.


@node
class Literal(Node):
    """A number, `bool` or string."""

    value: int | float | str
    suffix: str = ""
    digits: str = ""
    """Of a float, so that it can be rounded straight to its own type."""


@node
class Path(Node):
    """`a::b::<arguments>`, or `<owner as Trait>::b`, or `Owner::<T>::b`."""

    segments: tuple[str, ...]
    arguments: tuple[Node, ...] = ()
    owner: Node | None = None
    trait: Path | None = None


@node
class Unary(Node):
    """`-x`, `!x` or `*x`."""

    operator: str
    operand: Node


@node
class Borrow(Node):
    """`&x` or `&mut x`."""

    mutable: bool
    operand: Node


@node
class Binary(Node):
    """An infix operator, other than an assignment or a range."""

    operator: str
    lhs: Node
    rhs: Node


@node
class Assign(Node):
    """`target = value`; for `+=`, the operator is `+`."""

    operator: str
    target: Node
    value: Node


@node
class Range(Node):
    """`start..stop` or `start..=stop`."""

    inclusive: bool
    start: Node
    stop: Node | None
    """None only in an index, as in `x[start..]`."""


@node
class Cast(Node):
    """`operand as type`."""

    operand: Node
    type: Node


@node
class Call(Node):
    """`callee(arguments)`."""

    callee: Node
    arguments: list[Node]


@node
class MethodCall(Node):
    """`receiver.name::<generics>(arguments)`."""

    receiver: Node
    name: Name
    generics: tuple[Node, ...]
    arguments: list[Node]


@node
class Macro(Node):
    """`name!(arguments)`, with any brackets."""

    name: str
    arguments: list[Node]


@node
class Field(Node):
    """`base.name` or `base.0`."""

    base: Node
    name: Name


@node
class Index(Node):
    """`base[index]`."""

    base: Node
    index: Node


@node
class Tuple(Node):
    """A tuple: an expression, a type or a pattern."""

    items: list[Node]


@node
class Array(Node):
    """`[a, b]`: an expression or a pattern."""

    items: list[Node]


@node
class Repeat(Node):
    """`[item; count]`. With no count, it is the slice type `[item]`."""

    item: Node
    count: Node | None


@node
class Record(Node):
    """`Path { name: value }`: an expression or a pattern. `rest` is a closing `..`."""

    path: Path
    fields: list[tuple[Name, Node]]
    rest: bool = False


@node
class Closure(Node):
    """`|parameters| body`."""

    parameters: list[Parameter]
    result: Node | None
    body: Node


@node
class Block(Node):
    """`{ statements; tail }`. Statements are expressions and `Let`s."""

    items: list[Item]
    statements: list[Node]
    tail: Node | None
    unsafe: bool = False


@node
class Let(Node):
    """`let pattern: type = value;`."""

    pattern: Node
    type: Node | None
    value: Node


@node
class If(Node):
    """`if condition { then } else otherwise`."""

    condition: Node
    then: Block
    otherwise: Node | None


@node
class For(Node):
    """`for pattern in iterable { body }`."""

    pattern: Node
    iterable: Node
    body: Block


@node
class While(Node):
    """`while condition { body }`. With no condition, it is a `loop`."""

    condition: Node | None
    body: Block


@node
class Jump(Node):
    """`return`, `break` or `continue`."""

    keyword: str
    value: Node | None


# Only in types and patterns


class Wildcard(Node):
    """`_`."""


@node
class Pointer(Node):
    """`*mut pointee` or `*const pointee`."""

    mutable: bool
    pointee: Node


@node
class Opaque(Node):
    """`impl Bound`."""

    bound: Node


@node
class FunctionBound(Node):
    """`Fn(parameters) -> result`."""

    parameters: list[Node]
    result: Node | None


@node
class Binding(Node):
    """A pattern that names a variable."""

    mutable: bool
    name: str


# Items


@node
class Parameter(Node):
    """Of a function or a closure."""

    pattern: Node
    type: Node | None


@node
class Generic(Node):
    """A generic parameter. A const one has a `type`."""

    name: str
    bounds: list[Node]
    type: Node | None
    default: Node | None = None


class Item(Node):
    """Something that a module declares."""


@node
class Named(Item):
    """An item with a name."""

    name: Name


@node
class Function(Named):
    """A function. `entry` holds the arguments of `#[cutile::entry]`, if it has that."""

    entry: list[Node] | None
    unsafe: bool
    generics: list[Generic]
    parameters: list[Parameter]
    result: Node | None
    parse_body: Callable[[], Block] | None

    @cached_property
    def body(self) -> Block | None:
        """Parsed on first use. A trait's method may have none."""
        return self.parse_body() if self.parse_body else None


@node
class Unreadable(Item):
    """An entry whose attribute or signature does not parse. Only lazy parsing gives one."""

    name: Name
    errors: list[Diagnostic]


@node
class Constant(Named):
    """A `const` or a `static`."""

    kind: OneOf["const", "static"]
    type: Node
    value: Node | None


@node
class Alias(Named):
    """`type name<generics> = type;`."""

    generics: list[Generic]
    type: Node | None


@node
class Struct(Named):
    """A struct. The fields of a tuple struct are named by their positions."""

    generics: list[Generic]
    fields: dict[str, Node]


@node
class Trait(Named):
    """A trait."""

    generics: list[Generic]
    items: list[Item]


@node
class Impl(Item):
    """`impl<generics> trait for type { items }`."""

    generics: list[Generic]
    trait: Node | None
    type: Node
    items: list[Item]


@node
class Use(Item):
    """A `use`, as pairs of a name and the path that it stands for. A glob is named `*`."""

    imports: list[tuple[Name, tuple[str, ...]]]


@node
class Module(Named):
    """A device module, or a module inside one."""

    items: list[Item]


@dataclass(eq=False, repr=False)
class SourceFile:
    """The device modules of one file."""

    source: Source
    modules: list[Module]
    is_bare: bool = False
    """Its entries lie in no device module, so its other functions may be host code."""
