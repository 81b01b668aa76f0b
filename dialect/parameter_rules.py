"""Checks a kernel's accesses to its tensors against what its signature says of them.

A host checks arguments, and derives the grid, by the signature. A body that disagrees with it would
overrun an input or leave part of an output unwritten.
"""

from mlir import ir

from tilery.dialect import tile
from tilery.dialect.contract.expressions import Input
from tilery.dialect.contract.signature import Parameter
from tilery.dialect.definition import attributes_of, definition
from tilery.dialect.kernel import Kernel
from tilery.dialect.rules import require
from tilery.dialect.traversal import constant_value, unassumed, view_parts
from tilery.dialect.types import type_of

_RECASTS, _NO_WIDER = "recasts", "no_wider"
_GRID_AXES = 3


def enclosing_kernel() -> Kernel:
    """The kernel that is being built at the insertion point."""
    op = ir.InsertionPoint.current.block.owner.operation
    while op.name != "func.func":
        op = op.parent
    return Kernel(op)


def allow_recasting(kernel: Kernel, to_wider: bool = True) -> None:
    """States that the kernel means to reach a tensor by another element type, or other tiles."""
    kernel.set(_RECASTS, to_wider or kernel.get(_RECASTS, _NO_WIDER))


def verify_access(op: ir.Operation, kernel: Kernel, inputs: dict[ir.Value, Input]) -> None:
    """Of a `load_view` or a `store_view`. `inputs` is `kernel.inputs()`."""
    view, *rest = op.operands
    parameter = _viewed_parameter(view, kernel, inputs)
    if parameter is None:
        return
    is_store = definition(op) is tile.STORE_VIEW
    moved, name = type_of(rest[0] if is_store else op.result), f"`{parameter.name}`"
    holds, recasts = parameter.element_type.signless, kernel.get(_RECASTS)
    if recasts and (recasts != _NO_WIDER or moved.element.bytes <= holds.bytes):
        return
    require(moved.element is holds, f"it moves {moved}, but {name} holds {parameter.element}")
    is_resized = kernel.get("packed") or kernel.get("split")
    if is_store and parameter.tile and not parameter.map and not is_resized and _is_own(rest[1:]):
        shape = "x".join(map(str, parameter.tile))
        own = moved.shape[:_GRID_AXES] == parameter.tile[:_GRID_AXES]
        require(own, f"it stores {moved} as the block's own, but {name} is cut into {shape}")


def _viewed_parameter(
    view: ir.Value, kernel: Kernel, inputs: dict[ir.Value, Input]
) -> Parameter | None:
    """The tensor parameter whose base, extents and strides the view has, in any order of axes."""
    base, extents, strides = view_parts(view)
    address = inputs.get(unassumed(base))
    if address is None or (parameter := kernel.signature.parameter(address[1])).kind != "tensor":
        return None
    found = {inputs.get(unassumed(part), constant_value(part)) for part in (*extents, *strides)}
    declared = {extent for extent in parameter.shape if extent >= 0}
    given = {name for name, _ in parameter.inputs()} - {address}
    is_whole = len(extents) == len(parameter.shape) and found >= declared | given
    return parameter if is_whole else None


def _is_own(indices: list[ir.Value]) -> bool:
    """Whether these are the indices of the block's own tile."""
    return all(
        tile.GET_TILE_BLOCK_ID.defines(index) and attributes_of(index.owner)["axis"] == axis
        for axis, index in enumerate(indices[:_GRID_AXES])
    )
