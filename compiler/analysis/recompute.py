"""Tiles that any thread can make for itself, and so in any layout with no conversion."""

from mlir import ir

from tilery.compiler.ir.editing import in_registers
from tilery.compiler.ir.views import FREE_OPS, LOADS, MemoryOp
from tilery.compiler.target import tuning
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import OPS
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import walk
from tilery.dialect.types import type_of

_FREE = (*FREE_OPS, tile.IOTA, tile.CAT)


def cheap_values(kernel: Kernel) -> set[ir.Value]:
    """Those that are computed from scalars, and from narrow tiles that are cheap to read again:
    indices in global memory, and anything in shared memory."""
    ops = [op for op in walk(kernel.body) if op.name in OPS and op.results]
    largest = max((type_of(op.result).size for op in ops), default=0)
    narrow = min(largest // tuning.NARROW_SHARE, tuning.MOST_INDEX_ELEMENTS)
    cheap: set[ir.Value] = set()
    for op in ops:
        row, kind = OPS[op.name], type_of(op.result)
        if row in LOADS:
            is_index = kind.element.is_integer and kind.size <= narrow
            is_repeatable = is_index and not MemoryOp(op).is_ordered
        else:
            is_reread = row is block_ops.LOAD_SHARED and kind.size <= narrow
            is_repeatable = row.elementwise or row in _FREE or is_reread
        if is_repeatable and kind.shape and cheap.issuperset(filter(in_registers, op.operands)):
            cheap.add(op.result)
    return cheap
