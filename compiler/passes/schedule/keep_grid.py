"""`map-blocks` for a bare target, whose host launches the user's own grid.

The blocks' ids stay as they are, and come from the hardware's. Each block is one thread block, or
a cluster where `num_cta_in_cga` asks for one. Parts of a split block beyond those take turns:

    Before:  %p = get_part          After:  for %p = cluster_rank to split step cluster_size
             work(%p)                           work(%p)
"""

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis.multiplies import producer_rings
from tilery.compiler.ir.editing import move_here, replace
from tilery.compiler.ir.settings import Decisions, Options
from tilery.dialect import block_ops, builder, tile
from tilery.dialect.builder import i32
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, ops_in


def keep_grid(kernel: Kernel) -> None:
    """Decides `ctas`, and loops over the parts of a split block."""
    decided = Decisions(kernel)
    decided.ctas = ("grid", 0)
    notes.record(kernel.op, "grid", "the host launches the grid as it is")
    if decided.split == 1:
        return
    size = decided.fixed_cluster = min(decided.split, Options(kernel).hinted_cluster)
    rings = [ring.op for ring in producer_rings(kernel)]
    *work, end = (op for op in ops_in(kernel.body) if op not in rings)
    queries = find_all(kernel.body, tile.GET_PART)

    def run_part(part: ir.Value, _: list[ir.Value]) -> list[ir.Value]:
        move_here(*work)
        for query in queries:
            replace(query, part)
        return []

    with ir.InsertionPoint(end), kernel.op.location:
        rank = (
            tile.ASSUME(block_ops.CLUSTER_RANK(), lower=0, upper=size - 1) if size > 1 else i32(0)
        )
        builder.for_loop(rank, i32(decided.split), i32(size), [], run_part)
    if size > 1:
        notes.record(kernel.op, "grid", f"each block is a cluster of {size}")
    if size < decided.split:
        notes.record(kernel.op, "grid", f"the {decided.split} parts of a block take turns")
