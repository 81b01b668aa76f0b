"""Swaps the last two axes of tiles, of products, and of what loops carry."""

from mlir import ir

from tilery.compiler.ir.control_flow import ForLoop
from tilery.compiler.ir.editing import after, before, replace
from tilery.compiler.ir.views import Multiply, source_of
from tilery.dialect import tile
from tilery.dialect.definition import attributes_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import only_user
from tilery.dialect.types import TileType, type_of


def flipped(kind: TileType) -> TileType:
    """The type of a tile's transpose."""
    return kind.with_shape(tuple(kind.shape[axis] for axis in _order(len(kind.shape))))


def transpose(value: ir.Value) -> ir.Value:
    """The tile with its last two axes swapped."""
    return tile.PERMUTE(value, permutation=_order(len(type_of(value).shape)))


def is_transpose(value: ir.Value) -> bool:
    """Whether `transpose` could have made it."""
    if not tile.PERMUTE.defines(value):
        return False
    return bool(attributes_of(value.owner)["permutation"] == _order(len(type_of(value).shape)))


def swap_operands(multiply: Multiply, lhs: ir.Value | None = None) -> None:
    """Multiplies the transposes instead. `lhs` is that of the right operand, if it is at hand."""
    op, attributes = multiply.op, attributes_of(multiply.op)
    if multiply.row is tile.MMAI:
        attributes.update(unsigned_lhs=multiply.unsigned_rhs, unsigned_rhs=multiply.unsigned_lhs)
    with before(op):
        factors = lhs or transpose(multiply.rhs), transpose(multiply.lhs)
        result = transpose(multiply.row(*factors, transpose(multiply.acc), **attributes))
    replace(op, result)


def carry_transposed(kernel: Kernel) -> None:
    """Where each trip transposes a carried tile and at last transposes it back, does so once."""
    # Innermost first, so that a transpose that leaves one loop can leave the next.
    for loop in reversed(ForLoop.all_in(kernel.body)):
        _carry_transposed(loop)


def _carry_transposed(loop: ForLoop) -> None:
    for place, (carried, yielded) in enumerate(zip(loop.carried, loop.yielded)):
        first = only_user(carried)
        if first is None or not first.results or not is_transpose(first.results[0]):
            continue
        if not is_transpose(yielded) or yielded == first.result:
            continue
        with before(loop.op):
            loop.set_initial(place, transpose(loop.initial[place]))
        loop.set_yielded(place, source_of(yielded.owner))
        result = loop.results[place]
        for value in (carried, result):
            value.set_type(first.result.type)
        replace(first, carried)
        with after(loop.op):
            restored = transpose(result)
        result.replace_all_uses_except(restored, restored.owner.operation)


def _order(rank: int) -> tuple[int, ...]:
    return (*range(rank - 2), rank - 1, rank - 2)
