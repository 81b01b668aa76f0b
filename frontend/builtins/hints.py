"""Assumptions, tokens and other kernels"""

from typing import Any

from tilery.dialect import composites, rules, tile
from tilery.dialect.elements import POINTER
from tilery.frontend.builtins.table import Call, builtin
from tilery.frontend.emission.values import Tile, apply

_PROMISES = {
    "assume_div_by": ("DIVISOR", "a multiple of `DIVISOR`; for a pointer, in bytes"),
    "assume_bounds": ("LOWER, UPPER", "from `LOWER` to `UPPER`"),
    "assume_bounds_lower": ("LOWER", "at least `LOWER`"),
    "assume_bounds_upper": ("UPPER", "at most `UPPER`"),
}


def _promised(value: Any, divisor: int, lower: int | None, upper: int | None) -> Tile:
    """The bounds are on the value read as signed."""
    is_tile = isinstance(value, Tile)
    is_number = is_tile and (value.element.is_integer or value.element is POINTER)
    rules.require(is_number, "it takes integers or pointers")
    rules.require(0 < divisor < 1 << 63, "the divisor must be positive, and fit in `i64`")
    if value.value is None:
        return value  # type: ignore[no-any-return]
    # Read as signed, a multiple of 3 may be none.
    divisor = divisor & -divisor if value.unsigned else divisor
    return apply(tile.ASSUME, value, divisible_by=divisor, lower=lower, upper=upper)


def _assume(call: Call, value: Any) -> Tile:
    given = {name: call[name] for name in call.callee.generics if name != "T"}
    rules.require(all(type(number) is int for number in given.values()), "it takes integers")
    lower, upper = given.get("LOWER"), given.get("UPPER")
    if isinstance(value, Tile) and value.unsigned:
        # The op reads its operand as signed, so only a range within the lower half carries over.
        is_low = upper is not None and upper <= value.element.signless.limits[1]
        lower, upper = (max(lower or 0, 0), upper) if is_low else (None, None)
    return _promised(value, given.get("DIVISOR", 1), lower, upper)


for _name, (_generics, _promise) in _PROMISES.items():
    builtin(_name, f"<T, {_generics}>(x: T) -> T", f"`x`, promised to be {_promise}.", unsafe=True)(
        _assume
    )


@builtin(
    "assume_div_by_raw",
    "<T>(x: T, divisor: u64, every: Option<i64>, along: Option<i64>) -> T",
    "As `assume_div_by`, with a constant. With `every` and `along`, it is ignored.",
    unsafe=True,
)
def _assume_divisor(call: Call, value: Any, divisor: Tile, every: Any, along: Any) -> Any:
    rules.require(bool(every) == bool(along), "give both `every` and `along`, or neither")
    return value if every else _promised(value, call.constant(divisor, 1), None, None)


@builtin(
    "assume_bounds_raw",
    "<T>(x: T, lower: Option<i64>, upper: Option<i64>) -> T",
    "As `assume_bounds`, with constants. `x` is read as signed.",
    unsafe=True,
)
def _assume_range(call: Call, value: Any, lower: Any, upper: Any) -> Tile:
    return _promised(value, 1, call.optional_constant(lower, 1), call.optional_constant(upper, 2))


def _unchanged(_: Call, value: Any, *__: Any) -> Any:
    return value


_IGNORED = {
    "assume_div_by_every_along": "<T, DIVISOR, EVERY, ALONG>(x: T) -> T",
    "assume_same_elements_1d": "<T, G0>(x: T) -> T",
    "assume_same_elements_2d": "<T, G0, G1>(x: T) -> T",
    "assume_same_elements_3d": "<T, G0, G1, G2>(x: T) -> T",
    "assume_same_elements_4d": "<T, G0, G1, G2, G3>(x: T) -> T",
    "assume_same_elements_raw": "<T, N>(x: T, groups: [i64; N]) -> T",
}
for _name, _signature in _IGNORED.items():
    builtin(_name, _signature, "Ignored.", unsafe=True)(_unchanged)


@builtin(
    "gdc_wait_tko", "(token: Option<Token>) -> Token", "Likewise: a kernel waits as it starts."
)
@builtin("set_tensor_token .set_token", "<E, S>(x: &Tensor<E, S>, token: Token)", "Likewise.")
@builtin("get_partition_token_mut", "<E, S>(view: &PartitionMut<E, S>) -> Token", "Likewise.")
@builtin("get_partition_token", "<E, S>(view: &Partition<E, S>) -> Token", "Likewise.")
@builtin("get_tensor_token .token", "<E, S>(x: &Tensor<E, S>) -> Token", "Likewise.")
@builtin("join_tokens", "(tokens: &[Token]) -> Token", "Likewise.")
@builtin("new_token_unordered", "() -> Token", "Emits nothing: memory is always in program order.")
def _token(*_: Any) -> tuple[()]:
    return ()


@builtin(
    "gdc_launch_dependents_tko",
    "(token: Option<Token>) -> Token",
    "Lets the next kernel of the stream start, up to its wait for this one.",
)
def _launch_dependents(*_: Any) -> tuple[()]:
    tile.LAUNCH_DEPENDENTS()
    return ()


@builtin(
    "memory_fence_alias_tko",
    "(token: Token) -> Token",
    "Orders accesses to memory that is mapped at more than one address.",
)
def _alias_fence(*_: Any) -> tuple[()]:
    composites.alias_fence()
    return ()
