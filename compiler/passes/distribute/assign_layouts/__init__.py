"""`assign-layouts`: give every tile a layout, once.

`classes` chooses one for each class of tiles. Where an op then wants something other than
its operand's class has, a `convert_layout` goes in. Since layouts flow from big tiles to small
ones, that is where the data is smallest.

Tiles computed from scalars and narrow loads, as addresses and masks are, join no class. They are
computed again in each layout asked for. Where that would repeat much work in several lanes, as for
the rows of a gather, the lanes share it and trade the results by shuffles.
"""

from collections import defaultdict

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import Facts
from tilery.compiler.analysis.accesses import Access
from tilery.compiler.analysis.index_bits import bits_along, narrowing, permuted
from tilery.compiler.analysis.multiplies import roles
from tilery.compiler.analysis.recompute import cheap_values
from tilery.compiler.analysis.resources import exchange_bytes, launch_registers
from tilery.compiler.ir.control_flow import receivers
from tilery.compiler.ir.editing import after, before, clone, convert, in_registers, with_layout
from tilery.compiler.ir.settings import Decisions
from tilery.compiler.ir.slicing import backward_slice
from tilery.compiler.ir.views import ACCESSES, MemoryOp, Multiply, operand, source_of
from tilery.compiler.layouts import algebra
from tilery.compiler.layouts.blocked import blocked
from tilery.compiler.passes.distribute.assign_layouts.classes import Classes, tiles_of
from tilery.compiler.target import LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES, tuning
from tilery.compiler.target.matrix import WGMMA
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import OPS, attributes_of
from tilery.dialect.elements import I32
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import blocks_of, is_unused, producer
from tilery.dialect.types import Layout, type_of

_DIVISIONS = (tile.DIVI, tile.REMI)


def _serves(layout: Layout, access: Access, warps: int) -> bool:
    """Whether an access in this layout wastes so little that a conversion would not pay."""
    is_small = algebra.size_of(layout) <= tuning.FEW_ELEMENTS_PER_WARP * warps
    if is_small or not access.contiguous or algebra.has_replicas(layout):
        return True
    vector, element_bytes = access.vector(layout), access.element.bytes
    is_wide = vector == access.width or vector * element_bytes >= VECTOR_BYTES // 2
    wanted = (SECTOR_BYTES if is_wide else LINE_BYTES // 2) // element_bytes
    per_warp = vector * algebra.run_length(access.run[algebra.log2(vector) :], layout.lanes)
    return per_warp >= min(wanted, access.shape[access.axis])


def _for_scan(op: ir.Operation, layout: Layout, warps: int) -> Layout:
    """Every stretch of a thread's registers costs five shuffles, so make the stretches long."""
    run = bits_along(op)
    if run[:1] != layout.lanes[:1] or len(set(run) & set(layout.registers)) < 2:
        return layout
    return blocked(type_of(op.result).shape, attributes_of(op)["axis"], tuning.SCAN_STRETCH, warps)


def _note_width(op: ir.Operation, access: Access, layout: Layout) -> None:
    length = access.vector(layout)
    what = f"{length * access.element.bytes * 8}-bit {OPS[op.name].name}"
    if reason := access.limit if length == access.width else "the layout holds no more in a row":
        notes.refuse(op, "access", what, reason)
    else:
        notes.record(op, "access", what)


def _limit_columns(kernel: Kernel) -> None:
    """`ptxas` wants each `wgmma` to fit in the registers that a thread is launched with."""
    room = launch_registers(kernel) - tuning.SCALAR_REGISTERS
    for multiply in Multiply.all_in(kernel.body):
        if multiply.instruction is WGMMA:
            # A thread holds half of a column, of 64 rows over 128 threads.
            columns = max(1, 8 * room // type_of(multiply.result).element.bytes)
            multiply.most_columns = max(64, min(256, 1 << algebra.log2(columns)))


class _Assigner:
    def __init__(self, classes: Classes, cheap: set[ir.Value], exchange_bytes: int) -> None:
        self.classes, self.cheap, self.exchange_bytes = classes, cheap, exchange_bytes
        self.wanted: dict[ir.Value, dict[Layout, list[tuple[ir.Operation, int]]]]
        self.wanted = defaultdict(lambda: defaultdict(list))

    def run(self) -> None:
        ops = self.classes.ops
        for op in ops:
            arguments = (value for block in blocks_of(op) for value in block.arguments)
            for value in filter(in_registers, (*op.results, *arguments)):
                if layout := self.classes[value]:
                    with_layout(value, layout)
        for access in filter(None, map(MemoryOp.of, ops)):
            found = self.classes.accesses[id(access.op)]
            access.vector_axis, access.vector_width = found.axis, found.width
        # Backward, so that every use of a cheap tile is known before it is recomputed.
        for op in reversed(ops):
            if op.name in OPS and op.results and op.result in self.cheap:
                self._recompute(op)
            elif op.name not in OPS:
                for i, flow in enumerate(receivers(op) if op.operands else ()):
                    if flow and in_registers(flow[0]):
                        self._demand(op, i, self.classes[flow[0]])
            elif tiles_of(op):
                plan = self._plan(op)
                if OPS[op.name] in ACCESSES:
                    _note_width(op, self.classes.accesses[id(op)], plan[MemoryOp(op).tile])
                self._settle(op, plan)

    def _recompute(self, op: ir.Operation) -> None:
        for layout, uses in self.wanted.pop(op.result, {}).items():
            own = algebra.dealt_to_lanes(layout)
            if not self._repays_shuffles(op, layout, own):
                own = layout
            with before(op):
                copy = clone(op, {})
                result = convert(with_layout(copy.result, own), layout)
            if OPS[op.name] in ACCESSES:
                _note_width(op, self.classes.accesses[id(op)], own)
            for user, position in uses:
                user.operands[position] = result
            self._settle(copy, self._plan(copy, own))
        assert is_unused(op.result)
        self.cheap.remove(op.result)
        op.erase()

    def _repays_shuffles(self, op: ir.Operation, wanted: Layout, dealt: Layout) -> bool:
        """Whether lanes that want the same indices should each work out a part of them."""
        kind = type_of(op.result)
        saved = len(wanted.registers) - len(dealt.registers)
        if saved < 2 or kind.element.is_float or kind.element.bits > I32.bits:
            return False

        def is_repeated(each: ir.Operation) -> bool:
            if each.block != op.block or each.name not in OPS or each.result not in self.cheap:
                return False
            # A mask leaves the indices that it tests to be shared, which their pointers need too.
            found = type_of(each.result)
            return found.size == kind.size and found.element.bits <= kind.element.bits

        ops = (producer(value) for value in backward_slice([op.result], is_repeated))
        rows = [OPS[each.name] for each in filter(None, ops) if is_repeated(each)]
        work = sum(tuning.DIVISION_OPS if row in _DIVISIONS else row.elementwise for row in rows)
        return work >= tuning.OPS_WORTH_A_SHUFFLE

    def _plan(self, op: ir.Operation, fixed: Layout | None = None) -> dict[ir.Value, Layout]:
        """The layout that the op wants for each of its tiles. `fixed` is that of its result."""
        row, classes = OPS[op.name], self.classes
        if row is tile.PERMUTE:
            source = permuted(op, fixed, backward=True) if fixed else self._own(source_of(op))
            return {source_of(op): source, op.result: permuted(op, source)}
        if found := narrowing(op):
            big = fixed or self._own(found.big)
            big = algebra.in_registers(big, found.dropped) if found.needs_registers else big
            small = algebra.without(big, found.dropped)
            return dict.fromkeys(found.small, small) | {found.big: big}
        if row is block_ops.RING_GATHER:
            return dict.fromkeys(tiles_of(op), classes.accesses[id(op)].copy_layout(classes.warps))
        if row is block_ops.MMA_WAIT:
            started = operand(op, "acc").owner.operation
            return dict.fromkeys(tiles_of(op), classes.for_multiply(started))
        if row is block_ops.MMA_START:
            left, acc = classes.for_left_operand(op), classes.for_multiply(op)
            with_layout(op.result, acc)
            return {Multiply(op).lhs: left, Multiply(op).acc: acc, op.result: acc}
        layout = fixed or next(filter(None, (classes[value] for value in tiles_of(op))), None)
        if row is tile.SCAN and layout:
            layout = _for_scan(op, layout, classes.warps)
        access = classes.accesses.get(id(op))
        if access and not (layout and _serves(layout, access, classes.warps)):
            # Keeping the other side's vectors in registers makes both trips through shared wide.
            # A tile that goes in rounds is also halved along registers that both sides have.
            line = access.run[: algebra.log2(LINE_BYTES // access.element.bytes)]
            held = layout.registers if layout else ()
            if MemoryOp(op).type.bytes <= self.exchange_bytes:
                held = held[: algebra.log2(access.width)]
            keep = tuple(bit for bit in held if bit not in line)
            layout = blocked(access.shape, access.axis, access.width, classes.warps, keep)
        return dict.fromkeys(tiles_of(op), layout or classes.default(type_of(tiles_of(op)[0])))

    def _own(self, value: ir.Value) -> Layout:
        return self.classes[value] or self.classes.default(type_of(value))

    def _settle(self, op: ir.Operation, plan: dict[ir.Value, Layout]) -> None:
        for position, value in enumerate(op.operands):
            if in_registers(value):
                self._demand(op, position, plan[value])
        for result in filter(in_registers, op.results):
            expected = type_of(result).layout
            if is_unused(result):
                # A conversion would be a use, and an atomic would have to return its old values.
                with_layout(result, plan[result])
            elif isinstance(expected, Layout) and expected != plan[result]:
                with after(op):
                    converted = convert(with_layout(result, plan[result]), expected)
                result.replace_all_uses_except(converted, converted.owner.operation)

    def _demand(self, op: ir.Operation, position: int, layout: Layout | None) -> None:
        value = op.operands[position]
        assert layout is not None
        if value in self.cheap:
            self.wanted[value][layout].append((op, position))
        elif not block_ops.MMA_WAIT.matches(op):
            with before(op):
                op.operands[position] = convert(value, layout)


def assign_layouts(kernel: Kernel) -> None:
    """Also records on each access how wide it may be."""
    _limit_columns(kernel)
    cheap, facts = cheap_values(kernel), Facts(kernel)
    # All are planned first, since the facts do not outlive an edit.
    plans = [Classes(block, warps, cheap, facts) for block, warps in roles(kernel)]
    for classes in plans:
        _Assigner(classes, cheap, exchange_bytes(Decisions(kernel).producer_warps > 0)).run()
