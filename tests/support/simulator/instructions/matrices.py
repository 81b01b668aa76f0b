"""`mma.sync`, `ldmatrix` and `stmatrix`, and the fragments that `wgmma` shares with them.

A fragment register is one 8-row block of a matrix: lane `4 * row + k` holds the `k`th group of
adjacent elements in that row. The blocks go down the matrix first, then across.
"""

import re

import numpy as np

from support.simulator.decoding import DTYPES, SPACES, instruction, items
from support.simulator.errors import require
from support.simulator.floats import narrow

_FP8, _INT8 = ("e4m3", "e5m2"), ("s8", "u8")
_FP8_SUM_BITS = 14
_INPUTS = {"f16": ("f16", *_FP8), "f32": ("f16", "bf16", "tf32", *_FP8), "s32": _INT8}
_INPUTS["f64"] = ("f64",)


def shape_of(at):
    return map(int, re.search(r"\.m(\d+)n(\d+)k(\d+)", at.opcode).groups())


def check_types(result, a, b):
    mixable = a == b or {a, b} in (set(_FP8), set(_INT8))
    valid = mixable and a in _INPUTS.get(result, ())
    require(valid, "unknown instruction", f"nothing multiplies {a} by {b} into {result}")


def numbers(raw, kind):
    """Contiguous bits as float64, which holds every product exactly."""
    if kind == "tf32":
        raw = raw.view(np.uint32) & 0xFFFFE000
    return raw.view(DTYPES[kind]).astype(np.float64)


def multiply_add(at, kind, left, right, acc):
    """`left @ right + acc`. Ada and Hopper align the terms of an fp8 sum to the largest, keep 13
    bits below its leading one, and truncate the total likewise."""
    if kind not in _FP8 or at.cta.module.target not in ("sm_89", "sm_90", "sm_90a"):
        return left @ right + acc
    products = left.astype(np.float32)[..., None, :] * right.mT.astype(np.float32)[..., None, :, :]
    largest = np.maximum(np.abs(products).max(axis=-1), np.abs(acc))
    unit = _last_place(largest)
    total = np.trunc(products / unit[..., None]).sum(axis=-1) * unit + np.trunc(acc / unit) * unit
    return np.trunc(total / _last_place(total)) * _last_place(total)


def _last_place(values):
    return np.ldexp(1.0, np.frexp(values)[1] - _FP8_SUM_BITS)


class Fragments:
    """The registers in which each warp holds a matrix of this many rows and columns."""

    def __init__(self, at, operand, kind, rows, columns, accumulator=False, written=False):
        container = "b64" if kind == "f64" else "b32"
        find = at.target if written else at.source
        self.registers = [find(name, container) for name in items(at.operands[operand])]
        self.kind, self.rows, self.columns = kind, rows, columns
        size = DTYPES[kind].itemsize
        needed = rows * columns * size // (32 * DTYPES[container].itemsize)
        require(len(self.registers) == needed, "illegal", f"the operand needs {needed} registers")
        per_register = max(4 // size, 1)
        # An accumulator always has two adjacent elements in a lane, in two registers if need be.
        span = 2 // per_register if accumulator else 1
        # Axes: block across, block down, register, warp, row, lane in the row, element.
        self.shape = (-1, rows // 8, span, at.team.width // 32, 8, 4, per_register)

    def read(self):
        values = numbers(np.array(self.registers), self.kind).reshape(self.shape)
        return values.transpose(3, 1, 4, 0, 5, 2, 6).reshape(-1, self.rows, self.columns)

    def write(self, matrices, mask, saturate=False):
        _, down, span, warps, *_, per_register = self.shape
        blocks = matrices.reshape(warps, down, 8, -1, 4, span, per_register)
        values = blocks.transpose(3, 1, 5, 0, 2, 4, 6).reshape(len(self.registers), -1)
        if self.kind == "s32":
            values = np.clip(values, -(2**31), 2**31 - 1) if saturate else values
            values = values.astype(np.int64).astype(np.int32)
        else:
            values = narrow(values, self.kind)
        for register, row in zip(self.registers, values.view(self.registers[0].dtype)):
            np.copyto(register, row, where=mask)


def whole_warps(at, action, size=32):
    def checked(mask):
        if mask is not True:
            groups = mask.reshape(-1, size)
            whole = (groups.all(axis=1) == groups.any(axis=1)).all()
            require(whole, "illegal", f"it needs all {size} threads, but some have exited")
        action(mask)

    return at.team.together(at.site, checked, size=size)


@instruction("mma.sync.aligned", "row col satfinite rn")
def multiply(at):
    (m, n, k), (d_kind, a_kind, b_kind, c_kind) = shape_of(at), at.types
    check_types(d_kind, a_kind, b_kind)
    shapes = [(16, 8, 16), (16, 8, 32)] + [(8, 8, 16)] * (a_kind in _INT8)
    if a_kind == "f64":
        shapes = [(8, 8, 32), (16, 8, 32), (16, 8, 64), (16, 8, 128)]
    known = (m, n, k * DTYPES[a_kind].itemsize) in shapes and ".row.col" in at.opcode
    require(known, "unknown instruction", f"the simulator has no `{at.opcode}`")
    d = Fragments(at, 0, d_kind, m, n, accumulator=True, written=True)
    a, b = Fragments(at, 1, a_kind, m, k), Fragments(at, 2, b_kind, n, k)
    c = Fragments(at, 3, c_kind, m, n, accumulator=True)

    def action(mask):
        d.write(
            multiply_add(at, a_kind, a.read(), b.read().mT, c.read()), mask, at.has("satfinite")
        )

    return whole_warps(at, action)


@instruction("ldmatrix stmatrix", f"sync aligned x1 x2 x4 trans {SPACES}")
def move_matrices(at):
    team, cta, loads = at.team, at.cta, at.name == "ldmatrix"
    count = int(at.choice(("x1", "x2", "x4"))[1])
    find = at.target if loads else at.source
    registers = [find(name, "b32") for name in items(at.operands[not loads])]
    known = at.has("m8n8") and at.type == "b16"
    require(known, "unknown instruction", f"the simulator has no `{at.opcode}`")
    require(len(registers) == count, "illegal", f"the operand needs {count} registers")
    address = at.shared_address(int(loads))

    def arrange(halves):
        """From or to (warp, matrix, row, column)."""
        matrices = halves.reshape(-1, count, 8, 8)
        return np.ascontiguousarray(matrices.mT if at.has("trans") else matrices)

    def action(mask):
        lanes, giving = team.lanes(mask), np.flatnonzero(mask & (team.lane < 8 * count))
        addresses, threads = address(giving), team.threads[giving]
        if loads:
            halves = cta.shared.load(addresses, 16, threads, at.site).view(np.uint16)
            words = arrange(halves).view(np.uint32)
            for k, register in enumerate(registers):
                register[lanes] = words[:, k].ravel()
        else:
            words = np.stack([register[lanes].reshape(-1, 32) for register in registers], axis=1)
            rows = arrange(words.view(np.uint16)).view(np.uint8).reshape(-1, 16)
            cta.shared.store(addresses, rows, threads, at.site)
        cta.count_traffic(at, cta.shared, addresses, 16, threads)

    return whole_warps(at, action)
