"""Brings IR that an earlier release saved up to today's dialect."""

from mlir import ir

from tilery.dialect.contract.errors import CompileError, Diagnostic
from tilery.dialect.definition import encode
from tilery.dialect.kernel import Kernel
from tilery.dialect.parameter_rules import allow_recasting
from tilery.dialect.traversal import walk_op

VERSION_ATTRIBUTE, VERSION = "tile.version", 2
"""Only the generic text of a module has it. Text without it is of version 1."""


def migrate(module: ir.Module) -> None:
    """For a module that has been parsed, but not verified."""
    attributes = module.operation.attributes
    if VERSION_ATTRIBUTE not in attributes:
        for op in walk_op(module.operation):
            _from_version_1(op)
    elif attributes[VERSION_ATTRIBUTE] == encode(VERSION):
        del attributes[VERSION_ATTRIBUTE]
    else:
        message = f"this IR is not of a version up to {VERSION}, which Tilery reads"
        raise CompileError(Diagnostic("E0901", message))


def _from_version_1(op: ir.Operation) -> None:
    # This flag let a sum absorb a product. Not fusing was always a valid reading of it.
    if op.name in ("tile.addf", "tile.subf", "tile.mulf") and "fusible" in op.attributes:
        del op.attributes["fusible"]
    # A kernel that recast a tensor on purpose had no way to say so.
    if op.name == "func.func" and "tile.signature" in op.attributes:
        allow_recasting(Kernel(op), to_wider=False)
