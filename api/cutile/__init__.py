"""cuTile Python's kernels, compiled and launched by Tilery.

    with tilery.cutile.enabled():
        ct.launch(stream, grid, kernel, arguments)

cuTile Python makes the bytecode, and is imported only when it is needed.
"""

from tilery.cutile.kernels import CutileKernel, from_cutile
from tilery.cutile.patching import disable, enable, enabled

__all__ = ["CutileKernel", "disable", "enable", "enabled", "from_cutile"]
