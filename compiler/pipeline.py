"""The order of the passes, with the reason beside each ordering that matters."""

from collections.abc import Callable
from functools import partial

from mlir import ir

from tilery.compiler.pass_manager import STAGES, Observer, Pass, kernel_pass, run_passes, stage_of
from tilery.compiler.passes import simplify
from tilery.compiler.target import Target, target
from tilery.dialect.kernel import Kernel

OPTIONS = {
    "warps": "Warps that compute, a power of two from 1 to 32.",
    "stages": "Depth of the ring of shared buffers that feeds a matrix loop.",
    "resident_ctas": "Thread blocks that should fit on one multiprocessor.",
    "pack": "Logical blocks in one thread block, along each grid axis; (1, 1, 1) packs none.",
    "privatize": "0 sends every atomic update straight to global memory.",
    "chunk": "Elements in each strip of a tile that is too large for the registers.",
}
"""What `with_options` may override. Each is a setting of the kernel."""


def pipeline(arch: str) -> list[Pass]:
    """Every pass from the front end's output to PTX, as a new list that is yours to edit."""
    return [*simplify.PASSES, *_block_passes(target(arch)), *_lowering_passes(target(arch))]


def _block_passes(gpu: Target) -> list[Pass]:
    # Imported here, so that running on the CPU does not pay for them.
    from tilery.compiler.passes.distribute.across_warps import combine_across_warps
    from tilery.compiler.passes.distribute.allocate_shared import allocate_shared
    from tilery.compiler.passes.distribute.assign_layouts import assign_layouts
    from tilery.compiler.passes.distribute.insert_barriers import insert_barriers
    from tilery.compiler.passes.distribute.through_shared import convert_through_shared
    from tilery.compiler.passes.resize.pack import pack_blocks
    from tilery.compiler.passes.resize.privatize_atomics import plan_counters, privatize_atomics
    from tilery.compiler.passes.resize.shorten_multiplies import shorten_multiplies
    from tilery.compiler.passes.resize.strip import strip_large_tiles
    from tilery.compiler.passes.schedule.choose_warps import choose_warps
    from tilery.compiler.passes.schedule.hints import follow_hints
    from tilery.compiler.passes.schedule.legalize import reduce_extracts, widen_multiplies
    from tilery.compiler.passes.schedule.map_blocks import map_blocks
    from tilery.compiler.passes.schedule.overlap import overlap_multiplies
    from tilery.compiler.passes.schedule.pipeline_loads import pipeline_loads
    from tilery.compiler.passes.schedule.prefetch import prefetch_next_block, prefetch_next_trip
    from tilery.compiler.passes.schedule.sink_reductions import sink_reductions
    from tilery.compiler.passes.schedule.specialize_warps import choose_residency, specialize_warps
    from tilery.compiler.passes.schedule.split_loops import split_loops
    from tilery.compiler.passes.schedule.start_multiplies import start_multiplies
    from tilery.compiler.passes.schedule.store_async import store_async

    rewrites: dict[str, Callable[[Kernel], None]] = {
        # Before `strip-large-tiles`, which can shrink an operand only by shrinking the product.
        "shorten-multiplies": partial(shorten_multiplies, target=gpu, may_hold=False),
        "strip-large-tiles": strip_large_tiles,
        "shorten-held-multiplies": partial(shorten_multiplies, target=gpu, may_hold=True),
        "plan-counters": plan_counters,
        "pack-blocks": pack_blocks,
        # Before `map-blocks`, while the kernel's body is still one block's work.
        "privatize-atomics": privatize_atomics,
        # After `strip-large-tiles`, which extracts a scan's carry and pieces of small tiles.
        "reduce-extracts": reduce_extracts,
        "widen-multiplies": partial(widen_multiplies, target=gpu),
        "sink-reductions": sink_reductions,
        "pipeline-loads": partial(pipeline_loads, target=gpu),
        # After `pipeline-loads`, so that operands can stay in their rings.
        "start-multiplies": partial(start_multiplies, target=gpu),
        "prefetch-next-trip": prefetch_next_trip,
        "follow-hints": partial(follow_hints, target=gpu),
        # After `start-multiplies`, since what lies in shared memory needs no registers.
        "choose-warps": choose_warps,
        "choose-residency": partial(choose_residency, target=gpu),
        # Before `specialize-warps`, so that the producer loops over the blocks too.
        "map-blocks": map_blocks,
        # After `map-blocks`, since it follows the order in which blocks run.
        "prefetch-next-block": prefetch_next_block,
        "specialize-warps": specialize_warps,
        "assign-layouts": assign_layouts,
        # After `assign-layouts`, so that no conversion lands on a product still in flight.
        "overlap-multiplies": overlap_multiplies,
        # After `overlap-multiplies`, which then has only one loop to rotate.
        "split-loops": split_loops,
        "combine-across-warps": combine_across_warps,
        # Before `convert-through-shared`, since it makes a store's conversion needless.
        "store-async": store_async,
        "convert-through-shared": convert_through_shared,
        "allocate-shared": partial(allocate_shared, target=gpu),
        # Last, because it needs the buffers' places.
        "insert-barriers": insert_barriers,
    }
    return [kernel_pass(name, "block", rewrite) for name, rewrite in rewrites.items()]


def _lowering_passes(gpu: Target) -> list[Pass]:
    from tilery.compiler.lowering.to_nvvm import lower_to_nvvm
    from tilery.compiler.lowering.to_ptx import emit_ptx, lower_to_llvm

    return [
        Pass("lower-to-nvvm", "nvvm", partial(lower_to_nvvm, target=gpu)),
        Pass("lower-to-llvm", "llvm", lower_to_llvm),
        Pass("emit-ptx", "ptx", partial(emit_ptx, target=gpu)),
    ]


def lower(
    module: ir.Module,
    arch: str,
    stage: str,
    after: Observer | None = None,
    passes: list[Pass] | None = None,
) -> None:
    """Takes the module from the stage that it has reached to the end of `stage`.

    `passes` stands in for `pipeline(arch)`.
    """
    reached = stage_of(module)
    wanted = STAGES[STAGES.index(reached) + 1 if reached else 0 : STAGES.index(stage) + 1]
    if wanted:
        if passes is None:
            passes = simplify.PASSES if wanted == ("tile",) else pipeline(arch)
        run_passes(module, [step for step in passes if step.stage in wanted], after)
        if stage != "tile":
            module.operation.attributes["tile.arch"] = ir.StringAttr.get(arch)
        module.operation.attributes["tile.stage"] = ir.StringAttr.get(stage)
