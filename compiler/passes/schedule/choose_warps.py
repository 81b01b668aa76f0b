"""`choose-warps`: enough warps to hold the tiles in registers and to keep memory busy.

`choose-residency` then says how many such thread blocks must fit on a multiprocessor.
"""

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import resources
from tilery.compiler.analysis.index_bits import entangled_bits
from tilery.compiler.analysis.multiplies import producer_rings
from tilery.compiler.analysis.recompute import cheap_values
from tilery.compiler.analysis.resources import accumulator_words, held_words, product_words
from tilery.compiler.ir.editing import in_registers
from tilery.compiler.ir.settings import Decisions, Options
from tilery.compiler.ir.views import ACCESSES, Allocation, MemoryOp, Multiply
from tilery.compiler.step_down import DoesNotFit
from tilery.compiler.target import (
    GROUP_WARPS,
    MAX_WARPS,
    REGISTER_FILE,
    VECTOR_BYTES,
    WARP_THREADS,
    Target,
    registers_at_launch,
    tuning,
)
from tilery.compiler.target.matrix import WGMMA
from tilery.dialect import block_ops, tile
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, walk
from tilery.dialect.types import is_power_of_two, type_of
from tilery.dialect.verifier import error_at


def choose_warps(kernel: Kernel) -> None:
    """Decides `compute_warps`."""
    multiplies, decided = Multiply.all_in(kernel.body), Decisions(kernel)
    _refuse_what_no_warps_hold(kernel, multiplies)
    live = resources.peak_words(kernel)
    if multiplies:
        warps, reason = _for_multiplies(kernel, multiplies), "for the accumulators"
    else:
        warps, reason = _for_memory(kernel), "to keep memory busy"
    if not any(multiply.instruction.uses_tensor_cores for multiply in multiplies):
        most = tuning.USUAL_WARPS if multiplies else MAX_WARPS
        # A block that has the multiprocessor to itself runs best with few, heavy threads.
        words, each = live, 2 * tuning.COMFORTABLE_REGISTERS
        if live < REGISTER_FILE // 2:
            words = resources.peak_words(kernel, resources.fused_words)
            each = tuning.COMFORTABLE_REGISTERS
        while words > WARP_THREADS * warps * each and warps < most:
            warps, reason = 2 * warps, f"to hold {words} live values"
    if warps < decided.least_warps:
        warps, reason = decided.least_warps, "so that few rows share the cache"
    if find_all(kernel.body, block_ops.CLEAR_COUNTERS):
        warps, reason = MAX_WARPS, "since a multiprocessor holds one set of counters"
    if (asked := Options(kernel).warps) is not None:
        if not is_power_of_two(asked) or asked > MAX_WARPS:
            raise error_at(kernel.op, "E0811", f"`warps` is {asked}, not a power of two up to 32")
        warps, reason = asked, "as asked"
    if warps == MAX_WARPS and producer_rings(kernel):
        warps, reason = MAX_WARPS // 2, "leaving room for the producer"
    decided.compute_warps = warps
    if live >= WARP_THREADS * warps * registers_at_launch(warps, 1):
        # Where some spills are certain, `ptxas` would go on to spill for occupancy too.
        decided.residency = 1
    notes.record(kernel.op, "warps", f"{warps} warps, {reason}")


def _refuse_what_no_warps_hold(kernel: Kernel, multiplies: list[Multiply]) -> None:
    values = [result for op in walk(kernel.body) for result in op.results if in_registers(result)]
    largest = max(values, key=lambda value: type_of(value).size, default=None)
    if largest is not None and type_of(largest).size > tuning.LARGEST_TILE:
        message = f"{type_of(largest)} does not fit in registers, and cannot be cut into strips"
        error = error_at(largest.owner.operation, "E0810", message, "use a smaller tile")
        raise DoesNotFit.of(kernel, error)
    room = WARP_THREADS * tuning.USUAL_WARPS * tuning.MOST_ACCUMULATORS
    for multiply in (each for each in multiplies if product_words(kernel, each) > room):
        message = f"the accumulator, {type_of(multiply.result)}, does not fit in registers"
        advice = f"use at most {tuning.TILE_WORDS} elements of 32 bits"
        raise DoesNotFit.of(kernel, error_at(multiply.op, "E0810", message, advice))


def _for_multiplies(kernel: Kernel, multiplies: list[Multiply]) -> int:
    words, group_threads = accumulator_words(kernel, multiplies), WARP_THREADS * GROUP_WARPS
    by_group = [type_of(each.result) for each in multiplies if each.instruction is WGMMA]
    if by_group:
        rows = max(kind.size // kind.shape[-1] for kind in by_group)
        is_large = words > group_threads * tuning.GROUP_ACCUMULATORS
        return GROUP_WARPS * (2 if rows > WGMMA.least_rows or is_large else 1)
    room = group_threads * tuning.WARP_ACCUMULATORS
    if words > room or any(held_words(each.result) >= room for each in multiplies):
        return tuning.USUAL_WARPS
    # Warps that share so small a product would mostly wait for one another, to exchange it.
    smallest = min(type_of(each.result).size for each in multiplies)
    is_chained = len(multiplies) > 1 and smallest <= tuning.LARGEST_UNSHARED_PRODUCT
    if is_chained and words <= WARP_THREADS * tuning.COMFORTABLE_REGISTERS:
        return 1
    moved = max(held_words(value) for each in multiplies for value in each.op.operands)
    return min(GROUP_WARPS, max(1, moved // tuning.WORDS_PER_MULTIPLYING_WARP))


def _for_memory(kernel: Kernel) -> int:
    tiles = [access.type for access in MemoryOp.all_in(kernel.body, *ACCESSES)]
    # Narrow elements cost more instructions for each byte, so they get more threads.
    size = max((kind.size * max(2, kind.element.bytes) for kind in tiles), default=0)
    # A reduction costs each thread the same shuffles, however little it holds.
    is_light = size <= tuning.LIGHT_TILE_BYTES and not find_all(kernel.body, tile.REDUCE, tile.SCAN)
    each = VECTOR_BYTES if is_light else tuning.BYTES_PER_THREAD
    each = max(each, _joined_bytes(kernel, {kind.size for kind in tiles}))
    return min(tuning.USUAL_WARPS, max(1, size // (WARP_THREADS * each)))


def _joined_bytes(kernel: Kernel, moved_sizes: set[int]) -> int:
    """What a thread moves if it is to hold a vector of each part that `cat` joins into a tile."""
    depths: dict[ir.Value, int] = {}
    joins = find_all(kernel.body, tile.CAT)
    cheap = cheap_values(kernel) if joins else set()
    for op in (op for op in joins if op.result not in cheap):
        # Parts that interleave closely share one vector.
        (seam,) = entangled_bits(op)
        depths[op.result] = (seam >= VECTOR_BYTES) + max(depths.get(v, 0) for v in op.operands)
    moved = (depth for value, depth in depths.items() if type_of(value).size in moved_sizes)
    return min(VECTOR_BYTES << max(moved, default=0), 2 * tuning.BYTES_PER_THREAD)


def choose_residency(kernel: Kernel, target: Target) -> None:
    """Fit two thread blocks on a multiprocessor if one has a single warpgroup to keep it busy, and
    four if it has a single warp."""
    decided, options = Decisions(kernel), Options(kernel)
    if options.resident_ctas:
        decided.residency = options.resident_ctas
    if decided.residency or not producer_rings(kernel):
        return
    depth = options.stages or tuning.SLOTS_WORTH_KEEPING
    obstacle = _why_alone(kernel, target, depth)
    fits_four = decided.compute_warps == 1 and _rings_fit(kernel, target, depth, 4)
    decided.residency = 1 if obstacle else 4 if fits_four else 2
    if obstacle and decided.compute_warps <= GROUP_WARPS:
        notes.refuse(kernel.op, "warps", "one thread block to a multiprocessor", obstacle)


def _why_alone(kernel: Kernel, target: Target, depth: int) -> str | None:
    multiplies, room = Multiply.all_in(kernel.body), tuning.LIGHT_ACCUMULATOR_WORDS
    if Decisions(kernel).compute_warps > GROUP_WARPS:
        return "its warpgroups already keep the tensor cores busy"
    # Half of the registers at launch must hold a whole instruction, and later all accumulators.
    is_wide = any(held_words(each.result) > room // 2 for each in multiplies)
    if is_wide or accumulator_words(kernel, multiplies) > room:
        return "the accumulators of two would not fit"
    return None if _rings_fit(kernel, target, depth, 2) else "the rings of two would not fit"


def _rings_fit(kernel: Kernel, target: Target, depth: int, resident: int) -> bool:
    buffers = Allocation.all_in(kernel.body)
    needed = sum(each.slot_bytes * (depth if each.slots > 1 else 1) for each in buffers)
    return needed <= resources.operand_room(kernel, target, has_producer=True, resident=resident)
