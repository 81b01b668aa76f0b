"""Small edits of IR: where to build, replacing, copying and inlining, and setting layouts."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from mlir import ir

from tilery.dialect import block_ops, tile
from tilery.dialect.traversal import ops_in, walk_op
from tilery.dialect.types import Layout, SharedLayout, TileType, to_mlir, type_of

Mapping = dict[ir.Value, ir.Value]
"""What stands for each value in a copy. A value that it lacks stands for itself."""


@contextmanager
def before(op: ir.Operation) -> Iterator[None]:
    """Builds just before the op, at its source location."""
    with ir.InsertionPoint(op), op.location:
        yield


@contextmanager
def after(op: ir.Operation) -> Iterator[None]:
    """Builds just after the op, at its source location."""
    with ir.InsertionPoint.after(op), op.location:
        yield


def replace(op: ir.Operation, *values: ir.Value) -> None:
    """Erases the op, whose results become these values."""
    for result, value in zip(op.results, values):
        result.replace_all_uses_with(value)
    op.erase()


def move_all(ops: Iterable[ir.Operation], place: ir.Operation) -> None:
    """Moves the ops, in order, to just before `place`."""
    for op in ops:
        op.move_before(place)


def move_here(*ops: ir.Operation) -> None:
    """Moves the ops, in order, to the end of the block that is being built."""
    for op in ops:
        ir.InsertionPoint.current.block.append(op)


def mapped(values: Iterable[ir.Value], mapping: Mapping) -> list[ir.Value]:
    """What stands for each of the values."""
    return [mapping.get(value, value) for value in values]


def clone(op: ir.Operation, mapping: Mapping) -> ir.Operation:
    """Copies the op to the insertion point, and adds its results to the mapping."""
    copy = op.clone().operation
    for inner in walk_op(copy):
        for i, operand in enumerate(inner.operands):
            if operand in mapping:
                inner.operands[i] = mapping[operand]
    mapping.update(zip(op.results, copy.results))
    return copy


def clone_all(ops: Iterable[ir.Operation], mapping: Mapping) -> list[ir.Operation]:
    """Copies the ops in order, each seeing the copies before it."""
    return [clone(op, mapping) for op in ops]


def inline_block(
    block: ir.Block, place: ir.Operation, arguments: Sequence[ir.Value] = ()
) -> list[ir.Value]:
    """Moves the block's work to just before `place`, and returns its terminator's operands."""
    for argument, value in zip(block.arguments, arguments):
        argument.replace_all_uses_with(value)
    *work, end = ops_in(block)
    move_all(work, place)
    return list(end.operands)


def in_registers(value: ir.Value) -> bool:
    """Whether the value is a tile, and not a scalar or a shared buffer."""
    kind = type_of(value)
    return bool(kind.shape) and not isinstance(kind.layout, SharedLayout)


def layout_of(value: ir.Value) -> Layout:
    """The layout of a tile in registers, which must have one."""
    layout = type_of(value).layout
    assert isinstance(layout, Layout)
    return layout


def with_layout(value: ir.Value, layout: Layout) -> ir.Value:
    """Gives a new value its layout. A scalar has none."""
    if type_of(value).shape:
        value.set_type(to_mlir(type_of(value).with_layout(layout)))
    return value


def convert(value: ir.Value, layout: Layout) -> ir.Value:
    """The tile in this layout."""
    if type_of(value).layout == layout:
        return value
    return block_ops.CONVERT_LAYOUT(value, result=type_of(value).with_layout(layout))


def reshaped(value: ir.Value, shape: tuple[int, ...], layout: Layout) -> ir.Value:
    """A reshape in the block stage, where `layout` is the value's own."""
    if type_of(value).shape == shape:
        return value
    return with_layout(tile.RESHAPE(value, result=TileType(shape, type_of(value).element)), layout)


def in_new_buffer(value: ir.Value, layout: SharedLayout) -> ir.Value:
    """A buffer in shared memory, in which the tile has been stored."""
    buffer = block_ops.ALLOCATE(result=type_of(value).with_layout(layout))
    block_ops.STORE_SHARED(buffer, value)
    return buffer
