"""Computing one piece of a tile from pieces of its operands.

A *cut* names a piece. For each bit of the element's index it holds None, if the piece spans both
values of that bit, or else the bit of a scalar that fixes it. Row `i` of a 4x8 tile is the cut
`(None, None, None, (i, 0), (i, 1))`, and that piece has shape 1x8.
"""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import count, groupby

from mlir import ir

from tilery.compiler.analysis import Facts
from tilery.compiler.analysis.index_bits import domain, index_bits, operand_images
from tilery.compiler.ir import addressing
from tilery.compiler.ir.addressing import along, iota, resized, splat, together
from tilery.compiler.ir.rebuild import Rebuilder, like
from tilery.compiler.ir.views import VIEW_ACCESSES, indices_of
from tilery.compiler.layouts.algebra import Shape, by_axis, log2
from tilery.dialect import builder, tile
from tilery.dialect.definition import OPS
from tilery.dialect.kernel import Kernel
from tilery.dialect.types import type_of

Fixed = tuple[ir.Value, int]
Cut = tuple[Fixed | None, ...]
Piece = tuple[ir.Value, Cut]


def whole(value: ir.Value) -> Cut:
    """The cut that fixes nothing."""
    return (None,) * len(index_bits(value))


def axis_cuts(value: ir.Value, cut: Cut) -> list[Cut]:
    """The cut of each axis."""
    return by_axis(type_of(value).shape, cut)


def piece_shape(value: ir.Value, cut: Cut) -> Shape:
    """The shape of the piece that the cut names."""
    return tuple(1 << bits.count(None) for bits in axis_cuts(value, cut))


def fixing(value: ir.Value, bits: Sequence[int], scalar: ir.Value) -> Cut:
    """The cut in which the scalar spells these bits of the index, lowest first."""
    return tuple((scalar, bits.index(bit)) if bit in bits else None for bit in index_bits(value))


def is_interval(cut: Cut) -> bool:
    """Whether the piece of one axis is a run of neighbours."""
    return None not in cut[cut.count(None) :]


def coordinates(cut: Cut) -> ir.Value:
    """The indices of a piece's elements: a rank-1 tile, or a scalar if every bit is fixed."""
    free = cut.count(None)
    lanes, numbering = iota(1 << free) if free else None, count()
    sources = [bit or (lanes, next(numbering)) for bit in cut]
    # Neighbouring bits that come from one source, and move equally far, move as one field.
    moves = [(source, place - bit) for place, (source, bit) in enumerate(sources)]
    fields = []
    for (source, shift), run in groupby(range(len(moves)), moves.__getitem__):
        places = list(run)
        field = source
        if low := places[0] - shift:
            field = tile.SHRI(field, splat(low, field), unsigned=True)
        if source is not lanes or len(places) < free:
            field = tile.ANDI(field, splat((1 << len(places)) - 1, field))
        fields.append(tile.MULI(field, splat(1 << places[0], field)) if places[0] else field)
    return reduce(lambda a, b: tile.ADDI(*together(a, b)), fields or [builder.i32(0)])


class PieceBuilder(Rebuilder):
    """Makes pieces on demand, and each only once within a region."""

    def __init__(self, kernel: Kernel, facts: Facts) -> None:
        super().__init__(kernel)
        self.facts = facts
        self._pieces: ChainMap[Piece, ir.Value] = ChainMap()

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Forgets, on leaving, the pieces made within."""
        self._pieces = self._pieces.new_child()
        yield
        self._pieces = self._pieces.parents

    def emit_region(self, block: ir.Block) -> None:
        with self.scope():
            super().emit_region(block)

    def existing(self, value: ir.Value, cut: Cut) -> ir.Value | None:
        """The piece, if the new body holds it without anything more being computed."""
        return None if any(cut) else self.values.get(value)

    def needs(self, value: ir.Value, cut: Cut) -> list[Piece]:
        """The pieces to make before calling `make`."""
        return self.operand_pieces(value.owner.operation, cut)

    def make(self, value: ir.Value, cut: Cut) -> ir.Value:
        """Builds a piece that does not exist yet."""
        return self.apply(value.owner.operation, cut)

    def piece(self, value: ir.Value, cut: Cut) -> ir.Value:
        """Finds or builds a piece, and all that it needs."""
        # A stack, since chains of ops may be longer than Python's recursion allows.
        wanted = [(value, cut)]
        while wanted:
            top = wanted[-1]
            if self._find(top) is not None:
                wanted.pop()
            elif missing := [need for need in self.needs(*top) if self._find(need) is None]:
                wanted += reversed(missing)
            else:
                with top[0].location:
                    made = self.make(*top)
                self._pieces[top] = made
        return self._find((value, cut))

    def _find(self, piece: Piece) -> ir.Value | None:
        found = self.existing(*piece)
        return self._pieces.get(piece) if found is None else found

    def operand_pieces(self, op: ir.Operation, cut: Cut) -> list[Piece]:
        """What one piece of the op's work takes of each operand."""
        return [
            (operand, tuple(cut[log2(image)] if image else None for image in images))
            for operand, images in zip(op.operands, operand_images(op))
        ]

    def apply(self, op: ir.Operation, cut: Cut) -> ir.Value:
        """Does one piece of the op's work."""
        row, shape = OPS[op.name], piece_shape(domain(op), cut)
        operands = [self.piece(*piece) for piece in self.operand_pieces(op, cut)]
        if row in VIEW_ACCESSES:
            return self._access(op, cut, operands)
        if row is tile.IOTA:
            return resized(builder.reshape(coordinates(cut), shape), type_of(op.result).element)
        return like(op, operands, shape)

    def first_piece(self, index: ir.Value, cut: Cut) -> ir.Value:
        """A tile index in units of pieces. One outside every view must not wrap into a view."""
        beyond, (lowest, highest) = 1 << 31 - len(cut), self.facts.range(index)
        first = self.values[index]
        if lowest < 0 or highest > beyond:
            first = tile.MINI(first, builder.i32(beyond), unsigned=True)
        return tile.MULI(first, builder.i32(1 << len(cut) - cut.count(None)))

    def _access(self, op: ir.Operation, cut: Cut, operands: Sequence[ir.Value]) -> ir.Value:
        cuts, indices = axis_cuts(domain(op), cut), indices_of(op)
        fixed_operands = list(operands[: len(operands) - len(indices)])
        if all(map(is_interval, cuts)):
            finer = [
                tile.ADDI(self.first_piece(index, bits), coordinates(bits[bits.count(None) :]))
                if any(bits)
                else self.values[index]
                for index, bits in zip(indices, cuts)
            ]
            return like(op, fixed_operands + finer, piece_shape(domain(op), cut))
        view, *stored = fixed_operands
        return addressing.access_by_pointers(
            op,
            list(view.owner.operands),
            operands[len(fixed_operands) :],
            [along(coordinates(bits), axis, len(cuts)) for axis, bits in enumerate(cuts)],
            builder.boolean(True),
            stored[0] if stored else None,
        )
