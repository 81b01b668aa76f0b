"""Reading the `tile` dialect: walking it, and asking what defines or uses a value."""

from collections.abc import Callable, Iterator

from mlir import ir

from tilery.dialect import tile
from tilery.dialect.definition import OPS, Effect, OpDef

_ADVANCE = ir.WalkResult.ADVANCE


def ops_in(block: ir.Block) -> list[ir.Operation]:
    """The block's own ops, terminator included, as a list that is safe to erase from."""
    return [op.operation for op in block.operations]


def work_in(block: ir.Block) -> list[ir.Operation]:
    """As `ops_in`, without the terminator."""
    return ops_in(block)[:-1]


def blocks_of(op: ir.Operation) -> list[ir.Block]:
    return [block for region in op.regions for block in region.blocks]


def walk(block: ir.Block) -> Iterator[ir.Operation]:
    """Every op in program order, each before those nested in it."""
    # Nested generators would hand each op up through every level of nesting.
    pending = ops_in(block)[::-1]
    while pending:
        yield (op := pending.pop())
        if op.name not in OPS:
            for inner in reversed(blocks_of(op)):
                pending += reversed(ops_in(inner))


def walk_op(op: ir.Operation) -> Iterator[ir.Operation]:
    yield op
    for block in blocks_of(op):
        yield from walk(block)


def find_all(block: ir.Block, *wanted: OpDef) -> list[ir.Operation]:
    names, found = {f"tile.{row.name}" for row in wanted}, []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if op.name in names:
            found.append(op)
        return _ADVANCE

    # MLIR's own walk takes half the time, but starts only from an op.
    owner = block.owner.operation
    if len(owner.regions) > 1:
        return [op for op in walk(block) if op.name in names]
    owner.walk(visit)
    return found


def terminator(block: ir.Block) -> ir.Operation:
    return block.operations[len(block.operations) - 1].operation


def producer(value: ir.Value) -> ir.Operation | None:
    """The op that defines the value; None for a block's argument."""
    owner = value.owner
    return None if isinstance(owner, ir.Block) else owner.operation


def row_of(value: ir.Value) -> OpDef | None:
    """The row of the tile op that defines the value, if one does."""
    return OPS.get(value.owner.name) if isinstance(value, ir.OpResult) else None


def is_elementwise(op: ir.Operation) -> bool:
    return op.name in OPS and OPS[op.name].elementwise


def values_of(op: ir.Operation) -> list[ir.Value]:
    """Its operands, and then its results."""
    return [*op.operands, *op.results]


def operands_within(op: ir.Operation) -> list[ir.Value]:
    """Those of the op, and of every op nested in it."""
    return [operand for inner in walk_op(op) for operand in inner.operands]


def users(value: ir.Value) -> list[ir.Operation]:
    return [use.owner.operation for use in value.uses]


def only_user(value: ir.Value) -> ir.Operation | None:
    found = users(value)
    return found[0] if len(found) == 1 else None


def is_unused(value: ir.Value) -> bool:
    return next(iter(value.uses), None) is None


def is_inside(value: ir.Value, op: ir.Operation) -> bool:
    """Whether the value is defined within one of the op's regions."""
    owner = value.owner
    parent = owner.owner.operation if isinstance(owner, ir.Block) else owner.operation.parent
    while parent is not None and parent != op:
        parent = parent.parent
    return parent is not None


def effects(op: ir.Operation) -> Effect:
    """What the op, and everything nested in it, does besides yielding results."""
    total = Effect.NONE
    for inner in walk_op(op):
        if row := OPS.get(inner.name):
            total |= row.effect
    return total


def constant_value(value: ir.Value) -> float | None:
    """What every element of a `constant` holds; None for any other value."""
    if not tile.CONSTANT.defines(value):
        return None
    number: float = value.owner.attributes["value"].value
    return number


def is_zero(value: ir.Value) -> bool:
    """Whether it is a constant with no bit set, which rules out -0.0."""
    number = constant_value(value)
    return number == 0 and not str(number).startswith("-")


def unassumed(value: ir.Value) -> ir.Value:
    """The value before any promises about it."""
    while tile.ASSUME.defines(value):
        value = value.owner.operands[0]
    return value


def before_broadcast(value: ir.Value) -> ir.Value:
    """What the value stretches, or else the value itself."""
    return value.owner.operands[0] if tile.BROADCAST.defines(value) else value


def conjuncts(mask: ir.Value, opens: Callable[[ir.Value], object] = bool) -> list[ir.Value]:
    """The masks that `andi` and `broadcast` join into this one, where `opens` lets them be."""
    waiting, reached, found = [mask], {mask}, []
    for term in waiting:
        if (tile.ANDI.defines(term) or tile.BROADCAST.defines(term)) and opens(term):
            waiting += (each for each in dict.fromkeys(term.owner.operands) if each not in reached)
            reached.update(term.owner.operands)
        else:
            found.append(term)
    return found


def view_parts(view: ir.Value) -> tuple[ir.Value, list[ir.Value], list[ir.Value]]:
    """A view's base, extents and strides."""
    base, *rest = view.owner.operands
    return base, rest[: len(rest) // 2], rest[len(rest) // 2 :]
