"""What part an op plays, judged by its operands and its place, so that new ops need no entry."""

from mlir import ir

from tilery.compiler.ir.control_flow import Branch, ancestors
from tilery.dialect import block_ops
from tilery.dialect.definition import OPS, Effect


def is_fill(op: ir.Operation) -> bool:
    """Whether the op starts a copy from global memory into a ring."""
    row = OPS[op.name]
    has_source = row.operands[:1] == ("ring",) and len(row.operands) > 1
    return has_source and Effect.WRITE not in row.effect


def in_producer(op: ir.Operation) -> bool:
    """Whether only the warps that fill rings run the op."""
    inner = op
    for outer in ancestors(op):
        branch = Branch.of(outer)
        if branch and block_ops.IS_PRODUCER.defines(branch.condition):
            return bool(inner.block == branch.then_block)
        inner = outer
    return False
