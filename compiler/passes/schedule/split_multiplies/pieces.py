"""Computes a part of a tile from the same part of its sources, where a multiply wants it."""

from mlir import ir

from tilery.compiler.analysis.index_bits import entangled_bits, operand_images
from tilery.compiler.analysis.operands import is_local, is_ring_read
from tilery.compiler.ir.parts import Part, take
from tilery.compiler.ir.views import FREE_OPS, operand
from tilery.compiler.layouts.algebra import preimage
from tilery.dialect import block_ops
from tilery.dialect.definition import OPS, attributes_of
from tilery.dialect.traversal import producer
from tilery.dialect.types import type_of


class Pieces:
    """Builds parts at the insertion point. Only the `repeated` tiles are computed again."""

    def __init__(self, repeated: set[ir.Value]) -> None:
        self._repeated = repeated
        self.made: dict[tuple[ir.Value, Part], ir.Value] = {}
        """What has been built. The caller may supply a part here itself."""
        self.slots: dict[ir.Value, None] = {}
        """The slots of rings that have been read again, and so must be held for longer."""

    def of(self, value: ir.Value, part: Part) -> ir.Value:
        """The part of the tile."""
        for wanted in self._plan(value, part):
            self.made[wanted] = self._build(*wanted)
        return self.made[value, part] if part.fixed else value

    def read_for(self, value: ir.Value, part: Part) -> None:
        """Reads from rings, ahead of `of`, what the part is computed from."""
        for wanted in self._plan(value, part):
            if self._is_read_again(wanted[0]):
                self.made[wanted] = self._build(*wanted)

    def _is_read_again(self, value: ir.Value) -> bool:
        return value in self._repeated and is_ring_read(value)

    def _plan(self, value: ir.Value, part: Part) -> list[tuple[ir.Value, Part]]:
        """The parts that `of` would have to build, each after those that it needs."""
        order: dict[tuple[ir.Value, Part], None] = {}
        pending = [((value, part), False)]
        while pending:
            wanted, is_ready = pending.pop()
            if is_ready:
                order[wanted] = None
            elif wanted[1].fixed and wanted not in self.made and wanted not in order:
                pending.append((wanted, True))
                pending += [(source, False) for source in reversed(self._sources(*wanted) or [])]
        return list(order)

    def _sources(self, value: ir.Value, part: Part) -> list[tuple[ir.Value, Part]] | None:
        """None if the part has to be taken from the whole."""
        op = producer(value)
        if op is None or not is_local(op):
            return None
        is_repeated = value in self._repeated or OPS[op.name] in FREE_OPS
        if not is_repeated or part.fixed & sum(entangled_bits(op)):
            return None
        return [
            (source, Part(preimage(images, part.fixed), preimage(images, part.origin)))
            for source, images in zip(op.operands, operand_images(op))
        ]

    def _build(self, value: ir.Value, part: Part) -> ir.Value:
        if self._is_read_again(value):
            slot = operand(value.owner, "buffer")
            self.slots[slot] = None
            with value.owner.location:
                return block_ops.LOAD_SHARED(take(slot, part), result=part.type_in(type_of(value)))
        sources = self._sources(value, part)
        if sources is None:
            return take(value, part)
        op, operands = value.owner, [self.made.get(source, source[0]) for source in sources]
        with op.location:
            return OPS[op.name](*operands, result=part.type_in(type_of(value)), **attributes_of(op))
