"""Launch checks that two views lie apart, for kernels whose tiles cannot be held whole."""

from functools import reduce

from mlir import ir

from tilery.compiler.analysis import Facts
from tilery.compiler.ir.addressing import VIEW_ACCESSES, accessed
from tilery.dialect.builder import span_of
from tilery.dialect.contract.expressions import Expr
from tilery.dialect.contract.signature import LaunchCheck
from tilery.dialect.definition import OPS
from tilery.dialect.types import type_of


def apart_at_launch(facts: Facts, a: ir.Operation, b: ir.Operation) -> LaunchCheck | None:
    """The check that the accesses share no byte, if the host can work out both views.

    Plain vectors may also start at one address, which keeps an update in place legal.
    """
    if not all(OPS[op.name] in VIEW_ACCESSES for op in (a, b)):
        return None
    first, second = _span(facts, a), _span(facts, b)
    if first is None or second is None:
        return None
    condition: Expr = ("or", ("le", first[1], second[0]), ("le", second[1], first[0]))
    if are_like_vectors(facts, a, b):
        condition = ("or", condition, ("eq", first[0], second[0]))
    message = "a tile too large for the registers needs views that do not overlap"
    return LaunchCheck(condition, message, str(span_of(b) or span_of(a) or "?"))


def are_like_vectors(facts: Facts, a: ir.Operation, b: ir.Operation) -> bool:
    """Whether both are tiles of one size in contiguous views of rank 1."""
    kinds = [type_of(accessed(op)) for op in (a, b)]
    forms = {(kind.shape, kind.element.bytes) for kind in kinds}
    if len(forms) > 1 or len(kinds[0].shape) != 1:
        return False
    return all(facts.range(op.operands[0].owner.operands[2]) == (1, 1) for op in (a, b))


def _span(facts: Facts, op: ir.Operation) -> tuple[Expr, Expr] | None:
    """The view's lowest address, and the one past its highest."""
    parts = [facts.launch_expression(part) for part in op.operands[0].owner.operands]
    known = [part for part in parts if part is not None]
    if len(known) < len(parts):
        return None
    base, *rest = known
    size, rank = type_of(accessed(op)).element.bytes, len(rest) // 2
    reaches = [
        ("mul", ("max", ("sub", extent, 1), 0), ("mul", stride, size))
        for extent, stride in zip(rest[:rank], rest[rank:])
    ]

    def end(side: str, start: Expr) -> Expr:
        return reduce(lambda total, reach: ("add", total, (side, reach, 0)), reaches, start)

    return end("min", base), end("max", ("add", base, size))
