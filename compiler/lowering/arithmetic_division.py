"""Division of `f32` in fewer instructions than PTX's, above all where elements share a divisor."""

import math
from collections.abc import Sequence
from functools import partial, reduce

from mlir import ir

from tilery.compiler.lowering import instructions
from tilery.compiler.lowering.emitter import Emitter
from tilery.compiler.lowering.registers import cast, compare, llvm, ptx


def approximately(emit: Emitter, ftz: str, a: ir.Value, b: ir.Value) -> ir.Value:
    """Within 2 ulp, as (a s) / (b s) for a power of two s near 1 / sqrt(b).

    The hardware's reciprocal takes and yields only normal numbers, which b s and its reciprocal
    are. `a s` lies between `a` and the quotient, so it leaves the range only if that does.
    """

    def times(lhs: ir.Value, rhs: ir.Value) -> ir.Value:
        return ptx(emit, "mul.rn.ftz.f32", lhs, rhs) if ftz else llvm(emit, "fmul", lhs, rhs)

    word = cast(emit, "bitcast", b, "i32")
    (bits,) = emit.ptx(instructions.HALF_NEGATED_EXPONENT, ["i32"], a=word)
    scale = cast(emit, "bitcast", bits, "f32")
    return times(times(a, scale), ptx(emit, "rcp.approx.ftz.f32", times(b, scale)))


def is_worth_sharing(emit: Emitter, divisors: Sequence[ir.Value]) -> bool:
    """Whether enough elements have the same divisor to repay one reciprocal."""
    distinct = set(divisors)
    # LLVM turns a division by a power of two into a product.
    is_free = all(abs(math.frexp(emit.number(divisor) or 0)[0]) == 0.5 for divisor in distinct)
    return not is_free and len(divisors) >= 4 * len(distinct)


def by_shared_divisors(
    emit: Emitter, dividends: Sequence[ir.Value], divisors: Sequence[ir.Value]
) -> list[ir.Value]:
    """Correctly rounded quotients, with one reciprocal for each divisor and one branch.

    `div.rn` branches for every element, and to a slow path for each zero, as in padding. Given
    the rounded reciprocal r of b, and q = a r, Markstein's q + (a - b q) r is the same quotient
    as long as no step leaves the normal range.
    """

    def quickly(a: ir.Value, b: ir.Value) -> ir.Value:
        reciprocal = llvm(emit, "fdiv", emit.constant(1.0, "f32"), b)
        quotient = llvm(emit, "fmul", a, reciprocal)
        # With the signs this way round, -0 stays -0. LLVM would turn them back in its own `fma`.
        excess = ptx(emit, "fma.rn.f32", b, quotient, llvm(emit, "fneg", a))
        return llvm(emit, "intr.fma", excess, llvm(emit, "fneg", reciprocal), quotient)

    def nonzero_size(a: ir.Value) -> ir.Value:
        """Ordered as the magnitudes are, but with zero last."""
        return llvm(emit, "sub", llvm(emit, "shl", cast(emit, "bitcast", a, "i32"), 1), 1)

    sizes = (llvm(emit, "intr.fabs", a) for a in dividends)
    largest = reduce(partial(llvm, emit, "intr.maxnum"), sizes)
    smallest = reduce(partial(llvm, emit, "intr.umin"), map(nonzero_size, dividends))
    tests = [compare(emit, "olt", largest, 2.0**90), compare(emit, "uge", smallest, 127 - 90 << 24)]
    for b in dict.fromkeys(divisors):
        tests += [compare(emit, "ogt", b, 2.0**-30), compare(emit, "olt", b, 2.0**30)]
    return emit.branch(
        reduce(partial(llvm, emit, "and"), tests),
        [a.type for a in dividends],
        lambda: list(map(quickly, dividends, divisors)),
        lambda: list(map(partial(llvm, emit, "fdiv"), dividends, divisors)),
    )
