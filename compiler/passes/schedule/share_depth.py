"""`share-depth`: give each half of K to a warpgroup, where one alone would widen all the weights.

Before:  %c = for carrying(%acc) { mmaf %w, %b, %acc }           : tile<64x16xf32>
After:   %t = for carrying(%acc) { mmaf (halves of %w), (halves of %b), %acc } : tile<2x64x16xf32>
         %c = reduce %t axis=0

A product of 64 rows gets one warp for each scheduler, and so nothing runs while a warp waits for
its own last instruction. Where the arithmetic on an operand is the limit, that halves the speed.
"""

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis.multiplies import accumulating_multiplies
from tilery.compiler.analysis.operands import best_instruction, is_computed
from tilery.compiler.ir.control_flow import ForLoop, nearest_loop
from tilery.compiler.ir.editing import after, before, replace
from tilery.compiler.ir.settings import Options
from tilery.compiler.ir.views import Multiply
from tilery.compiler.layouts.matrix import Side
from tilery.compiler.target import Target, tuning
from tilery.compiler.target.matrix import STEP_BYTES, WGMMA
from tilery.dialect import builder, tile
from tilery.dialect.elements import F32
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import constant_value
from tilery.dialect.types import type_of


def share_depth(kernel: Kernel, target: Target) -> None:
    """Applies to a kernel whose only multiply just accumulates, in a loop that does no more."""
    multiplies = Multiply.all_in(kernel.body, tile.MMAF)
    if len(multiplies) != len(Multiply.all_in(kernel.body)) or len(multiplies) != 1:
        return
    (multiply,) = multiplies
    around = nearest_loop(multiply.op)
    loop = ForLoop.of(around) if around is not None else None
    if loop is None or len(loop.results) != 1 or not accumulating_multiplies(loop, 0):
        return
    if _gains(kernel, target, multiply):
        notes.record(multiply.op, "multiply", "two warpgroups each take half of K")
        _rewrite(loop, multiply)


def _gains(kernel: Kernel, target: Target, multiply: Multiply) -> bool:
    lhs, rhs = map(type_of, multiply.factors)
    options, product = Options(kernel), type_of(multiply.result)
    if options.warps or options.resident_ctas or product.element is not F32:
        return False
    is_thin = product.shape[:-1] == (WGMMA.least_rows,)
    is_thin = is_thin and product.shape[-1] <= tuning.MOST_COLUMNS_SHARING_DEPTH
    # Each half still needs two steps, so that one can be computed under the other.
    is_deep = lhs.shape[-1] * lhs.element.bytes >= 4 * STEP_BYTES
    if not is_thin or not is_deep or not is_computed(multiply, Side.LEFT):
        return False
    return best_instruction(kernel, target, lhs, rhs)[0] is WGMMA


def _rewrite(loop: ForLoop, multiply: Multiply) -> None:
    (rows, depth), columns = type_of(multiply.lhs).shape, type_of(multiply.rhs).shape[-1]
    (initial,), (carried,), (result,) = loop.initial, loop.carried, loop.results
    with before(loop.op):
        both = _with_zeros(builder.reshape(initial, (1, rows, columns)), constant_value(initial))
    loop.set_initial(0, both)
    for value in (carried, result):
        value.set_type(both.type)
    with before(multiply.op):
        halves = builder.reshape(multiply.lhs, (rows, 2, depth // 2))
        lhs = tile.PERMUTE(halves, permutation=(1, 0, 2))
        rhs = builder.reshape(multiply.rhs, (2, depth // 2, columns))
        product = multiply.like(lhs, rhs, carried)
    replace(multiply.op, product)
    with after(loop.op):
        total = tile.REDUCE(result, axis=0, combiner="addf")
    result.replace_all_uses_except(total, total.owner.operation)


def _with_zeros(first: ir.Value, known: float | None) -> ir.Value:
    kind = type_of(first)
    if known == 0:
        return builder.constant(known, kind.with_shape((2, *kind.shape[1:])))
    return tile.CAT(first, builder.constant(-0.0, kind), axis=0)
