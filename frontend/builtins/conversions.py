"""Conversions"""

import math
from typing import Any

from tilery.dialect import rules, tile
from tilery.dialect.elements import U8, Element, by_name
from tilery.frontend.builtins.table import Call, Site, builtin, lanewise
from tilery.frontend.emission.arithmetic import convert, signed_apply
from tilery.frontend.emission.values import Tile, apply, reshape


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
    "The inverse, written `f32::from_bits(bits)`.",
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
