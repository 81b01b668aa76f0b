"""How many thread blocks a multiprocessor holds at once, by the rules of `cuda_occupancy.h`."""

from dataclasses import dataclass

from tilery.compiler.target import REGISTER_FILE, Target

_PARTITIONS = 4
"""A warp takes its registers from one quarter of the register file."""
_WARP_REGISTER_UNIT = 256
_SHARED_UNIT = 128
_SHARED_RESERVED = 1024
"""The driver takes this much for each thread block."""
_BLOCK_SLOTS = {86: 16, 87: 16, 89: 24, 110: 24, 120: 24, 121: 24}


@dataclass(frozen=True)
class Occupancy:
    blocks: int
    warps: int
    most_warps: int
    limits: tuple[str, ...]
    """The resources that leave no room for another block."""


def occupancy(target: Target, threads: int, registers: int, shared_bytes: int) -> Occupancy:
    warps, most_warps = _round_up(threads, 32) // 32, target.resident_threads // 32
    warp_registers = _round_up(max(registers, 1) * 32, _WARP_REGISTER_UNIT)
    block_bytes = _round_up(shared_bytes + _SHARED_RESERVED, _SHARED_UNIT)
    room = {
        "threads": most_warps // warps,
        "registers": REGISTER_FILE // _PARTITIONS // warp_registers * _PARTITIONS // warps,
        "shared memory": (target.shared_bytes + _SHARED_RESERVED) // block_bytes,
        "block slots": _BLOCK_SLOTS.get(target.capability, 32),
    }
    blocks = min(room.values())
    limits = tuple(name for name, count in room.items() if count == blocks)
    return Occupancy(blocks, blocks * warps, most_warps, limits)


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit
