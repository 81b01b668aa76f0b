"""Reductions and scans of one or several tiles, from a function that combines scalars.

The ops take one tile. Several tiles whose elements fit in 64 bits together travel as the fields of
one integer: an `f32` and its `i32` index become an `i64`. Wider ones are combined as whole tiles,
in a tree over neighbours.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mlir import ir

from tilery.dialect import builder, composites, rules, tile
from tilery.dialect.definition import Attributes, attributes_of, definition
from tilery.dialect.elements import BY_MLIR, I32, I64, Element
from tilery.dialect.kernel import build_combiner
from tilery.dialect.traversal import blocks_of, is_inside, ops_in, terminator, walk
from tilery.dialect.types import RuleError, TileType, scalar, to_mlir, type_of

Values = list[ir.Value]
Combine = Callable[[Values, Values], Sequence[ir.Value]]
"""Builds the ops that combine the earlier scalars, one for each tile, with the later ones."""


class ImpureCombiner(RuleError):
    """A combiner does more than compute on its arguments and constants."""


def reduce(module: ir.Module, tiles: Values, axis: int, combine: Combine) -> Values:
    """Each tile without the axis."""
    if _fits_a_word(tiles, axis):
        word, how = _as_one_tile(module, tiles, combine)
        return _unpack(tile.REDUCE(word, axis=axis, **how), _elements(tiles))
    shape = type_of(tiles[0]).shape
    with _on_tiles(tiles, combine) as combine_tiles:
        totals = _around(tiles, axis)
        while type_of(totals[0]).shape[1] > 1:
            totals = combine_tiles(*_neighbours(totals))
    return [builder.reshape(total, shape[:axis] + shape[axis + 1 :]) for total in totals]


def scan(module: ir.Module, tiles: Values, axis: int, reverse: bool, combine: Combine) -> Values:
    """The inclusive running results."""
    if _fits_a_word(tiles, axis):
        word, how = _as_one_tile(module, tiles, combine)
        return _unpack(tile.SCAN(word, axis=axis, reverse=reverse, **how), _elements(tiles))
    with _on_tiles(tiles, combine) as combine_tiles:
        running = totals = _around(tiles, axis)
        before, length, after = type_of(totals[0]).shape
        # Each round, the later of two neighbouring groups takes in the total of the earlier.
        while (groups := type_of(totals[0]).shape[1]) > 1:
            earlier, later = _neighbours(totals)[:: -1 if reverse else 1]
            pairs = (before * groups // 2, 2 * length // groups, after)
            spread = [
                builder.broadcast(builder.reshape(total, (pairs[0], 1, after)), pairs)
                for total in earlier
            ]
            running = [builder.reshape(value, pairs) for value in running]
            is_later = composites.along(_second_half(pairs[1], reverse), 1, pairs)
            joined = zip(combine_tiles(spread, running), running)
            running = [tile.SELECT(is_later, new, old) for new, old in joined]
            totals = combine_tiles(earlier, later)
    return [builder.reshape(value, type_of(tiles[0]).shape) for value in running]


def _elements(values: Values) -> list[Element]:
    return [type_of(value).element for value in values]


def _fits_a_word(tiles: Values, axis: int) -> bool:
    for kind in map(type_of, tiles):
        rules.expect(kind, type_of(tiles[0]).shape, kind.element)
        tile.REDUCE.infer([kind], {"axis": axis, "function": "any"}, None)
    return sum(element.bits for element in _elements(tiles)) <= I64.bits


def _check_pure(owner: ir.Operation) -> None:
    for op in walk(builder.body_of(owner)):
        row = definition(op)
        if row is not None and not row.elementwise and row is not tile.CONSTANT:
            raise ImpureCombiner(f"it uses `{row.name}`")
        if not all(is_inside(operand, owner) for operand in op.operands):
            raise ImpureCombiner("it captures a run-time value")


# As one tile


def _as_one_tile(module: ir.Module, tiles: Values, combine: Combine) -> tuple[ir.Value, Attributes]:
    """The operand of the op, and the attributes that name its combiner."""
    word, elements = _pack(tiles), _elements(tiles)

    def combine_words(earlier: ir.Value, later: ir.Value) -> ir.Value:
        return _pack(list(combine(_unpack(earlier, elements), _unpack(later, elements))))

    symbol = build_combiner(module, scalar(type_of(word).element), combine_words)
    function = ir.SymbolTable(module.operation)[symbol].operation
    _check_pure(function)
    if named := _named(builder.body_of(function)):
        function.erase()
    return word, named or {"function": symbol}


def _named(body: ir.Block) -> Attributes | None:
    """The attributes for a combiner that is just one of the ops that `reduce` knows."""
    first, *rest = ops_in(body)
    row = definition(first)
    if not row or len(rest) != 1 or row.name not in tile.REDUCE.attributes["combiner"].choices:
        return None
    settings = {k for k, v in attributes_of(first).items() if v != row.attributes[k].default}
    is_whole = set(first.operands) == set(body.arguments) and rest[0].operands[0] == first.result
    if not is_whole or settings - {"unsigned"}:
        return None
    return {"combiner": row.name, "unsigned": "unsigned" in settings}


def _pack(fields: Values) -> ir.Value:
    if len(fields) == 1:
        return fields[0]
    bits = sum(element.bits for element in _elements(fields))
    kind = type_of(fields[0]).with_element(I32 if bits <= I32.bits else I64)
    word, shift = None, 0
    for field, element in zip(fields, _elements(fields)):
        if element.is_float:
            field = tile.BITCAST(field, result=kind.with_element(BY_MLIR[f"i{element.bits}"]))
        field = tile.EXTI(field, result=kind, unsigned=True)
        word = tile.ORI(word, tile.SHLI(field, builder.constant(shift, kind))) if shift else field
        shift += element.bits
    return word


def _unpack(word: ir.Value, elements: list[Element]) -> Values:
    if len(elements) == 1:
        return [word]
    kind, fields, shift = type_of(word), [], 0
    for element in elements:
        field = tile.SHRI(word, builder.constant(shift, kind), unsigned=True) if shift else word
        field = tile.TRUNCI(field, result=kind.with_element(BY_MLIR[f"i{element.bits}"]))
        if element.is_float:
            field = tile.BITCAST(field, result=kind.with_element(element))
        fields.append(field)
        shift += element.bits
    return fields


# As a tree of tiles


def _around(tiles: Values, axis: int) -> Values:
    """Each tile at rank 3, with the axis in the middle."""
    shape = type_of(tiles[0]).shape
    folded = (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))
    return [builder.reshape(value, folded) for value in tiles]


def _neighbours(tiles: Values) -> list[Values]:
    """The elements at even places along the middle axis, and those at odd ones."""
    before, length, after = type_of(tiles[0]).shape
    count = before * length // 2

    def half(value: ir.Value, parity: int) -> ir.Value:
        pairs, indices = builder.reshape(value, (count, 2, after)), map(builder.i32, (0, parity, 0))
        taken = tile.EXTRACT(pairs, *indices, result=type_of(value).with_shape((count, 1, after)))
        return builder.reshape(taken, (before, length // 2, after))

    return [[half(value, parity) for value in tiles] for parity in (0, 1)]


def _second_half(length: int, reverse: bool) -> ir.Value:
    line = TileType((length,), I32)
    predicate = "less_than" if reverse else "greater_than_or_equal"
    return tile.CMPI(
        tile.IOTA(result=line), builder.constant(length // 2, line), predicate=predicate
    )


@contextmanager
def _on_tiles(tiles: Values, combine: Combine) -> Iterator[Callable[[Values, Values], Values]]:
    """Builds the combiner once on scalars, and yields what copies it onto whole tiles."""
    types = [to_mlir(scalar(element)) for element in _elements(tiles)]
    draft = builder.create_structured("scf.execute_region", [], [], [types * 2])
    body = builder.body_of(draft)
    arguments = list(body.arguments)
    with ir.InsertionPoint(body):
        builder.yield_(combine(arguments[: len(tiles)], arguments[len(tiles) :]))
    _check_pure(draft)
    yield lambda earlier, later: _copy(
        body, dict(zip(arguments, earlier + later)), type_of(earlier[0]).shape
    )
    draft.erase()


def _copy(block: ir.Block, copies: dict[ir.Value, ir.Value], shape: tuple[int, ...]) -> Values:
    """Ops are total, so both arms of a branch may run on every element, less their promises."""
    for op in ops_in(block)[:-1]:
        operands, row = [copies[operand] for operand in op.operands], definition(op)
        if op.name == "scf.if":
            arms = [_copy(arm, copies, shape) for arm in blocks_of(op)]
            results = [tile.SELECT(operands[0], *pair) for pair in zip(*arms)]
        elif row is None:
            raise ImpureCombiner("it has a loop, and its elements take more than 64 bits")
        elif row is tile.ASSUME:
            results = operands
        else:
            kind = type_of(op.result).with_shape(shape)
            results = [row(*operands, result=kind, **attributes_of(op))]
        copies.update(zip(op.results, results))
    return [copies[value] for value in terminator(block).operands]
