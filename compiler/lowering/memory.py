"""Lowers loads, stores and atomics on global memory to predicated vector instructions."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from mlir import ir

from tilery.compiler.analysis.accesses import Access, decided
from tilery.compiler.ir.addressing import PADDINGS
from tilery.compiler.ir.views import MemoryOp
from tilery.compiler.layouts.blocked import blocked
from tilery.compiler.lowering import instructions as ptx
from tilery.compiler.lowering import words
from tilery.compiler.lowering.addresses import ViewAddresses, pointer_places, vector_groups
from tilery.compiler.lowering.emitter import mlir_type
from tilery.compiler.lowering.integers import conjunction
from tilery.compiler.lowering.state import Lowering, Registers, rule
from tilery.compiler.target import LINE_BYTES, tuning
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import attributes_of
from tilery.dialect.elements import BF16, Element
from tilery.dialect.traversal import is_unused

SCOPES = {"tile_block": "cta", "device": "gpu", "system": "sys"}
ATOMIC_MODES = {
    "add": "add.u",
    "and": "and.b",
    "or": "or.b",
    "xor": "xor.b",
    "max": "max.s",
    "min": "min.s",
    "umax": "max.u",
    "umin": "min.u",
    "xchg": "exch.b",
}


class Transfer:
    """One access of one thread. `place` and `enabled` take the index of a register."""

    def __init__(
        self,
        low: Lowering,
        op: ir.Operation,
        access: Access,
        place: Callable[[int], dict[str, Any]],
        enabled: Callable[[int], ir.Value | None],
        in_shared: bool = False,
    ) -> None:
        self.emit, self.element = low.emit, access.element
        self.layout = low.layout(MemoryOp(op).tile)
        self.length = access.vector(self.layout)
        self.groups = vector_groups(self.layout, access.run, self.length)
        ordering = MemoryOp(op).ordering
        is_weak = ordering == "weak"
        self._order = "" if is_weak else f".{ordering}.{SCOPES[attributes_of(op)['scope']]}"
        self._policy = ".cs" if is_weak and low.decided.evict_stores and not in_shared else ""
        self._load = ptx.LOAD_SHARED_IF if in_shared else ptx.LOAD_GLOBAL
        self._store = ptx.STORE_SHARED if in_shared else ptx.STORE_GLOBAL
        # Replicas may all read plain memory, but anything else happens once.
        is_plain_read = is_weak and op.name.startswith("tile.load")
        self._owner = None if is_plain_read else low.is_owner(self.layout)
        self._place, self._enabled = place, enabled

    def fields(self, index: int) -> dict[str, Any]:
        mask = conjunction(self.emit, self._enabled(index), self._owner)
        return {"mask": mask, "order": self._order, **self._place(index)}

    def load(self, group: list[int], fill: dict[int, ir.Value]) -> Registers:
        """Returns words."""
        fields = {"form": words.access_form(self.element, len(group)), **self.fields(group[0])}
        if fields["mask"] is None:
            types = words.word_types(self.element, len(group))
            return self.emit.ptx(self._load, types, **fields)
        initial = words.to_words(self.emit, self.element, [fill[index] for index in group])
        return self.emit.ptx(self._load, tied=initial, **fields)

    def load_all(self, fill: dict[int, ir.Value]) -> Registers:
        return [word for group in self.groups for word in self.load(group, fill)]

    def load_unmasked(self) -> Registers:
        inside = copy.copy(self)
        inside._enabled = lambda _: None
        return inside.load_all({})

    def load_singly(self, fill: dict[int, ir.Value]) -> Registers:
        """The same words as `load_all`, with a mask for each element."""
        results = []
        for group in self.groups:
            parts = [self.load([index], fill) for index in group]
            values = [words.from_words(self.emit, self.element, part, 1)[0] for part in parts]
            results += words.to_words(self.emit, self.element, values)
        return results

    def unpack(self, loaded: Registers) -> Registers:
        indices = [index for group in self.groups for index in group]
        values = dict(zip(indices, words.from_words(self.emit, self.element, loaded, len(indices))))
        return [values[index] for index in sorted(indices)]

    def store(self, groups: list[list[int]], values: dict[int, ir.Value]) -> Registers:
        for group in groups:
            data = [values[index] for index in group]
            # Widening a lone half to a word would cost an instruction.
            if (len(data), self.element.bits) != (1, 16):
                data = words.to_words(self.emit, self.element, data)
            form = words.access_form(self.element, len(group))
            self.emit.ptx(self._store, form=self._policy + form, data=data, **self.fields(group[0]))
        return []

    def add_floats(self, groups: list[list[int]], values: dict[int, ir.Value]) -> Registers:
        for group in groups:
            mode, data = _float_add(self.element, len(group)), [values[index] for index in group]
            self.emit.ptx(ptx.REDUCTION, mode=mode, data=data, **self.fields(group[0]))
        return []


def _float_add(element: Element, length: int = 1) -> str:
    return f"add{'.noftz' * (element.bits == 16)}{f'.v{length}' * (length > 1)}.{element.name}"


def _through_view(low: Lowering, op: ir.Operation) -> tuple[Transfer, ViewAddresses]:
    view = ViewAddresses(low, op, low.layout(MemoryOp(op).tile))
    return Transfer(low, op, view.access, view.address, view.inside), view


def _through_pointers(low: Lowering, op: ir.Operation) -> Transfer:
    access = MemoryOp(op)
    place, mask = pointer_places(low, access.pointers), low.by_index(access.mask)
    return Transfer(low, op, decided(access), place, mask.__getitem__)


@rule(tile.LOAD_VIEW)
def lower_load_view(low: Lowering, op: ir.Operation) -> Registers:
    return load_tile(low, op, *_through_view(low, op))


def load_tile(
    low: Lowering, op: ir.Operation, transfer: Transfer, view: ViewAddresses
) -> Registers:
    """The registers of a load through a view, with its padding."""
    padding = low.constant(PADDINGS[attributes_of(op)["padding"]], transfer.element)
    fill = dict.fromkeys(low.indices(op.result), padding)
    masked = partial(transfer.load_all, fill)
    if view.may_cut(transfer.length):
        condition, special = view.cuts(transfer.length), partial(transfer.load_singly, fill)
    elif len(transfer.groups) >= tuning.MANY_LOADS and (condition := view.is_interior()):
        # The branch also stops `ptxas` from saving registers by waiting for some loads early.
        special = partial(transfer.load_unmasked)
    else:
        return transfer.unpack(masked())
    # Both arms yield whole words, so that nothing has to wait here for the data to arrive.
    types = words.word_types(transfer.element, transfer.length) * len(transfer.groups)
    results = [mlir_type(name) for name in types]
    return transfer.unpack(low.emit.branch(condition, results, special, masked))


@rule(tile.STORE_VIEW, block_ops.UPDATE_VIEW)
def lower_store_view(low: Lowering, op: ir.Operation) -> None:
    transfer, view = _through_view(low, op)
    values = low.by_index(MemoryOp(op).value)
    write = transfer.add_floats if MemoryOp(op).mode else transfer.store
    whole = partial(write, transfer.groups, values)
    if view.may_cut(transfer.length):
        singly = partial(write, [[index] for index in values], values)
        low.emit.branch(view.cuts(transfer.length), [], singly, whole)
    else:
        whole()


@rule(block_ops.PREFETCH)
def lower_prefetch(low: Lowering, op: ir.Operation) -> None:
    access = decided(MemoryOp(op))
    length = min(LINE_BYTES // access.element.bytes, access.shape[access.axis])
    layout = blocked(access.shape, access.axis, length, low.warps, shrink=False)
    view = ViewAddresses(low, op, layout)
    for first, *_ in vector_groups(layout, access.run, length):
        mask = conjunction(low.emit, view.inside(first), low.is_owner(layout))
        low.emit.ptx(ptx.PREFETCH, mask=mask, **view.address(first))


@rule(tile.LOAD_PTR)
def lower_load_ptr(low: Lowering, op: ir.Operation) -> Registers:
    transfer = _through_pointers(low, op)
    return transfer.unpack(transfer.load_all(low.by_index(MemoryOp(op).fill)))


@rule(tile.STORE_PTR)
def lower_store_ptr(low: Lowering, op: ir.Operation) -> None:
    transfer = _through_pointers(low, op)
    transfer.store(transfer.groups, low.by_index(MemoryOp(op).value))


@rule(tile.ATOMIC_RMW)
def lower_atomic_rmw(low: Lowering, op: ir.Operation) -> Registers:
    emit, transfer, attributes = low.emit, _through_pointers(low, op), attributes_of(op)
    element, mode = transfer.element, attributes["mode"]
    if attributes["fences_aliases"]:
        emit.ptx(ptx.ALIAS_FENCE)
    if mode in ("maxf", "minf"):
        return _lower_float_extreme(low, op, transfer)
    name = _float_add(element) if mode == "addf" else f"{ATOMIC_MODES[mode]}{element.bits}"
    in_software = element is BF16 and not emit.target.has_wide_atomics
    can_forget = mode != "xchg" and attributes["ordering"] in ("weak", "relaxed", "release")
    zero, results, values = low.constant(0, element), [], low.by_index(MemoryOp(op).value)
    if transfer.length > 1:
        return transfer.add_floats(transfer.groups, values)
    for index, value in values.items():
        fields = {"mode": name, "data": value, **transfer.fields(index)}
        if in_software:
            fields["mask"] = fields["mask"] or emit.constant(1, "i1")
            results += emit.ptx(ptx.ATOMIC_ADD_BF16, tied=[zero], **fields)
        elif can_forget and is_unused(op.result):
            emit.ptx(ptx.REDUCTION, **fields)
        else:
            results += emit.ptx(ptx.ATOMIC, tied=[zero], **fields)
    return results


def _lower_float_extreme(low: Lowering, op: ir.Operation, transfer: Transfer) -> Registers:
    """No instruction does it. Each element loops around a compare-and-swap, but for numbers as
    wide as an integer atomic, which is up to six times as fast where updates contend."""
    attributes, element, results = attributes_of(op), transfer.element, []
    same, opposite = ("max", "min") if attributes["mode"] == "maxf" else ("min", "max")
    instruction = ptx.ATOMIC_EXTREME_BY_INTEGERS if element.bits >= 32 else ptx.ATOMIC_EXTREME
    common = {
        "mode": f"{same}.{element.name}",
        "same": f"{same}.s{element.bits}",
        "opposite": f"{opposite}.u{element.bits}",
        "bits": element.bits,
        "scope": SCOPES[attributes["scope"]],
        "skip": "@!again bra DONE;" if attributes["ordering"] in ("weak", "relaxed") else "",
    }
    for index, value in low.by_index(MemoryOp(op).value).items():
        fields = {**common, "data": value, **transfer.fields(index)}
        fields["mask"] = fields["mask"] or low.emit.constant(1, "i1")
        results += low.emit.ptx(instruction, tied=[low.constant(0, element)], **fields)
    return results


@rule(tile.ATOMIC_CAS)
def lower_atomic_cas(low: Lowering, op: ir.Operation) -> Registers:
    transfer, swap = _through_pointers(low, op), MemoryOp(op)
    values, results = low.by_index(swap.value), []
    for index, expected in low.by_index(swap.expected).items():
        fields = {"bits": transfer.element.bits, "data": values[index], **transfer.fields(index)}
        results += low.emit.ptx(ptx.COMPARE_AND_SWAP, tied=[expected], expected=expected, **fields)
    return results
