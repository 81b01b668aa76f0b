"""Rewrites of what the hardware lacks, before any layout is chosen."""

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis.operands import fixed_slice
from tilery.compiler.ir.addressing import is_at, resized, splat
from tilery.compiler.ir.editing import before, replace
from tilery.compiler.ir.views import Multiply, indices_of, source_of
from tilery.compiler.target import Target, tuning
from tilery.compiler.target.matrix import STEP_BYTES
from tilery.dialect import builder, tile
from tilery.dialect import elements as el
from tilery.dialect.composites import ftof
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, users
from tilery.dialect.types import type_of


def widen_multiplies(kernel: Kernel, target: Target) -> None:
    """Widen fp8 operands and f16 accumulators wherever an instruction for them may be missing."""
    for multiply in Multiply.all_in(kernel.body, tile.MMAF):
        op, factors, lhs = multiply.op, multiply.factors, type_of(multiply.lhs)
        result = type_of(multiply.result).element
        lacks_fp8 = lhs.element.bits == 8 and not target.has_fp8
        is_native = lhs.element is el.F16 and lhs.shape[-1] * lhs.element.bytes >= STEP_BYTES
        if not lacks_fp8 and (result is not el.F16 or is_native):
            continue
        with before(op):
            if lacks_fp8:
                why = f"{target.arch} has no fp8"
                notes.refuse(op, "multiply", f"{lhs.element} widened to f16", why)
                factors = ftof(multiply.lhs, el.F16), ftof(multiply.rhs, el.F16)
            product = ftof(multiply.like(*factors, ftof(multiply.acc, el.F32)), result)
        replace(op, product)


def reduce_extracts(kernel: Kernel) -> None:
    """Take one of many slices by zeroing the others and summing their bits.

    A plain `extract` needs every slice in each thread's registers, which suits only a few.
    """
    for op in find_all(kernel.body, tile.EXTRACT):
        source, indices = source_of(op), indices_of(op)
        whole, part = type_of(source), type_of(op.result)
        if whole.size <= part.size * tuning.MOST_SLICES_IN_REGISTERS:
            continue
        if fixed_slice(op.result) and _is_only_multiplied(op.result):
            continue  # The multiply reads it where it lies in shared memory.
        counts = [big // small for big, small in zip(whole.shape, part.shape)]
        shape = tuple(extent for pair in zip(counts, part.shape) for extent in pair)
        with before(op):
            bits = builder.reshape(_as_bits(source), shape)
            for axis in reversed(range(len(counts))):
                if counts[axis] > 1:
                    bits = _pick(bits, 2 * axis, indices[axis])
            result = _from_bits(builder.reshape(bits, part.shape), part.element)
        replace(op, result)


def _is_only_multiplied(value: ir.Value) -> bool:
    multiplies = map(Multiply.of, users(value))
    return all(each is not None and value != each.acc for each in multiplies)


def _pick(bits: ir.Value, axis: int, index: ir.Value) -> ir.Value:
    kind = type_of(bits)
    wanted = tile.ANDI(index, builder.i32(kind.shape[axis] - 1))
    kept = tile.SELECT(is_at(wanted, kind.shape, axis), bits, splat(0, bits))
    return tile.REDUCE(kept, axis=axis, combiner="addi")


def _as_bits(value: ir.Value) -> ir.Value:
    kind = type_of(value)
    if kind.element is el.POINTER:
        return tile.PTR_TO_INT(value, result=kind.with_element(el.I64))
    if kind.element.is_float:
        value = tile.BITCAST(value, result=kind.with_element(el.BY_MLIR[f"i{kind.element.bits}"]))
    return resized(value, el.I8) if kind.element.bits == 4 else value


def _from_bits(value: ir.Value, element: el.Element) -> ir.Value:
    kind = type_of(value).with_element(element)
    if element is el.POINTER:
        return tile.INT_TO_PTR(value, result=kind)
    if element.bits == 4:
        value = resized(value, el.I4)
    return tile.BITCAST(value, result=kind) if element.is_float else value
