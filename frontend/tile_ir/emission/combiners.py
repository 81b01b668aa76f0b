"""Reductions and scans, whose regions become combiners."""

from collections.abc import Sequence
from typing import Any

from mlir import ir

from tilery.dialect import rules, tile
from tilery.dialect.definition import OPS
from tilery.dialect.elements import BOOL
from tilery.dialect.kernel import build_combiner
from tilery.frontend.emission.values import Tile, apply
from tilery.frontend.tile_ir.bytecode.model import Block, Op
from tilery.frontend.tile_ir.emission.control import allowing
from tilery.frontend.tile_ir.emission.translator import Translator, present, translates


@translates("reduce", "scan")
def _combine(translator: Translator, op: Op) -> list[Tile]:
    sources = translator.tiles(op["operands"])
    rules.require(len(op.blocks) == 1 and len(sources) == 1, "expected a region and one operand")
    (body,), (source,) = op.blocks, sources
    combiner = _named(body, source) or {"function": _function(translator, body, source)}
    return [apply(OPS[f"tile.{op.name}"], source, **present(op, "axis", "reverse"), **combiner)]


def _named(body: Block, source: Tile) -> dict[str, Any] | None:
    """The attributes for a region that is one plain op of the kind that the hardware has."""
    if len(body.ops) != 2 or body.ops[0].name not in tile.REDUCE.attributes["combiner"].choices:
        return None
    only, last = body.ops
    is_whole = {only["lhs"], only["rhs"]} == set(body.arguments) and len(body.arguments) == 2
    if not is_whole or last.name != "yield" or list(last["values"]) != only.results:
        return None
    declared = OPS[f"tile.{only.name}"].attributes
    settings = {k for k, v in present(only, *declared).items() if v != declared[k].default}
    if settings - {"unsigned"} or (source.element is BOOL and not settings):
        return None
    return {"combiner": only.name, "unsigned": bool(settings)}


def _function(translator: Translator, body: Block, source: Tile) -> str:
    scalar = Tile(source.element, ())
    outcome = translator.flow.cell(())

    def give(values: Sequence[Tile]) -> None:
        translator.flow.assign(outcome, tuple(values))

    def combine(*arguments: ir.Value) -> ir.Value:
        translator.bind(body.arguments, [scalar.like(argument) for argument in arguments])
        with allowing(translator, {"yield": give}):
            translator.flow.scope(lambda: translator.run(body.ops))
        rules.require([each.type for each in outcome.value] == [scalar.type], "it yields wrongly")
        return outcome.value[0].ir

    return build_combiner(translator.module, scalar.type, combine)
