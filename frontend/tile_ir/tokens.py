"""What an entry's tokens say about its pointers.

Tile IR orders two accesses only if a chain of tokens leads from one to the other. So if no write
through one parameter is ordered with any access through another, the entry cannot tell whether
the two overlap, and the compiler may take them to be apart.

    x, t1 = load a, t0          t2 = store b, x, t0          t3 = store c, x, t1

Here `c` must wait for `a`, so they are in one group, and `b` is in another.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tilery.frontend.tile_ir.bytecode.model import (
    TOKEN,
    Block,
    Entry,
    Op,
    PointerType,
    TensorOf,
    TileOf,
    Value,
    ViewOf,
)

_READS = frozenset({"load_ptr", "load_view"})
_WRITES = frozenset({"store_ptr", "store_view", "atomic_rmw", "atomic_cas", "atomic_red_view"})

_MOST_MADE = 64
"""The time grows with the origins times the ops. Each list of arrays makes one or two."""

Edges = dict[Value, list[Value]]
Masks = dict[Value, int]
"""A bit for each origin."""


def alias_groups(entry: Entry) -> dict[Value, int]:
    """A number for each origin of pointers. Those whose numbers differ are never ordered."""
    origins, edges = _origins(entry), defaultdict[Value, list[Value]](list)
    for source, target in _flows(entry.body, {}):
        if (source.type == target.type == TOKEN) or (_is_address(source) and _is_address(target)):
            edges[source].append(target)
    roots = _spread({value: 1 << k for k, value in enumerate(origins)}, edges)
    accesses = [op for op in entry.body.walk() if op.name in _READS | _WRITES and op.results]
    touched = {op: _union(roots, filter(_is_address, op.operands)) for op in accesses}
    # For each token, what may have been touched before it, and what may have been written.
    any_before = _spread({op.results[-1]: touched[op] for op in accesses}, edges)
    written = _spread({op.results[-1]: touched[op] for op in accesses if op.name in _WRITES}, edges)

    groups = list(range(len(origins)))
    ordered = {
        touched[op] | earlier
        for op in accesses
        if (earlier := (any_before if op.name in _WRITES else written).get(op["token"], 0))
    }
    for mask in ordered:
        joined = {group for k, group in enumerate(groups) if mask >> k & 1}
        groups = [min(joined) if group in joined else group for group in groups]
    return dict(zip(origins, groups))


def _origins(entry: Entry) -> list[Value]:
    """The parameters, and pointers made from integers unless those may come from other pointers."""
    ops = list(entry.body.walk())
    made = [result for op in ops if op.name == "int_to_ptr" for result in op.results]
    is_traceable = len(made) <= _MOST_MADE and all(op.name != "ptr_to_int" for op in ops)
    return entry.body.arguments + (made if is_traceable else [])


def _is_address(value: Value) -> bool:
    if isinstance(value.type, TileOf):
        return isinstance(value.type.element, PointerType)
    return isinstance(value.type, TensorOf | ViewOf)


def _flows(block: Block, exits: dict[str, list[Sequence[Value]]]) -> Iterator[tuple[Value, Value]]:
    """Each value, with one that it goes into. `exits` says where terminators send theirs."""
    for op in block.ops:
        if op.name in exits:
            for targets in exits[op.name]:
                yield from zip(op.operands, targets)
        elif op.name in ("for", "loop"):
            yield from _loop_flows(op)
        elif op.blocks:
            for inner in op.blocks:
                yield from _flows(inner, exits | {"yield": [op.results]})
        else:
            yield from ((operand, result) for operand in op.operands for result in op.results)


def _loop_flows(op: Op) -> Iterator[tuple[Value, Value]]:
    is_counted = op.name == "for"
    initial = op.operands[3:] if is_counted else op.operands
    for body in op.blocks:
        carried: list[Sequence[Value]] = (
            [body.arguments[1:], op.results] if is_counted else [body.arguments]
        )
        for targets in carried:
            yield from zip(initial, targets)
        yield from _flows(body, {"continue": carried, "break": [op.results]})


def _spread(seeds: Masks, edges: Edges) -> Masks:
    """Passes each value's bits on to all that it goes into."""
    masks, pending = dict(seeds), list(seeds)
    while pending:
        source = pending.pop()
        for target in edges.get(source, ()):
            if masks[source] & ~masks.get(target, 0):
                masks[target] = masks[source] | masks.get(target, 0)
                pending.append(target)
    return masks


def _union(masks: Masks, values: Iterable[Value]) -> int:
    found = 0
    for value in values:
        found |= masks.get(value, 0)
    return found
