"""Launch checks that two views lie apart, for kernels whose tiles cannot be held whole."""

from mlir import ir

from tilery.compiler.analysis import Memory
from tilery.compiler.ir.views import MemoryOp
from tilery.dialect.builder import span_of
from tilery.dialect.contract.expressions import Expr
from tilery.dialect.contract.signature import LaunchCheck


def apart_at_launch(memory: Memory, a: ir.Operation, b: ir.Operation) -> LaunchCheck | None:
    """The check that the accesses share no byte, if the host can work out both views.

    Plain vectors may also start at one address, which keeps an update in place legal.
    """
    first, second = memory.span(MemoryOp(a)), memory.span(MemoryOp(b))
    if first is None or second is None:
        return None
    condition: Expr = ("or", ("le", first[1], second[0]), ("le", second[1], first[0]))
    if are_like_vectors(a, b):
        condition = ("or", condition, ("eq", first[0], second[0]))
    message = "a tile too large for the registers needs views that do not overlap"
    return LaunchCheck(condition, message, str(span_of(b) or span_of(a) or "?"))


def are_like_vectors(a: ir.Operation, b: ir.Operation) -> bool:
    """Whether both are tiles of one size in contiguous views of rank 1."""
    kinds = [MemoryOp(op).type for op in (a, b)]
    forms = {(kind.shape, kind.element.bytes) for kind in kinds}
    if len(forms) > 1 or len(kinds[0].shape) != 1:
        return False
    return all(MemoryOp(op).unit_axis == 0 for op in (a, b))
