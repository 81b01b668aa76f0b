"""`map-blocks` for a bare target, whose host launches one thread block for each logical block.

The blocks' ids stay as they are, and come from the hardware's. The parts of a split block have
no thread blocks of their own, so they take turns:

    Before:  %p = get_part; work(%p)          After:  for %p = 0 to split { work(%p) }
"""

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis.multiplies import producer_rings
from tilery.compiler.ir.editing import replace
from tilery.compiler.ir.settings import Decisions
from tilery.dialect import builder, tile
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
    rings = [ring.op for ring in producer_rings(kernel)]
    *work, end = (op for op in ops_in(kernel.body) if op not in rings)
    queries = find_all(kernel.body, tile.GET_PART)

    def run_part(part: ir.Value, _: list[ir.Value]) -> list[ir.Value]:
        for op in work:
            part.owner.append(op)
        for query in queries:
            replace(query, part)
        return []

    with ir.InsertionPoint(end), kernel.op.location:
        builder.for_loop(i32(0), i32(decided.split), i32(1), [], run_part)
    notes.record(kernel.op, "grid", f"the {decided.split} parts of a block take turns")
