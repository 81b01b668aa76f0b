"""`widen-bits`: convert small integers to 16-bit floats with logic and a subtraction, in pairs.

Before:  %w = itof (subi (andi %x, 15), 8) : tile<64x128xbf16>
After:   %w = bits_to_float %x bits=4 bias=-8

An integer that is put in the last bits of the float 2^m, which has m bits after the point, makes
their sum. That takes a fifth of the instructions of a conversion by way of `f32`, and is as exact.
"""

from dataclasses import dataclass

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import Facts
from tilery.compiler.analysis.index_bits import operand_images
from tilery.compiler.analysis.multiplies import before_relabels
from tilery.compiler.ir.dead_code import remove_dead_code
from tilery.compiler.ir.editing import before
from tilery.compiler.ir.views import source_of, with_constant
from tilery.compiler.layouts.algebra import axis_bits, preimage
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import OPS, attributes_of
from tilery.dialect.elements import BF16, BOOL, F16, I32
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all
from tilery.dialect.types import Layout, is_power_of_two, type_of


@dataclass(frozen=True)
class _Field:
    """An integer that is the low `bits` of `source`, plus `bias`."""

    source: ir.Value
    bits: int
    signed: bool = False
    bias: int = 0


def widen_bits(kernel: Kernel) -> None:
    """Replaces each `itof` of a tile whose integers are known to be small enough."""
    conversions = [op for op in find_all(kernel.body, tile.ITOF) if _is_candidate(op)]
    if not conversions:
        return
    facts = Facts(kernel)
    for op in conversions:
        integers, steps = before_relabels(source_of(op))
        is_unsigned = attributes_of(op)["unsigned"]
        element, field = type_of(op.result).element, _masked(integers, is_unsigned)
        if field is None or not block_ops.is_exact_in(element, field.bits, field.bias):
            field = _by_range(integers, is_unsigned, facts)
        if not block_ops.is_exact_in(element, field.bits, field.bias):
            continue
        notes.record(op, "conversion", f"{field.bits}-bit integers widen by logic, in pairs")
        with before(op):
            if _are_halves_of_bytes(field, steps, op.result, facts):
                words, shifts = (_relabelled(each, steps) for each in field.source.owner.operands)
                source = block_ops.NIBBLES_AT(words, shifts)
            else:
                source = _relabelled(field.source, steps)
            form = {"bits": field.bits, "signed": field.signed, "bias": field.bias}
            widened = block_ops.BITS_TO_FLOAT(source, result=type_of(op.result), **form)
        op.result.replace_all_uses_with(widened)
    remove_dead_code(kernel)


def _is_candidate(op: ir.Operation) -> bool:
    result, source = type_of(op.result), type_of(source_of(op)).element
    return result.size > 1 and result.element in (F16, BF16) and source is not BOOL


def _relabelled(value: ir.Value, steps: list[ir.Operation]) -> ir.Value:
    for step in steps:
        value = OPS[step.name](value, result=type_of(step.result), **attributes_of(step))
    return value


def _are_halves_of_bytes(
    field: _Field, steps: list[ir.Operation], result: ir.Value, facts: Facts
) -> bool:
    """Whether the field is `words >> shifts`, where each pair of a thread's comes from one byte."""
    kind, layout = type_of(field.source), type_of(result).layout
    if field.bits != 4 or kind.element is not I32 or not tile.SHRI.defines(field.source):
        return False
    words, shifts = field.source.owner.operands
    least, most = facts.range(shifts)
    if not isinstance(layout, Layout) or 1 not in layout.registers or least < 0 or most >= I32.bits:
        return False
    pair_bit = 1
    for step in reversed(steps):
        pair_bit = preimage(operand_images(step)[0], pair_bit)
    # Shifts that go up by 4 from a multiple of 8 are like the addresses of an aligned vector.
    runs = map(min, facts.vector_widths(shifts, None, 4), facts.constancy(words))
    return any(run > 1 and axis_bits(kind.shape, k)[0] == pair_bit for k, run in enumerate(runs))


def _masked(value: ir.Value, is_unsigned: bool) -> _Field | None:
    """Matches `(x & mask) - offset`, whose two ops the conversion can do for nothing."""
    bias = 0
    if found := with_constant(value, tile.SUBI):
        value, bias = found[0], -found[1]
    elif found := with_constant(value, tile.ADDI):
        value, bias = found
    masked = with_constant(value, tile.ANDI)
    if masked is None or masked[1] < 1 or not is_power_of_two(masked[1] + 1):
        return None
    # Read as unsigned, a negative difference would be large.
    if bias > 0 or (bias < 0 and is_unsigned):
        return None
    return _Field(masked[0], masked[1].bit_length(), bias=bias)


def _by_range(value: ir.Value, is_unsigned: bool, facts: Facts) -> _Field:
    low, high = facts.range(value)
    if low >= 0:
        return _Field(value, max(1, high.bit_length()))
    if is_unsigned:
        return _Field(value, type_of(value).element.bits)
    return _Field(value, 1 + max(high, ~low).bit_length(), signed=True)
