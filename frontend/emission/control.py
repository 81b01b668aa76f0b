"""Blocks, branches, loops and exits."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tilery.dialect import builder
from tilery.dialect.elements import I32, Element
from tilery.dialect.types import to_mlir
from tilery.frontend import syntax as ast
from tilery.frontend import terms
from tilery.frontend.emission.arithmetic import binary, check, is_below, select
from tilery.frontend.emission.flow import UNSET, Carried, Cell
from tilery.frontend.emission.frames import Frame, blank, emitter
from tilery.frontend.emission.values import FALSE, TRUE, Span, Tile, constant
from tilery.frontend.inference.facts import Loop
from tilery.frontend.source import Place

_MOST_NESTED = 8
"""Early exits or `else if`s in a row that nest. Passes learn more from nested conditions, but a
long run would nest without end."""


@emitter(ast.Block)
def _block(frame: Frame, node: ast.Block) -> Any:
    flow = frame.flow
    kept, born = flow.open_guards, list[Cell]()
    for statement in node.statements:
        frame.evaluate(statement)
        if isinstance(statement, ast.Let):
            born += frame.cells_of(statement.pattern)
        if flow.open_guards - kept >= _MOST_NESTED:
            if all(_passes_a_branch(cell.value) for cell in born):
                flow.close_guards(kept, born)
                frame.guard(statement.place)
            else:
                kept = flow.open_guards
            born.clear()
    return frame.evaluate(node.tail) if node.tail else ()


def _passes_a_branch(value: Any) -> bool:
    """Whether it can be the result of an `scf.if`, and lose nothing."""
    if isinstance(value, tuple):
        return all(map(_passes_a_branch, value))
    if isinstance(value, Tile):
        return value.origin is None
    return isinstance(value, str | int | bytes | Element | None)


@emitter(ast.Let)
def _let(frame: Frame, node: ast.Let) -> Any:
    frame.bind(node.pattern, frame.evaluate(node.value))
    return ()


def choose(frame: Frame, condition: Tile, place: Place, *arms: Callable[[], Any]) -> Any:
    """The value of the first arm if the condition holds, else of the second."""
    if condition.value is None:
        return arms[not condition.constant]()
    outcome = frame.flow.cell()
    with frame.at(place):
        frame.flow.branch(
            condition, place, *(lambda arm=arm: frame.flow.assign(outcome, arm()) for arm in arms)
        )
    frame.guard(place)
    return outcome.value


@emitter(ast.If)
def _if(frame: Frame, node: ast.If) -> Any:
    links = [node]
    while isinstance(after := links[-1].otherwise, ast.If) and _is_open(frame, links[-1], after):
        links.append(after)

    def last() -> Any:
        return frame.evaluate(after) if after else ()

    if len(links) <= _MOST_NESTED:
        return _nested(frame, links, last)
    return _in_turns(frame, links, last)


def _is_open(frame: Frame, link: ast.If, following: ast.If) -> bool:
    """Whether the next link may be reached, and has a value of the same type."""
    return not frame.meanings.get(link) and following not in frame.instance.converted


def _nested(frame: Frame, links: Sequence[ast.If], last: Callable[[], Any]) -> Any:
    """A chain of `else if`s, each inside the one before."""
    if not links:
        return last()
    node, truth = links[0], frame.meanings.get(links[0])
    condition = frame.evaluate(node.condition) if truth is None else TRUE if truth else FALSE
    return choose(
        frame,
        condition,
        node.condition.place,
        lambda: frame.evaluate(node.then),
        lambda: _nested(frame, links[1:], last),
    )


def _in_turns(frame: Frame, links: Sequence[ast.If], last: Callable[[], Any]) -> Any:
    """A long chain as a row of short ones, each of which runs if none before it chose an arm."""
    flow, place = frame.flow, links[0].condition.place
    is_pending, outcome = flow.cell(TRUE), flow.cell()

    def pass_on() -> Any:
        flow.assign(is_pending, TRUE)
        return UNSET

    def turn(start: int) -> None:
        for flag in (is_pending, frame.exited, frame.leaving, frame.returned):
            flow.assign(flag, FALSE)
        stop = start + _MOST_NESTED
        flow.assign(outcome, _nested(frame, links[start:stop], pass_on if links[stop:] else last))

    with frame.at(place):
        for start in range(0, len(links), _MOST_NESTED):
            if is_pending.value.value is not None:
                flow.branch(is_pending.value, place, partial(turn, start), lambda: None)
            elif is_pending.value.constant:
                flow.scope(partial(turn, start))
    frame.guard(place)
    return outcome.value


@emitter(ast.Jump)
def _jump(frame: Frame, node: ast.Jump) -> Any:
    value, assign = frame.evaluate(node.value) if node.value else (), frame.flow.assign
    if node.keyword != "continue":
        assign(frame.result if node.keyword == "return" else frame.loop_values[-1], value)
        if frame.loop_values:
            assign(frame.leaving, TRUE)
            assign(frame.returned, TRUE if node.keyword == "return" else FALSE)
    raise frame.diverge()


def _trip(frame: Frame, body: Callable[[], object]) -> Callable[[], None]:
    """One trip of a loop. What an exit skips ends with the trip."""

    def run() -> None:
        outer, frame.exited = frame.exited, frame.flow.cell(FALSE)
        try:
            body()
        finally:
            frame.exited = outer

    return run


def _cells(frame: Frame, loop: Loop) -> list[Cell]:
    return [frame.cells[local] for local in loop.carried]


@emitter(ast.For)
def _for(frame: Frame, node: ast.For) -> Any:
    span, loop = frame.evaluate(node.iterable), frame.meanings[node]
    if isinstance(span, Tile):
        span = Span(constant(0), span, constant(1))

    def body(counter: Tile) -> None:
        with frame.at(node.iterable.place):
            if span.base is not None:
                counter = binary("-" if span.descends else "+", span.base, counter)
            frame.bind(node.pattern, span.item(counter) if span.item else counter)
        frame.evaluate(node.body)

    stop = span.stop
    is_plain = stop.element is I32 and not loop.breaks and not loop.returns
    # One past an inclusive end may overflow. From a low start no real loop goes that far, so a
    # check will do, and the loop keeps the form that the compiler optimises.
    starts_low = span.start.value is None and span.start.constant <= 0 and span.step.constant == 1
    may_overflow = span.inclusive and stop.constant in (None, I32.limits[1])
    if not is_plain or (may_overflow and not starts_low):
        return _stepped_loop(frame, node, span, body)
    frame.loop_values.append(frame.flow.cell())
    with frame.at(node.iterable.place):
        if may_overflow:
            check(binary("<", stop, I32.limits[1]), "this loop has more than 2^31 - 1 trips")
        carried = Carried(frame.flow, _cells(frame, loop), node.iterable.place)
        initial = carried.initial()
        types = [value.type for value in initial]
        bounds = [span.start.ir, binary("+", stop, int(span.inclusive)).ir, span.step.ir]
        op = builder.create_structured(
            "scf.for", types, [*bounds, *initial], [[to_mlir(stop.type), *types]]
        )
        block = builder.body_of(op)
        carried.run(block, _trip(frame, lambda: body(stop.like(block.arguments[0]))))
        carried.load(op.results)
    frame.loop_values.pop()
    return ()


def _stepped_loop(frame: Frame, node: ast.For, span: Span, body: Callable[[Tile], None]) -> Any:
    """A `for` that `scf.for` cannot express: it may leave early, or counts in another type."""
    counter, place = frame.flow.cell(span.start), node.iterable.place
    may_overflow = span.inclusive or span.step.constant != 1
    more = frame.flow.cell(TRUE)

    def condition() -> Tile:
        in_range = binary("<=" if span.inclusive else "<", counter.value, span.stop)
        return select(more.value, in_range, FALSE)

    def trip() -> None:
        current = counter.value
        frame.flow.assign(counter, binary("+", current, span.step))
        if may_overflow:
            remaining = binary("-", span.stop, current)
            frame.flow.assign(more, is_below(span.step, remaining, or_equal=True))
        body(current)

    return _open_loop(frame, node, place, [counter, more][: 1 + may_overflow], condition, trip)


@emitter(ast.While)
def _while(frame: Frame, node: ast.While) -> Any:
    place = (node.condition or node).place
    return _open_loop(
        frame,
        node,
        place,
        [],
        lambda: frame.evaluate(node.condition) if node.condition else TRUE,
        lambda: frame.evaluate(node.body),
    )


def _open_loop(
    frame: Frame,
    node: ast.For | ast.While,
    place: Place,
    counters: list[Cell],
    condition: Callable[[], Tile],
    body: Callable[[], object],
) -> Any:
    flow, loop = frame.flow, frame.meanings[node]
    value = flow.cell(_placeholder(loop.value, place))
    cells = [*counters, *_cells(frame, loop), value]
    if loop.breaks or loop.returns:
        cells.append(frame.leaving)
    if loop.returns:
        if frame.result.value is UNSET:
            flow.assign(frame.result, _placeholder(frame.result_type, place))
        cells += [frame.returned, frame.result]
    go_on = flow.cell(FALSE)

    def test() -> None:
        stopped = frame.leaving.value
        flow.assign(go_on, choose(frame, stopped, place, lambda: FALSE, condition))

    def trip() -> None:
        flow.assign(frame.leaving, FALSE)
        flow.assign(frame.returned, FALSE)
        body()

    frame.loop_values.append(value)
    with frame.at(place):
        carried = Carried(frame.flow, cells, place)
        initial = carried.initial()
        types = [part.type for part in initial]
        op = builder.create_structured("scf.while", types, initial, [types, types])
        carried.run(builder.body_of(op), _trip(frame, test), go_on)
        carried.run(builder.body_of(op, 1), _trip(frame, trip))
        carried.load(op.results)
    frame.loop_values.pop()
    if isinstance(node, ast.While) and not node.condition and not loop.breaks:
        flow.assign(frame.leaving, TRUE if frame.loop_values else FALSE)
        raise frame.diverge()
    flow.assign(frame.leaving, frame.returned.value)
    flow.assign(frame.exited, frame.returned.value)
    frame.guard(place)
    return value.value


def _placeholder(kind: terms.Term, place: Place) -> Any:
    kind = terms.resolve(kind)
    if (value := blank(kind)) is UNSET:
        raise place.unsupported(f"leaving a loop with a `{terms.show(kind)}`")
    return value
