"""What the name of a target, such as `sm_90a`, says about the GPUs that its code runs on."""

import re

from tilery.dialect.contract.errors import TileryError

DEFAULT_ARCH = "sm_90a"

SHARED_KIB = {80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 100: 227, 103: 227, 110: 227}
SHARED_KIB |= {120: 99, 121: 99}
"""The most shared memory for one thread block, by compute capability."""


def full_arch(arch: str) -> str:
    """The H100's `wgmma` needs `sm_90a`, and no other GPU loads a cubin for `sm_90`."""
    return "sm_90a" if arch == "sm_90" else arch


def capabilities_for(arch: str) -> tuple[int, int]:
    """The oldest and the newest GPU that can load its cubin, as numbers like 86."""
    if not (found := re.fullmatch(r"sm_([0-9]+)(a?)", arch)):
        raise TileryError(f"no launcher can be made for the target `{arch}`")
    oldest = int(found[1])
    return oldest, oldest if found[2] else oldest // 10 * 10 + 9


def best_arch(capability: int, shared_bytes: int | None = None) -> str | None:
    """The newest target whose code runs on such a GPU; None if the GPU is older than all.

    PTX runs on any later GPU that has the shared memory for it, unless its target ends in `a`.
    """
    if capability in SHARED_KIB:
        return full_arch(f"sm_{capability}")
    available = min(SHARED_KIB.values()) if shared_bytes is None else shared_bytes // 1024
    runnable = [each for each, kib in SHARED_KIB.items() if each < capability and kib <= available]
    return f"sm_{max(runnable)}" if runnable else None
