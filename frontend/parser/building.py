"""Builds the tree: one function for each rule or alias of the grammar, taking its place first."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from tilery.frontend import syntax as ast
from tilery.frontend.parser import literals
from tilery.frontend.source import Place
from tilery.frontend.syntax import Name, Node

Imports = list[tuple[Name, tuple[str, ...]]]
Predicates = list[tuple[Node, list[Node]]]

_LEVELS = (
    "= += -= *= /= %= &= |= ^= <<= >>=",
    *(".. ..=", "||", "&&", "== != < <= > >=", "|", "^", "&", "<< >>", "+ -", "* / %"),
)
_PRECEDENCE = {mark: level for level, marks in enumerate(_LEVELS) for mark in marks.split()}
_ASSIGNMENT, _UNCHAINABLE = _PRECEDENCE["="], (_PRECEDENCE[".."], _PRECEDENCE["=="])

name, parameter, module = ast.Name, ast.Parameter, ast.Module
borrow, repeat, wildcard, opaque = ast.Borrow, ast.Repeat, ast.Wildcard, ast.Opaque
cast, call, index, field, jump = ast.Cast, ast.Call, ast.Index, ast.Field, ast.Jump
conditional, for_loop, while_loop, use = ast.If, ast.For, ast.While, ast.Use
number, string, macro = literals.number, literals.string, ast.Macro


def sequence(_: Place, *children: Any) -> list[Any]:
    return list(children)


def text(_: Place, child: Any) -> Any:
    return child


items = parameters = generics = where = bounds = head = sequence
optional = text


def _parse_later(start: str, place: Place) -> Any:
    from tilery.frontend.parser.driver import parse_as

    return parse_as(start, place)


# Items


def function(
    place: Place,
    head: list[Any],
    name: Name,
    generics: list[ast.Generic],
    parameters: list[ast.Parameter],
    result: Node | None,
    where: Predicates,
    body: Any,
) -> ast.Function:
    entry = head[0] if isinstance(head[0], list) else None
    generics = _bounded(generics, where)
    return ast.Function(place, name, entry, "unsafe" in head, generics, parameters, result, body)


def signature(
    place: Place, generics: list[ast.Generic], parameters: list[ast.Parameter], result: Node | None
) -> ast.Function:
    return ast.Function(place, Name(place, ""), None, False, generics, parameters, result, None)


def entry(place: Place, _: str) -> list[Node]:
    opening, closing = place.text.find("("), place.text.rfind(")")
    inside = Place(place.source, place.start + opening + 1, place.start + closing)
    return list(_parse_later("expressions", inside)) if 0 <= opening < closing else []


def body(place: Place, token: str | None = None) -> Any:
    return partial(_parse_later, "block", place) if token else None


def self_value(place: Place, binding: ast.Binding) -> ast.Parameter:
    if binding.name != "self":
        raise place.error("E0001", "a parameter needs a type", f"write `{binding.name}: i32`, say")
    return ast.Parameter(place, binding, ast.Path(place, ("Self",)))


def self_reference(place: Place, mutable: bool, name: Name) -> ast.Parameter:
    plain = self_value(place, ast.Binding(name.place, False, name.text))
    return replace(plain, type=ast.Borrow(place, mutable, ast.Path(place, ("Self",))))


def generic(
    place: Place, name: str, bounds: list[Node] | None, default: Node | None
) -> ast.Generic:
    return ast.Generic(place, name, bounds or [], None, default)


def const_generic(place: Place, name: str, kind: Node, default: Node | None) -> ast.Generic:
    return ast.Generic(place, name, [], kind, default)


def _bounded(generics: list[ast.Generic], where: Predicates) -> list[ast.Generic]:
    by_name = {(generic.name,): generic for generic in generics}
    for subject, more in where:
        if isinstance(subject, ast.Path) and subject.segments in by_name:
            by_name[subject.segments].bounds += more
    return generics


def member(_: Place, key: Node, value: Any) -> tuple[Node, Any]:
    return key, value


predicate = member


def function_bound(place: Place, _: Node, types: list[Node], result: Node | None) -> Node:
    return ast.FunctionBound(place, types, result)


def import_name(_: Place, name: Name, alias: Name | None) -> Imports:
    return [(alias or name, () if name.text == "self" else (name.text,))]


def import_all(place: Place) -> Imports:
    return [(Name(place, "*"), ())]


def import_from(_: Place, first: str, rest: Imports) -> Imports:
    return [
        (Name(name.place, first) if name.text == "self" else name, (first, *path))
        for name, path in rest
    ]


def import_group(_: Place, *groups: Imports) -> Imports:
    return [pair for group in groups for pair in group]


def constant(place: Place, name: Name, kind: Node, value: Node | None) -> Node:
    return ast.Constant(place, name, "const", kind, value)


def static(place: Place, name: Name, kind: Node, value: Node) -> Node:
    return ast.Constant(place, name, "static", kind, value)


def alias(place: Place, name: Name, generics: list[ast.Generic], _: Any, kind: Node | None) -> Node:
    return ast.Alias(place, name, generics, kind)


def struct(
    place: Place, name: Name, generics: list[ast.Generic], where: Predicates, *members: Any
) -> Node:
    fields = {key.text: kind for key, kind in members}
    return ast.Struct(place, name, _bounded(generics, where), fields)


def tuple_struct(
    place: Place, name: Name, generics: list[ast.Generic], types: list[Node] | None
) -> Node:
    return ast.Struct(place, name, generics, {str(k): kind for k, kind in enumerate(types or ())})


def trait(place: Place, name: Name, generics: list[ast.Generic], *rest: Any) -> Node:
    return ast.Trait(place, name, generics, rest[-1])


def impl(
    place: Place,
    generics: list[ast.Generic],
    trait: Node | None,
    kind: Node,
    where: Predicates,
    items: list[ast.Item],
) -> Node:
    return ast.Impl(place, _bounded(generics, where), trait, kind, items)


# Types, paths and patterns


def mut_pointer(place: Place, pointee: Node) -> Node:
    return ast.Pointer(place, True, pointee)


def const_pointer(place: Place, pointee: Node) -> Node:
    return ast.Pointer(place, False, pointee)


def arguments(_: Place, *children: Node | None) -> tuple[Node, ...]:
    return tuple(child for child in children if child)


def associated_binding(*_: Any) -> None:
    """`Output = T` only restates what the `impl` says, so it is dropped."""


def path(place: Place, first: str) -> Node:
    return ast.Path(place, (first,))


def longer_path(place: Place, before: ast.Path, last: str) -> Node:
    if before.arguments or before.owner:
        return ast.Path(place, (last,), owner=before)
    if len(before.segments) > 16:
        raise place.unsupported("so long a path")
    return ast.Path(place, (*before.segments, last))


def with_arguments(place: Place, before: ast.Path, arguments: tuple[Node, ...]) -> Node:
    return ast.Path(place, before.segments, arguments, before.owner, before.trait)


def qualified_path(place: Place, owner: Node, trait: ast.Path | None, last: str) -> Node:
    return ast.Path(place, (last,), (), owner, trait)


def mutable(_: Place, keyword: str | None = None) -> bool:
    return keyword is not None


def binding(place: Place, name: str) -> Node:
    return ast.Binding(place, False, name)


def mutable_binding(place: Place, name: str) -> Node:
    return ast.Binding(place, True, name)


def shorthand_pattern(place: Place, binding: ast.Binding) -> tuple[Name, Node]:
    return Name(place, binding.name), binding


def nothing(_: Place) -> None:
    return None


# Statements


class _Unterminated(NamedTuple):
    """A block-like expression with no `;`. It is the block's value if it comes last."""

    expression: Node


def block_statement(_: Place, expression: Node) -> _Unterminated:
    return _Unterminated(expression)


def block(place: Place, *children: Any) -> Node:
    *before, tail = children
    if tail is None and before and isinstance(before[-1], _Unterminated):
        tail = before.pop().expression
    nodes = [child.expression if isinstance(child, _Unterminated) else child for child in before]
    declared = [node for node in nodes if isinstance(node, ast.Item)]
    statements = [node for node in nodes if node and not isinstance(node, ast.Item)]
    return ast.Block(place, declared, statements, tail)


def let(place: Place, pattern: Node, kind: Node | None, value: Node | None) -> Node:
    if value is None:
        raise place.unsupported("a `let` with no value", "an `if` can yield the value")
    return ast.Let(place, pattern, kind, value)


def unsafe_block(place: Place, inner: ast.Block) -> Node:
    return ast.Block(place, inner.items, inner.statements, inner.tail, unsafe=True)


def endless_loop(place: Place, body: ast.Block) -> Node:
    return ast.While(place, None, body)


# Expressions


def range_from(place: Place, first: Node, *rest: Any) -> Node:
    return ast.Range(place, False, infix(place, first, *rest), None)


def range_to(place: Place, stop: Node | None) -> Node:
    return ast.Range(place, False, ast.Literal(place, 0), stop)


def infix(place: Place, first: Node, *rest: Any) -> Node:
    """Applies precedence to `operand (operator operand)*`."""
    operands, operators = [first], list[str]()

    def combine() -> None:
        rhs, lhs, operator = operands.pop(), operands.pop(), operators.pop()
        whole = Place(place.source, lhs.place.start, rhs.place.end)
        if _PRECEDENCE[operator] == _ASSIGNMENT:
            operands.append(ast.Assign(whole, operator[:-1], lhs, rhs))
        elif operator.startswith(".."):
            operands.append(ast.Range(whole, operator == "..=", lhs, rhs))
        else:
            operands.append(ast.Binary(whole, operator, lhs, rhs))

    for operator, operand in zip(rest[::2], rest[1::2]):
        level = _PRECEDENCE[operator]
        while operators and _PRECEDENCE[operators[-1]] >= level + (level == _ASSIGNMENT):
            if _PRECEDENCE[operators[-1]] == level and level in _UNCHAINABLE:
                help = "join comparisons with `&&`; pass generic arguments as `f::<T>()`"
                raise place.error("E0001", f"`{operator}` cannot be chained", help=help)
            combine()
        operators.append(operator)
        operands.append(operand)
    while operators:
        combine()
    return operands[0]


def parenthesised(place: Place, inner: Node) -> Node:
    inner.place = place
    return inner


def closure(place: Place, parameters: list[ast.Parameter], body: Node) -> Node:
    return ast.Closure(place, parameters, None, body)


typed_closure = ast.Closure


def negate(place: Place, operand: Node) -> Node:
    """`-128i8` is one literal, since `128i8` alone is out of range."""
    if isinstance(operand, ast.Literal) and operand.place.text[0].isdigit():
        assert not isinstance(operand.value, str)
        digits = operand.digits and f"-{operand.digits}"
        return ast.Literal(place, -operand.value, operand.suffix, digits)
    return ast.Unary(place, "-", operand)


def invert(place: Place, operand: Node) -> Node:
    return ast.Unary(place, "!", operand)


def dereference(place: Place, operand: Node) -> Node:
    return ast.Unary(place, "*", operand)


def tuple_of(place: Place, *children: Node) -> Node:
    return ast.Tuple(place, list(children))


def array(place: Place, *children: Node) -> Node:
    return ast.Array(place, list(children))


def record(place: Place, path: ast.Path, *fields: tuple[Name, Node] | None) -> Node:
    return ast.Record(place, path, [field for field in fields if field], None in fields)


def shorthand_value(place: Place, name: Name) -> tuple[Name, Node]:
    return name, ast.Path(place, (name.text,))


def macro_name(_: Place, *children: Any) -> str:
    return str(children[-1].removesuffix("!"))


def method_call(
    place: Place, receiver: Node, name: Name, generics: tuple[Node, ...] | None, values: list[Node]
) -> Node:
    return ast.MethodCall(place, receiver, name, generics or (), values)


def boolean(place: Place, word: str) -> Node:
    return ast.Literal(place, word == "true", "bool")
