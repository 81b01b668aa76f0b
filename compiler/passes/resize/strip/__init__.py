"""`strip-large-tiles`: make tiles that are larger than the registers fit them.

Work that is independent within a block is first split among several thread blocks. A long row
may spread over a cluster too. Whatever is still too large then runs as loops over chunks. A kernel
that allows none of that is left as it is.
"""

from mlir import ir

from tilery.compiler.analysis import Facts
from tilery.compiler.analysis.accesses import describe
from tilery.compiler.analysis.multiplies import hinted_parts, matrix_loops
from tilery.compiler.analysis.recompute import cheap_values
from tilery.compiler.analysis.resources import working_words
from tilery.compiler.ir.control_flow import nearest_loop
from tilery.compiler.ir.rebuild import CannotRebuild
from tilery.compiler.ir.settings import Decisions, Options, target_of
from tilery.compiler.ir.views import LOADS, STORES, MemoryOp, Multiply, source_of
from tilery.compiler.notes import record, refuse
from tilery.compiler.passes.simplify import hoist_invariants, simplify
from tilery.compiler.target import MAX_WARPS, tuning
from tilery.compiler.target.matrix import WGMMA
from tilery.compiler.target.tuning import LARGEST_TILE, TILE_WORDS
from tilery.dialect import tile
from tilery.dialect.builder import body_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, walk
from tilery.dialect.types import is_power_of_two, type_of
from tilery.dialect.verifier import error_at


def strip_large_tiles(kernel: Kernel) -> None:
    """Splits the block into parts, and then loops over chunks."""
    chunk = Options(kernel).chunk
    if chunk is not None and not (is_power_of_two(chunk) and 2 <= chunk <= TILE_WORDS):
        message = f"`chunk` is {chunk!r}, not a power of two from 2 to {TILE_WORDS}"
        raise error_at(kernel.op, "E0811", message)
    # Only a kernel that would otherwise not compile may have launches refused for its sake.
    may_check = _holds_more_than(kernel, LARGEST_TILE) and not target_of(kernel).is_bare
    threshold, target = (chunk, chunk) if chunk else _split_sizes(kernel)
    is_whole = not Decisions(kernel).is_resized
    is_large = any(working_words(value) > threshold for value in _tiles(kernel))
    wants_cluster = (Options(kernel).checked_cluster or 1) > 1 and not Multiply.all_in(kernel.body)
    if is_whole and (is_large or wants_cluster):
        _split(kernel, target if is_large else TILE_WORDS, may_check)
    if any(working_words(each.result) > TILE_WORDS for each in Multiply.all_in(kernel.body)):
        _take_turns(kernel)
    too_large = [type_of(value).size for value in _tiles(kernel) if _is_too_large(value)]
    # One limit in elements for all types, so that an op's operands and result agree.
    limit = min([chunk or TILE_WORDS, *(size // 2 for size in too_large)])
    if _holds_more_than(kernel, limit):
        _loop_over_chunks(kernel, limit, chunk, may_check)


def _split_sizes(kernel: Kernel) -> tuple[int, int]:
    """From how many registers a tile is worth splitting, and how many its parts should take."""
    if products := [type_of(multiply.result) for multiply in Multiply.all_in(kernel.body)]:
        # A product loads its operands the fewer times, the larger its tile stays.
        words = TILE_WORDS * (2 if all(kind.element.bits == 16 for kind in products) else 1)
        # Two accumulators that are live together, as in attention, must share the registers.
        if any(_holds_two(loop, words) for loop in matrix_loops(kernel)):
            words //= 2
        if (parts := hinted_parts(kernel)) > 1:
            share = max(kind.size for kind in products) // parts
            words = min(words, max(share, tuning.LEAST_HINTED_PART_WORDS))
        return words, words
    if Decisions(kernel).pack_bytes:  # One thread block has a multiprocessor to itself.
        return TILE_WORDS, TILE_WORDS
    has_rows = bool(find_all(kernel.body, tile.REDUCE, tile.SCAN))
    return tuning.SPLIT_ROWS_ABOVE if has_rows else tuning.PART_WORDS, tuning.PART_WORDS


def _holds_two(loop: ir.Operation, words: int) -> bool:
    """Whether two of the loop's products together take too many registers, where one may take
    `words`. Less is too many if halving the rows still leaves some for both warpgroups."""
    own = (each for each in Multiply.all_in(body_of(loop)) if nearest_loop(each.op) == loop)
    largest = sorted((type_of(each.result) for each in own), key=lambda kind: kind.size)[-2:]
    is_tall = all(kind.shape[-2] >= 4 * WGMMA.least_rows for kind in largest)
    together = sum(kind.size for kind in largest)
    return len(largest) == 2 and together >= (3 * words // 2 if is_tall else 2 * words)


def _is_too_large(value: ir.Value) -> bool:
    """A load that just fits would leave no room to overlap with, unless its elements pack."""
    kind = type_of(value)
    fills = tile.LOAD_VIEW.defines(value) and kind.bytes >= 4 * TILE_WORDS
    return fills or working_words(value) > TILE_WORDS


def _tiles(kernel: Kernel) -> list[ir.Value]:
    """Those whose size matters. Beside an accumulator, addresses are made a few at a time."""
    tiles = [result for op in walk(kernel.body) for result in op.results]
    cheap = cheap_values(kernel) if Multiply.all_in(kernel.body) else set()
    return [value for value in tiles if value not in cheap or type_of(value).size > TILE_WORDS]


def _holds_more_than(kernel: Kernel, elements: int) -> bool:
    return any(type_of(value).size > elements for value in _tiles(kernel))


def _split(kernel: Kernel, target: int, may_check: bool) -> None:
    # Imported here, so that kernels with tiles of ordinary size do not pay for them.
    from tilery.compiler.analysis.bit_classes import BitClasses
    from tilery.compiler.passes.resize.strip.order import Hazards
    from tilery.compiler.passes.resize.strip.parts import PartBuilder, choose_split
    from tilery.compiler.passes.resize.strip.rows import StretchBuilder, choose_row_split

    classes, hazards = BitClasses(kernel), Hazards(kernel, may_check)
    fixed = choose_split(classes, hazards, target)
    has_clusters = target_of(kernel).largest_cluster > 1 and not Options(kernel).chunk
    ranked = choose_row_split(kernel, classes, hazards, fixed) if has_clusters else None
    decided = Decisions(kernel)
    if isinstance(ranked, str):
        refuse(kernel.op, "strip", "no row is spread over a cluster", ranked)
    if isinstance(ranked, list):
        StretchBuilder(kernel, hazards.facts, classes, ranked, fixed).rebuild()
        decided.fixed_cluster, fixed = 1 << len(ranked), ranked + fixed
        record(kernel.op, "strip", f"each row is spread over a cluster of {decided.fixed_cluster}")
    elif fixed:
        PartBuilder(kernel, hazards.facts, classes, fixed).rebuild()
    else:
        refuse(kernel.op, "strip", "not split", "a block's work has no independent parts")
        return
    decided.split = 1 << len(fixed)
    record(kernel.op, "strip", f"each block is split among {decided.split} thread blocks")
    hazards.add_checks()
    simplify(kernel)


def _take_turns(kernel: Kernel) -> None:
    from tilery.compiler.passes.resize.strip.turns import take_turns

    if (parts := take_turns(kernel)) > 1:
        record(kernel.op, "strip", f"each product is done in {parts} parts, one after another")
        simplify(kernel)


def _loop_over_chunks(kernel: Kernel, limit: int, asked: int | None, may_check: bool) -> None:
    from tilery.compiler.passes.resize.strip.order import Hazards
    from tilery.compiler.passes.resize.strip.sinks import SinkScheduler

    reduced = [source_of(op) for op in find_all(kernel.body, tile.REDUCE)]
    stored = [MemoryOp(op).tile for op in find_all(kernel.body, *STORES)]
    rereads = all(any(type_of(v).size > limit for v in values) for values in (reduced, stored))
    chunk, warps = _for_rereading(kernel, limit) if rereads else (tuning.CHUNK_ELEMENTS, 1)
    chunk = min(limit, asked or chunk)
    hazards = Hazards(kernel, may_check)
    try:
        SinkScheduler(hazards, limit, chunk).rebuild()
    except CannotRebuild as obstacle:
        if _holds_more_than(kernel, LARGEST_TILE):
            message = f"a tile is too large for the registers, and cannot be cut up: {obstacle}"
            advice = f"use tiles of at most {TILE_WORDS} elements"
            raise error_at(obstacle.op, "E0810", message, advice) from None
        refuse(obstacle.op, "strip", "large tiles stay whole", str(obstacle))
        return
    if rereads and not asked:
        Decisions(kernel).least_warps = warps
        Decisions(kernel).evict_stores = True
    hazards.add_checks()
    simplify(kernel)
    hoist_invariants(kernel)


def _for_rereading(kernel: Kernel, limit: int) -> tuple[int, int]:
    """The chunk and the warps for several passes over a row. With one large thread block on a
    multiprocessor, few rows are in flight, so each is still in the cache when it is read again."""
    loads = (op for op in find_all(kernel.body, *LOADS) if type_of(op.result).size > limit)
    facts = Facts(kernel)
    accesses = [describe(MemoryOp(op), facts) for op in loads]
    if any(access.width_bytes < 4 for access in accesses):
        # Such narrow loads need a second block to hide their latency.
        return tuning.CHUNK_ELEMENTS, MAX_WARPS // 2
    widest = max((access.element.bytes for access in accesses), default=4)
    return tuning.REREAD_BYTES // max(2, widest), MAX_WARPS
