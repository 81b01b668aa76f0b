"""The order of the passes, with the reason beside each ordering that matters."""

from collections.abc import Callable, Sequence
from functools import cache, partial

from mlir import ir

from tilery.compiler import user_passes
from tilery.compiler.pass_manager import (
    STAGES,
    Observer,
    Pass,
    Requirement,
    kernel_pass,
    run_passes,
    stage_of,
)
from tilery.compiler.passes import simplify
from tilery.compiler.step_down import stepping_down
from tilery.compiler.target import Target, target
from tilery.dialect.kernel import Kernel


def pipeline(arch: str) -> list[Pass]:
    """Every pass from the front end's output to PTX, as a new list that is yours to edit."""
    return list(_built_in(target(arch)))


@cache
def _built_in(gpu: Target) -> tuple[Pass, ...]:
    passes = (*simplify.PASSES, *_block_passes(gpu), *_lowering_passes(gpu))
    user_passes.BUILT_IN.update(passes)
    return passes


def _block_passes(gpu: Target) -> list[Pass]:
    # Imported here, so that running on the CPU does not pay for them.
    from tilery.compiler.passes.distribute.across_warps import combine_across_warps
    from tilery.compiler.passes.distribute.allocate_shared import allocate_shared
    from tilery.compiler.passes.distribute.assign_layouts import assign_layouts
    from tilery.compiler.passes.distribute.insert_barriers import insert_barriers
    from tilery.compiler.passes.distribute.through_shared import convert_through_shared
    from tilery.compiler.passes.resize.pack import pack_blocks
    from tilery.compiler.passes.resize.privatize_atomics import plan_counters, privatize_atomics
    from tilery.compiler.passes.resize.strip import strip_large_tiles
    from tilery.compiler.passes.resize.strip.multiplies import shorten_multiplies
    from tilery.compiler.passes.schedule.check_stores import check_stores
    from tilery.compiler.passes.schedule.choose_warps import choose_residency, choose_warps
    from tilery.compiler.passes.schedule.drop_padding import drop_padding
    from tilery.compiler.passes.schedule.expand_scales import expand_scales
    from tilery.compiler.passes.schedule.hints import follow_hints
    from tilery.compiler.passes.schedule.keep_grid import keep_grid
    from tilery.compiler.passes.schedule.legalize import reduce_extracts, widen_multiplies
    from tilery.compiler.passes.schedule.map_blocks import map_blocks
    from tilery.compiler.passes.schedule.map_blocks.streams import copy_in_bulk
    from tilery.compiler.passes.schedule.orient_multiplies import orient_multiplies
    from tilery.compiler.passes.schedule.overlap import overlap_multiplies
    from tilery.compiler.passes.schedule.pipeline_loads import pipeline_loads
    from tilery.compiler.passes.schedule.prefetch import prefetch_next_block, prefetch_next_trip
    from tilery.compiler.passes.schedule.promote_sums import promote_sums
    from tilery.compiler.passes.schedule.raise_accesses import raise_accesses, raise_updates
    from tilery.compiler.passes.schedule.raise_accesses.windows import raise_windows
    from tilery.compiler.passes.schedule.round_in_copies import round_in_copies
    from tilery.compiler.passes.schedule.sink_checks import sink_checks
    from tilery.compiler.passes.schedule.sink_reductions import sink_reductions
    from tilery.compiler.passes.schedule.skip_rescales import skip_rescales
    from tilery.compiler.passes.schedule.specialize_warps import specialize_warps
    from tilery.compiler.passes.schedule.split_loops import split_loops
    from tilery.compiler.passes.schedule.split_multiplies import split_multiplies
    from tilery.compiler.passes.schedule.stage_takes import stage_takes
    from tilery.compiler.passes.schedule.start_multiplies import start_multiplies
    from tilery.compiler.passes.schedule.store_async import store_async
    from tilery.compiler.passes.schedule.unroll_loops import unroll_loops
    from tilery.compiler.passes.schedule.widen_bits import widen_bits
    from tilery.compiler.passes.simplify.tidy import tidy
    from tilery.compiler.requirements import GRID, INSTRUCTIONS, LAYOUTS, PLACES, WARPS

    def step(name: str, rewrite: Callable[[Kernel], None], *needs: Requirement) -> Pass:
        return kernel_pass(name, "block", rewrite, needs)

    return [
        # First, so that no other pass of this stage needs a rule for `mmaf_scaled`.
        step("expand-scales", expand_scales),
        # Before the passes that resize blocks, which know views best.
        step("raise-accesses", partial(raise_accesses, target=gpu)),
        # Before `strip-large-tiles`, which can shrink an operand only by shrinking the product.
        step("shorten-multiplies", partial(shorten_multiplies, target=gpu, may_hold=False)),
        # Before `strip-large-tiles`, which splits a block only if the parts' stores stay apart.
        step("check-stores", check_stores),
        # Before the passes that size tiles.
        step("plan-counters", plan_counters),
        step("strip-large-tiles", strip_large_tiles),
        step("shorten-held-multiplies", partial(shorten_multiplies, target=gpu, may_hold=True)),
        step("pack-blocks", pack_blocks),
        # Before `map-blocks`, while the kernel's body is still one block's work.
        step("privatize-atomics", privatize_atomics),
        # After `strip-large-tiles`, which extracts a scan's carry and pieces of small tiles.
        step("reduce-extracts", reduce_extracts),
        step("widen-multiplies", partial(widen_multiplies, target=gpu)),
        step("sink-reductions", sink_reductions),
        step("pipeline-loads", partial(pipeline_loads, target=gpu)),
        # After `pipeline-loads`, since only a ring's fill can start at any element.
        step("raise-windows", raise_windows),
        # Before `orient-multiplies`, to which a rounded operand is then a plain one.
        step("round-in-copies", round_in_copies),
        # After `pipeline-loads`, which shows how each operand lies in shared memory.
        step("orient-multiplies", partial(orient_multiplies, target=gpu)),
        # After `pipeline-loads`, so that operands can stay in their rings.
        step("start-multiplies", partial(start_multiplies, target=gpu)),
        step("prefetch-next-trip", prefetch_next_trip),
        # After the passes that fetch ahead, which would not expect its buffers.
        step("stage-takes", stage_takes),
        step("follow-hints", partial(follow_hints, target=gpu)),
        # After `start-multiplies`, since what lies in shared memory needs no registers.
        step("choose-warps", choose_warps, INSTRUCTIONS),
        step("choose-residency", partial(choose_residency, target=gpu), WARPS),
        # Before `specialize-warps`, so that the producer loops over the blocks too.
        step("map-blocks", keep_grid if gpu.is_bare else map_blocks),
        # After `map-blocks`, since it follows the order in which blocks run.
        step("prefetch-next-block", prefetch_next_block, GRID),
        step("specialize-warps", partial(specialize_warps, target=gpu), WARPS),
        # As late as can be, so that few passes need a rule for `update_view`.
        step("raise-updates", raise_updates, GRID),
        step("assign-layouts", assign_layouts, INSTRUCTIONS, WARPS),
        # After every pass that folds constants, which `bits_to_float` would hide.
        step("widen-bits", widen_bits),
        # After `assign-layouts`, which shows what parts of a tile cost nothing to take.
        step("promote-sums", partial(promote_sums, target=gpu), INSTRUCTIONS, LAYOUTS),
        # After `promote-sums`, whose products need a second accumulator.
        step("split-multiplies", split_multiplies, INSTRUCTIONS, WARPS, LAYOUTS),
        # After the passes that rebuild multiplies, which would lose what it finds.
        step("drop-padding", drop_padding, INSTRUCTIONS),
        # Before `overlap-multiplies`, whose rotation would hide where the factors come from.
        step("skip-rescales", skip_rescales, INSTRUCTIONS, LAYOUTS),
        # After `assign-layouts`, so that no conversion lands on a product still in flight.
        step("overlap-multiplies", overlap_multiplies, WARPS, LAYOUTS),
        # After `overlap-multiplies`, which then has only one loop to rotate.
        step("split-loops", split_loops),
        # After the passes that reshape matrix loops, to which it would be one more carried value.
        step("sink-checks", partial(sink_checks, target=gpu)),
        step("combine-across-warps", combine_across_warps, LAYOUTS),
        # Before `convert-through-shared`, since it makes a store's conversion needless.
        step("store-async", store_async, WARPS, LAYOUTS),
        step("copy-in-bulk", copy_in_bulk, GRID, LAYOUTS),
        step("convert-through-shared", convert_through_shared, WARPS, LAYOUTS),
        # After `assign-layouts`, which decides how many instructions a trip is.
        step("unroll-loops", unroll_loops, LAYOUTS),
        step("allocate-shared", partial(allocate_shared, target=gpu)),
        # After `allocate-shared`, because it needs the buffers' places.
        step("insert-barriers", insert_barriers, LAYOUTS, PLACES),
        step("tidy", tidy),
    ]


def _lowering_passes(gpu: Target) -> list[Pass]:
    from tilery.compiler.lowering.to_nvvm import lower_to_nvvm
    from tilery.compiler.lowering.to_ptx import emit_ptx, lower_to_llvm
    from tilery.compiler.requirements import GRID, LAYOUTS, PLACES, WARPS

    needs = (WARPS, GRID, LAYOUTS, PLACES)
    return [
        Pass("lower-to-nvvm", "nvvm", partial(lower_to_nvvm, target=gpu), needs),
        Pass("lower-to-llvm", "llvm", lower_to_llvm),
        Pass("emit-ptx", "ptx", partial(emit_ptx, target=gpu)),
    ]


def lower(
    module: ir.Module,
    arch: str,
    stage: str,
    after: Observer | None = None,
    passes: Sequence[Pass] | None = None,
) -> None:
    """Takes the module from the stage that it has reached to the end of `stage`.

    `passes` is an edited `pipeline(arch)`, or passes of your own to add to it.
    """
    reached = stage_of(module)
    wanted = STAGES[STAGES.index(reached) + 1 if reached else 0 : STAGES.index(stage) + 1]
    if passes is not None or user_passes.passes_due(module):
        standard = pipeline(arch)
        whole = standard if passes is None else user_passes.whole_pipeline(passes, standard)
        plan = user_passes.plan(module, whole, wanted)
    else:
        standard = pipeline(arch) if set(wanted) - {"tile"} else simplify.PASSES
        plan = {each: user_passes.of_stage(standard, each) for each in wanted}
    if set(wanted) - {"tile"}:
        module.operation.attributes["tile.arch"] = ir.StringAttr.get(arch)
    for each, steps in plan.items():
        run = partial(run_passes, module, steps, after)
        if each == "block":
            stepping_down(module, run)
        else:
            run()
    if wanted:
        module.operation.attributes["tile.stage"] = ir.StringAttr.get(stage)
