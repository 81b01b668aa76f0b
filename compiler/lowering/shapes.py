"""Lowers the ops that move elements. Their layouts were chosen so that most only rename."""

from collections.abc import Sequence

from mlir import ir

from tilery.compiler.analysis.index_bits import consumed, entangled_bits, operand_images
from tilery.compiler.ir.views import source_of
from tilery.compiler.layouts.algebra import apply, axis_bits, preimage, span
from tilery.compiler.layouts.relations import movement
from tilery.compiler.lowering import words
from tilery.compiler.lowering.emitter import register_type
from tilery.compiler.lowering.integers import Int
from tilery.compiler.lowering.registers import cast, select
from tilery.compiler.lowering.state import Lowering, Registers, rule
from tilery.dialect import block_ops, tile
from tilery.dialect.elements import I4
from tilery.dialect.types import type_of
from tilery.dialect.verifier import error_at


def _choose(low: Lowering, bits: Sequence[ir.Value], candidates: Registers) -> ir.Value:
    """The candidate whose number has these bits, lowest first."""
    for bit in bits:
        pairs = zip(candidates[::2], candidates[1::2])
        candidates = [select(low.emit, bit, odd, even) for even, odd in pairs]
    return candidates[0]


def _relabelled(low: Lowering, op: ir.Operation) -> list[Registers]:
    """For each operand, its register that each of the result's has come from."""
    found = []
    for operand, images in zip(op.operands, operand_images(op)):
        bases = tuple(apply(images, basis) for basis in low.layout(operand).registers)
        moved, kept = dict(zip(span(bases), low.values[operand])), sum(images)
        found.append([moved[index & kept] for index in low.indices(op.result)])
    return found


@rule(tile.BROADCAST, tile.PERMUTE)
def lower_relabel(low: Lowering, op: ir.Operation) -> Registers:
    return _relabelled(low, op)[0]


@rule(tile.CAT)
def lower_cat(low: Lowering, op: ir.Operation) -> Registers:
    halves, (bit,) = zip(*_relabelled(low, op)), entangled_bits(op)
    layout = low.layout(op.result)
    if bit in layout.registers:
        return [pair[bool(index & bit)] for index, pair in zip(low.indices(op.result), halves)]
    is_second = low.thread_bit((layout.lanes + layout.warps).index(bit))
    return [select(low.emit, is_second, second, first) for first, second in halves]


@rule(tile.EXTRACT)
def lower_extract(low: Lowering, op: ir.Operation) -> Registers:
    source, *slices = op.operands
    shape, registers = type_of(source).shape, low.by_index(source)
    dropped = consumed(operand_images(op)[0])
    fixed, free, conditions = 0, [], []
    for axis, position in enumerate(map(low.scalar, slices)):
        for i, bit in enumerate(bit for bit in axis_bits(shape, axis) if bit & dropped):
            if position.known is None:
                free.append(bit)
                conditions.append((position & 1 << i).compare("ne", 0))
            elif position.known >> i & 1:
                fixed |= bit
    return [
        _choose(low, conditions, [registers[index | fixed | extra] for extra in span(tuple(free))])
        for index in registers
        if not index & dropped
    ]


@rule(tile.PACK)
def lower_pack(low: Lowering, op: ir.Operation) -> Registers:
    emit, values = low.emit, low.values[source_of(op)]
    bits = type_of(source_of(op)).element.bits
    if bits == 4:
        pairs = zip(values[::2], values[1::2])
        return [(Int(emit, first) & 15 | Int(emit, second) << 4).value for first, second in pairs]
    whole = [Int(emit, cast(emit, "bitcast", value, f"i{bits}")) for value in values]
    shifted = (value >> shift for value in whole for shift in range(0, bits, 8))
    return [cast(emit, "trunc", value.value, "i8") for value in shifted]


@rule(tile.UNPACK)
def lower_unpack(low: Lowering, op: ir.Operation) -> Registers:
    emit, element = low.emit, type_of(op.result).element
    data = [Int(emit, byte) for byte in low.values[source_of(op)]]
    if element.bits == 4:
        shift = "ashr" if element is I4 else "lshr"
        nibbles = [half.binary(shift, 4).value for byte in data for half in (byte << 4, byte)]
        for byte, lower, upper in zip(data, nibbles[::2], nibbles[1::2]):
            words.note_nibbles(emit, byte.value, lower, upper)
        return nibbles
    results = []
    for start in range(0, len(data), element.bytes):
        whole = Int(emit, emit.constant(0, f"i{element.bits}"))
        for i, byte in enumerate(data[start : start + element.bytes]):
            whole |= Int(emit, cast(emit, "zext", byte.value, whole.type)) << 8 * i
        results.append(cast(emit, "bitcast", whole.value, register_type(element)))
    return results


@rule(block_ops.CONVERT_LAYOUT)
def lower_convert_layout(low: Lowering, op: ir.Operation) -> Registers:
    source, target = low.layout(source_of(op)), low.layout(op.result)
    plan = movement(source, target)
    if plan is None:
        raise error_at(op, "E0901", "this conversion needs `convert-through-shared` to run first")
    threads, registers = target.lanes + target.warps, low.by_index(source_of(op))
    conditions = [low.thread_bit(position) for position in plan.selectors]
    extras = span(tuple(threads[position] for position in plan.selectors))

    results = []
    for index in low.indices(op.result):
        candidates = [registers[index & sum(source.registers) | extra] for extra in extras]
        if plan.shuffles:
            holders = [preimage(source.lanes, basis) for basis in threads]
            lane = (low.thread.linear(holders) | preimage(source.lanes, index)).value
            candidates = [words.shuffle(low.emit, value, "idx", lane) for value in candidates]
        results.append(_choose(low, conditions, candidates))
    return results
