"""`split-multiplies`: interleave a multiply with the arithmetic around it, a part at a time.

`products` cuts a product that is added to an accumulator, so that only a part of it takes
registers. `operands` cuts a computed operand along K, so that each step is computed under the
multiply of the one before. Neither changes a result: every element meets the same ops in order.
"""

from functools import partial

from tilery.compiler.ir.dead_code import remove_dead_code
from tilery.compiler.ir.views import Multiply
from tilery.compiler.passes.schedule.split_multiplies.operands import split_operand
from tilery.compiler.passes.schedule.split_multiplies.products import split_product
from tilery.dialect.kernel import Kernel


def split_multiplies(kernel: Kernel) -> None:
    """Splits each multiply on the tensor cores that gains by it."""
    for split in (partial(split_product, kernel), split_operand):
        # What one leaves dead would look to the other like a second use.
        if sum(map(split, _on_tensor_cores(kernel))):
            remove_dead_code(kernel)


def _on_tensor_cores(kernel: Kernel) -> list[Multiply]:
    return [each for each in Multiply.all_in(kernel.body) if each.instruction.uses_tensor_cores]
