"""Pointers and atomics"""

from typing import Any

from tilery.dialect import rules, tile
from tilery.dialect.elements import BOOL, I64, POINTER, Element
from tilery.dialect.parameter_rules import allow_recasting, enclosing_kernel
from tilery.dialect.types import is_power_of_two
from tilery.frontend import terms
from tilery.frontend.builtins.access import ORDER, ordered
from tilery.frontend.builtins.table import Call, builtin
from tilery.frontend.emission.arithmetic import convert
from tilery.frontend.emission.values import Tile, apply, broadcast, constant

Optional = tuple[Any] | None

_TARGET = "pointers: PointerTile<*mut E, S>"
_MAYBE_ORDER = "ordering: ordering::Mode, scope: Option<scope::Mode>"
_MASK = "mask: Option<Tile<bool, S>>"
_TOKEN = "token: Option<Token>"
_OLD = "(Tile<E, S>, Token)"


def _retyped(before: str, after: str) -> str:
    return f"<E, S>(pointers: PointerTile<{before} E, S>) -> PointerTile<{after} E, S>"


@builtin("pointer_to_tile", "<P: Pointer>(pointer: P) -> PointerTile<P, {[]}>", "A tile of rank 0.")
@builtin("tile_to_pointer", "<P: Pointer>(tile: PointerTile<P, {[]}>) -> P", "Its one pointer.")
@builtin("cast_mut", "<E>(pointer: *const E) -> *mut E", "The same address.")
@builtin("cast_const", "<E>(pointer: *mut E) -> *const E", "The same address.")
@builtin("cast_tile_mut", _retyped("*const", "*mut"), "The same addresses.")
@builtin("cast_tile_const", _retyped("*mut", "*const"), "The same addresses.")
@builtin("ptr_with_attr_none", _retyped("*mut", "*mut"), "The same addresses.")
def _same_address(_: Call, pointers: Tile) -> Tile:
    return pointers


@builtin(
    "ptr_to_ptr",
    "<A, E: ElementType, S>(pointers: PointerTile<*const A, S>) -> PointerTile<*mut E, S>",
    "The same addresses, of another element.",
)
def _recast(_: Call, pointers: Tile) -> Tile:
    allow_recasting(enclosing_kernel())
    return pointers


@builtin(
    "int_to_ptr",
    "<I: Integer, E: ElementType, S>(addresses: Tile<I, S>) -> PointerTile<*mut E, S>",
    "Pointers from addresses.",
)
def _int_to_ptr(_: Call, addresses: Tile) -> Tile:
    allow_recasting(enclosing_kernel())
    return apply(tile.INT_TO_PTR, convert(addresses, I64), element=POINTER)


@builtin(
    "ptr_to_int",
    "<E, S, I: Integer>(pointers: PointerTile<*const E, S>) -> Tile<I, S>",
    "The addresses, as `i64` unless the context asks for another integer.",
    lambda site: site.defaults.append((site.callee.generics["I"], I64)),
)
def _ptr_to_int(call: Call, pointers: Tile) -> Tile:
    return convert(apply(tile.PTR_TO_INT, pointers, element=I64), call.element)


@builtin(
    "addptr_tile .offset_tile",
    "<I: Integer, P, S>(pointers: PointerTile<P, S>, offsets: Tile<I, S>) -> PointerTile<P, S>",
    "Each pointer, moved by its own number of elements, which is read as signed.",
)
@builtin(
    "addptr .offset",
    "<P, S, I: Integer>(pointers: PointerTile<P, S>, offset: I) -> PointerTile<P, S>",
    "Every pointer, moved by so many elements.",
)
def _offset(call: Call, pointers: Tile, offsets: Tile) -> Tile:
    return offset(pointers, offsets, terms.arguments(call["P"])[0])


def offset(pointers: Tile, offsets: Tile, pointee: Element) -> Tile:
    rules.require(pointee.bits != 4, f"`{pointee}` has no address of its own")
    operands = pointers, broadcast(offsets, pointers.shape)
    return apply(tile.OFFSET, *operands, element=POINTER, scale=pointee.bytes)


@builtin(
    "alloca",
    "<E: ElementType>(count: i64, alignment: i64, visibility: allocation::Mode)"
    " -> PointerTile<*mut E, {[]}>",
    "Memory for this block until it ends, holding anything at first. Both numbers are constants.",
)
def _alloca(call: Call, count: Tile, alignment: Tile, _: str) -> Tile:
    element, asked = call["E"], call.constant(alignment, 1)
    rules.require(element.bits != 4, f"`{element}` has no address of its own")
    rules.require(is_power_of_two(asked), "the alignment must be a power of two")
    size = call.constant(count, 0) * element.bytes
    return Tile(POINTER, (), tile.ALLOCA(size=size, alignment=max(asked, element.bytes)))


def _mask(mask: Optional, pointers: Tile) -> Tile:
    return mask[0] if mask else constant(1, BOOL, pointers.shape)


@builtin(
    "load_ptr_tko",
    f"<E, S, L>(pointers: PointerTile<*const E, S>, {_MAYBE_ORDER}, {_MASK}, fill: Option<E>,"
    f" {_TOKEN}, latency: Latency<L>) -> {_OLD}",
    "Gathers. Where the mask is false it yields `fill`, or zero.",
    unsafe=True,
)
def gather(
    call: Call,
    pointers: Tile,
    ordering: str,
    scope: Optional,
    mask: Optional,
    fill: Optional,
    *_: Any,
) -> Any:
    filler = broadcast(fill[0] if fill else constant(0, call["E"]), pointers.shape)
    order = ordered("load", ordering, scope and scope[0])
    return apply(tile.LOAD_PTR, pointers, _mask(mask, pointers), filler, **order), ()


@builtin(
    "store_ptr_tko",
    f"<E, S, L>({_TARGET}, tile: Tile<E, S>, {_MAYBE_ORDER}, {_MASK}, {_TOKEN},"
    " latency: Latency<L>) -> Token",
    "Scatters where the mask is true.",
    unsafe=True,
)
def scatter(
    _: Call, pointers: Tile, value: Tile, ordering: str, scope: Optional, mask: Optional, *__: Any
) -> Any:
    order = ordered("store", ordering, scope and scope[0])
    tile.STORE_PTR(pointers.ir, _mask(mask, pointers).ir, value.ir, **order)
    return ()


@builtin(
    "atomic_rmw_tko",
    f"<E, S>({_TARGET}, tile: Tile<E, S>, mode: atomic::Mode, {ORDER}, {_MASK}, {_TOKEN})"
    f" -> {_OLD}",
    "Updates each element, and yields the old one. Integer modes take 32 or 64 bits; `AddF`, `MaxF`"
    " and `MinF` take floats; `Xchg` also takes `f32` and `f64`.",
    unsafe=True,
)
def update(
    _: Call,
    pointers: Tile,
    value: Tile,
    mode: str,
    ordering: str,
    scope: str,
    mask: Optional,
    *__: Any,
) -> Any:
    order = ordered("atomic operation", ordering, scope)
    return apply(tile.ATOMIC_RMW, pointers, _mask(mask, pointers), value, mode=mode, **order), ()


def relaxed_update(call: Call, pointers: Tile, mask: Tile, value: Tile) -> Tile:
    """The update that a method such as `atomic_max` names, in the mode that suits the element."""
    mode = call.callee.name.removeprefix("atomic_")
    if value.element.is_float and mode != "or":
        mode += "f"
    elif value.unsigned and mode in ("max", "min"):
        mode = f"u{mode}"
    return apply(tile.ATOMIC_RMW, pointers, mask, value, mode=mode, ordering="relaxed")


@builtin(
    "atomic_cas_tko",
    f"<E, S>({_TARGET}, expected: Tile<E, S>, tile: Tile<E, S>, {ORDER}, {_MASK}, {_TOKEN})"
    f" -> {_OLD}",
    "Swaps where the bits are as expected. It yields the old value, or `expected` where masked.",
    unsafe=True,
)
def _swap(
    _: Call,
    pointers: Tile,
    old: Tile,
    new: Tile,
    ordering: str,
    scope: str,
    mask: Optional,
    *__: Any,
) -> Any:
    order = ordered("atomic operation", ordering, scope)
    return apply(tile.ATOMIC_CAS, pointers, _mask(mask, pointers), old, new, **order), ()
