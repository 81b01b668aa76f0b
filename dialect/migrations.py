"""Brings an op that an earlier release saved up to today's dialect."""

from mlir import ir


def migrate(op: ir.Operation) -> None:
    # In 0.1.0, this flag let a sum absorb a product. Not fusing was always a valid reading of it.
    if op.name in ("tile.addf", "tile.subf", "tile.mulf") and "fusible" in op.attributes:
        del op.attributes["fusible"]
