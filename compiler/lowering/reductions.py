"""Lowers reductions and scans whose axis lies within a warp, one bit of the axis at a time.

A register bit combines two registers. A lane bit swaps values with the lane that differs in it,
after which both lanes hold the same result.
"""

from dataclasses import dataclass
from functools import partial

from mlir import ir

from tilery.compiler.analysis.index_bits import bits_along
from tilery.compiler.ir.combining import built_in, commutes, neutral
from tilery.compiler.ir.views import source_of
from tilery.compiler.layouts.algebra import LANE_BITS, Bases, log2, run_length, span
from tilery.compiler.lowering import words
from tilery.compiler.lowering.arithmetic import lower_elementwise
from tilery.compiler.lowering.registers import select
from tilery.compiler.lowering.shared import Items
from tilery.compiler.lowering.state import Lowering, Registers, rule
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import attributes_of
from tilery.dialect.elements import I32
from tilery.dialect.types import type_of
from tilery.dialect.verifier import error_at


@dataclass(frozen=True)
class Prefix:
    """What comes before an element. Where `exists` is false, nothing does."""

    value: ir.Value
    exists: ir.Value | None = None


class Combiner:
    """Applies the combiner of one op to registers: call it on an earlier and a later one."""

    def __init__(self, low: Lowering, op: ir.Operation) -> None:
        self.low, self.emit = low, low.emit
        self.how = attributes_of(op)
        *_, last = op.operands
        self.element, self.layout = type_of(last).element, low.layout(last)
        self.row = built_in(self.how, self.element)
        self.commutes = commutes(low.kernel, self.how)
        self.reverse = self.how.get("reverse", False)
        self.bits = bits_along(op) if "axis" in self.how else ()
        if set(self.bits) & set(self.layout.warps):
            raise error_at(op, "E0901", "the axis spans warps: run `combine-across-warps` first")

    def __call__(self, earlier: ir.Value, later: ir.Value) -> ir.Value:
        if self.row is None:
            body = self.low.kernel.function(self.how["function"])
            self.low.bind(body.arguments, [earlier, later])
            return self.low.lower_block(body)[0]
        element, columns = self.element, [[earlier], [later]]
        return lower_elementwise(self.emit, self.row, self.how, element, element, columns)[0]

    def is_later(self, bit: int) -> ir.Value:
        """Whether this lane's elements come after those of its partner across the bit."""
        mask = 1 << self.layout.lanes.index(bit)
        return (self.low.thread & mask).compare("eq" if self.reverse else "ne", 0)

    def partner(self, value: ir.Value, bit: int) -> ir.Value:
        """The value in the lane that differs in this bit of the index."""
        distance = self.emit.constant(1 << self.layout.lanes.index(bit), "i32")
        return words.shuffle(self.emit, value, "bfly", distance)

    def across(self, items: Items, bit: int) -> Items:
        """Combines the elements that differ only in this bit of the index."""
        if bit in self.layout.registers:
            return {i: self(item, items[i | bit]) for i, item in items.items() if not i & bit}
        results = {}
        for index, mine in items.items():
            earlier, later = mine, self.partner(mine, bit)
            if not self.commutes:
                choose = partial(select, self.emit, self.is_later(bit))
                earlier, later = choose(later, earlier), choose(earlier, later)
            results[index] = self(earlier, later)
        return results

    def join(self, earlier: Prefix | None, later: Prefix) -> Prefix:
        """The prefix that covers both."""
        if earlier is None:
            return later
        value = self(earlier.value, later.value)
        if later.exists is not None:
            value = select(self.emit, later.exists, value, earlier.value)
        if earlier.exists is None:
            return Prefix(value)
        value = select(self.emit, earlier.exists, value, later.value)
        if later.exists is None:
            return Prefix(value)
        return Prefix(value, self.emit.op("llvm.or", "i1", earlier.exists, later.exists))

    def scan(self, items: Items, bits: Bases, inclusive: bool) -> dict[int, Prefix | None]:
        """Scans the lowest bits, and leaves the totals of those groups to the bits above."""
        if not bits:
            return {index: Prefix(item) if inclusive else None for index, item in items.items()}
        if bits[0] in self.layout.registers:
            return self._scan_registers(items, bits, inclusive)
        above = self.scan(self.across(items, bits[0]), bits[1:], inclusive=False)
        results: dict[int, Prefix | None] = {}
        for index, item in items.items():
            nearest = self._only_if(self.is_later(bits[0]), self.partner(item, bits[0]))
            before = self.join(above[index], nearest)
            results[index] = self.join(before, Prefix(item)) if inclusive else before
        return results

    def _scan_registers(
        self, items: Items, bits: Bases, inclusive: bool
    ) -> dict[int, Prefix | None]:
        count = log2(run_length(bits, self.layout.registers))
        run, rest = bits[:count], bits[count:]
        steps = span(run)[:: -1 if self.reverse else 1]
        running: dict[int, list[ir.Value]] = {}
        for group in (index for index in items if not index & sum(run)):
            running[group] = [items[group | steps[0]]]
            for step in steps[1:]:
                running[group].append(self(running[group][-1], items[group | step]))
        above = self.scan({group: sums[-1] for group, sums in running.items()}, rest, False)
        results: dict[int, Prefix | None] = {}
        for group, sums in running.items():
            own = sums if inclusive else sums[:-1]
            prefixes = [self.join(above[group], Prefix(value)) for value in own]
            places = (group | step for step in steps)
            results.update(zip(places, prefixes if inclusive else [above[group], *prefixes]))
        return results

    def _only_if(self, condition: ir.Value, value: ir.Value) -> Prefix:
        if self.row is None:
            return Prefix(value, condition)
        identity = self.low.constant(neutral(self.how, self.element), self.element)
        return Prefix(select(self.emit, condition, value, identity))

    def whole_warp_instruction(self) -> str | None:
        """The kind of `redux.sync` that combines all 32 lanes at once, if there is one."""
        kind = {"addi": "add", "maxi": "max", "mini": "min"}.get(self.how["combiner"])
        if kind is None or self.element is not I32 or not set(self.layout.lanes) <= set(self.bits):
            return None
        return f"u{kind}" if self.how["unsigned"] and kind != "add" else kind


@rule(tile.REDUCE)
def lower_reduce(low: Lowering, op: ir.Operation) -> Registers:
    combiner, items = Combiner(low, op), low.by_index(source_of(op))
    bits, redux = list(combiner.bits), combiner.whole_warp_instruction()
    if combiner.commutes:
        # These commute, so shuffle only what is left once the registers are combined.
        bits.sort(key=lambda bit: bit in combiner.layout.lanes)
    for bit in bits[:-LANE_BITS] if redux else bits:
        items = combiner.across(items, bit)
    if not redux:
        return list(items.values())
    everyone, kind = low.number(-1).value, f"#nvvm<redux_kind {redux}>"
    return [low.emit.op("nvvm.redux.sync", "i32", v, everyone, kind=kind) for v in items.values()]


@rule(tile.SCAN, block_ops.SCAN_BEFORE)
def lower_scan(low: Lowering, op: ir.Operation) -> Registers:
    combiner, items = Combiner(low, op), low.by_index(source_of(op))
    prefixes = combiner.scan(items, combiner.bits, inclusive=tile.SCAN.matches(op))
    return [prefix.value if (prefix := prefixes[i]) else item for i, item in items.items()]


@rule(block_ops.COMBINE)
def lower_combine(low: Lowering, op: ir.Operation) -> Registers:
    return list(map(Combiner(low, op), *(low.values[operand] for operand in op.operands)))
