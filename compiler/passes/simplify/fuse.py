"""Fuses a product into the sum or difference that is its only use, so that it rounds once.

It happens here, and not in a back end, so that the CPU and the GPU fuse the same pairs.
"""

from mlir import ir

from tilery.compiler.ir.dead_code import remove_dead_code
from tilery.dialect import builder, tile
from tilery.dialect.definition import OPS, attributes_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import constant_value, find_all
from tilery.dialect.types import type_of


def fuse_multiply_add(kernel: Kernel) -> None:
    """Before:  %p = mulf %a, %b fusible          After:  %n = negf %c
                %d = subf %p, %c fusible                  %d = fma %a, %b, %n

    Of two products, the left one is fused.
    """  # fmt: skip
    sums = find_all(kernel.body, tile.ADDF, tile.SUBF)
    if sum(_fuse(op) for op in sums if "fusible" in op.attributes):
        remove_dead_code(kernel)


def _fuse(op: ir.Operation) -> bool:
    side = next((side for side in (0, 1) if _absorbs(op, op.operands[side])), None)
    if side is None:
        return False
    factors, addend = list(op.operands[side].owner.operands), op.operands[1 - side]
    attributes = attributes_of(op)
    del attributes["fusible"]
    with ir.InsertionPoint(op), op.location:
        if OPS[op.name] is tile.SUBF and side == 0:
            addend = _negated(addend)
        elif OPS[op.name] is tile.SUBF:
            cheaper = int(_is_stretched(factors[1]))
            factors[cheaper] = _negated(factors[cheaper])
        op.result.replace_all_uses_with(tile.FMA(*factors, addend, **attributes))
    op.erase()
    return True


def _absorbs(op: ir.Operation, product: ir.Value) -> bool:
    # A product from outside the sum's loop would be computed again on every trip.
    if not tile.MULF.defines(product) or product.owner.operation.block != op.block:
        return False
    uses = iter(product.uses)
    next(uses)
    return next(uses, None) is None and attributes_of(product.owner) == attributes_of(op)


def _is_stretched(value: ir.Value) -> bool:
    return tile.BROADCAST.defines(value) or tile.CONSTANT.defines(value)


def _negated(value: ir.Value) -> ir.Value:
    if (number := constant_value(value)) is not None:
        return builder.constant(-number, type_of(value))
    if tile.BROADCAST.defines(value):
        return builder.broadcast(tile.NEGF(value.owner.operands[0]), type_of(value).shape)
    return tile.NEGF(value)
