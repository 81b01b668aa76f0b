"""Warpgroup matrix multiplies. In a kernel that has them, each team is one warpgroup.

The product is computed at once, but its registers and shared memory are off limits until the wait.
"""

from functools import cache

import numpy as np

from support.simulator.decoding import DTYPES, instruction, items
from support.simulator.errors import SimulationError, require
from support.simulator.instructions.matrices import (
    Fragments,
    check_types,
    multiply_add,
    numbers,
    shape_of,
    whole_warps,
)
from support.simulator.tensor_maps import swizzle

_SWIZZLE_BYTES = (0, 128, 64, 32)


class Multiplies:
    """What a warpgroup has in flight."""

    def __init__(self, team):
        self.team = team
        self.accumulators, self.operands = {}, {}
        """For each register in use: the number of the last group that uses it, and where."""
        self.unfenced = set()

    def start(self):
        self.committed, self.pins, self.fenced = 0, [], False

    def watch(self, at, step):
        """Wraps the step of any other instruction, to keep it off the registers in flight."""
        if at.name.startswith("wgmma"):
            return step
        accumulators, operands, unfenced = self.accumulators, self.operands, self.unfenced
        reads, writes, touched = at.reads, at.writes, at.reads | at.writes
        # LLVM copies registers freely, and ptxas merges the copies again.
        is_copy = at.name == "mov" and len(reads) == len(writes) == 1

        def watched(mask):
            if is_copy and not accumulators.keys().isdisjoint(reads):
                accumulators.update(dict.fromkeys(writes, accumulators[next(iter(reads))]))
            elif accumulators:
                self.refuse(accumulators, touched, "an accumulator")
                self.refuse(operands, writes, "an operand")
            if not is_copy or not unfenced.isdisjoint(reads):
                unfenced.update(writes)
            else:
                unfenced.difference_update(writes)
            return step(mask)

        return watched

    def refuse(self, in_flight, registers, role):
        if not in_flight.keys().isdisjoint(registers):
            register = min(in_flight.keys() & registers, key=lambda register: register.name)
            multiply = self.team.cta.module.describe(in_flight[register][1])
            message = f"{register.name} is {role} of {multiply}, which has not been waited for"
            raise SimulationError("in flight", message)

    def wait(self, newest):
        team, cta, limit = self.team, self.team.cta, self.committed - newest
        for registers in (self.accumulators, self.operands):
            for register in [r for r, (group, _) in registers.items() if group < limit]:
                del registers[register]
        agent = cta.clocks.engine(team)
        while self.pins and self.pins[0][0] < limit:
            cta.shared.finish_read(self.pins.pop(0)[1], team.threads[0], agent)
            cta.clocks.known[team.threads, agent] = cta.clocks.now


@instruction("wgmma.fence wgmma.commit_group wgmma.wait_group", "sync aligned")
def synchronise(at):
    multiplies = at.team.multiplies

    def action(mask):
        if at.name == "wgmma.fence":
            multiplies.fenced = True
            multiplies.unfenced.clear()
        elif at.name == "wgmma.commit_group":
            multiplies.committed += 1
        else:
            multiplies.wait(int(at.operands[0], 0))

    return whole_warps(at, action, 128)


@cache
def _chunks(descriptor, extent, transposed):
    """The addresses of an operand's 16-byte chunks, by the ISA's canonical layouts.

    `extent` is M or N. K-major chunks are indexed by (M or N, half of K), and transposed ones by
    (K, eighth of M or N).
    """
    start, leading, stride = (16 * (descriptor >> shift & 0x3FFF) for shift in (0, 16, 32))
    span = _SWIZZLE_BYTES[descriptor >> 62]
    spare_bits = descriptor & ~(0x3FFF | 0x3FFF << 16 | 0x3FFF << 32 | 3 << 62)
    require(not spare_bits, "illegal", f"descriptor {descriptor:#x} has a base offset or junk")
    row, chunk = np.ogrid[:16, : extent // 8] if transposed else np.ogrid[:extent, :2]
    if not transposed:
        offsets = row // 8 * stride + row % 8 * (span or 16) + chunk * (16 if span else leading)
    elif span:
        across = chunk * 16 // span * leading + chunk * 16 % span
        offsets = row // 8 * stride + row % 8 * span + across
    else:
        offsets = row // 8 * leading + row % 8 * 16 + chunk * stride
    return swizzle(start + offsets.ravel(), span)


@instruction("wgmma.mma_async", "sync aligned satfinite")
def multiply(at):
    team, site, multiplies = at.team, at.site, at.team.multiplies
    (m, n, k), (d_kind, a_kind, b_kind) = shape_of(at), at.types
    check_types(d_kind, a_kind, b_kind)
    size, is_integer = DTYPES[a_kind].itemsize, d_kind == "s32"
    valid_n = n in range(8, 257, 8) and not (is_integer and n > 32 and n % 16)
    require(m == 64 and k * size == 32 and valid_n and size < 8, "illegal", "no such shape")
    d = Fragments(at, 0, d_kind, 16, n, accumulator=True, written=True)
    a_in_registers = at.operands[1][0] == "{"
    a = Fragments(at, 1, a_kind, 16, k) if a_in_registers else at.source(1, "b64")
    a_registers = {at.find(name) for name in items(at.operands[1])} if a_in_registers else set()
    b, accumulate = at.source(2, "b64"), at.source(3, "pred")
    immediates = [int(text, 0) for text in at.operands[4:]]
    expected = 0 if is_integer else 2 + (2 - a_in_registers) * (size == 2)
    require(len(immediates) == expected, "illegal", f"it takes {expected} immediate operands")
    at.cta.clocks.asynchronous[site] = True
    sign = np.prod(immediates[:2])
    transpose_a, transpose_b = [0, 0, *immediates[2:]][-2:]

    def from_shared(descriptors, kind, extent, transposed):
        chunks = _chunks(team.uniform(descriptors, True, "a descriptor"), extent, transposed)
        rows, pin = at.cta.shared.start_read(chunks, team.threads, site)
        multiplies.pins.append((multiplies.committed, pin))
        values = numbers(rows, kind)
        return values.reshape(k, extent).T if transposed else values.reshape(extent, k)

    def action(mask):
        adds = team.uniform(accumulate, True, "scale-d")
        inputs = a_registers | at.writes if adds else a_registers
        fenced = multiplies.fenced and multiplies.unfenced.isdisjoint(inputs)
        require(fenced, "in flight", "its registers were written since the last wgmma.fence")
        multiplies.refuse(multiplies.accumulators, a_registers, "an accumulator")
        multiplies.refuse(multiplies.operands, at.writes, "an operand")
        left = a.read() if a_in_registers else from_shared(a, a_kind, 64, transpose_a)
        left, right = sign * left.reshape(4, 16, k), from_shared(b, b_kind, n, transpose_b).T
        total = multiply_add(at, a_kind, left, right, d.read() if adds else -0.0)
        d.write(total, True, at.has("satfinite"))
        multiplies.unfenced.difference_update(at.writes)
        multiplies.accumulators.update(dict.fromkeys(at.writes, (multiplies.committed, site)))
        multiplies.operands.update(dict.fromkeys(a_registers, (multiplies.committed, site)))

    return whole_warps(at, action, 128)
