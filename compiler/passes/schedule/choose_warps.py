"""`choose-warps`: enough warps to hold the tiles in registers and to keep memory busy."""

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis.recompute import cheap_values
from tilery.compiler.ir.addressing import ACCESSES, accessed
from tilery.compiler.ir.editing import in_registers, tma_rings
from tilery.compiler.layouts.matrix import GROUP_ROWS, GROUP_WARPS
from tilery.compiler.layouts.relations import dropped_bits
from tilery.compiler.layouts.shared import VECTOR_BYTES
from tilery.compiler.target import LARGEST_TILE, MAX_WARPS, REGISTER_FILE, registers_at_launch
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import OPS, attributes_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, walk
from tilery.dialect.types import type_of
from tilery.dialect.verifier import error_at

_BYTES_PER_THREAD = 32
_SMALL_TILE_BYTES = 4096
_USUAL_WARPS = 8
_COMFORTABLE_REGISTERS = 72
_GROUP_ACCUMULATORS = 168
_MOST_ACCUMULATORS = 208
_ALIASES = (tile.RESHAPE, tile.PERMUTE, tile.BROADCAST)


def choose_warps(kernel: Kernel) -> None:
    values = [result for op in walk(kernel.body) for result in op.results if in_registers(result)]
    largest = max(values, key=lambda value: type_of(value).size, default=None)
    if largest is not None and type_of(largest).size > LARGEST_TILE:
        message = f"{type_of(largest)} does not fit in registers, and cannot be cut into strips"
        raise error_at(largest.owner.operation, "E0810", message, "use a smaller tile")
    multiplies = find_all(kernel.body, block_ops.MMA_START)
    live = peak_words(kernel)
    if multiplies:
        warps, reason = _for_multiplies(multiplies), "for the accumulators"
    else:
        warps, reason = _for_memory(kernel), "to keep memory busy"
    if all(attributes_of(op)["instruction"] == "fma" for op in multiplies):
        most = _USUAL_WARPS if multiplies else MAX_WARPS
        # A block that has the multiprocessor to itself runs best with few, heavy threads.
        each = _COMFORTABLE_REGISTERS * (2 if live >= REGISTER_FILE // 2 else 1)
        while live > 32 * warps * each and warps < most:
            warps, reason = 2 * warps, f"to hold {live} live values"
    if warps < kernel.get("least_warps", 1):
        warps, reason = kernel.get("least_warps"), "so that few rows share the cache"
    if find_all(kernel.body, block_ops.CLEAR_COUNTERS):
        warps, reason = MAX_WARPS, "since a multiprocessor holds one set of counters"
    asked = kernel.get("warps")
    if asked is not None:
        if asked not in (1, 2, 4, 8, 16, 32):
            raise error_at(kernel.op, "E0811", f"`warps` is {asked}, not a power of two up to 32")
        warps, reason = asked, "as asked"
    if warps == MAX_WARPS and tma_rings(kernel):
        warps, reason = MAX_WARPS // 2, "leaving room for the producer"
    kernel.set("warps", warps)
    if live >= 32 * warps * registers_at_launch(warps, 1) and not kernel.get("resident_ctas"):
        # Where some spills are certain, `ptxas` would go on to spill for occupancy too.
        kernel.set("resident_ctas", 1)
    notes.record(kernel.op, "warps", f"{warps} warps, {reason}")


def words_of(value: ir.Value) -> int:
    return type_of(value).bytes // 4


def accumulator_words(multiplies: list[ir.Operation]) -> int:
    """The most accumulator registers, over all threads, that one block of ops has."""
    totals: dict[ir.Block, int] = {}
    for op in multiplies:
        if not block_ops.MMA_WAIT.defines(op.operands[2]):
            totals[op.block] = totals.get(op.block, 0) + words_of(op.result)
    # Multiplies that merely follow one another are not all live at once.
    largest = max(words_of(op.result) for op in multiplies)
    return max(largest, min(max(totals.values()), 3 * largest))


def _for_multiplies(multiplies: list[ir.Operation]) -> int:
    words = accumulator_words(multiplies)
    biggest = max(multiplies, key=lambda op: words_of(op.result))
    if words_of(biggest.result) > 32 * _USUAL_WARPS * _MOST_ACCUMULATORS:
        message = f"the accumulator, {type_of(biggest.result)}, does not fit in registers"
        raise error_at(biggest, "E0810", message, "use at most 32768 elements of 32 bits")
    by_group = [op for op in multiplies if attributes_of(op)["instruction"] == "wgmma"]
    if by_group:
        rows = max(type_of(op.result).size // type_of(op.result).shape[-1] for op in by_group)
        is_large = words > 32 * GROUP_WARPS * _GROUP_ACCUMULATORS
        return GROUP_WARPS * (2 if rows > GROUP_ROWS or is_large else 1)
    if words > 32 * 4 * 128 or words_of(biggest.result) >= 128 * 128:
        return _USUAL_WARPS
    moved = max(words_of(value) for op in multiplies for value in op.operands)
    return min(4, max(1, moved // 128))


def _for_memory(kernel: Kernel) -> int:
    tiles = (type_of(accessed(op)) for op in find_all(kernel.body, *ACCESSES))
    # Narrow elements cost more instructions for each byte, so they get more threads.
    size = max((kind.size * max(2, kind.element.bytes) for kind in tiles), default=0)
    # A reduction costs each thread the same shuffles, however little it holds.
    is_light = size <= _SMALL_TILE_BYTES and not find_all(kernel.body, tile.REDUCE, tile.SCAN)
    each = _BYTES_PER_THREAD // 2 if is_light else _BYTES_PER_THREAD
    return min(_USUAL_WARPS, max(1, size // (32 * max(each, _joined_bytes(kernel)))))


def _joined_bytes(kernel: Kernel) -> int:
    """What a thread moves if it is to hold a vector of each part that `cat` joins into a tile."""
    depths: dict[ir.Value, int] = {}
    joins = find_all(kernel.body, tile.CAT)
    cheap = cheap_values(kernel) if joins else set()
    for op in (op for op in joins if op.result not in cheap):
        # Parts that interleave closely share one vector.
        seam = dropped_bits(type_of(op.result).shape, type_of(op.operands[0]).shape)
        depths[op.result] = (seam >= VECTOR_BYTES) + max(depths.get(v, 0) for v in op.operands)
    moved = {type_of(accessed(op)).size for op in find_all(kernel.body, *ACCESSES)}
    deepest = max((n for value, n in depths.items() if type_of(value).size in moved), default=0)
    return min(VECTOR_BYTES << deepest, 2 * _BYTES_PER_THREAD)


def peak_words(kernel: Kernel) -> int:
    """The most registers, over all threads, that are live between two ops."""
    ops, cheap = list(walk(kernel.body)), cheap_values(kernel)
    root: dict[ir.Value, ir.Value] = {}
    first: dict[ir.Value, int] = {}
    last: dict[ir.Value, int] = {}
    for position, op in enumerate(ops):
        for operand in op.operands:
            last[root.get(operand, operand)] = position
        if OPS.get(op.name) in _ALIASES:
            root[op.result] = root.get(op.operands[0], op.operands[0])
            continue
        defined = op.results if op.name != "scf.if" else ()
        first.update((value, position) for value in defined if in_registers(value))
    changes = [0] * len(ops)
    for value, position in first.items():
        if value not in cheap and value in last:
            changes[position] += words_of(value)
            changes[last[value]] -= words_of(value)
    peak = live = 0
    for change in changes:
        live += change
        peak = max(peak, live)
    # Even a tile that costs no registers costs instructions.
    sizes = (type_of(result).size for op in ops for result in op.results if in_registers(result))
    return max(peak, max(sizes, default=0) // 2)
