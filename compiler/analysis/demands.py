"""Finds which facts about its arguments a kernel could use, from its IR with none assumed.

Divisors make accesses wide. So demand starts at the addresses and masks of the accesses that carry
the traffic, and flows backwards to the arguments:

    p = offset x, (row * n + iota) scale=2      an f16 access wants `p` aligned to 16 bytes,
    t = load_ptr p, ...                         so `x` to 16 and `n` to 8

A tile index, a loop's end or a table of a few entries gains nothing from a divisor. An answer that
is too low costs speed, and never changes a result.
"""

import math
from collections.abc import Iterable, Iterator

from mlir import ir

from tilery.compiler.analysis.memory import Memory
from tilery.compiler.analysis.multiplies import before_relabels
from tilery.compiler.ir.control_flow import ForLoop, nearest_loop, sources
from tilery.compiler.ir.graphs import closure
from tilery.compiler.ir.settings import Options
from tilery.compiler.ir.slicing import ProgramSlice, backward_slice
from tilery.compiler.ir.views import LOADS, MemoryOp, Multiply, operand
from tilery.compiler.target import VECTOR_BYTES, Target
from tilery.compiler.target.matrix import WGMMA
from tilery.compiler.target.tuning import (
    LIGHT_ACCUMULATOR_WORDS,
    LIGHT_TILE_BYTES,
    MINOR_ACCESS_RATIO,
    SMALL_TABLE_BYTES,
)
from tilery.dialect import tile
from tilery.dialect.contract.demands import PADDING_STEP, Demand, Demands, Padding, Product
from tilery.dialect.contract.signature import Parameter
from tilery.dialect.definition import OPS, Effect, OpDef, attributes_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import constant_value, row_of, unassumed, view_parts, walk
from tilery.dialect.types import type_of

_COPIES = (tile.ASSUME, tile.BROADCAST, tile.RESHAPE, tile.EXTI, tile.TRUNCI, tile.BITCAST)
_KEEPING_SIGN = (*_COPIES, tile.ADDI, tile.MULI)
_LOSING_LOW_BITS = (tile.DIVI, tile.REMI, tile.SHRI)


def demands_of(kernel: Kernel, target: Target) -> Demands:
    """For a kernel as a front end has emitted it."""
    ops = list(walk(kernel.body))
    accesses = [access for op in ops if (access := MemoryOp.of(op))]
    multiplies = any(map(Multiply.of, ops))
    divisors = _Divisors(kernel)
    for access in _major(accesses):
        divisors.widen(access)
    views = [view_parts(access.view) for access in accesses if access.view is not None]
    strides = [stride for _, _, each in views for stride in each]
    sizes = [extent for _, each, _ in views for extent in each] + strides
    scaling = list(_scaling(ops, divisors))
    ones = _scalars_behind(kernel, strides + scaling, _COPIES)
    # Only the copy engine cares, and only products use it.
    positive = _scalars_behind(kernel, sizes + scaling, _KEEPING_SIGN) if multiplies else set()
    written = Memory(kernel).written_parameters() or ()
    can_resize = multiplies and target.has_wgmma and not target.is_bare
    repeated = _sole_multiply_in_a_loop(kernel) if can_resize else None

    def demand(parameter: Parameter) -> Demand:
        name, axes = parameter.name, range(len(parameter.shape))
        own = divisors.of_input(("value" if parameter.kind == "scalar" else "address", name))
        return Demand(
            max(own, 1),
            tuple(max(divisors.of_input(("extent", name, axis)), 1) for axis in axes),
            tuple(divisors.rows.get(("extent", name, axis), 1) for axis in axes),
            tuple(max(divisors.of_input(("stride", name, axis)), 1) for axis in axes),
            unit_axes=bool(own) or any(divisors.of_input(("stride", name, k)) for k in axes),
            is_one=name in ones,
            is_positive=name in positive,
            is_written=name in written,
        )

    return Demands(
        {parameter.name: demand(parameter) for parameter in kernel.signature.parameters},
        bool(written) and (multiplies or any(map(_could_be_reordered, accesses))),
        Options(kernel).hint(target.capability, "max_divisibility"),
        Options(kernel).deny_in_kernel_checks or any(map(_must_be_proved, ops)),
        _product(kernel, repeated) if repeated else None,
        _paddings(kernel) if can_resize else (),
        repeated is not None and type_of(repeated.result).size >= LIGHT_ACCUMULATOR_WORDS,
    )


def _sole_multiply_in_a_loop(kernel: Kernel) -> Multiply | None:
    multiply, *others = Multiply.all_in(kernel.body)
    return multiply if nearest_loop(multiply.op) and not others else None


def _product(kernel: Kernel, multiply: Multiply) -> Product | None:
    """For a multiply of loaded 16-bit tiles."""
    factors = [before_relabels(factor)[0] for factor in multiply.factors]
    if not all(tile.LOAD_VIEW.defines(f) and type_of(f).element.bits == 16 for f in factors):
        return None
    ids = (filter(tile.GET_TILE_BLOCK_ID.defines, backward_slice([each])) for each in factors)
    left, right = ({attributes_of(each.owner)["axis"] for each in found} for found in ids)
    down, across = left - right, right - left
    may_turn = len(down) == 1 and len(MemoryOp.all_in(kernel.body, *LOADS)) == len(factors)
    *_, rows, columns = type_of(multiply.result).shape
    row_axis, depth = down.pop() if may_turn else None, type_of(multiply.lhs).shape[-1]
    if len(across) != 1:
        return None
    accumulates = multiply.result in ProgramSlice((), [multiply.acc]).values
    return Product(rows, columns, across.pop(), row_axis, depth, accumulates)


def _paddings(kernel: Kernel) -> tuple[Padding, ...]:
    """The last axes of `wgmma`'s operands that are loaded at tile 0 alone, and outputs as wide."""
    inputs, found = kernel.inputs(), []
    multiplies = Multiply.all_in(kernel.body)
    tall = (each for each in multiplies if type_of(each.result).shape[-2] >= WGMMA.least_rows)
    factors = (before_relabels(factor)[0] for each in tall for factor in each.factors)
    for load in (MemoryOp(each.owner) for each in factors if tile.LOAD_VIEW.defines(each)):
        name, size = inputs.get(unassumed(view_parts(load.view)[1][-1])), load.type.shape[-1]
        is_spanned = constant_value(unassumed(load.indices[-1])) == 0
        if name and name[0] == "extent" and is_spanned and size > 2 * PADDING_STEP:
            found.append(Padding(name[1], name[2], size))
    sizes = {each.tile for each in found}
    for output in kernel.signature.parameters:
        if output.tile and output.tile[-1] in sizes and output.shape[-1] < 0:
            found.append(Padding(output.name, len(output.shape) - 1, output.tile[-1]))
    return tuple(dict.fromkeys(found))


def _could_be_reordered(access: MemoryOp) -> bool:
    """A load in a loop may be fetched ahead or hoisted, and a large tile may be cut up."""
    is_repeated = not access.writes and nearest_loop(access.op) is not None
    return is_repeated or access.type.bytes > LIGHT_TILE_BYTES


def _must_be_proved(op: ir.Operation) -> bool:
    return tile.ASSERT.matches(op) and attributes_of(op)["must_prove"]


def _major(accesses: list[MemoryOp]) -> Iterator[MemoryOp]:
    """Those whose width could show in the kernel's time."""
    sizes = [access.type.bytes for access in accesses]
    largest = max(sizes, default=0)
    for access, size in zip(accesses, sizes):
        element = access.type.element
        is_scattered = access.view is None and not access.writes
        is_index = element.is_integer and element.bits >= 32
        is_table = is_index and (is_scattered or size <= SMALL_TABLE_BYTES)
        is_light = is_table or access.type.size == 1 or nearest_loop(access.op) is None
        if not (is_light and size * MINOR_ACCESS_RATIO <= largest):
            yield access


class _Divisors:
    """The greatest divisor of each value that is worth knowing; in bytes, for a pointer."""

    def __init__(self, kernel: Kernel) -> None:
        self.wanted: dict[ir.Value, int] = {}
        self.rows: dict[tuple[object, ...], int] = {}
        """For the extents of parameters, where that depends on the axis being contiguous."""
        self._inputs = kernel.inputs()
        self._arguments = {name: value for value, name in self._inputs.items()}

    def of_input(self, name: tuple[object, ...]) -> int:
        """0 if no address depends on it."""
        return self.wanted.get(self._arguments.get(name), 0)

    def widen(self, access: MemoryOp) -> None:
        """Asks for all that the access needs to move whole vectors."""
        elements = VECTOR_BYTES // access.type.element.bytes
        if access.view is None:
            self._ask(access.pointers, VECTOR_BYTES)
            self._ask(access.mask, elements)
            return
        base, extents, strides = view_parts(access.view)
        self._ask(base, VECTOR_BYTES)
        has_unit_axis = any(constant_value(stride) == 1 for stride in strides)
        for extent, stride in zip(extents, strides):
            self._ask(stride, elements)
            name = self._inputs.get(unassumed(extent))
            if name and self._inputs.get(unassumed(stride)) == ("stride", *name[1:]):
                self.rows[name] = max(self.rows.get(name, 1), elements)
            elif constant_value(stride) == 1 or not has_unit_axis:
                self._ask(extent, elements)

    def _ask(self, root: ir.Value, divisor: int) -> None:
        waiting = [(root, divisor)]
        while waiting:
            value, divisor = waiting.pop()
            if divisor > self.wanted.get(value, 0):
                self.wanted[value] = divisor
                waiting += _asked_of_origins(value, divisor)


def _asked_of_origins(value: ir.Value, divisor: int) -> list[tuple[ir.Value, int]]:
    row = row_of(value)
    if row is None:
        loop = ForLoop.of_index(value)
        origins = [loop.start, loop.step] if loop else sources(value)
        return [(origin, divisor) for origin in origins]
    op = value.owner
    if Effect.READ in row.effect:
        return []
    if row is tile.OFFSET:
        elements = _beyond(divisor, attributes_of(op)["scale"])
        return [(operand(op, "lhs"), divisor), (operand(op, "rhs"), elements)]
    if row is tile.MULI:
        factors = (constant_value(factor) for factor in op.operands)
        divisor = _beyond(divisor, math.prod(int(f) for f in factors if f is not None))
    elif row in _LOSING_LOW_BITS:
        divisor = VECTOR_BYTES
    return [(origin, divisor) for origin in op.operands]


def _beyond(divisor: int, factor: int) -> int:
    """What must divide a number, for its product with the factor to have the divisor."""
    return divisor // math.gcd(divisor, factor)


def _scaling(ops: list[ir.Operation], divisors: _Divisors) -> Iterator[ir.Value]:
    """What multiplies a tile of offsets, or divides any tile."""
    for op in ops:
        row = OPS.get(op.name)
        if row in (tile.DIVI, tile.REMI) and type_of(op.result).shape:
            yield operand(op, "rhs")
        elif row is tile.MULI and op.result in divisors.wanted and type_of(op.result).shape:
            yield from op.operands


def _scalars_behind(
    kernel: Kernel, values: Iterable[ir.Value], through: tuple[OpDef, ...]
) -> set[str]:
    """The scalar parameters that these values come from, by way of such ops alone."""

    def origins(value: ir.Value) -> list[ir.Value]:
        return list(value.owner.operands) if row_of(value) in through else sources(value)

    reached = closure(values, origins)
    names = (name for value, name in kernel.inputs().items() if value in reached)
    return {name[1] for name in names if name[0] == "value"}
