"""`sink-checks`: report the failed scalar checks of a matrix loop once it has ended.

Before:  for { assert %c; mma }
After:   %held = for carrying(%so_far = true) { mma; yield %so_far & %c }
         assert %held

A report is a branch, and `ptxas` schedules nothing across it.
"""

from mlir import ir

from tilery.compiler.ir.control_flow import ForLoop, carry_more
from tilery.compiler.ir.editing import before
from tilery.compiler.ir.views import Multiply, is_scalar_check, operand, set_operand
from tilery.compiler.target import Target
from tilery.dialect import builder, tile
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import ops_in


def sink_checks(kernel: Kernel, target: Target) -> None:
    """Not on a bare target, where a failed check stops the kernel."""
    if target.is_bare:
        return
    for loop in reversed(ForLoop.all_in(kernel.body)):
        ops = ops_in(loop.body)
        checks = list(filter(is_scalar_check, ops))
        if checks and any(map(Multiply.of, ops)):
            _sink(loop, checks)


def _sink(loop: ForLoop, checks: list[ir.Operation]) -> None:
    first, conditions = len(loop.carried), [operand(check, "condition") for check in checks]
    with before(loop.op):
        always = builder.boolean(True)
    loop, so_far = carry_more(loop, [always] * len(checks), conditions)
    for place, (check, condition, held) in enumerate(zip(checks, conditions, so_far), first):
        with before(check):
            loop.set_yielded(place, tile.ANDI(held, condition))
        set_operand(check, "condition", loop.results[place])
    for check in reversed(checks):
        check.move_after(loop.op)
