"""A loop over the chunks of a large tile, whose carried values are found as its body is built."""

from collections.abc import Callable

from mlir import ir

from tilery.compiler.ir import combining
from tilery.compiler.ir.addressing import less, resized, slice_along, together
from tilery.compiler.ir.rebuild import CannotRebuild, like, zeros
from tilery.compiler.passes.resize.strip.pieces import Cut, axis_cuts, is_interval
from tilery.dialect import builder, tile
from tilery.dialect.composites import ftof
from tilery.dialect.definition import attributes_of
from tilery.dialect.elements import F32
from tilery.dialect.types import TileType, to_mlir, type_of


class ChunkLoop:
    """Build the body within `with loop.body:`, then call `finish`."""

    def __init__(self, fixed_bits: int) -> None:
        self.fixed_bits = fixed_bits
        self.outside = ir.InsertionPoint.current
        zero = builder.i32(0)
        self._scaffold = builder.create_structured("scf.for", [], [zero] * 3, [[zero.type]])
        self._block = builder.body_of(self._scaffold)
        self.body = ir.InsertionPoint(self._block)
        self.counter: ir.Value = self._block.arguments[0]
        self.descending: bool | None = None
        """The direction, once something in the body depends on it."""
        self._initial: list[Callable[[], ir.Value]] = []
        self._next: list[ir.Value] = []

    def finish(self, trips: ir.Value) -> list[ir.Value]:
        """Closes the loop, which visits the first `trips` chunks, and returns what it carried."""
        with self.body:
            builder.yield_(self._next)
        if self.descending:
            last = tile.SUBI(trips, builder.i32(1))
            with ir.InsertionPoint.at_block_begin(self._block):
                flipped = tile.SUBI(last, self.counter)
            self.counter.replace_all_uses_except(flipped, flipped.owner.operation)
        initial = [make() for make in self._initial]
        operands = [builder.i32(0), trips, builder.i32(1), *initial]
        loop = ir.Operation.create("scf.for", [v.type for v in initial], operands, regions=1)
        self._block.append_to(loop.regions[0])
        self._scaffold.erase()
        return list(loop.results)

    def accumulate(self, op: ir.Operation, chunk: ir.Value, repeats: ir.Value | None) -> int:
        """Folds a chunk into a reduction, as if it came `repeats` times.

        Returns which of the loop's results to pass to `conclude`.
        """
        how = attributes_of(op)
        if how["function"]:
            # Such a function may not commute and has no known identity.
            self._go(op, descending=False)
            part = like(op, [chunk], ())
            so_far = self._carry(type_of(part), zeros)
            is_first = less(self.counter, builder.i32(1))
            total = tile.SELECT(*together(is_first, part, combining.combine(how, so_far, part)))
        else:
            chunk = _widened(chunk)
            so_far = self._carry(type_of(chunk), lambda kind: combining.identity(how, kind))
            if repeats is None or how["combiner"] not in ("addf", "addi"):
                total = combining.combine(how, so_far, chunk)
            else:
                total = _add_repeatedly(so_far, chunk, repeats)
        self._next.append(total)
        return len(self._next) - 1

    @staticmethod
    def conclude(op: ir.Operation, carried: ir.Value) -> ir.Value:
        """The reduction's result. Built-in combiners cross threads only here, once."""
        if attributes_of(op)["function"]:
            return carried
        return ftof(tile.REDUCE(carried, **attributes_of(op)), type_of(op.result).element)

    def scan(self, op: ir.Operation, cut: Cut, chunk: ir.Value) -> ir.Value:
        """Scans a chunk, going on from where the chunk before it ended."""
        how = attributes_of(op)
        bits = axis_cuts(op.result, cut)[how["axis"]]
        fixed = bits[bits.count(None) :]
        if not is_interval(bits) or fixed != tuple((self.counter, k) for k in range(len(fixed))):
            raise CannotRebuild(op, "the scan's result is not used in the order of its axis")
        self._go(op, descending=how["reverse"])
        local = tile.SCAN(chunk if how["function"] else _widened(chunk), **how)
        kind, last = type_of(local), (1 << len(fixed)) - 1
        edge = tuple(1 if k == how["axis"] else n for k, n in enumerate(kind.shape))
        before = self._carry(kind.with_shape(edge), zeros)
        place = tile.ANDI(self.counter, builder.i32(last))
        is_first = tile.CMPI(place, builder.i32(last * how["reverse"]), predicate="equal")
        continued = combining.combine(how, builder.broadcast(before, kind.shape), local)
        running = tile.SELECT(*together(is_first, local, continued))
        length = kind.shape[how["axis"]]
        end = builder.i32(0 if how["reverse"] else length - 1)
        self._next.append(slice_along(running, how["axis"], length, end))
        return ftof(running, type_of(op.result).element)

    def _carry(self, kind: TileType, initial: Callable[[TileType], ir.Value]) -> ir.Value:
        self._initial.append(lambda: initial(kind))
        return self._block.add_argument(to_mlir(kind), ir.Location.current)

    def _go(self, op: ir.Operation, descending: bool) -> None:
        if self.descending not in (None, descending):
            raise CannotRebuild(op, "its chunks would have to be visited in both directions")
        self.descending = descending


def _widened(chunk: ir.Value) -> ir.Value:
    """A running total in 16 bits would stop growing, where a tree of sums does not."""
    element = type_of(chunk).element
    return ftof(chunk, F32) if element.is_float and element.bits == 16 else chunk


def _add_repeatedly(total: ir.Value, chunk: ir.Value, repeats: ir.Value) -> ir.Value:
    kind = type_of(chunk)
    repeats = builder.broadcast(repeats, kind.shape)
    if kind.element.is_float:
        return tile.FMA(chunk, tile.ITOF(repeats, result=kind), total)
    return tile.ADDI(total, tile.MULI(chunk, resized(repeats, kind.element)))
