"""Literals, variables, operators and aggregates."""

from typing import Any

from tilery.dialect.elements import I32, I64, POINTER
from tilery.frontend import folding, terms
from tilery.frontend import syntax as ast
from tilery.frontend.annotations import checked_index
from tilery.frontend.emission import arithmetic, calls
from tilery.frontend.emission.control import choose
from tilery.frontend.emission.flow import merge
from tilery.frontend.emission.frames import Frame, emitter
from tilery.frontend.emission.values import (
    FALSE,
    TRUE,
    Span,
    Tile,
    broadcast,
    constant,
    from_known,
    reshape,
)
from tilery.frontend.inference.broadcasting import element_of
from tilery.frontend.inference.facts import Known, Local
from tilery.frontend.source import plural


@emitter(ast.Literal)
def _literal(frame: Frame, node: ast.Literal) -> Any:
    if isinstance(node.value, str):
        return node.value
    element = frame.type_of(node)
    return constant(
        folding.rounded(node.digits, element) if node.digits else int(node.value), element
    )


@emitter(ast.Path)
def _path(frame: Frame, node: ast.Path) -> Any:
    meaning = frame.meanings[node]
    if isinstance(meaning, Local):
        return frame.cells[meaning].value
    if isinstance(meaning, Known):
        return from_known(meaning.value, frame.type_of(node))
    return calls.item_value(frame, meaning)


@emitter(ast.Unary)
def _unary(frame: Frame, node: ast.Unary) -> Any:
    operand = frame.evaluate(node.operand)
    with frame.at(node.place):
        return operand if node.operator == "*" else arithmetic.unary(node.operator, operand)


@emitter(ast.Borrow)
def _borrow(frame: Frame, node: ast.Borrow) -> Any:
    return frame.evaluate(node.operand)


@emitter(ast.Binary)
def _binary(frame: Frame, node: ast.Binary) -> Any:
    lhs = frame.evaluate(node.lhs)
    if node.operator == "&&":
        return choose(frame, lhs, node.place, lambda: frame.evaluate(node.rhs), lambda: FALSE)
    if node.operator == "||":
        return choose(frame, lhs, node.place, lambda: TRUE, lambda: frame.evaluate(node.rhs))
    rhs = frame.evaluate(node.rhs)
    with frame.at(node.place):
        return arithmetic.binary(node.operator, lhs, rhs)


@emitter(ast.Cast)
def _cast(frame: Frame, node: ast.Cast) -> Any:
    operand = frame.evaluate(node.operand)
    with frame.at(node.place):
        is_pointer, element = operand.element is POINTER, element_of(frame.type_of(node))
        return operand if is_pointer else arithmetic.convert(operand, element)


@emitter(ast.Range)
def _range(frame: Frame, node: ast.Range) -> Any:
    start = frame.evaluate(node.start)
    if node.stop is None:
        return start
    return Span(start, frame.evaluate(node.stop), constant(1, start.element), node.inclusive)


@emitter(ast.Tuple)
@emitter(ast.Array)
def _sequence(frame: Frame, node: ast.Tuple | ast.Array) -> Any:
    return tuple([frame.evaluate(item) for item in node.items])


@emitter(ast.Repeat)
def _repeat(frame: Frame, node: ast.Repeat) -> Any:
    return (frame.evaluate(node.item),) * frame.type_of(node).arguments[1]


@emitter(ast.Record)
def _record(frame: Frame, node: ast.Record) -> Any:
    values = {name.text: frame.evaluate(value) for name, value in node.fields}
    kind = frame.type_of(node)
    if kind.item is not None:
        return tuple(values[name] for name in frame.meanings[node])
    entries, given = terms.arguments(kind.arguments[0]), list(values["dims"])
    if len(given) < entries.count(-1):
        message = f"`{terms.show(kind)}` needs {plural(entries.count(-1), 'value')} in `dims`"
        raise node.place.error("E0202", message, f"{len(given)} given")
    return tuple(given.pop(0) if entry == -1 else constant(entry) for entry in entries)


@emitter(ast.Field)
def _field(frame: Frame, node: ast.Field) -> Any:
    return frame.evaluate(node.base)[frame.meanings[node]]


@emitter(ast.Index)
def _index(frame: Frame, node: ast.Index) -> Any:
    if node in frame.meanings:
        return calls.index(frame, node)
    items, index = frame.evaluate(node.base), frame.evaluate(node.index)
    if index.value is None or not items:
        return items[checked_index(index.constant or 0, len(items), node.place)]
    with frame.at(node.place):
        chosen = items[0]
        for matches, item in list(zip(_matches(index, len(items)), items))[1:]:
            chosen = _select(matches, item, chosen, node)
        return chosen


def _matches(index: Tile, length: int) -> list[Tile]:
    """For each position in an array, whether a run-time index is that one."""
    index = arithmetic.convert(index, I64 if index.element.bits > 32 else I32)
    in_range = arithmetic.is_below(index, constant(length, index.element))
    arithmetic.check(in_range, "array index out of range")
    return [arithmetic.binary("==", index, position) for position in range(length)]


def _select(condition: Tile, a: Any, b: Any, node: ast.Node) -> Any:
    return merge(
        a, b, lambda x, y: arithmetic.select(broadcast(condition, x.shape), x, y), node.place
    )


@emitter(ast.Assign)
def _assign(frame: Frame, node: ast.Assign) -> Any:
    if isinstance(node.target, ast.Index) and node.target in frame.meanings:
        return calls.index(frame, node.target, node.value)
    _put(frame, node, node.target, frame.evaluate(node.value))
    return ()


def _put(frame: Frame, node: ast.Assign, target: ast.Node, value: Any) -> None:
    if isinstance(target, ast.Wildcard):
        return
    if isinstance(target, ast.Tuple | ast.Array):
        for item, part in zip(target.items, value):
            _put(frame, node, item, part)
        return
    steps: list[Tile] = []
    while isinstance(target, ast.Field | ast.Index):
        if isinstance(target, ast.Field):
            steps.append(constant(frame.meanings[target]))
        else:
            steps.append(frame.evaluate(target.index))
        target = target.base

    def updated(old: Any, depth: int) -> Any:
        if depth == 0:
            if not node.operator:
                return value
            return reshape(arithmetic.binary(node.operator, old, value), old.shape)
        index = steps[depth - 1]
        if index.value is None:
            position = checked_index(index.constant, len(old), node.target.place)
            return (*old[:position], updated(old[position], depth - 1), *old[position + 1 :])
        pairs = zip(_matches(index, len(old)), old)
        return tuple([_select(hit, updated(item, depth - 1), item, node) for hit, item in pairs])

    cell = frame.cells[frame.meanings[target]]
    with frame.at(node.place):
        frame.flow.assign(cell, updated(cell.value, len(steps)))
