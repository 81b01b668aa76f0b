"""What the name of a target, such as `sm_90a`, says about the GPUs that its code runs on."""

import re

from tilery.dialect.contract.errors import TileryError


def full_arch(arch: str) -> str:
    """The H100's `wgmma` needs `sm_90a`, and no other GPU loads a cubin for `sm_90`."""
    return "sm_90a" if arch == "sm_90" else arch


def capabilities_for(arch: str) -> tuple[int, int]:
    """The oldest and the newest GPU that can load its cubin, as numbers like 86."""
    if not (found := re.fullmatch(r"sm_([0-9]+)(a?)", arch)):
        raise TileryError(f"no launcher can be made for the target `{arch}`")
    oldest = int(found[1])
    return oldest, oldest if found[2] else oldest // 10 * 10 + 9
