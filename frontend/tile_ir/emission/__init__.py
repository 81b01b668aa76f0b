"""Turns an entry of Tile IR into a kernel of the `tile` dialect.

Most ops have a namesake there. The rest go the way of their Rust counterparts: a view is a Python
value until an access uses it, exits become flags, and tokens vanish, since accesses stay in
program order.
"""

# These fill the table of translations.
from tilery.frontend.tile_ir.emission import (  # noqa: F401
    combiners,
    constants,
    control,
    pointers,
    reports,
    tiles,
    views,
)
from tilery.frontend.tile_ir.emission.kernels import emit_kernel

__all__ = ["emit_kernel"]
