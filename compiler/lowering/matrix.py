"""Lowers multiplies: to `wgmma`, to `mma.sync` with `ldmatrix`, or to plain multiply-adds."""

from functools import cached_property, partial, reduce

from mlir import ir

from tilery.compiler.ir.views import Multiply, operand
from tilery.compiler.layouts import matrix
from tilery.compiler.layouts.algebra import Bases, coordinate, log2, register_groups, span
from tilery.compiler.layouts.matrix import Side, carry_over, padded
from tilery.compiler.lowering import instructions as ptx
from tilery.compiler.lowering import words
from tilery.compiler.lowering.emitter import Statement, type_name
from tilery.compiler.lowering.integers import Int
from tilery.compiler.lowering.registers import compare, kind_of, llvm, paired, select, unpaired
from tilery.compiler.lowering.shared import Buffer, Items, Window, read
from tilery.compiler.lowering.state import Lowering, Registers, rule
from tilery.compiler.target import tuning
from tilery.compiler.target.matrix import FMA, MMA_SYNC, STEP_BYTES, WGMMA
from tilery.dialect import block_ops
from tilery.dialect.definition import attributes_of
from tilery.dialect.elements import F8E4M3FN, F8E5M2, F64, I8, I32
from tilery.dialect.types import Layout, SharedLayout, type_of

_LEAST_SCALE, _MOST_SCALE = 2.0**-126, 2.0**127
"""Between these, a product of two scales is a normal `f32`."""
_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}
"""How a descriptor spells each width."""


class Operand:
    """The left or right operand, addressed by the accumulator's indices and a step along K."""

    def __init__(self, low: Lowering, multiply: Multiply, side: Side) -> None:
        self._low, self._side, self._product = low, side, type_of(multiply.result)
        self.value = multiply.factor(side)
        self.type = type_of(self.value)
        self.depth = side.depth(self.type.shape)
        self.in_shared = isinstance(self.type.layout, SharedLayout)
        self.acc_layout = low.layout(multiply.result)
        element = self.type.element
        names = {F8E4M3FN: "e4m3", F8E5M2: "e5m2", I8: "u8" if multiply.is_unsigned(side) else "s8"}
        self.ptx_type = names.get(element, element.name)
        self.rows = low.emit.target.f64_rows if element is F64 else 16
        """Of one `mma.sync`. On `f64`, it goes half as far along K."""
        self.step_bits = log2(STEP_BYTES // element.bytes)
        if element is F64 and multiply.instruction is MMA_SYNC:
            self.step_bits = min(len(self.depth), log2(self.rows // 2))
            if all(isinstance(type_of(each).layout, SharedLayout) for each in multiply.factors):
                self.depth = matrix.across_banks(self.depth)
        self.steps = span(self.depth[self.step_bits :])

    def from_acc(self, bases: Bases) -> Bases:
        """Bases of the accumulator, as this operand's."""
        return carry_over(bases, self._product.shape, self.type.shape, self._side)

    def index(self, acc_index: int) -> int:
        """Where the row or column of this element of the accumulator starts."""
        return self.from_acc((acc_index,))[0]

    @property
    def lower_rows(self) -> Bases:
        """The accumulator's register bit, if any, that picks an instruction's rows 8 to 15."""
        rows = Side.LEFT.outer(self._product.shape)
        held = tuple(bit for bit in rows if bit in self.acc_layout.registers)
        return padded(held, self.rows // 16)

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
        outer = self._side.outer(self.type.shape)
        lanes = matrix.fragment_lanes(outer, self.depth, matrix.in_word(self.type))
        window = Window(self._low.number(self.steps.index(step)), self.depth[self.step_bits :])
        # In the instruction's own order, `ldmatrix` fills its registers with no moves.
        return self.fetch(lanes, self._fragment_bits, window)

    def words(self, items: Items, first: int) -> Registers:
        """One instruction's registers."""
        values = [items[first | index] for index in span(self._fragment_bits)]
        if len(values) == 1:
            return values
        return words.to_words(self._low.emit, self.type.element, values)

    @property
    def _fragment_bits(self) -> Bases:
        lower_rows = self.from_acc(self.lower_rows) if self._side is Side.LEFT else ()
        if self.type.element is F64:
            return (*lower_rows, *self.depth[2 : self.step_bits])
        return (
            *self.depth[: log2(matrix.in_word(self.type))],
            *lower_rows,
            self.depth[self.step_bits - 1],
        )

    @cached_property
    def form(self) -> matrix.Descriptor:
        """How `wgmma` reads it from shared memory."""
        found = matrix.descriptor(self.type, self._side, self._product)
        assert found is not None
        return found

    @cached_property
    def _start(self) -> ir.Value:
        """The low half of the descriptor for this warpgroup's first element."""
        low, buffer = self._low, Buffer.of(self._low, self.value)
        groups = self.from_acc(self.acc_layout.warps[2:])
        address = buffer.address + (low.warp >> 2).linear([buffer.offset(bit) for bit in groups])
        return ((address & 0x3FFFF) >> 4 | self.form.leading // 16 << 16).value

    def for_wgmma(self, acc_index: int, step: int, statements: list[Statement]) -> str | Registers:
        """For the instruction that makes this element first: registers, or else the name of a
        descriptor, which is set by a statement that this adds."""
        first, name = self.index(acc_index), "lhs" if self._side is Side.LEFT else "rhs"
        if not self.in_shared:
            return self.words(self.fragments(step), first)
        offset = Buffer.of(self._low, self.value).offset(first | step) // 16
        high = _SWIZZLE_MODES[self.form.swizzle] << 30 | self.form.stride // 16
        fields = {"name": name, "start": self._start, "offset": offset, "high": high}
        statements.append((ptx.DESCRIPTOR, fields))
        return name


@rule(block_ops.MMA_START)
def lower_mma_start(low: Lowering, op: ir.Operation) -> Registers:
    multiply = Multiply(op)
    lower = {WGMMA: _by_warpgroup, MMA_SYNC: _by_warp, FMA: _by_thread}[multiply.instruction]
    acc = low.by_index(multiply.acc)
    lower(low, multiply, Operand(low, multiply, Side.LEFT), Operand(low, multiply, Side.RIGHT), acc)
    return list(acc.values())


def _packed(low: Lowering, acc: Registers) -> Registers:
    """The tensor cores keep an f16 accumulator in pairs."""
    return paired(low.emit, acc) if kind_of(acc[0]) == "f16" else acc


def _unpacked(low: Lowering, acc: Registers) -> Registers:
    return unpaired(low.emit, acc) if kind_of(acc[0]).startswith("vector") else acc


def _types(multiply: Multiply, lhs: Operand, rhs: Operand) -> str:
    element = type_of(multiply.result).element
    return f"{'s32' if element is I32 else element.name}.{lhs.ptx_type}.{rhs.ptx_type}"


def _immediates(lhs: Operand, rhs: Operand) -> list[str]:
    """The signs of a `wgmma`'s operands, and whether they are transposed, where it takes those."""
    element = lhs.type.element
    signs = [] if element is I8 else ["1", "1"]
    transposable = (side for side in (lhs, rhs) if side.in_shared and element.bytes == 2)
    return signs + [str(int(side.form.transposed)) for side in transposable]


def _by_warpgroup(
    low: Lowering, multiply: Multiply, lhs: Operand, rhs: Operand, acc: Items
) -> None:
    columns = Side.RIGHT.outer(type_of(multiply.result).shape)[: log2(multiply.most_columns)]
    wide = tuple(bit for bit in columns[3:] if bit in lhs.acc_layout.registers)
    held = (columns[0], *lhs.lower_rows, *wide)
    *_, depth, all_columns = rhs.type.shape
    steps = list(zip(lhs.steps, rhs.steps))[: -(-(multiply.depth or depth) >> lhs.step_bits)]
    product, live = type_of(multiply.result).shape, multiply.columns or all_columns
    groups = register_groups(lhs.acc_layout, held)
    groups = [group for group in groups if coordinate(product, -1, group[0]) < live]
    types, immediates = _types(multiply, lhs, rhs), _immediates(lhs, rhs)
    made: set[int] = set()
    for group in groups:
        origin = group[0]
        width = min(8 << len(wide), live - coordinate(product, -1, origin))
        shape = f"m64n{width}k{1 << lhs.step_bits}"
        # As one statement, so that LLVM can put nothing between the fence and the multiplies.
        statements: list[Statement] = [(ptx.WGMMA_BEGIN, {})]
        for left, right in steps:
            adds = bool(left) or not multiply.starts_at_zero
            a, b = lhs.for_wgmma(origin, left, statements), rhs.for_wgmma(origin, right, statements)
            flags = ", ".join([str(int(adds)), *immediates])
            fields = {"lhs": a, "rhs": b, "shape": shape, "types": types, "flags": flags}
            statements.append((ptx.WGMMA, fields))
        statements.append((ptx.WGMMA_END, {}))
        if group == groups[-1]:
            statements.append((ptx.WGMMA_COMMIT, {}))
        indices = group[: width // 2]
        made.update(indices)
        before = _packed(low, [acc[index] for index in indices])
        if multiply.starts_at_zero:
            after = low.emit.inline(statements, [type_name(value.type) for value in before])
        else:
            after = low.emit.inline(statements, tied=before)
        acc.update(zip(indices, _unpacked(low, after)))
    # Left undefined, so that the arithmetic on dead columns goes too.
    for index in acc.keys() - made:
        acc[index] = low.emit.op("llvm.mlir.undef", type_name(acc[index].type))


def _by_warp(low: Lowering, multiply: Multiply, lhs: Operand, rhs: Operand, acc: Items) -> None:
    held = padded(Side.RIGHT.outer(type_of(multiply.result).shape), 1) + lhs.lower_rows
    shape = f"m{lhs.rows}n8k{1 << lhs.step_bits}"
    types = _types(multiply, lhs, rhs)
    types += "." + types.partition(".")[0]
    for left, right in zip(lhs.steps, rhs.steps):
        a, b = lhs.fragments(left), rhs.fragments(right)
        for indices in register_groups(lhs.acc_layout, held):
            after = low.emit.ptx(
                ptx.MMA_SYNC,
                tied=_packed(low, [acc[index] for index in indices]),
                shape=shape,
                types=types,
                lhs=lhs.words(a, lhs.index(indices[0])),
                rhs=rhs.words(b, rhs.index(indices[0])),
            )
            acc.update(zip(indices, _unpacked(low, after)))


def _by_thread(low: Lowering, multiply: Multiply, lhs: Operand, rhs: Operand, acc: Items) -> None:
    emit, is_integer = low.emit, type_of(multiply.result).element is I32
    # At least a vector along K, and at most 16 steps.
    unrolled = min(len(lhs.depth), max(2, log2(max(1, tuning.UNROLLED_FMAS // len(acc)))), 4)
    places = [(lhs.index(index), rhs.index(index)) for index in acc]
    # Down one column and up the next, so that each multiply-add has a factor of the one before,
    # which it then need not read from a bank of registers.
    columns = sorted({column for _, column in places})
    turns = [(column, row * (-1) ** columns.index(column)) for row, column in places]
    order = sorted(range(len(places)), key=turns.__getitem__)

    def fetch(side: Operand, position: ir.Value) -> Items:
        window = Window(Int(emit, position), side.depth[unrolled:])
        return side.fetch(side.from_acc(side.acc_layout.lanes), side.depth[:unrolled], window)

    def multiply_add(a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
        if is_integer:
            return llvm(emit, "add", llvm(emit, "mul", a, b), total)
        return llvm(emit, "intr.fma", a, b, total)

    def step(position: ir.Value, totals: Registers) -> Registers:
        a, b = fetch(lhs, position), fetch(rhs, position)
        totals = list(totals)
        for left, right in zip(span(lhs.depth[:unrolled]), span(rhs.depth[:unrolled])):
            for i in order:
                row, column = places[i]
                totals[i] = multiply_add(a[row | left], b[column | right], totals[i])
        return totals

    start, stop, one = (low.number(n).value for n in (0, 1 << len(lhs.depth) - unrolled, 1))
    acc.update(zip(list(acc), emit.loop(start, stop, one, list(acc.values()), step)))


@rule(block_ops.MMA_WAIT)
def lower_mma_wait(low: Lowering, op: ir.Operation) -> Registers:
    acc = operand(op, "acc")
    registers, started = low.values[acc], Multiply.defining(acc)
    # A multiply still in flight across a loop's edge can only be a `wgmma`.
    if started and not started.instruction.is_asynchronous:
        return registers
    # Tying the registers to the wait keeps LLVM from moving their uses above it.
    pending = attributes_of(op)["pending"]
    waited = low.emit.ptx(ptx.WGMMA_WAIT, tied=_packed(low, registers), pending=pending)
    return _unpacked(low, waited)


@rule(block_ops.ADD_SCALED)
def lower_add_scaled(low: Lowering, op: ir.Operation) -> Registers:
    emit, lanes = low.emit, list(zip(*(low.values[value] for value in op.operands)))

    def is_out_of_range(first: ir.Value, second: ir.Value) -> ir.Value:
        size = llvm(emit, "intr.fabs", llvm(emit, "fmul", first, second))
        is_tiny = compare(emit, "olt", size, _LEAST_SCALE)
        return llvm(emit, "or", is_tiny, compare(emit, "ogt", size, _MOST_SCALE))

    def at_once(product: ir.Value, first: ir.Value, second: ir.Value, acc: ir.Value) -> ir.Value:
        return llvm(emit, "intr.fma", product, llvm(emit, "fmul", first, second), acc)

    def with_care(product: ir.Value, first: ir.Value, second: ir.Value, acc: ir.Value) -> ir.Value:
        in_turn, one = is_out_of_range(first, second), emit.constant(1.0, "f32")
        product = llvm(emit, "fmul", product, select(emit, in_turn, first, one))
        return at_once(product, select(emit, in_turn, one, first), second, acc)

    def rarely() -> Registers:
        sums = [with_care(*lane) for lane in lanes]
        # Or the two arms would be merged again.
        emit.ptx(ptx.KEEP_ORDER)
        return sums

    pairs = dict.fromkeys((first, second) for _, first, second, _ in lanes)
    needs_care = reduce(partial(llvm, emit, "or"), (is_out_of_range(*pair) for pair in pairs))
    types = [product.type for product, *_ in lanes]
    return emit.branch(needs_care, types, rarely, lambda: [at_once(*lane) for lane in lanes])


@rule(block_ops.RESCALE)
def lower_rescale(low: Lowering, op: ir.Operation) -> Registers:
    emit, (acc, factors) = low.emit, (low.values[value] for value in op.operands)

    def scaled(registers: Registers, factor: ir.Value) -> Registers:
        def multiply() -> Registers:
            return [emit.ptx(ptx.SCALE_IN_PLACE, tied=[each], by=factor)[0] for each in registers]

        (is_needed,) = emit.ptx(ptx.VOTE_ANY, ["i1"], condition=compare(emit, "une", factor, 1.0))
        return emit.branch(is_needed, [factor.type] * len(registers), multiply, lambda: registers)

    results = dict(enumerate(acc))
    for factor in dict.fromkeys(factors):
        places = [place for place, each in enumerate(factors) if each == factor]
        results.update(zip(places, scaled([acc[place] for place in places], factor)))
    return list(results.values())
