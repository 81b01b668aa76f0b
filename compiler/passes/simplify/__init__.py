"""Passes over `tile` IR that know nothing of the target."""

from tilery.compiler.ir.dead_code import remove_dead_code
from tilery.compiler.pass_manager import Pass, kernel_pass
from tilery.compiler.passes.simplify.allocas import expand_allocas
from tilery.compiler.passes.simplify.checks import place_checks
from tilery.compiler.passes.simplify.cse import merge_common_ops
from tilery.compiler.passes.simplify.fold import fold_ops
from tilery.compiler.passes.simplify.hoist import hoist_invariants
from tilery.compiler.passes.simplify.merge_bounds import merge_bounds
from tilery.compiler.passes.simplify.raise_loops import raise_loops
from tilery.dialect.kernel import Kernel

__all__ = ["PASSES", "hoist_invariants", "merge_common_ops", "remove_dead_code", "simplify"]


def _raise_and_tidy(kernel: Kernel) -> None:
    while raise_loops(kernel):
        simplify(kernel)
        hoist_invariants(kernel)


PASSES: list[Pass] = [
    # First, so that no analysis needs a rule for `alloca`.
    kernel_pass("expand-allocas", "tile", expand_allocas),
    kernel_pass("fold", "tile", fold_ops),
    # Before `cse`, which then merges what two loops shared.
    kernel_pass("hoist", "tile", hoist_invariants),
    kernel_pass("cse", "tile", merge_common_ops),
    # After `hoist`, which takes a loop's bound out of it; before the checks, which `for` proves.
    kernel_pass("raise-loops", "tile", _raise_and_tidy),
    # After `hoist`, so that a condition that does not vary is already outside its loop.
    kernel_pass("place-checks", "tile", place_checks),
    # After `cse`, which shows that two comparisons are of one index.
    kernel_pass("merge-bounds", "tile", merge_bounds),
    kernel_pass("dce", "tile", remove_dead_code),
]


def simplify(kernel: Kernel) -> None:
    """Tidies up after a rewrite, in the `tile` or the `block` stage. It never changes rounding."""
    fold_ops(kernel)
    merge_common_ops(kernel)
    remove_dead_code(kernel)
