"""What holds of a kernel from a pass onward."""

from collections.abc import Callable, Collection

from tilery.compiler import requirements
from tilery.compiler.analysis.index_bits import bits_along
from tilery.compiler.ir.editing import layout_of
from tilery.compiler.ir.views import Allocation, source_of
from tilery.compiler.layouts.relations import movement
from tilery.compiler.verifier.roles import in_producer, is_fill
from tilery.dialect import block_ops, tile
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, users
from tilery.dialect.types import Layout, type_of
from tilery.dialect.verifier import error_at


def _producer_fills(kernel: Kernel) -> bool:
    rings = (each.result for each in Allocation.all_in(kernel.body) if each.has_producer)
    return all(in_producer(user) for ring in rings for user in users(ring) if is_fill(user))


def _combines_within_warps(kernel: Kernel) -> bool:
    for op in find_all(kernel.body, tile.REDUCE, tile.SCAN, block_ops.SCAN_BEFORE):
        layout = type_of(source_of(op)).layout
        if isinstance(layout, Layout) and set(bits_along(op)) & set(layout.warps):
            return False
    return True


def _converts_within_warps(kernel: Kernel) -> bool:
    conversions = find_all(kernel.body, block_ops.CONVERT_LAYOUT)
    return all(movement(layout_of(source_of(op)), layout_of(op.result)) for op in conversions)


POSTCONDITIONS: dict[str, tuple[Callable[[Kernel], bool], str]] = {
    "start-multiplies": (requirements.INSTRUCTIONS.holds, "every multiply has its instruction"),
    "choose-warps": (requirements.WARPS.holds, "the number of warps is decided"),
    "map-blocks": (requirements.GRID.holds, "the number of thread blocks is decided"),
    "specialize-warps": (_producer_fills, "only the producer fills the rings that have one"),
    "assign-layouts": (requirements.LAYOUTS.holds, "every tile has a layout"),
    "combine-across-warps": (_combines_within_warps, "no reduction or scan spans warps"),
    "convert-through-shared": (_converts_within_warps, "no conversion of layout crosses warps"),
    "allocate-shared": (requirements.PLACES.holds, "every buffer has its offset"),
}
"""By the name of the pass, in the pipeline's order: a test, and what it asks in words."""


def verify_postconditions(kernel: Kernel, passes: Collection[str]) -> None:
    """Raises `CompileError` if the kernel lacks what a pass that has run should leave."""
    for name, (holds, claim) in POSTCONDITIONS.items():
        if name in passes and not holds(kernel):
            message = f"invalid kernel: from `{name}` onward, it must be true that {claim}"
            raise error_at(kernel.op, "E0900", message)
