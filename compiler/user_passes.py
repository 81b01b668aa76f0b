"""Fits a user's passes into the pipeline, and sees that each one runs or is an error.

A module may be lowered in several steps, or printed and read back in between. So it lists the
user's passes by name: those that have run in `tile.passes_run`, and those that were given but
whose stage is still to come in `tile.passes_due`.
"""

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakSet

from mlir import ir

from tilery.compiler.pass_manager import STAGES, Pass, stage_of
from tilery.dialect.contract.errors import CompileError, Diagnostic

BUILT_IN: WeakSet[Pass] = WeakSet()
"""Every pass that `pipeline` has handed out, for whichever target."""


def whole_pipeline(given: Sequence[Pass], standard: Sequence[Pass]) -> list[Pass]:
    """A list that names a standard pass is an edited pipeline; any other adds to the standard one.

    An added pass goes at the end of its stage. Standard passes are taken from `standard`, so a
    list that was made for one target serves any.
    """
    by_name = {step.name: step for step in standard}
    if any(step.name in by_name for step in given):
        return [by_name.get(step.name, step) if step in BUILT_IN else step for step in given]
    return sorted([*standard, *given], key=lambda step: STAGES.index(step.stage))


def last_changed_stage(passes: Sequence[Pass], standard: Sequence[Pass]) -> str | None:
    """The last stage at which a whole pipeline departs from the standard one."""
    for stage in reversed(STAGES):
        if of_stage(passes, stage) != of_stage(standard, stage):
            return stage
    return None


def passes_due(module: ir.Module) -> list[str]:
    """The user's passes that were given for this module, and have not run yet."""
    return _names(module, "due")


def plan(module: ir.Module, passes: Sequence[Pass], stages: Sequence[str]) -> dict[str, list[Pass]]:
    """What to run for each stage, in order, to take the module through `stages`.

    A user's pass for the stage that the module has just completed runs first.
    """
    done, reached = _names(module, "run"), stage_of(module)
    steps = [step for step in passes if step in BUILT_IN or step.name not in done]
    own = [step for step in steps if step not in BUILT_IN]
    for name in passes_due(module):
        if stages and all(step.name != name for step in own):
            advice = "give the same `passes` here, or lower the module through that pass's stage"
            raise _error(f"pass `{name}` was given for this IR earlier, but has not run", advice)
    completed = STAGES[: STAGES.index(reached) + 1] if reached else ()
    for step in own:
        if step.stage in completed and not _may_run_late(step, steps, completed[-1]):
            message = f"pass `{step.name}` cannot run: the IR has completed the {reached} stage"
            raise _error(message, f"give it IR from before the {step.stage} stage")
    _set_names(module, "due", [*passes_due(module), *(step.name for step in own)])
    found = {reached: of_stage(own, reached)} if reached else {}
    found |= {stage: of_stage(steps, stage) for stage in stages}
    return {stage: list(map(checked, listed)) for stage, listed in found.items() if listed}


def checked(step: Pass) -> Pass:
    """The pass, checking first that it has what it needs. A user's must also leave valid IR."""

    def run(module: ir.Module) -> None:
        if missing := step.missing(module):
            names = " and ".join(f"`{name}`" for name in missing)
            raise _error(f"pass `{step.name}` needs {names} to run before it")
        step.run(module)
        if step in BUILT_IN:
            return
        _set_names(module, "run", [*_names(module, "run"), step.name])
        _set_names(module, "due", [name for name in passes_due(module) if name != step.name])
        if step.stage in ("tile", "block"):
            from tilery.compiler.verifier import verify  # Late, as only users' passes need it.

            verify(module, blame=[f"pass `{step.name}` left the IR like this"])

    return replace(step, run=run)


def _may_run_late(step: Pass, steps: Sequence[Pass], reached: str) -> bool:
    """The passes of the tile stage only tidy; in a later one, each changes what IR looks like."""
    following = of_stage(steps[steps.index(step) :], step.stage)
    is_last = not any(each in BUILT_IN for each in following)
    return step.stage == reached and (reached == "tile" or is_last)


def of_stage(passes: Sequence[Pass], stage: str) -> list[Pass]:
    """Those of the passes that belong to the stage."""
    return [step for step in passes if step.stage == stage]


def _names(module: ir.Module, state: str) -> list[str]:
    attribute = module.operation.attributes.get(f"tile.passes_{state}")
    return [] if attribute is None else list(attribute.value.split(","))


def _set_names(module: ir.Module, state: str, names: list[str]) -> None:
    attributes, key = module.operation.attributes, f"tile.passes_{state}"
    if names:
        attributes[key] = ir.StringAttr.get(",".join(dict.fromkeys(names)))
    elif key in attributes:
        del attributes[key]


def _error(message: str, help: str | None = None) -> CompileError:
    return CompileError(Diagnostic("E0904", message, help=help))
