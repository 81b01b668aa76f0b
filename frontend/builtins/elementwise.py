"""Arithmetic on each element"""

from typing import Any

from tilery.dialect import composites, tile
from tilery.dialect.definition import OPS
from tilery.dialect.elements import F32
from tilery.frontend.builtins.table import Call, lanewise
from tilery.frontend.emission import arithmetic
from tilery.frontend.emission.values import Tile, apply

# The attribute that each marker sets. An overflow mode is only a promise, so it sets none.
_ATTRIBUTES = {"nan": "propagate_nan", "cmp_ordering": "unordered", "overflow": None}
_OP_NAMES = {"fpowf": "pow", "exp_with_rounding": "exp", "tanh_with_rounding": "tanh"}


def _ops(
    names: str, family: str, arity: int, markers: str, summary: str, result: str = "E"
) -> None:
    """Rows for builtins that have the name, operands and attributes of an op."""
    tiles = [f"{name}: Tile<E, S>" for name in "abc"[:arity]]
    modes = [f"{marker}: {marker}::Mode" for marker in markers.split()]
    keys = [_ATTRIBUTES.get(marker, marker) for marker in markers.split()]

    signature = f"<E: {family}, S>({', '.join(tiles + modes)}) -> Tile<{result}, S>"

    @lanewise(names, signature, summary)
    def emit(call: Call, *values: Any) -> Tile:
        attributes = {key: value for key, value in zip(keys, values[arity:]) if key}
        op = OPS[f"tile.{_OP_NAMES.get(call.callee.name, call.callee.name)}"]
        return arithmetic.signed_apply(op, *values[:arity], element=call.element, **attributes)


_ops("addf subf mulf divf", "Float", 2, "rounding ftz", "Rounded as told.")
_ops("fma", "Float", 3, "rounding ftz", "`a * b + c`, rounded once.")
_ops("sqrt", "Float", 1, "rounding ftz", "The square root.")
_ops("exp2 rsqrt", "Float", 1, "ftz", "Two to the power; one over the square root.")
_ops("maxf minf", "Float", 2, "nan ftz", "With `nan::Enabled` any NaN wins. +0 is above -0.")
_ops("remf pow fpowf atan2", "Float", 2, "", "C's `fmod`, `pow` and `atan2`. `fpowf` is `pow`.")
_ops("negf absf ceil floor", "Float", 1, "", "Exact.")
_ops("exp log log2 sin cos tan sinh cosh tanh", "Float", 1, "", "As in C.")
_ops("+erf +erfc +log1p +round", "Float", 1, "", "As in C: `round` takes a tie away from zero.")
_ops("exp_with_rounding tanh_with_rounding", "Float", 1, "rounding", "`Full`, or a quick `Approx`.")
_ops("addi subi muli shli", "Integer", 2, "overflow", "They wrap, whatever the mode promises.")
_ops("negi", "Integer", 1, "overflow", "Wrapping negation.")
_ops("divi", "Integer", 2, "rounding", "Rounds toward `Zero`, `PositiveInf` or `NegativeInf`.")
_ops("remi shri", "Integer", 2, "", "As `%` and `>>`.")
_ops("mulhii", "Integer", 2, "", "The high half of the unsigned product.")
_ops("maxi mini andi ori xori", "Bits", 2, "", "By the signedness of `E`.")
_ops("cmpi", "Bits", 2, "predicate", "Compares, by the signedness of `E`.", "bool")
_ops("cmpf", "Float", 2, "predicate cmp_ordering", "A NaN gives true if `Unordered`.", "bool")

_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_PAIR = "(a: Tile<E, S>, b: Tile<E, S>)"


@lanewise(
    "fpowi",
    "<E: Float, I: Integer, S>(a: Tile<E, S>, n: Tile<I, S>) -> Tile<E, S>",
    "`a` to a whole power of up to 32 bits, which is read as signed.",
)
def _integer_power(_: Call, a: Tile, n: Tile) -> Tile:
    return a.like(composites.powi(a.ir, n.ir))


@lanewise("absi", "<E: Integer, S>(a: Tile<E, S>) -> Tile<E, S>", "The magnitude; `MIN` stays.")
def _absi(_: Call, a: Tile) -> Tile:
    return a if a.unsigned else apply(tile.ABSI, a)


@lanewise("noti", "<E: Bits, S>(a: Tile<E, S>) -> Tile<E, S>", "As `!`.")
def _noti(_: Call, a: Tile) -> Tile:
    return arithmetic.unary("!", a)


@lanewise("true_div", f"<E: Float, S>{_PAIR} -> Tile<E, S>", "A quicker quotient, within 2 ulp.")
def _true_div(_: Call, a: Tile, b: Tile) -> Tile:
    return apply(tile.DIVF, a, b, rounding="full" if a.element is F32 else "nearest_even")


@lanewise("min_tile max_tile", f"<E: Ordered, S>{_PAIR} -> Tile<E, S>", "A number beats NaN.")
def _extreme(call: Call, a: Tile, b: Tile) -> Tile:
    return arithmetic.binary(call.callee.name.removesuffix("_tile"), a, b)


@lanewise(
    " ".join(f"{name}_tile" for name in _COMPARISONS),
    f"<E: Ordered, S>{_PAIR} -> Tile<bool, S>",
    "As Rust compares: with a NaN, only `ne_tile` is true.",
)
def _compare(call: Call, a: Tile, b: Tile) -> Tile:
    return arithmetic.binary(_COMPARISONS[call.callee.name.removesuffix("_tile")], a, b)


@lanewise(
    "select",
    "<E, S>(mask: Tile<bool, S>, a: Tile<E, S>, b: Tile<E, S>) -> Tile<E, S>",
    "`a` where the mask is true, else `b`.",
)
def _select(_: Call, mask: Tile, a: Tile, b: Tile) -> Tile:
    return apply(tile.SELECT, mask, a, b)
