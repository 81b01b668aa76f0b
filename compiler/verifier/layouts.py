"""Checks that each thread holds the elements that its ops need, and that warp counts agree."""

from mlir import ir

from tilery.compiler.analysis.index_bits import operand_images
from tilery.compiler.ir.settings import Decisions
from tilery.compiler.ir.views import Multiply
from tilery.compiler.layouts import matrix
from tilery.compiler.layouts.algebra import apply
from tilery.compiler.layouts.matrix import Side
from tilery.compiler.verifier.roles import in_producer
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import OPS
from tilery.dialect.kernel import Kernel
from tilery.dialect.rules import require
from tilery.dialect.traversal import find_all, values_of, walk
from tilery.dialect.types import Layout, SharedLayout, type_of
from tilery.dialect.verifier import blaming

_WITHIN_A_THREAD = (tile.EXTRACT, tile.PACK, tile.UNPACK)
_RESHAPING = (*_WITHIN_A_THREAD, tile.PERMUTE, tile.BROADCAST, tile.CAT, tile.REDUCE)
_MOVING = (block_ops.CONVERT_LAYOUT, block_ops.MMA_START)


def verify_layouts(kernel: Kernel) -> None:
    """Raises `CompileError` at the first op whose layouts do not fit it."""
    decisions = Decisions(kernel)
    warps = {False: decisions.compute_warps, True: decisions.producer_warps}
    with blaming(kernel.op):
        has_producer = bool(find_all(kernel.body, block_ops.IS_PRODUCER))
        require(has_producer == bool(warps[True]), "`producer_warps` and `is_producer` go together")
    for op in walk(kernel.body):
        kinds = map(type_of, values_of(op))
        layouts = {kind.layout for kind in kinds if isinstance(kind.layout, Layout)}
        row = OPS.get(op.name)
        with blaming(op):
            for layout in layouts:
                role, found = in_producer(op), 1 << len(layout.warps)
                # Until the count is decided, the first layout stands in for it.
                warps[role] = warps[role] or found
                require(found == warps[role], f"its layout has {found} warps, not {warps[role]}")
            if row is block_ops.MMA_START:
                _verify_multiply(Multiply(op), warps[False])
            elif row in _RESHAPING:
                _verify_reshaping(op)
            elif row is not None and row not in _MOVING:
                require(len(layouts) <= 1, "its tiles differ in layout")


def _verify_reshaping(op: ir.Operation) -> None:
    """No element changes threads: a bit of the index stays in the same bit of the thread's id."""
    result = type_of(op.result)
    for value, images in zip(op.operands, operand_images(op)):
        source = type_of(value)
        if not isinstance(source.layout, Layout) or not isinstance(result.layout, Layout):
            continue
        for before, after in zip(_threads(source.layout), _threads(result.layout)):
            moved = apply(images, before)
            require(moved == after & sum(images), "the layout does not follow from its source's")
            if OPS[op.name] in _WITHIN_A_THREAD:
                stays = moved == after and bool(before) == bool(after)
                require(stays, "the bits that it adds or drops must be in registers")


def _threads(layout: Layout) -> tuple[int, ...]:
    return layout.lanes + layout.warps


def _verify_multiply(multiply: Multiply, warps: int) -> None:
    instruction, result = multiply.instruction, type_of(multiply.result)
    lhs, rhs = map(type_of, multiply.factors)
    require(warps % instruction.warps == 0, f"{instruction} needs {instruction.warps} warps")
    require(isinstance(rhs.layout, SharedLayout), "its right operand is not in shared memory")
    for operand, side in ((lhs, Side.LEFT), (rhs, Side.RIGHT)):
        is_described = instruction.is_asynchronous and isinstance(operand.layout, SharedLayout)
        if is_described and result.layout:
            form = matrix.descriptor(operand, side, result)
            require(form is not None, f"{instruction} cannot read {operand} in this layout")
    require(type_of(multiply.acc).layout == result.layout, "its accumulator changes layout")
    if not isinstance(result.layout, Layout) or not instruction.uses_tensor_cores:
        return
    # The first two lanes run along the columns, and the others along the rows.
    threads, (_, rows, columns) = _threads(result.layout), matrix.matrix_bits(result.shape)
    fits = threads[:2] == matrix.padded(columns[1:], 2)
    along_rows = threads[2:7] if instruction.is_asynchronous else threads[2:5]
    if isinstance(lhs.layout, Layout):
        fits = fits and set(along_rows) <= {0, *rows}
        wanted = matrix.carry_over(threads[2:], result.shape, lhs.shape, Side.LEFT)
        same_rows = _threads(lhs.layout)[2:] == wanted
        require(same_rows, "a thread holds other rows of its left operand than of its accumulator")
    else:
        fits = fits and along_rows == (*matrix.padded(rows, 3), *rows[4:6])[: len(along_rows)]
    require(fits, f"its accumulator is not in a layout of {instruction}")
