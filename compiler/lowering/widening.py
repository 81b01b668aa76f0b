"""Lowers `bits_to_float`, two elements at a time.

The two integers are brought to the bottom of the halves of one word, straight from the words that
memory gave. One `lop3` then clears what lies around them and sets the exponent.
"""

from mlir import ir

from tilery.compiler.ir.views import operand, source_of
from tilery.compiler.lowering import instructions as ptx
from tilery.compiler.lowering import words
from tilery.compiler.lowering.integers import Int
from tilery.compiler.lowering.registers import as_vector, cast, elements_of, in_pairs, llvm
from tilery.compiler.lowering.state import Lowering, Registers, rule
from tilery.dialect import block_ops
from tilery.dialect.definition import attributes_of
from tilery.dialect.elements import F16
from tilery.dialect.types import type_of

_BOTH_HALVES = 0x0001_0001


@rule(block_ops.BITS_TO_FLOAT)
def lower_bits_to_float(low: Lowering, op: ir.Operation) -> Registers:
    emit, element, attributes = low.emit, type_of(op.result).element, attributes_of(op)
    assert element.format is not None
    bits, fraction_bits = attributes["bits"], element.format.mantissa_bits
    sign = attributes["signed"] << bits - 1
    bias = attributes["bias"] - sign
    # The bits of 2^fraction_bits, whose last place is 1.
    whole = fraction_bits + (15 if element is F16 else 127) << fraction_bits

    def floats(word: ir.Value, mask: int, flipped: int) -> ir.Value:
        masks = (emit.constant(each * _BOTH_HALVES, "i32") for each in (mask, flipped))
        (result,) = emit.ptx(ptx.MASK_AND_FLIP, ["i32"], a=word, **dict(zip("bc", masks)))
        return cast(emit, "bitcast", result, f"vector<2x{element.mlir}>")

    def plus(both: ir.Value, number: int) -> ir.Value:
        each = low.constant(number, element)
        return llvm(emit, "fadd", both, as_vector(emit, each, each)) if number else both

    def widen(first: ir.Value, second: ir.Value) -> Registers:
        word = words.side_by_side(emit, first, second, type_of(source_of(op)).element.bits)
        if bits <= fraction_bits:
            biased = floats(word, (1 << bits) - 1, whole | sign)
            return elements_of(emit, plus(biased, bias - (1 << fraction_bits)))
        # The top bit lands in the exponent, where it doubles the power of two to be taken off.
        top = 1 << fraction_bits
        rest, power = floats(word, top - 1, whole), floats(word, top, whole | top ^ sign)
        return elements_of(emit, plus(llvm(emit, "fsub", rest, power), bias + top))

    return in_pairs(low.values[source_of(op)], widen)


@rule(block_ops.NIBBLES_AT)
def lower_nibbles_at(low: Lowering, op: ir.Operation) -> Registers:
    emit, nibbles = low.emit, list[ir.Value]()
    sources, shifts = (low.values[operand(op, name)][::2] for name in ("words", "shifts"))
    for word, shift in zip(sources, shifts):
        byte = words.byte_of(emit, word, Int(emit, shift) >> 3)
        lower, upper = llvm(emit, "and", byte, 15), llvm(emit, "lshr", byte, 4)
        words.note_nibbles(emit, byte, lower, upper)
        nibbles += lower, upper
    return nibbles
