"""`unroll-loops`: write out short loops of pure arithmetic, such as the rounds of a hash.

Such a loop spends much of its time moving what it carries from one trip to the next.
"""

from mlir import ir

from tilery.compiler.ir.control_flow import ForLoop
from tilery.compiler.ir.editing import before, in_registers, layout_of, replace
from tilery.compiler.target import tuning
from tilery.dialect import builder, tile
from tilery.dialect.definition import OPS
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import constant_value, work_in
from tilery.dialect.types import type_of

_OTHER_ARITHMETIC = (tile.CONSTANT, tile.BROADCAST, tile.ADDF, tile.MULF, tile.FMA)


def unroll_loops(kernel: Kernel) -> None:
    """Unrolls innermost loops only."""
    chosen = [(loop, _short_range(loop)) for loop in ForLoop.all_in(kernel.body)]
    for loop, indices in chosen:
        if indices is None:
            continue
        carried = loop.initial
        with before(loop.op):
            for index in indices:
                carried = loop.copy_trip(builder.i32(index), carried)
        replace(loop.op, *carried)


def _short_range(loop: ForLoop) -> range | None:
    start, stop, step = map(constant_value, (loop.start, loop.stop, loop.step))
    ops = work_in(loop.body)
    if start is None or stop is None or step is None or not all(map(_is_arithmetic, ops)):
        return None
    indices = range(int(start), int(stop), int(step))
    work = len(indices) * sum(_registers(op.result) for op in ops if OPS[op.name].elementwise)
    is_short = len(indices) <= tuning.MOST_UNROLLED_TRIPS and work <= tuning.MOST_UNROLLED_OPS
    return indices if is_short else None


def _registers(value: ir.Value) -> int:
    return 1 << len(layout_of(value).registers) if in_registers(value) else 1


def _is_arithmetic(op: ir.Operation) -> bool:
    row = OPS.get(op.name)
    is_integer = row is not None and row.elementwise and not type_of(op.result).element.is_float
    return is_integer or row in _OTHER_ARITHMETIC
