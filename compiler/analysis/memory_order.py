"""Which loads a pass may merge, move or drop, and which ops stand in their way."""

from mlir import ir

from tilery.dialect import tile
from tilery.dialect.definition import OPS, Effect


def is_weak_load(op: ir.Operation) -> bool:
    return OPS.get(op.name) in (tile.LOAD_VIEW, tile.LOAD_PTR) and not synchronizes(op)


def synchronizes(op: ir.Operation) -> bool:
    """Whether writes by others may become visible at this tile op."""
    row = OPS[op.name]
    if row in (tile.ATOMIC_RMW, tile.ATOMIC_CAS) or Effect.SCHEDULE in row.effect:
        return True
    return "ordering" in op.attributes and op.attributes["ordering"].value != "weak"
