"""The source's names for values. Listings show them, and no pass reads them.

An op keeps its values' names in its location, as `loc("acc:f32"("gemm.rs":77:15))`, so whatever
a pass makes in its place inherits them. The part after the colon says what kind of op was named,
which keeps the name of a tile of floats off the index arithmetic that is derived from it.
"""

import re

from mlir import ir

from tilery.dialect.traversal import blocks_of

_NOT_IN_A_NAME = re.compile(r"[^\w.]")


def values_of(op: ir.Operation) -> list[ir.Value]:
    """All that the op defines: the arguments of its blocks, then its results."""
    return [*(value for block in blocks_of(op) for value in block.arguments), *op.results]


def names_of(op: ir.Operation) -> list[str]:
    """A name, or an empty string, for each of `values_of(op)`."""
    count, place = len(values_of(op)), op.location
    while place.is_a_callsite():
        place = place.callee
    listed, _, kind = place.name_str.rpartition(":") if place.is_a_name() else ("", "", None)
    if not count or kind != _kind_of(op):
        return [""] * count
    names = [_NOT_IN_A_NAME.sub("_", name) for name in listed.split(",")]
    if len(names) == count:
        return names
    # A pass has added or dropped values, and only a loop's index is sure to have kept its place.
    return [names[0] * (op.name == "scf.for"), *[""] * (count - 1)]


def set_names(op: ir.Operation, names: list[str]) -> None:
    """Names all of `values_of(op)`. An empty string leaves a value without a name."""
    if any(names):
        listed = ",".join(_NOT_IN_A_NAME.sub("_", name) for name in names)
        op.location = _named(op.location, f"{listed}:{_kind_of(op)}")


def name_value(value: ir.Value, name: str) -> None:
    """Names a value, unless it has a name already or is an argument of a function."""
    owner = value.owner
    op = (owner.owner if isinstance(owner, ir.Block) else owner).operation
    if op.name == "func.func":
        return
    names, position = names_of(op), values_of(op).index(value)
    if not names[position]:
        names[position] = name
        set_names(op, names)


def _kind_of(op: ir.Operation) -> str:
    if len(op.regions) or op.name == "tile.constant":
        return str(op.name)
    result = op.results[0].type
    return str(result.element_type if isinstance(result, ir.RankedTensorType) else result)


def _named(place: ir.Location, name: str) -> ir.Location:
    # MLIR records an inlined call in the line table only if the call site is outermost.
    if place.is_a_callsite():
        return ir.Location.callsite(_named(place.callee, name), [place.caller])
    return ir.Location.name(name, place.child_loc if place.is_a_name() else place)
