"""The GPUs that Tilery compiles for, and what each can do."""

from dataclasses import dataclass

from tilery.dialect.contract.errors import CompileError, Diagnostic

REGISTER_FILE = 65536
TILE_WORDS = REGISTER_FILE // 2
"""The registers of the largest tile that a thread block holds with room to compute."""
LARGEST_TILE = 2 * REGISTER_FILE
"""In elements. Near it, a tile spills; past it, the compiler refuses to hold the tile whole."""
MAX_THREAD_REGISTERS = 255
MAX_WARPS = 32


def registers_at_launch(warps: int, resident_ctas: int) -> int:
    """The most that each thread can start with."""
    return min(MAX_THREAD_REGISTERS, REGISTER_FILE // (32 * warps * resident_ctas) // 8 * 8)


@dataclass(frozen=True)
class Target:
    arch: str
    ptx_version: int
    """The oldest that has every instruction we use on this target: 80 is PTX 8.0."""
    shared_bytes: int
    """The most for one thread block. A multiprocessor has 1 KiB more."""
    resident_threads: int

    @property
    def capability(self) -> int:
        return int(self.arch.removeprefix("sm_").removesuffix("a"))

    @property
    def has_fp8(self) -> bool:
        return self.capability >= 89

    @property
    def has_wgmma(self) -> bool:
        return self.arch == "sm_90a"


TARGETS = {
    arch: Target(arch, ptx, shared_kib * 1024, threads)
    for arch, ptx, shared_kib, threads in (
        ("sm_80", 70, 163, 2048),
        ("sm_86", 71, 99, 1536),
        ("sm_87", 74, 163, 1536),
        ("sm_89", 84, 99, 1536),
        ("sm_90", 84, 227, 2048),
        ("sm_90a", 84, 227, 2048),
        ("sm_100", 86, 227, 2048),
        ("sm_100a", 86, 227, 2048),
        ("sm_103", 88, 227, 2048),
        ("sm_110", 90, 227, 1536),
        ("sm_120", 87, 99, 1536),
        ("sm_120a", 87, 99, 1536),
        ("sm_121", 88, 99, 1536),
    )
}
DEFAULT_ARCH = "sm_90a"


def target(arch: str) -> Target:
    if arch not in TARGETS:
        known = ", ".join(TARGETS)
        raise CompileError(Diagnostic("E0800", f"unknown target `{arch}`", help=f"use {known}"))
    return TARGETS[arch]
