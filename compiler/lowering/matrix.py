"""Lowers multiplies: to `wgmma`, to `mma.sync` with `ldmatrix`, or to plain multiply-adds."""

from mlir import ir

from tilery.compiler.ir.views import Multiply
from tilery.compiler.layouts import matrix
from tilery.compiler.layouts.algebra import Bases, log2, span
from tilery.compiler.layouts.matrix import carry_over, matrix_bits, padded
from tilery.compiler.lowering import instructions as ptx
from tilery.compiler.lowering import words
from tilery.compiler.lowering.emitter import Statement, type_name
from tilery.compiler.lowering.integers import Int
from tilery.compiler.lowering.registers import llvm, paired, unpaired
from tilery.compiler.lowering.shared import Buffer, Items, Window, read
from tilery.compiler.lowering.state import Lowering, Registers, rule
from tilery.compiler.target.matrix import STEP_BYTES
from tilery.dialect import block_ops
from tilery.dialect.definition import attributes_of
from tilery.dialect.elements import F8E4M3FN, F8E5M2, F64, I8, I32
from tilery.dialect.traversal import constant_value
from tilery.dialect.types import Layout, SharedLayout, type_of

_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}
_UNROLLED_FMAS = 512


class Operand:
    """The left or right operand, addressed by the accumulator's indices and a step along K."""

    def __init__(self, low: Lowering, op: ir.Operation, side: int) -> None:
        self._low, self.value = low, op.operands[side]
        self.type, self._acc = type_of(self.value), type_of(op.result).shape
        self._axis = (-2, -1)[side]
        _, rows, columns = matrix_bits(self.type.shape)
        self.outer, self.depth = (columns, rows) if side else (rows, columns)
        self.in_shared = isinstance(self.type.layout, SharedLayout)
        self.acc_layout = low.layout(op.result)
        element = self.type.element
        unsigned = attributes_of(op)[("unsigned_lhs", "unsigned_rhs")[side]]
        names = {F8E4M3FN: "e4m3", F8E5M2: "e5m2", I8: "u8" if unsigned else "s8"}
        self.ptx_type = names.get(element, element.name)
        self.rows = low.emit.target.f64_rows if element is F64 else 16
        """Of one `mma.sync`."""
        self.step_bits = log2(STEP_BYTES // element.bytes)
        self.steps = span(self.depth[self.step_bits :])

    def from_acc(self, bases: Bases) -> Bases:
        return carry_over(bases, self._acc, self.type.shape, self._axis)

    def index(self, acc_index: int) -> int:
        return self.from_acc((acc_index,))[0]

    def fetch(self, lanes: Bases, first: Bases, window: Window) -> Items:
        """The elements that this thread needs. `first` has the bits of K, and leads the order."""
        outer = tuple(bit for bit in self.from_acc(self.acc_layout.registers) if bit not in lanes)
        registers = tuple(dict.fromkeys(bit for bit in first + outer if bit))
        layout = Layout(registers, lanes, self.from_acc(self.acc_layout.warps))
        return read(self._low, Buffer.of(self._low, self.value), layout, window)

    def fragments(self, step: int) -> Items:
        """One step along K, in the layout of `mma.sync`, indexed as if it were the first."""
        if not self.in_shared:
            items = self._low.by_index(self.value).items()
            return {i ^ step: item for i, item in items if i & self.steps[-1] == step}
        lanes = matrix.fragment_lanes(self.outer, self.depth, self._in_word)
        window = Window(self._low.number(self.steps.index(step)), self.depth[self.step_bits :])
        # In the instruction's own order, `ldmatrix` fills its registers with no moves.
        return self.fetch(lanes, self._fragment_bits, window)

    def words(self, items: Items, first: int) -> Registers:
        """One instruction's registers."""
        values = [items[first | index] for index in span(self._fragment_bits)]
        return (
            values
            if len(values) == 1
            else words.to_words(self._low.emit, self.type.element, values)
        )

    @property
    def _fragment_bits(self) -> Bases:
        lower_rows = padded(self.outer[3:], self.rows // 16) if self._axis == -2 else ()
        if self.type.element is F64:
            return lower_rows
        return (*self.depth[: log2(self._in_word)], *lower_rows, self.depth[self.step_bits - 1])

    @property
    def _in_word(self) -> int:
        return max(1, 4 // self.type.element.bytes)

    @property
    def form(self) -> matrix.Descriptor:
        assert isinstance(self.type.layout, SharedLayout)
        found = matrix.descriptor(self.type.layout, self.outer, self.depth, self.type.element.bytes)
        assert found is not None
        return found

    def descriptor(self, first: int) -> ir.Value:
        """For the part of the operand that starts at this index, in this warpgroup."""
        low, form, buffer = self._low, self.form, Buffer.of(self._low, self.value)
        groups = self.from_acc(self.acc_layout.warps[2:])
        address = buffer.address + (low.warp >> 2).linear([buffer.offset(bit) for bit in groups])
        start = ((address & 0x3FFFF) >> 4 | form.leading // 16 << 16) + buffer.offset(first) // 16
        high = _SWIZZLE_MODES[form.swizzle] << 62 | form.stride // 16 << 32
        return (start.wide(unsigned=True) | high).value


@rule(block_ops.MMA_START)
def lower_mma_start(low: Lowering, op: ir.Operation) -> Registers:
    lowerings = {"wgmma": _by_warpgroup, "mma_sync": _by_warp, "fma": _by_thread}
    operands = Operand(low, op, 0), Operand(low, op, 1)
    acc = low.by_index(op.operands[2])
    lowerings[attributes_of(op)["instruction"]](low, op, *operands, acc)
    return list(acc.values())


def _packed(low: Lowering, acc: Registers) -> Registers:
    """The tensor cores keep an f16 accumulator in pairs."""
    if type_name(acc[0].type) != "f16":
        return acc
    return paired(low.emit, acc)


def _unpacked(low: Lowering, acc: Registers) -> Registers:
    if not type_name(acc[0].type).startswith("vector"):
        return acc
    return unpaired(low.emit, acc)


def _types(op: ir.Operation, lhs: Operand, rhs: Operand) -> str:
    element = type_of(op.result).element
    return f"{'s32' if element is I32 else element.name}.{lhs.ptx_type}.{rhs.ptx_type}"


def _by_warpgroup(low: Lowering, op: ir.Operation, lhs: Operand, rhs: Operand, acc: Items) -> None:
    _, rows, columns = matrix_bits(type_of(op.result).shape)
    element, registers = lhs.type.element, lhs.acc_layout.registers
    most = log2(Multiply(op).most_columns)
    wide = tuple(bit for bit in columns[3:most] if bit in registers)
    held = (columns[0], rows[3], *wide)
    operands = (side for side in (lhs, rhs) if side.in_shared and element.bytes == 2)
    flags = ["1", "1"] * (element is not I8) + [str(int(s.form.transposed)) for s in operands]
    fixed = {"shape": f"m64n{8 << len(wide)}k{1 << lhs.step_bits}", "types": _types(op, lhs, rhs)}
    starts_at_zero = constant_value(op.operands[2]) == 0
    firsts = span(tuple(bit for bit in registers if bit not in held))
    for first in firsts:
        # As one statement, so that LLVM can put nothing between the fence and the multiplies.
        statements: list[Statement] = [(ptx.WGMMA_FENCE, {})]
        for i, (left, right) in enumerate(zip(lhs.steps, rhs.steps)):
            source = (
                lhs.descriptor(lhs.index(first) | left)
                if lhs.in_shared
                else lhs.words(lhs.fragments(left), lhs.index(first))
            )
            fields = {"lhs": source, "rhs": rhs.descriptor(rhs.index(first) | right), **fixed}
            scale = "0" if starts_at_zero and i == 0 else "1"
            statements.append((ptx.WGMMA, {"flags": ", ".join([scale, *flags]), **fields}))
        if first == firsts[-1]:
            statements.append((ptx.WGMMA_COMMIT, {}))
        indices = [first | index for index in span(held)]
        before = _packed(low, [acc[index] for index in indices])
        if starts_at_zero:
            after = low.emit.inline(statements, [type_name(value.type) for value in before])
        else:
            after = low.emit.inline(statements, tied=before)
        acc.update(zip(indices, _unpacked(low, after)))


def _by_warp(low: Lowering, op: ir.Operation, lhs: Operand, rhs: Operand, acc: Items) -> None:
    _, rows, columns = matrix_bits(type_of(op.result).shape)
    held = padded(columns, 1) + padded(rows[3:], lhs.rows // 16)
    shape = f"m{lhs.rows}n8k{1 << lhs.step_bits}"
    types = _types(op, lhs, rhs)
    types += "." + types.partition(".")[0]
    for left, right in zip(lhs.steps, rhs.steps):
        a, b = lhs.fragments(left), rhs.fragments(right)
        for first in span(tuple(bit for bit in lhs.acc_layout.registers if bit not in held)):
            indices = [first | index for index in span(held)]
            after = low.emit.ptx(
                ptx.MMA_SYNC,
                tied=_packed(low, [acc[index] for index in indices]),
                shape=shape,
                types=types,
                lhs=lhs.words(a, lhs.index(first)),
                rhs=rhs.words(b, rhs.index(first)),
            )
            acc.update(zip(indices, _unpacked(low, after)))


def _by_thread(low: Lowering, op: ir.Operation, lhs: Operand, rhs: Operand, acc: Items) -> None:
    emit, is_integer = low.emit, type_of(op.result).element is I32
    unrolled = min(len(lhs.depth), max(2, log2(max(1, _UNROLLED_FMAS // len(acc)))), 4)
    places = [(lhs.index(index), rhs.index(index)) for index in acc]

    def step(position: ir.Value, totals: Registers) -> Registers:
        a, b = (
            side.fetch(
                side.from_acc(side.acc_layout.lanes),
                side.depth[:unrolled],
                Window(Int(emit, position), side.depth[unrolled:]),
            )
            for side in (lhs, rhs)
        )
        for left, right in zip(span(lhs.depth[:unrolled]), span(rhs.depth[:unrolled])):
            factors = [(a[row | left], b[column | right]) for row, column in places]
            totals = [
                llvm(emit, "add", llvm(emit, "mul", *pair), total)
                if is_integer
                else llvm(emit, "intr.fma", *pair, total)
                for pair, total in zip(factors, totals)
            ]
        return totals

    bounds = (low.number(n).value for n in (0, 1 << len(lhs.depth) - unrolled, 1))
    start, stop, one = bounds
    acc.update(zip(list(acc), emit.loop(start, stop, one, list(acc.values()), step)))


def _uses_wgmma(acc: ir.Value) -> bool:
    """A multiply still in flight across a loop's edge can only be a `wgmma`."""
    return (
        not block_ops.MMA_START.defines(acc) or attributes_of(acc.owner)["instruction"] == "wgmma"
    )


@rule(block_ops.MMA_WAIT)
def lower_mma_wait(low: Lowering, op: ir.Operation) -> Registers:
    registers = low.values[op.operands[0]]
    if not _uses_wgmma(op.operands[0]):
        return registers
    # Tying the registers to the wait keeps LLVM from moving their uses above it.
    pending = attributes_of(op)["pending"]
    return _unpacked(
        low, low.emit.ptx(ptx.WGMMA_WAIT, tied=_packed(low, registers), pending=pending)
    )


@rule(block_ops.MMA_DRAIN)
def lower_mma_drain(low: Lowering, op: ir.Operation) -> None:
    low.emit.ptx(ptx.WGMMA_WAIT, pending=attributes_of(op)["pending"])
