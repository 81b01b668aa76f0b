"""Conversions"""

import math
from typing import Any

from tilery.dialect import rules, tile
from tilery.dialect.elements import F4E2M1FNX2, I32, U8, Element, by_name
from tilery.frontend import syntax as ast
from tilery.frontend import terms
from tilery.frontend.builtins.table import Call, Site, builtin, lanewise
from tilery.frontend.emission.arithmetic import convert, signed_apply
from tilery.frontend.emission.values import Tile, apply, reshape, stretch, tile_type
from tilery.frontend.inference import dispatch


def _conversion(source: str, target: str, mode: str = "") -> str:
    marker = mode and f", {mode}: {mode}::Mode"
    return f"<A: {source}, E: {target}, S>(a: Tile<A, S>{marker}) -> Tile<E, S>"


@builtin("convert_scalar", "<E: ElementType, A: ElementType>(a: A) -> E", "As `as` converts.")
@builtin(
    "convert_tile",
    "<E: ElementType, A: ElementType, S>(a: Tile<A, S>) -> Tile<E, S>",
    "As `as` converts; to `bool`, whatever is not zero is true.",
)
def _convert(call: Call, source: Tile) -> Tile:
    return convert(source, call.element)


def _prefer_an_impl(site: Site) -> None:
    """Makes the call one of the program's own `from`, if there is one for its types."""
    callee = site.callee
    types = [*callee.parameters, callee.result]

    def redirect() -> None:
        source, target = types
        if found := dispatch.conversion(site.checker, source, target, callee.place):
            definition, home = found.take()
            function = definition.item
            assert isinstance(function, ast.Function)
            scope = home.instantiate(function.generics)
            site.unifier.unify(scope.read(function.parameters[0].type), source)
            callee.target, callee.generics = definition, dict(scope.generics)

    site.unifier.when_known(types, redirect)


@builtin(
    "+.into +Element::from",
    "<T, R>(x: T) -> R",
    "Written `f32::from(x)` or `x.into()`: by an `impl From`, or else to a scalar or tile whose"
    " element holds every value of the source's.",
    _prefer_an_impl,
)
def _from(call: Call, value: Any) -> Any:
    source, made = call["T"], tile_type(call.result)
    if source == call.result or (source is I32 and terms.head(call.result) == "Dim"):
        return value
    before, kinds = tile_type(source), {terms.head(source), terms.head(call.result)}
    if before and made and kinds <= {"scalar", "Tile"} and before[1] in ((), made[1]):
        if _holds_all(made[0], before[0]):
            return stretch(convert(value, made[0]), made[1])
        help = f"it may lose something, so write `as {made[0]}`"
    else:
        help = f"write an `impl From<{terms.show(source)}>` for it"
    message = f"`{terms.show(call.result)}` cannot be made from `{terms.show(source)}`"
    raise call.place.error("E0201", message, help=help)


def _holds_all(wide: Element, narrow: Element) -> bool:
    if wide is narrow or F4E2M1FNX2 in (wide, narrow):
        return wide is narrow
    if narrow.format is None:
        low, high = narrow.limits
        return all(wide.fit(value) == value for value in (low, high - 1, high))
    outer, inner = wide.format, narrow.format
    return (
        outer is not None
        and wide.bits > narrow.bits
        and outer.mantissa_bits >= inner.mantissa_bits
        and outer.largest >= inner.largest
    )


def _cloned(site: Site) -> None:
    """As with `*x`, a copy of an input must stay read-only by its type."""
    kind = terms.referent(site.callee.parameters[0])
    is_input = terms.head(kind) == "Tensor" and terms.is_read_only(site.types[site.nodes[0]])
    site.unifier.unify(site.callee.result, site.callee.parameters[0] if is_input else kind)


@builtin(
    "+.clone", "<T, R>(x: &T) -> R", "The same value. A tensor's elements are not copied.", _cloned
)
def _clone(_: Call, value: Any) -> Any:
    return value


@builtin("ftof", _conversion("AnyFloat", "AnyFloat", "rounding"), "Float to float.")
def _ftof(call: Call, source: Tile, rounding: str) -> Tile:
    is_same = source.element is call.element
    return source if is_same else apply(tile.FTOF, source, element=call.element, rounding=rounding)


@builtin("itof", _conversion("AnyInteger", "AnyFloat", "rounding"), "Integer to float.")
def _itof(call: Call, source: Tile, rounding: str) -> Tile:
    return signed_apply(tile.ITOF, source, element=call.element, rounding=rounding)


@builtin(
    "ftoi_saturating",
    _conversion("AnyFloat", "Integer", "saturating"),
    "Toward zero. It saturates, whatever the mode.",
)
def _truncate(call: Call, source: Tile, _: bool) -> Tile:
    return convert(source, call.element)


@builtin("ftoi", _conversion("AnyFloat", "Integer", "rounding"), "It saturates; NaN gives 0.")
def _ftoi(call: Call, source: Tile, rounding: str) -> Tile:
    unsigned = call.element.kind == "unsigned"
    return apply(tile.FTOI, source, element=call.element, rounding=rounding, unsigned=unsigned)


@builtin("exti", _conversion("AnyInteger", "AnyInteger"), "Widens, by the signedness of `A`.")
@builtin("trunci", _conversion("AnyInteger", "AnyInteger", "overflow"), "Keeps the low bits.")
def _resize(call: Call, source: Tile, *overflow: str) -> Tile:
    return signed_apply(tile.TRUNCI if overflow else tile.EXTI, source, element=call.element)


def _unsigned_twin(site: Site) -> None:
    def decide(element: Element) -> None:
        if element.bits < 8:
            raise site.invalid(0, f"no integer is as narrow as `{element}`")
        site.decide_element("U", by_name(f"u{element.bits}"))

    site.when_known("E", decide)


@lanewise(
    "+.to_bits", "<E: AnyFloat, U: Integer>(x: E) -> U", "Its bits, unsigned.", _unsigned_twin
)
@lanewise(
    "+from_bits",
    "<E: AnyFloat, U: Integer>(bits: U) -> E",
    "The inverse of `.to_bits`, written `f32::from_bits(bits)`.",
    _unsigned_twin,
)
@builtin("bitcast", _conversion("ElementType", "ElementType"), "The same bits, at one width.")
def _bitcast(call: Call, source: Tile) -> Tile:
    if source.element.signless is call.element.signless:
        return Tile(call.element, source.shape, source.ir)
    return apply(tile.BITCAST, source, element=call.element)


def _packed_length(site: Site) -> None:
    site.defaults.append((site.callee.generics["B"], U8))
    site.when_known("A M", lambda a, count: site.decide("R", (max(1, count * a.bits // 8),)))


def _unpacked_length(site: Site) -> None:
    site.when_known("E M", lambda e, count: site.decide("R", (max(1, count * 8 // e.bits),)))


@builtin(
    ".pack",
    "<R, S>(a: Tile<f4e2m1fn, S>, shape: Shape<R>) -> Tile<f4e2m1fnx2, R>",
    "Pairs of neighbours as bytes, in a new shape.",
)
@builtin(
    "pack",
    "<A, B: Byte, M, R>(a: Tile<A, {[M]}>) -> Tile<B, R>",
    "A rank-1 tile as bytes, low bits first.",
    _packed_length,
)
def _pack(call: Call, source: Tile, *_: Any) -> Tile:
    flat = reshape(source, (math.prod(source.shape),))
    return reshape(apply(tile.PACK, flat, element=call.element), call.shape)


@builtin(
    ".unpack",
    "<R, S>(a: Tile<f4e2m1fnx2, S>, shape: Shape<R>) -> Tile<f4e2m1fn, R>",
    "The inverse of `.pack`.",
)
@builtin(
    "unpack",
    "<E: ElementType, B: Byte, M, R>(a: Tile<B, {[M]}>) -> Tile<E, R>",
    "The inverse of `pack`.",
    _unpacked_length,
)
def _unpack(call: Call, source: Tile, *_: Any) -> Tile:
    size, count = math.prod(source.shape), math.prod(call.shape)
    fits = count * call.element.bits == 8 * size
    rules.require(fits, f"{size} bytes are not {count} of `{call.element}`")
    flat = apply(tile.UNPACK, reshape(source, (size,)), element=call.element, shape=(count,))
    return reshape(flat, call.shape)
