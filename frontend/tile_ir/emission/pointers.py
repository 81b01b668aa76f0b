"""Accesses through tiles of pointers, and the memory that a kernel has of its own."""

from typing import Any

from tilery.dialect import composites, rules, tile
from tilery.dialect.elements import BOOL, I32, POINTER, Element
from tilery.dialect.parameter_rules import allow_recasting, enclosing_kernel
from tilery.frontend.emission.values import Tile, apply, constant
from tilery.frontend.tile_ir.bytecode.model import Op, PointerType, TileOf, Value
from tilery.frontend.tile_ir.emission.constants import stored_bytes, words_of
from tilery.frontend.tile_ir.emission.translator import (
    Translator,
    as_tile,
    of_kind,
    present,
    result_type,
    tile_type,
    translates,
)


def order_of(op: Op) -> dict[str, Any]:
    """The attributes of an access."""
    return {} if op["ordering"] == "weak" else present(op, "ordering", "scope")


def _target(translator: Translator, op: Op) -> tuple[Tile, Tile]:
    """The pointers and the mask."""
    pointers = translator.tile(op["pointers"])
    mask = constant(1, BOOL, pointers.shape) if op["mask"] is None else translator.tile(op["mask"])
    return pointers, mask


@translates("make_token", "join_tokens", "gdc_wait")
def _nothing(_: Translator, __: Op) -> list[Tile]:
    """Accesses stay in program order, and every kernel starts by waiting for the one before."""
    return []


@translates("int_to_ptr")
def _from_address(translator: Translator, op: Op) -> list[Tile]:
    address, group = translator.tile(op["source"]), translator.alias_groups.get(op.results[0])
    return [apply(tile.INT_TO_PTR, address, element=POINTER, alias_group=group)]


@translates("ptr_to_ptr")
def _same_address(translator: Translator, op: Op) -> list[Tile]:
    allow_recasting(enclosing_kernel())
    return [translator.tile(op["source"])]


def _pointee(pointers: Value) -> Element:
    declared = of_kind(pointers.type, TileOf, "a tile").element
    pointee = of_kind(declared, PointerType, "pointers").pointee
    rules.require(pointee.bits != 4, f"`{pointee}` has no address of its own")
    return pointee


@translates("offset")
def _offset(translator: Translator, op: Op) -> list[Tile]:
    operands = translator.tile(op["pointers"]), translator.tile(op["distance"])
    return [apply(tile.OFFSET, *operands, element=POINTER, scale=_pointee(op["pointers"]).bytes)]


@translates("load_ptr")
def _load(translator: Translator, op: Op) -> list[Tile]:
    result = result_type(op)
    fill = translator.tile(op["fill"]) if op["fill"] else constant(0, result.element, result.shape)
    return [apply(tile.LOAD_PTR, *_target(translator, op), fill, **order_of(op))]


@translates("store_ptr")
def _store(translator: Translator, op: Op) -> list[Tile]:
    operands = *_target(translator, op), translator.tile(op["value"])
    tile.STORE_PTR(*(operand.ir for operand in operands), **order_of(op))
    return []


@translates("atomic_rmw")
def _update(translator: Translator, op: Op) -> list[Tile]:
    operands = *_target(translator, op), translator.tile(op["value"])
    return [apply(tile.ATOMIC_RMW, *operands, mode=op["mode"], **order_of(op))]


@translates("atomic_cas")
def _swap(translator: Translator, op: Op) -> list[Tile]:
    values = translator.tile(op["expected"]), translator.tile(op["value"])
    return [apply(tile.ATOMIC_CAS, *_target(translator, op), *values, **order_of(op))]


@translates("get_global")
def _global(translator: Translator, op: Op) -> list[Tile]:
    name = op["text"]
    rules.require(name in translator.variables, f"there is no global `{name}`")
    variable = translator.variables[name]
    held = tile_type(variable.type)
    rules.require(rules.is_storable(held.element), f"a global cannot hold {held.element}")
    data = stored_bytes(words_of(variable.data, held), held)
    return [as_tile(composites.global_array(name, data, variable.alignment))]


@translates("alloca")
def _allocate(_: Translator, op: Op) -> list[Tile]:
    size = op["length"] * _pointee(op.results[0]).bytes
    rules.require(max(size, op["alignment"]) <= I32.limits[1], "it is too large")
    return [as_tile(tile.ALLOCA(size=size, alignment=op["alignment"]))]


@translates("gdc_launch_dependents")
def _launch_dependents(_: Translator, __: Op) -> list[Tile]:
    tile.LAUNCH_DEPENDENTS()
    return []


@translates("memory_fence_alias")
def _fence(_: Translator, __: Op) -> list[Tile]:
    composites.alias_fence()
    return []
