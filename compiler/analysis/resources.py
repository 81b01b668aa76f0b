"""What a kernel needs of a multiprocessor's registers and shared memory.

Passes plan by these estimates, and `allocate-shared` has the last word. Where it finds that the
plan overruns, the block stage runs again with that much less to plan with.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import accumulate

from mlir import ir

from tilery.compiler.analysis.multiplies import before_relabels, follows_a_multiply
from tilery.compiler.analysis.recompute import cheap_values
from tilery.compiler.ir.control_flow import Branch, loops_around, owner_of
from tilery.compiler.ir.editing import in_registers, layout_of
from tilery.compiler.ir.settings import Decisions
from tilery.compiler.ir.views import RELABELS, Multiply, source_of
from tilery.compiler.target import WARP_THREADS, Target, registers_at_launch, tuning
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import OPS, attributes_of
from tilery.dialect.elements import VIEW
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, is_elementwise, only_user, walk, work_in
from tilery.dialect.types import type_of

# Registers


def held_words(value: ir.Value) -> int:
    """The registers that hold the tile between ops, where narrow elements share one."""
    return type_of(value).bytes // 4


def working_words(value: ir.Value) -> int:
    """The registers that the tile takes while it is computed on: at least one for each element."""
    kind = type_of(value)
    return 0 if kind.element is VIEW else max(kind.size, held_words(value))


def thread_registers(words: int, warps: int) -> int:
    """What each thread needs in order to hold its share of so many words."""
    return words // (WARP_THREADS * warps) + tuning.SCALAR_REGISTERS


def launch_registers(kernel: Kernel) -> int:
    """The most that each thread can start with, once the warps are chosen."""
    decided = Decisions(kernel)
    warps = decided.compute_warps + decided.producer_warps
    return registers_at_launch(warps, decided.resident_ctas)


def register_budget(kernel: Kernel) -> int:
    """The most that a thread that computes can have, with what a producer hands over."""
    claims = (attributes_of(op)["count"] for op in find_all(kernel.body, block_ops.SET_REGISTERS))
    budget: int = max(claims, default=launch_registers(kernel))
    return budget


def tile_registers(value: ir.Value) -> int:
    """The registers of each thread that hold a tile which has its layout."""
    return -(-(type_of(value).element.bytes << len(layout_of(value).registers)) // 4)


def fused_words(value: ir.Value) -> int:
    """As `held_words`, for a thread that makes each element just before its one use: a tile that
    is widened stays narrow until then, and one that is computed to be reduced is never whole."""
    maker, user = owner_of(value), only_user(value)
    if user is None or user.block != maker.block:
        return held_words(value)
    if tile.FTOF.defines(value):
        return min(held_words(value), held_words(source_of(maker)))
    return 0 if is_elementwise(maker) and tile.REDUCE.matches(user) else held_words(value)


def peak_words(kernel: Kernel, cost: Callable[[ir.Value], int] = held_words) -> int:
    """The most registers that are live between two ops."""
    ops = list(walk(kernel.body))
    # Even a tile that costs no registers costs instructions.
    sizes = (type_of(result).size for op in ops for result in op.results if in_registers(result))
    return max(_peak(ops, [], cheap_values(kernel), cost, {}), max(sizes, default=0) // 2)


def peak_registers(
    block: ir.Block, cheap: set[ir.Value], held: Mapping[ir.Value, ir.Operation]
) -> int:
    """The most of one thread's registers that the block's tiles take, once they have layouts.

    `held` gives some tiles an op until which they stay live.
    """
    return _peak(list(walk(block)), block.arguments, cheap, tile_registers, held)


def _peak(
    ops: list[ir.Operation],
    arguments: Iterable[ir.Value],
    cheap: set[ir.Value],
    cost: Callable[[ir.Value], int],
    held: Mapping[ir.Value, ir.Operation],
) -> int:
    root: dict[ir.Value, ir.Value] = {}
    first = {value: 0 for value in arguments if in_registers(value)}
    last: dict[ir.Value, int] = {}
    for position, op in enumerate(ops):
        # What an empty arm passes on need not outlive the other arm.
        is_empty_arm = op.name == "scf.yield" and Branch.of(op.parent) and not work_in(op.block)
        used_at = ops.index(op.parent) if is_empty_arm else position
        for operand in (root.get(each, each) for each in op.operands):
            last[operand] = max(used_at, last.get(operand, 0))
        if OPS.get(op.name) in (*RELABELS, tile.BROADCAST):
            root[op.result] = root.get(source_of(op), source_of(op))
        else:
            # A branch's results exist from where an arm yields them.
            made = op.parent.results if op.name == "scf.yield" and Branch.of(op.parent) else ()
            made = made if Branch.of(op) or made else op.results
            first.update((value, position) for value in made if in_registers(value))
    for value, op in held.items():
        value = root.get(value, value)
        last[value] = max(last[value], ops.index(op))
    changes = [0] * len(ops)
    for value, position in first.items():
        if value not in cheap and value in last:
            changes[position] += cost(value)
            changes[last[value]] -= cost(value)
    return max(accumulate(changes), default=0)


def product_words(kernel: Kernel, multiply: Multiply) -> int:
    """The registers of a product. The columns that narrowing leaves out take none."""
    return int(held_words(multiply.result) * Decisions(kernel).made_share)


def accumulator_words(kernel: Kernel, multiplies: list[Multiply]) -> int:
    """The most accumulator registers that one block of ops has."""
    totals: dict[ir.Block, int] = defaultdict(int)
    for multiply in multiplies:
        if not block_ops.MMA_WAIT.defines(multiply.acc):
            totals[multiply.op.block] += product_words(kernel, multiply)
    # Multiplies that merely follow one another are not all live at once.
    largest = max((product_words(kernel, multiply) for multiply in multiplies), default=0)
    return max(largest, min(max(totals.values(), default=0), 3 * largest))


# Shared memory


def exchange_bytes(has_producer: bool) -> int:
    """The most that a change of layout moves at once. It cannot borrow a producer's rings."""
    return tuning.EXCHANGE_BYTES // 2 if has_producer else tuning.EXCHANGE_BYTES


def operand_room(kernel: Kernel, target: Target, has_producer: bool, resident: int = 1) -> int:
    """The shared memory that the operands of multiplies, in rings or not, may plan to take."""
    aside = tuning.BOOKKEEPING_BYTES + (exchange_bytes(True) if has_producer else 0)
    shortfall = Decisions(kernel).shared_shortfall
    return target.shared_capacity(resident) - aside // resident - shortfall


def staged_bytes(
    multiplies: list[Multiply], in_rings: Collection[ir.Value], has_producer: bool
) -> int:
    """The most that operands outside the rings take while the rings are in use."""
    staged: dict[tuple[ir.Operation, ...], set[ir.Value]] = defaultdict(set)
    for multiply in multiplies:
        lhs, loops = type_of(multiply.lhs), tuple(loops_around(multiply.op))
        owns_rows = has_producer or lhs.shape[-2] >= tuning.ROWS_FOR_ALL_WARPS
        is_held = owns_rows and lhs.element.bytes == 2 and follows_a_multiply(multiply)
        if loops or has_producer:
            operands = [multiply.rhs] if is_held else multiply.factors
            staged[loops].update(before_relabels(value)[0] for value in operands)
    groups = ([value for value in values if value not in in_rings] for values in staged.values())
    return max((sum(type_of(value).bytes for value in group) for group in groups), default=0)
