"""What passes of the block stage establish for those that follow, and how it shows in IR."""

from tilery.compiler.ir.editing import in_registers
from tilery.compiler.ir.settings import Decisions
from tilery.compiler.ir.views import Allocation
from tilery.compiler.pass_manager import Requirement
from tilery.dialect import tile
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, walk
from tilery.dialect.types import type_of


def _has_layouts(kernel: Kernel) -> bool:
    tiles = (value for op in walk(kernel.body) for value in op.results if in_registers(value))
    return all(type_of(value).layout is not None for value in tiles)


INSTRUCTIONS = Requirement(
    "start-multiplies",
    lambda kernel: not find_all(kernel.body, tile.MMAF, tile.MMAI, tile.MMAF_SCALED),
)
WARPS = Requirement("choose-warps", lambda kernel: Decisions(kernel).compute_warps > 0)
GRID = Requirement("map-blocks", lambda kernel: Decisions(kernel).ctas is not None)
LAYOUTS = Requirement("assign-layouts", _has_layouts)
PLACES = Requirement(
    "allocate-shared",
    lambda kernel: all(each.offset is not None for each in Allocation.all_in(kernel.body)),
)
