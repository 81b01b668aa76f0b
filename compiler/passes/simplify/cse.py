"""Common subexpressions: an op that repeats an earlier one is replaced by it."""

from collections.abc import Callable, Hashable
from itertools import count

from mlir import ir

from tilery.compiler.analysis import Memory
from tilery.compiler.analysis.memory import Roots, is_weak_load
from tilery.compiler.ir.control_flow import LOOPS
from tilery.compiler.ir.editing import replace
from tilery.dialect import tile
from tilery.dialect.definition import OPS
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import blocks_of, ops_in

_COMMUTATIVE = (tile.ADDI, tile.MULI, tile.ANDI, tile.ORI, tile.XORI, tile.MINI, tile.MAXI)

InScope = dict[Hashable, ir.Value]
"""The values that an op can see, each under a key that its repeats have too."""


def merge_common_ops(kernel: Kernel) -> None:
    """Pure ops merge, and so do weak loads unless something between them may write the memory."""
    memory, clock = Memory(kernel), count(1)
    last_write: dict[Roots, int] = {}

    def first_alike(op: ir.Operation, in_scope: InScope) -> ir.Value | None:
        row = OPS.get(op.name)
        if row and not row.effect:
            version = 0
        elif is_weak_load(op):
            # Two loads read the same if the last write that either could see is the same.
            writes = (at for roots, at in last_write.items() if not memory.may_move(op, roots))
            version = max(writes, default=0)
        else:
            # A write late in a loop's body comes before the start of the next trip.
            if (row or op.name in LOOPS) and (changed := memory.changed_by([op])):
                last_write[changed] = next(clock)
            return None
        operands = frozenset(op.operands) if row in _COMMUTATIVE else tuple(op.operands)
        return in_scope.setdefault((kind_of(op), operands, version), op.result)

    merge_repeats(kernel.body, {}, first_alike)


def kind_of(op: ir.Operation) -> Hashable:
    """All that decides the op's result, but for its operands."""
    stored = op.attributes
    return op.name, op.result.type, *((name, stored[name]) for name in stored)


def merge_repeats(
    block: ir.Block,
    in_scope: InScope,
    first_alike: Callable[[ir.Operation, InScope], ir.Value | None],
) -> None:
    """Replaces each op, in program order, by what `first_alike` gives, if that is another value."""
    outer = len(in_scope)
    for op in ops_in(block):
        if (first := first_alike(op, in_scope)) and first != op.result:
            replace(op, first)
        elif op.name not in OPS:
            for inner in blocks_of(op):
                merge_repeats(inner, in_scope, first_alike)
    while len(in_scope) > outer:
        in_scope.popitem()
