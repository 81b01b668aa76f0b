"""The loop in which a persistent thread block runs one logical block in each round."""

from mlir import ir

from tilery.compiler.ir.addressing import at_launch, less
from tilery.compiler.ir.control_flow import ForLoop
from tilery.compiler.ir.editing import before, move_all
from tilery.compiler.passes.schedule.map_blocks.order import is_odd
from tilery.dialect import block_ops, builder, tile
from tilery.dialect.builder import i32
from tilery.dialect.contract.expressions import Expr
from tilery.dialect.traversal import terminator


def loop_around(work: list[ir.Operation], rounds: ir.Value, has_extra: ir.Value) -> ForLoop:
    """Moves the work into a loop of so many rounds, or one more."""
    bounds = i32(0), tile.SELECT(has_extra, tile.ADDI(rounds, i32(1)), rounds), i32(1)
    loop = ForLoop(builder.create_structured("scf.for", [], bounds, [[rounds.type]]))
    with ir.InsertionPoint(loop.body):
        builder.yield_(())
    end = terminator(loop.body)
    move_all(work, end)
    return loop


def deal(work: list[ir.Operation], blocks: Expr, ctas: Expr, out_and_back: bool) -> ir.Value:
    """Moves the work into a loop, and returns the place of each trip's block in the order."""
    outward, width = block_ops.CTA_ID(), at_launch(ctas)
    back = tile.SUBI(tile.SUBI(width, i32(1)), outward) if out_and_back else outward
    rounds = at_launch(("div", blocks, ctas))
    last_place = tile.SELECT(is_odd(rounds), back, outward)
    loop = loop_around(work, rounds, less(last_place, at_launch(("rem", blocks, ctas))))
    with before(work[0]):
        first = tile.MULI(loop.index, width)
        return tile.ADDI(first, tile.SELECT(is_odd(loop.index), back, outward))
