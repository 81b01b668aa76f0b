"""Reductions and scans, whose regions become combiners."""

from mlir import ir

from tilery.dialect import folds, rules
from tilery.frontend.emission.values import Tile, broadcast
from tilery.frontend.tile_ir.bytecode.model import Block, Op, Value
from tilery.frontend.tile_ir.emission.control import allowing
from tilery.frontend.tile_ir.emission.translator import (
    Translator,
    as_tile,
    translates,
    without_tokens,
)


@translates("reduce", "scan")
def _combine(translator: Translator, op: Op) -> list[Tile]:
    """A run-time value that the region uses from outside goes along as one more operand."""
    sources = translator.tiles(op["operands"])
    rules.require(len(op.blocks) == 1 and sources, "expected operands and one region")
    (body,), count = op.blocks, len(sources)
    captured = [each for each in _outside(body) if translator.tile(each).value is not None]
    originals = translator.tiles(captured)
    rules.require(not any(each.shape for each in originals), "its region uses a tile from outside")
    operands = [*sources, *(broadcast(each, sources[0].shape) for each in originals)]

    def combine(earlier: list[ir.Value], later: list[ir.Value]) -> list[ir.Value]:
        pairs = [as_tile(value) for pair in zip(earlier[:count], later) for value in pair]
        translator.bind(captured, [as_tile(value) for value in earlier[count:]])
        results = _evaluate(translator, body, pairs)
        translator.bind(captured, originals)
        is_alike = [each.type for each in results] == [each.type for each in pairs[::2]]
        rules.require(is_alike, "its region yields the wrong types")
        return [*(each.ir for each in results), *earlier[count:]]

    tiles = [operand.ir for operand in operands]
    if op.name == "reduce":
        combined = folds.reduce(translator.module, tiles, op["axis"], combine)
    else:
        combined = folds.scan(translator.module, tiles, op["axis"], op["reverse"], combine)
    return [as_tile(value) for value in combined[:count]]


def _outside(body: Block) -> list[Value]:
    """The values that the block uses but does not define."""
    used = {value: None for op in body.walk() for value in op.operands}
    blocks = [body, *(block for op in body.walk() for block in op.blocks)]
    defined = {value for block in blocks for value in block.arguments}
    defined.update(value for op in body.walk() for value in op.results)
    return without_tokens(value for value in used if value not in defined)


def _evaluate(translator: Translator, body: Block, arguments: list[Tile]) -> list[Tile]:
    results: list[Tile] = []
    translator.bind(body.arguments, arguments)
    with allowing(translator, {"yield": results.extend}):
        translator.flow.scope(lambda: translator.run(body.ops))
    return results
