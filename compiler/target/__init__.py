"""The GPUs that Tilery compiles for, and what each can do."""

from dataclasses import dataclass, replace

from tilery.dialect.contract.errors import CompileError, Diagnostic
from tilery.dialect.contract.targets import SHARED_KIB, capabilities_for

REGISTER_FILE = 65536
"""The 32-bit registers of a multiprocessor."""
MAX_THREAD_REGISTERS = 255
REGISTER_STEP = 8
"""A thread's registers are granted in multiples of this."""
LEAST_TRADED_REGISTERS = 24
"""The fewest that `setmaxnreg` can leave a thread."""
MAX_WARPS = 32
WARP_THREADS = 32
GROUP_WARPS = 4
"""A warpgroup issues `wgmma`, and trades registers, as one."""

VECTOR_BYTES = 16
"""The widest load or store of one thread."""
LEAST_COPY_BYTES = 4
"""The narrowest `cp.async`."""
MAX_ADDRESS_OFFSET = (1 << 23) - 1
"""The largest constant that an instruction adds to its address for free."""
SECTOR_BYTES = 32
"""The least that moves between memory and the caches."""
LINE_BYTES = 128
"""A cache line, and what shared memory serves at once."""
SWIZZLE_PERIOD = 1024
"""The widest swizzle repeats after so many bytes of shared memory's addresses."""
SYSTEM_SHARED_BYTES = 1024
"""The driver takes this much shared memory for each thread block."""
PORTABLE_STATIC_BYTES = 48 * 1024
"""The most static shared memory that `ptxas` grants code that is not for one exact architecture."""
SLOT_BARRIER_BYTES = 16
"""The two mbarriers that guard a slot of a ring: `full`, and then `empty`."""
LARGEST_CLUSTER = 16
LARGEST_PORTABLE_CLUSTER = 8
"""In thread blocks. A larger one may not fit on every GPU that has clusters."""
MAX_BOX_EXTENT = 256
MAX_MAP_RANK = 5
"""Limits of a tensor map."""


def registers_at_launch(warps: int, resident_ctas: int) -> int:
    """The most that each thread can start with."""
    share = REGISTER_FILE // (WARP_THREADS * warps * resident_ctas)
    return min(MAX_THREAD_REGISTERS, share // REGISTER_STEP * REGISTER_STEP)


@dataclass(frozen=True)
class _Since:
    """A feature of every target from this compute capability on."""

    capability: int

    def __get__(self, gpu: "Target", _: type) -> bool:
        return gpu.capability >= self.capability


@dataclass(frozen=True)
class Target:
    arch: str
    ptx_version: int
    """The oldest that has every instruction we use on this target: 80 is PTX 8.0."""
    shared_bytes: int
    """The most for one thread block. A multiprocessor has 1 KiB more."""
    resident_threads: int
    is_bare: bool = False
    """Whether the host reads no manifest, as cuTile's do not. It launches the user's own grid,
    with the entry's own parameters and no dynamic shared memory, and checks nothing."""

    has_fp8 = _Since(89)
    has_stmatrix = _Since(90)
    has_tma = _Since(90)
    """The copy engine, and the mbarriers that count its bytes."""
    rounds_to_tf32 = _Since(90)
    """Whether one instruction does so to nearest even."""
    has_dependent_launch = _Since(90)
    """Whether a kernel can start under the tail of the one before it."""
    has_wide_atomics = _Since(90)
    """Atomic adds of `bf16`, and of vectors of floats."""
    has_paired_f32 = _Since(100)
    """Adds and multiplies of two `f32`s at once."""

    @property
    def capability(self) -> int:
        return capabilities_for(self.arch)[0]

    @property
    def has_short_fp8_sums(self) -> bool:
        """Whether the tensor cores drop what is under 2^-13 of the largest term of an fp8 sum."""
        return self.capability in (89, 90)

    @property
    def makes_tensor_maps(self) -> bool:
        """Whether a kernel can write one. That has been tried only on Hopper."""
        return self.has_wgmma

    @property
    def largest_cluster(self) -> int:
        """Of those that we launch. How many fit on the GPU at once is known only for Hopper."""
        return LARGEST_CLUSTER if self.has_wgmma and not self.is_bare else 1

    @property
    def largest_bare_cluster(self) -> int:
        """Of those that a kernel can ask for by itself, in place of each block of the grid."""
        return LARGEST_PORTABLE_CLUSTER if self.capability >= 90 else 1

    @property
    def f64_rows(self) -> int:
        """Of one `mma.sync` on `f64`."""
        return 16 if self.capability >= 90 else 8

    @property
    def trades_registers(self) -> bool:
        """Whether it has `setmaxnreg`, which only code for one exact architecture may use."""
        return self.arch.endswith("a")

    def shared_capacity(self, resident_ctas: int) -> int:
        """The shared memory of each thread block, when so many share a multiprocessor."""
        return (self.shared_bytes + SYSTEM_SHARED_BYTES) // resident_ctas - SYSTEM_SHARED_BYTES

    @property
    def has_wgmma(self) -> bool:
        return self.arch == "sm_90a"


TARGETS = {
    arch: Target(arch, ptx, SHARED_KIB[capabilities_for(arch)[0]] * 1024, threads)
    for arch, ptx, threads in (
        ("sm_80", 75, 2048),
        ("sm_86", 75, 1536),
        ("sm_87", 75, 1536),
        ("sm_89", 84, 1536),
        ("sm_90", 84, 2048),
        ("sm_90a", 84, 2048),
        ("sm_100", 86, 2048),
        ("sm_100a", 86, 2048),
        ("sm_103", 88, 2048),
        ("sm_110", 90, 1536),
        ("sm_120", 87, 1536),
        ("sm_120a", 87, 1536),
        ("sm_121", 88, 1536),
    )
}
_BLOCKS_AS_CLUSTERS_PTX = 90
BARE = "+bare"
"""Ends the name of a target whose host reads no manifest."""


def target(arch: str) -> Target:
    """The target of this name; an unknown one is a `CompileError`."""
    if arch.removesuffix(BARE) in TARGETS and arch.endswith(BARE):
        gpu = TARGETS[arch.removesuffix(BARE)]
        shared_bytes = gpu.shared_bytes if gpu.arch.endswith("a") else PORTABLE_STATIC_BYTES
        ptx_version = max(gpu.ptx_version, _BLOCKS_AS_CLUSTERS_PTX * (gpu.largest_bare_cluster > 1))
        return replace(gpu, ptx_version=ptx_version, shared_bytes=shared_bytes, is_bare=True)
    if arch not in TARGETS:
        known = ", ".join(TARGETS)
        raise CompileError(Diagnostic("E0800", f"unknown target `{arch}`", help=f"use {known}"))
    return TARGETS[arch]
