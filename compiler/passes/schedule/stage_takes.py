"""`stage-takes`: a thread may take any element of a tile, so the tile goes to shared memory."""

import math

from tilery.compiler import notes
from tilery.compiler.ir.addressing import along, iota, splat, together
from tilery.compiler.ir.editing import before, in_new_buffer, replace
from tilery.compiler.ir.views import operand, source_of
from tilery.compiler.layouts import shared
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import attributes_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all
from tilery.dialect.types import type_of


def stage_takes(kernel: Kernel) -> None:
    """Gives each `take` a buffer to read."""
    for op in find_all(kernel.body, tile.TAKE):
        source, indices, axis = source_of(op), operand(op, "positions"), attributes_of(op)["axis"]
        kind = type_of(source)
        with before(op):
            buffer = in_new_buffer(source, shared.row_major(kind.size))
            places = splat(0, indices)
            for k, extent in enumerate(kind.shape):
                if k == axis:
                    position = tile.ANDI(indices, splat(extent - 1, indices))
                else:
                    position = along(iota(extent), k, len(kind.shape))
                distance = tile.MULI(position, splat(math.prod(kind.shape[k + 1 :]), position))
                places = tile.ADDI(*together(places, distance))
            taken = block_ops.GATHER_SHARED(buffer, places)
        notes.record(op, "conversion", f"{kind} is indexed in shared memory")
        replace(op, taken)
