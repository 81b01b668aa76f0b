"""Helpers for building the `tile` dialect: constants, control flow and source locations.

Everything is created at MLIR's current insertion point and location.
"""

from collections.abc import Callable, Sequence

from mlir import ir

from tilery.dialect import tile
from tilery.dialect.contract.errors import Span
from tilery.dialect.elements import BOOL, I32
from tilery.dialect.types import TileType, scalar, type_of

Values = Sequence[ir.Value]

Site = tuple[Span, ...]
"""Where an op was written, and then each call that it was inlined through."""


def constant(value: float, result: TileType) -> ir.Value:
    """A constant, wrapped or rounded to its element type."""
    return tile.CONSTANT(result=result, value=result.element.fit(value))


def i32(value: int) -> ir.Value:
    return constant(value, scalar(I32))


def boolean(value: bool, shape: tuple[int, ...] = ()) -> ir.Value:
    return constant(value, TileType(shape, BOOL))


def reshape(value: ir.Value, shape: tuple[int, ...]) -> ir.Value:
    source = type_of(value)
    return value if source.shape == shape else tile.RESHAPE(value, result=source.with_shape(shape))


def broadcast(value: ir.Value, shape: tuple[int, ...]) -> ir.Value:
    source = type_of(value)
    if source.shape == shape:
        return value
    return tile.BROADCAST(value, result=source.with_shape(shape))


def body_of(op: ir.Operation, region: int = 0) -> ir.Block:
    return op.regions[region].blocks[0]


def yield_(values: Values) -> None:
    ir.Operation.create("scf.yield", [], list(values))


def create_structured(
    name: str,
    results: Sequence[ir.Type],
    operands: Values,
    block_arguments: Sequence[Sequence[ir.Type]],
) -> ir.Operation:
    """An op with one empty block for each list of argument types."""
    op = ir.Operation.create(name, list(results), list(operands), regions=len(block_arguments))
    for region, types in zip(op.regions, block_arguments):
        region.blocks.append(*types)
    return op


def for_loop(
    start: ir.Value,
    stop: ir.Value,
    step: ir.Value,
    initial: Values,
    body: Callable[[ir.Value, list[ir.Value]], Values],
) -> list[ir.Value]:
    """An `scf.for`. `body` takes the index and the carried values, and returns the next ones."""
    types = [value.type for value in initial]
    op = create_structured("scf.for", types, [start, stop, step, *initial], [[start.type, *types]])
    index, *carried = body_of(op).arguments
    with ir.InsertionPoint(body_of(op)):
        yield_(body(index, carried))
    return list(op.results)


def if_else(
    condition: ir.Value,
    results: Sequence[ir.Type],
    then: Callable[[], Values | None],
    otherwise: Callable[[], Values | None] = lambda: (),
) -> list[ir.Value]:
    """An `scf.if`. Both regions always exist."""
    op = create_structured("scf.if", results, [condition], [[], []])
    for region, arm in enumerate((then, otherwise)):
        with ir.InsertionPoint(body_of(op, region)):
            yield_(arm() or ())
    return list(op.results)


def while_loop(
    initial: Values,
    before: Callable[[list[ir.Value]], tuple[ir.Value, Values]],
    after: Callable[[list[ir.Value]], Values],
) -> list[ir.Value]:
    """An `scf.while` whose regions and results all carry the types of `initial`.

    `before` returns whether to go on, and the values for `after` or for the results.
    """
    types = [value.type for value in initial]
    op = create_structured("scf.while", types, initial, [types, types])
    with ir.InsertionPoint(body_of(op)):
        condition, passed = before(list(body_of(op).arguments))
        ir.Operation.create("scf.condition", [], [condition, *passed])
    with ir.InsertionPoint(body_of(op, 1)):
        yield_(after(list(body_of(op, 1).arguments)))
    return list(op.results)


def location(span: Span) -> ir.Location:
    return ir.Location.file(span.file, span.line, span.column, span.end_line, span.end_column)


def span_of(op: ir.Operation) -> Span | None:
    """Where the op was written. For an inlined op, that is inside the callee."""
    return span_at(op.location)


def site_of(op: ir.Operation) -> Site:
    """Tells apart the copies of a helper's op. It is empty if the op has no place."""

    def spans(place: ir.Location) -> Site:
        if place.is_a_callsite():
            return (*spans(place.callee), *spans(place.caller))
        return tuple(filter(None, [span_at(place)]))

    return spans(op.location)


def span_at(place: ir.Location) -> Span | None:
    while place.is_a_callsite() or place.is_a_name():
        place = place.callee if place.is_a_callsite() else place.child_loc
    if not place.is_a_file():
        return None
    return Span(place.filename, place.start_line, place.start_col, place.end_line, place.end_col)
