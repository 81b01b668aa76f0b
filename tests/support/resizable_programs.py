"""Random integer kernels whose blocks are free of races, so that every order gives one answer."""

import random

import numpy as np
from mlir import ir

from tilery.compiler.ir.addressing import along, iota, less, splat, together
from tilery.dialect import Parameter, Signature, TileType, build_kernel, builder, tile, type_of
from tilery.dialect.builder import broadcast, i32, reshape
from tilery.dialect.elements import I32, I64
from tilery.dialect.kernel import build_combiner

CELLS = 64
GUARD = 2


class Program:
    """Reads `x`, updates its own tile of `y` and `z`, and adds to `cells` atomically."""

    def __init__(self, seed, shapes):
        self.rng = rng = random.Random(seed)
        self.shape = rng.choice(shapes)
        self.grid = (rng.randint(1, 5), rng.randint(1, 3), 1)
        # Ragged, and sometimes longer than the grid covers.
        self.extents = [
            n * size - rng.randrange(size) + size * (rng.random() < 0.3)
            for n, size in zip(self.grid, self.shape)
        ]
        self.x_extents = [rng.choice((n, n, max(1, n - 3), n // 3, n + 5)) for n in self.extents]
        unit_axes = [(rng.choice((1, 1, 0)),) for _ in range(3)]
        self.signature = Signature(
            "random",
            (
                Parameter("x", "tensor", "i32", (-1, -1), unit_axes=unit_axes[0]),
                Parameter("y", "tensor", "i32", (-1, -1), self.shape, unit_axes=unit_axes[1]),
                Parameter("z", "tensor", "i32", (-1, -1), self.shape, unit_axes=unit_axes[2]),
                Parameter("cells", "tensor", "i32", (CELLS,), unit_axes=(0,), tile=(-1,)),
                Parameter("count", "scalar", "i32"),
            ),
        )
        self.count = rng.randrange(4)

    def arguments(self):
        """The buffers, margins included, and the values of the signature's inputs."""
        data, buffers, known = np.random.default_rng(0), [], {("value", "count"): self.count}
        for parameter, extents in zip(
            self.signature.parameters, (self.x_extents, self.extents, self.extents, [CELLS])
        ):
            buffer = data.integers(-9, 10, [n + 2 * GUARD for n in extents], np.int32)
            buffer = np.asfortranarray(buffer) if parameter.unit_axes == (0,) else buffer
            buffers.append(buffer)
            known["address", parameter.name] = buffer.ctypes.data + GUARD * sum(buffer.strides)
            for axis, extent in enumerate(extents):
                known["extent", parameter.name, axis] = extent
                known["stride", parameter.name, axis] = buffer.strides[axis] // 4
        return buffers, [known[name] for name, _ in self.signature.inputs()]

    def build(self):
        self.module = ir.Module.create()
        with build_kernel(self.module, self.signature) as (kernel, self.parameters):
            self.ids = [tile.GET_TILE_BLOCK_ID(axis=axis) for axis in (0, 1)]
            self.tiles = [self.load(self.parameters["x"], self.ids)]
            self.statements(self.rng.randint(1, 7), depth=0)
            tile.STORE_VIEW(self.parameters["z"].view(), self.tiles[-1], *self.ids)
        return self.module, kernel

    def statements(self, count, depth):
        makers = [self.arithmetic, self.read, self.reduction] * 3
        makers += [self.shuffle, self.scan, self.indices, self.gather, self.halves, self.bytes]
        for _ in range(count):
            dice = self.rng.random()
            if dice < 0.14 and depth < 2:
                self.rng.choice((self.branch, self.branch, self.loop))(depth + 1)
            elif dice < 0.3:
                self.rng.choice((self.write, self.write, self.tally, self.check))()
            else:
                self.tiles.append(self.rng.choice(makers)())

    def pick(self):
        return self.tiles[-1 - int(self.rng.random() ** 3 * len(self.tiles))]

    def load(self, tensor, indices, shape=None):
        return tile.LOAD_VIEW(tensor.view(), *indices, result=TileType(shape or self.shape, I32))

    def scalar(self):
        if self.rng.random() < 0.2:
            return reshape(self.load(self.parameters["x"], self.ids, (1, 1)), ())
        return self.rng.choice((*self.ids, self.parameters["count"], self.parameters["count"]))

    def index(self, axis):
        own = self.ids[axis]
        wild = tile.ADDI(own, i32(self.rng.choice((-1, 1, 2**30, -(2**31)))))
        return self.rng.choice((own, own, own, own, i32(0), self.scalar(), wild))

    def combiner(self):
        name = self.rng.choice(("addi", "addi", "maxi", "mini", "muli", ""))
        if name:
            return {"combiner": name, "unsigned": name[1] in "ai" and self.rng.random() < 0.3}

        def last_nonzero(a, b):
            return tile.SELECT(tile.CMPI(b, i32(0), predicate="equal"), a, b)

        return {"function": build_combiner(self.module, TileType((), I32), last_nonzero)}

    def arithmetic(self):
        row = self.rng.choice((tile.ADDI, tile.SUBI, tile.MULI, tile.XORI, tile.MAXI))
        return row(self.tiles[-1], self.pick())

    def read(self):
        if self.rng.random() < 0.3:
            loaded = self.load(self.parameters[self.rng.choice("yz")], self.ids)
        else:
            shape = tuple(1 if self.rng.random() < 0.15 else n for n in self.shape)
            loaded = self.load(self.parameters["x"], [self.index(0), self.index(1)], shape)
        return tile.ADDI(*together(self.pick(), loaded))

    def reduction(self):
        axis = self.rng.choice((0, 1, 1))
        found = tile.REDUCE(self.pick(), axis=axis, **self.combiner())
        if self.rng.random() < 0.25:
            found = tile.REDUCE(found, axis=0, **self.combiner())
        else:
            found = along(found, 1 - axis, 2)
        return tile.SUBI(*together(self.pick(), found))

    def scan(self):
        axis, reverse = self.rng.choice((0, 1, 1)), self.rng.random() < 0.3
        return tile.SCAN(self.pick(), axis=axis, reverse=reverse, **self.combiner())

    def shuffle(self):
        size = type_of(self.pick()).size
        rows = 1 << self.rng.randrange(size.bit_length())
        turned = tile.PERMUTE(reshape(self.pick(), (rows, size // rows)), permutation=(1, 0))
        return reshape(turned, self.shape)

    def indices(self):
        axis = self.rng.randrange(2)
        ramp = tile.ADDI(*together(along(iota(self.shape[axis]), axis, 2), self.scalar()))
        return tile.ADDI(*together(self.pick(), ramp))

    def gather(self):
        x, places = self.parameters["x"], self.pick()
        inside = tile.ANDI(*together(less(places, x.extents[1], True), less(i32(0), x.extents[0])))
        offsets = tile.MULI(*together(places, x.strides[1]))
        return tile.LOAD_PTR(tile.OFFSET(*together(x.base, offsets), scale=4), inside, self.pick())

    def halves(self):
        axis = max((0, 1), key=lambda axis: (self.shape[axis] > 1, self.rng.random()))
        half = TileType(tuple(n >> (k == axis) for k, n in enumerate(self.shape)), I32)
        places = (i32(1), self.parameters["count"])
        parts = (tile.EXTRACT(self.pick(), place, place, result=half) for place in places)
        return tile.CAT(*parts, axis=axis)

    def bytes(self):
        flat = reshape(self.pick(), (type_of(self.pick()).size,))
        wide = tile.UNPACK(tile.PACK(flat), result=TileType((type_of(flat).size // 2,), I64))
        mixed = tile.PACK(tile.MULI(wide, splat(0x100000003, wide)))
        return reshape(tile.UNPACK(mixed, result=type_of(flat)), self.shape)

    def write(self):
        tile.STORE_VIEW(self.parameters[self.rng.choice("yyz")].view(), self.pick(), *self.ids)

    def tally(self):
        places = self.rng.choice((self.pick(), broadcast(along(iota(1), 0, 2), self.shape)))
        places = tile.ANDI(places, splat(CELLS - 1, places))
        pointers = tile.OFFSET(*together(self.parameters["cells"].base, places), scale=4)
        mask = less(self.pick(), i32(5))
        tile.ATOMIC_RMW(pointers, mask, self.pick(), mode="add", ordering="relaxed")

    def check(self):
        in_grid = less(self.ids[0], i32(self.grid[0] - (self.rng.random() < 0.2)))
        unequal = tile.CMPI(*together(self.pick(), i32(81)), predicate="not_equal")
        tile.ASSERT(tile.ANDI(*together(unequal, in_grid)), message="failed")

    def nested(self, depth, *carried):
        outer = self.tiles
        self.tiles = [*outer, *carried]
        self.statements(self.rng.randint(1, 3), depth)
        last, self.tiles = self.tiles[-1], outer
        return [last]

    def branch(self, depth):
        condition, types = less(self.scalar(), i32(2)), [self.pick().type]
        arms = lambda: self.nested(depth), lambda: self.nested(depth)
        self.tiles += builder.if_else(condition, types, *arms)

    def loop(self, depth):
        stop = self.scalar() if self.rng.random() < 0.2 else self.parameters["count"]
        if self.rng.random() < 0.4:
            builder.for_loop(i32(0), stop, i32(1), [], lambda *_: self.nested(depth)[:0])
        else:
            self.tiles += builder.for_loop(
                i32(0), stop, i32(1), [self.pick()], lambda _, carried: self.nested(depth, *carried)
            )
