"""Where a kernel multiplies matrices, and where the operands come from."""

from mlir import ir

from tilery.compiler.ir.control_flow import (
    Branch,
    ForLoop,
    anchor,
    loops_around,
    nearest_loop,
    ops_after,
    ops_before,
)
from tilery.compiler.ir.settings import Decisions, Options
from tilery.compiler.ir.slicing import backward_slice
from tilery.compiler.ir.views import (
    RELABELS,
    Allocation,
    Multiply,
    operand,
    origin_through,
    source_of,
)
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import OPS, OpDef
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, only_user, ops_in, producer, terminator, users
from tilery.dialect.types import type_of


def matrix_loops(kernel: Kernel) -> list[ir.Operation]:
    """Each `scf.for` that is the nearest loop around a multiply."""
    nearest = (nearest_loop(each.op) for each in Multiply.all_in(kernel.body))
    return list(dict.fromkeys(loop for loop in nearest if loop is not None and ForLoop.of(loop)))


def hinted_parts(kernel: Kernel) -> int:
    """How many thread blocks the host means each block to have, by `num_cta_in_cga`.

    That matters only if blocks loop over the work, since the host then sizes the grid to suit.
    """
    hint = Options(kernel).hinted_cluster
    return hint if hint > 1 and find_all(kernel.body, tile.GET_NUM_TILE_BLOCKS) else 1


def since_multiplies(value: ir.Value) -> set[ir.Value]:
    """What the value is computed from, back to the nearest products."""
    return backward_slice([value], lambda source: not Multiply.of(source))


def follows_a_multiply(multiply: Multiply) -> bool:
    """Whether the left operand is computed from another product in the same loops."""
    products = filter(None, map(Multiply.defining, since_multiplies(multiply.lhs)))
    return any(loops_around(product.op) == loops_around(multiply.op) for product in products)


def accumulating_multiplies(loop: ForLoop, place: int) -> list[Multiply]:
    """The multiplies that a carried value goes through, if nothing else uses it on the way."""
    value, chain = loop.carried[place], []
    while user := only_user(value):
        if (start := Multiply.of(user)) and start.acc == value:
            chain.append(start)
        elif not block_ops.MMA_WAIT.matches(user):
            break
        value = user.result
    is_carried = users(value) == [terminator(loop.body)] and loop.yielded[place] == value
    return chain if is_carried else []


def before_relabels(value: ir.Value) -> tuple[ir.Value, list[ir.Operation]]:
    """The tile before its reshapes and transposes, and those in the order they apply."""
    steps: list[ir.Operation] = []
    while (op := producer(value)) and OPS.get(op.name) in RELABELS and type_of(source_of(op)).shape:
        steps.insert(0, op)
        value = source_of(op)
    return value, steps


def awaits_producer(op: ir.Operation) -> bool:
    """Whether the op acquires a slot that a producer fills."""
    return block_ops.RING_ACQUIRE.matches(op) and Allocation(operand(op, "ring").owner).has_producer


def slot_of(buffer: ir.Value) -> ir.Value:
    """The buffer itself, or the one that it is a view of."""
    return origin_through(buffer, block_ops.VIEW_SHARED)


def producer_rings(kernel: Kernel) -> list[Allocation]:
    """The rings that a producer fills."""
    return [ring for ring in Allocation.all_in(kernel.body) if ring.has_producer]


def consumer_block(kernel: Kernel) -> ir.Block:
    """The code of the warps that compute."""
    for branch in filter(None, map(Branch.of, ops_in(kernel.body))):
        if block_ops.IS_PRODUCER.defines(branch.condition):
            return branch.else_block
    return kernel.body


def release_of(buffer: ir.Value) -> ir.Operation | None:
    """The op that frees the slot that this buffer is, or is a view of."""
    slot = slot_of(buffer)
    if not block_ops.RING_ACQUIRE.defines(slot):
        return None
    acquire = slot.owner.operation

    def on_its_ring(row: OpDef, ops: list[ir.Operation]) -> list[ir.Operation]:
        return [
            op for op in ops if row.matches(op) and operand(op, "ring") == operand(acquire, "ring")
        ]

    # Slots are freed in the order in which they were acquired.
    earlier = ops_before(acquire)
    acquired = on_its_ring(block_ops.RING_ACQUIRE, earlier)
    freed = on_its_ring(block_ops.RING_RELEASE, earlier)
    releases = on_its_ring(block_ops.RING_RELEASE, ops_after(acquire))
    return next(iter(releases[max(0, len(acquired) - len(freed)) :]), None)


def hold_until(buffer: ir.Value, op: ir.Operation) -> None:
    """If the buffer is a ring's slot, puts off its release until after the op."""
    if release := release_of(buffer):
        last_use = anchor(op, release.block)
        if release.is_before_in_block(last_use):
            release.move_after(last_use)


def roles(kernel: Kernel) -> list[tuple[ir.Block, int]]:
    """The code of each set of warps that work together, and how many they are."""
    decided, consumer = Decisions(kernel), consumer_block(kernel)
    if consumer == kernel.body:
        return [(consumer, decided.compute_warps)]
    producer_block = Branch(consumer.owner).then_block
    return [(producer_block, decided.producer_warps), (consumer, decided.compute_warps)]


def buffers_used(op: ir.Operation) -> list[Allocation]:
    """The buffers behind the op's operands. A multiply uses its own until it is waited for."""
    operands = list(op.operands)
    product = operand(op, "acc") if block_ops.MMA_WAIT.matches(op) else None
    while product is not None and (started := Multiply.defining(product)):
        operands += started.factors
        product = started.acc
    return list(filter(None, map(Allocation.behind, operands)))
