"""Small moves on IR that several block passes share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from mlir import ir

from tilery.dialect import block_ops, tile
from tilery.dialect.definition import OPS, attributes_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, producer, walk_op
from tilery.dialect.types import Layout, SharedLayout, TileType, to_mlir, type_of

Mapping = dict[ir.Value, ir.Value]

MULTIPLIES = (tile.MMAF, tile.MMAI, block_ops.MMA_START)
RELABELS = (tile.RESHAPE, tile.PERMUTE)


@contextmanager
def before(op: ir.Operation) -> Iterator[None]:
    with ir.InsertionPoint(op), op.location:
        yield


@contextmanager
def after(op: ir.Operation) -> Iterator[None]:
    with ir.InsertionPoint.after(op), op.location:
        yield


def replace(op: ir.Operation, *values: ir.Value) -> None:
    for result, value in zip(op.results, values):
        result.replace_all_uses_with(value)
    op.erase()


def clone(op: ir.Operation, mapping: Mapping) -> ir.Operation:
    """Copies the op to the insertion point, and adds its results to the mapping."""
    copy = op.clone().operation
    for inner in walk_op(copy):
        for i, operand in enumerate(inner.operands):
            if operand in mapping:
                inner.operands[i] = mapping[operand]
    mapping.update(zip(op.results, copy.results))
    return copy


def ancestors(op: ir.Operation) -> Iterator[ir.Operation]:
    """The `scf` ops around the op, innermost first."""
    while (op := op.parent).name != "func.func":
        yield op


def loops_around(op: ir.Operation) -> list[ir.Operation]:
    return [outer for outer in ancestors(op) if outer.name != "scf.if"]


def anchor(op: ir.Operation, block: ir.Block) -> ir.Operation:
    """The op of the block that is, or holds, this op."""
    return next(outer for outer in (op, *ancestors(op)) if outer.block == block)


def backward_slice(
    values: Iterable[ir.Value], enter: Callable[[ir.Operation], bool] = lambda _: True
) -> set[ir.Value]:
    """The values that these are computed from, themselves included, through the ops to `enter`."""
    found, pending = set(), list(values)
    while pending:
        value = pending.pop()
        if value not in found:
            found.add(value)
            if (op := producer(value)) is not None and enter(op):
                pending += [operand for inner in walk_op(op) for operand in inner.operands]
    return found


def is_multiply(op: ir.Operation) -> bool:
    return OPS.get(op.name) in MULTIPLIES


def follows_a_multiply(op: ir.Operation) -> bool:
    """Whether a multiply's left operand is computed from another product in the same loops."""
    sources = map(producer, backward_slice(op.operands[:1], lambda source: not is_multiply(source)))
    products = (source for source in sources if source is not None and is_multiply(source))
    return any(loops_around(product) == loops_around(op) for product in products)


def before_relabels(value: ir.Value) -> tuple[ir.Value, list[ir.Operation]]:
    """The tile before its reshapes and transposes, and those in the order they apply."""
    steps: list[ir.Operation] = []
    while (
        (op := producer(value)) and OPS.get(op.name) in RELABELS and type_of(op.operands[0]).shape
    ):
        steps.insert(0, op)
        value = op.operands[0]
    return value, steps


def slot_of(buffer: ir.Value) -> ir.Value:
    """The buffer itself, or the one that it is a view of."""
    return buffer.owner.operands[0] if block_ops.VIEW_SHARED.defines(buffer) else buffer


def tma_rings(kernel: Kernel) -> list[ir.Operation]:
    return [
        op for op in find_all(kernel.body, block_ops.ALLOCATE) if attributes_of(op)["ring"] == "tma"
    ]


def in_registers(value: ir.Value) -> bool:
    """Whether the value is a tile, and not a scalar or a shared buffer."""
    kind = type_of(value)
    return bool(kind.shape) and not isinstance(kind.layout, SharedLayout)


def layout_of(value: ir.Value) -> Layout:
    layout = type_of(value).layout
    assert isinstance(layout, Layout)
    return layout


def with_layout(value: ir.Value, layout: Layout) -> ir.Value:
    """Gives a new value its layout. A scalar has none."""
    if type_of(value).shape:
        value.set_type(to_mlir(type_of(value).with_layout(layout)))
    return value


def convert(value: ir.Value, layout: Layout) -> ir.Value:
    if type_of(value).layout == layout:
        return value
    return block_ops.CONVERT_LAYOUT(value, result=type_of(value).with_layout(layout))


def reshaped(value: ir.Value, shape: tuple[int, ...], layout: Layout) -> ir.Value:
    """A reshape in the block stage, where `layout` is the value's own."""
    if type_of(value).shape == shape:
        return value
    return with_layout(tile.RESHAPE(value, result=TileType(shape, type_of(value).element)), layout)
