"""Random kernels of index arithmetic: small numbers mostly, and enough large ones to wrap."""

import math
import random

from mlir import ir

from tilery.dialect import Parameter, Signature, TileType, build_kernel, builder, tile, type_of
from tilery.dialect.elements import I8, I32, I64

SIZE = 16
SHAPES = [(), (), (16,), (4, 4), (2, 8), (8, 2), (1, 4), (4, 1), (1, 16), (4,)]
NUMBERS = [0, 1, 1, 2, 2, 3, 4, 4, 5, 7, 8, 15, 16, 16, 32, 64, -1, -16, 2**30, 2**31 - 1, -(2**31)]
ARITHMETIC = [tile.ADDI] * 5 + [tile.MULI, tile.SUBI, tile.DIVI, tile.REMI] * 2
ARITHMETIC += [tile.SHLI, tile.SHRI, tile.MINI, tile.MAXI, tile.ANDI, tile.ORI, tile.XORI]

SIGNATURE = Signature(
    "random",
    (
        Parameter("memory", "pointer", "i32", divisor=16),
        Parameter("any", "scalar", "i32"),
        Parameter("sixteens", "scalar", "i32", divisor=16),
        Parameter("x", "tensor", "i32", (-1,), unit_axes=(0,)),
    ),
)


def draw_inputs(rng):
    """`any`, `sixteens`, the extent of `x` and the grid."""
    sixteens = I32.wrap(rng.choice(NUMBERS) * 16 - rng.choice([0, 0, 16]))
    return (
        rng.choice(NUMBERS),
        sixteens,
        rng.randrange(40),
        (rng.randint(1, 4), rng.randint(1, 2), 1),
    )


class Generator:
    def __init__(self, seed, memory=False, checks=False, matrices=False):
        self.rng = random.Random(seed)
        self.memory, self.checks, self.matrices = memory, checks, matrices

    def build(self, statements):
        module = ir.Module.create()
        with build_kernel(module, SIGNATURE) as (kernel, parameters):
            self.base, self.extent = parameters["memory"], parameters["x"].extents[0]
            self.ids = [tile.GET_TILE_BLOCK_ID(axis=axis) for axis in (0, 1)]
            self.values = [parameters["any"], parameters["sixteens"], self.extent, *self.ids]
            self.block(statements, depth=0)
        return module, kernel

    def block(self, statements, depth):
        for _ in range(statements):
            kinds = [self.arithmetic] * 6 + [self.check] * (2 * self.checks)
            kinds += [self.access] * (3 * self.memory)
            kinds += [self.matrix_loop] * (8 * (self.matrices and not depth))
            if depth < 2:
                kinds += [self.loop, self.branch, self.repeat][: 2 + (self.rng.random() < 0.3)]
            self.rng.choice(kinds)(depth)

    def shape(self):
        return () if self.checks else self.rng.choice(SHAPES)

    def constant(self, shape, element=I32):
        return builder.constant(self.rng.choice(NUMBERS), TileType(shape, element))

    def pick(self, shape):
        """An i32 value of the shape, from a recent one if that can be reshaped to it."""
        rng, wanted = self.rng, TileType(shape, I32)
        if rng.random() < 0.2:
            return self.constant(shape)
        value = self.values[-1 - int(rng.random() ** 2 * len(self.values))]
        found = type_of(value)
        if len(shape) == 2 and found.shape == shape[::-1] and rng.random() < 0.5:
            return tile.PERMUTE(value, permutation=(1, 0))
        if found.size == wanted.size:
            return builder.reshape(value, shape)
        if not shape:
            return rng.choice([value for value in self.values if not type_of(value).shape])
        stretches = all(have in (1, need) for have, need in zip(found.shape, shape))
        if len(found.shape) in (0, len(shape)) and stretches:
            return builder.broadcast(value, shape)
        if len(found.shape) == len(shape) and all(map(int.__ge__, found.shape, shape)):
            return tile.EXTRACT(value, *(self.pick(()) for _ in shape), result=wanted)
        if shape == (4, 4) and rng.random() < 0.3:
            half = builder.reshape(tile.IOTA(result=TileType((8,), I32)), (4, 2))
            return tile.CAT(half, builder.broadcast(self.pick((4, 1)), (4, 2)), axis=1)
        return self.ramp(shape)

    def ramp(self, shape):
        return builder.reshape(tile.IOTA(result=TileType((math.prod(shape),), I32)), shape)

    def condition(self, shape, nested=False):
        rng = self.rng
        if not nested and rng.random() < 0.25:
            other = (
                builder.boolean(True, shape) if rng.random() < 0.3 else self.condition(shape, True)
            )
            return rng.choice([tile.ANDI, tile.ORI, tile.XORI])(self.condition(shape, True), other)
        predicate = rng.choice(tile.CMPI.attributes["predicate"].choices)
        operands = self.pick(shape), self.pick(shape)
        return tile.CMPI(*operands, predicate=predicate, unsigned=rng.random() < 0.25)

    def binary(self, lhs, rhs):
        row = self.rng.choice(ARITHMETIC)
        attributes = {"unsigned": self.rng.random() < 0.3} if "unsigned" in row.attributes else {}
        if row is tile.DIVI:
            attributes["rounding"] = self.rng.choice(["zero", *row.attributes["rounding"].choices])
        return row(lhs, rhs, **attributes)

    def arithmetic(self, depth):
        rng, shape = self.rng, self.shape()
        x, dice, unsigned = self.pick(shape), rng.random(), rng.random() < 0.5
        if shape and rng.random() < 0.15:
            # A ramp that wraps part of the way along, under an op that could mind.
            start = builder.constant(I32.limits[1] - rng.randrange(8), TileType(shape, I32))
            x, dice = tile.ADDI(self.ramp(shape), start), rng.choice([0.0, 0.95, 0.99])
        narrow, wide = TileType(shape, I8), TileType(shape, I64)
        if dice < 0.4:
            result = self.binary(x, self.constant(shape))
        elif dice < 0.75:
            result = self.binary(x, self.pick(shape))
        elif dice < 0.83:
            result = tile.SELECT(self.condition(shape), x, self.pick(shape))
        elif dice < 0.87:
            result = rng.choice([tile.NEGI, tile.ABSI])(x)
        elif dice < 0.92:
            small = self.binary(tile.TRUNCI(x, result=narrow), self.constant(shape, I8))
            result = tile.EXTI(small, result=type_of(x), unsigned=unsigned)
        elif dice < 0.96:
            large = tile.EXTI(x, result=wide, unsigned=unsigned)
            result = tile.TRUNCI(self.binary(large, self.constant(shape, I64)), result=type_of(x))
        else:
            pointers = tile.OFFSET(
                builder.broadcast(self.base, shape), x, scale=4, unsigned=unsigned
            )
            result = tile.TRUNCI(tile.PTR_TO_INT(pointers, result=wide), result=type_of(x))
        self.values.append(result)

    def inside(self, arguments, shapes, depth, index=None):
        outer = self.values
        self.values = [*outer, *arguments]
        if index and self.rng.random() < 0.4:
            predicate = self.rng.choice(tile.CMPI.attributes["predicate"].choices)
            sides = self.rng.sample([index, self.pick(())], 2)
            self.branch(depth + 1, tile.CMPI(*sides, predicate=predicate))
        self.block(self.rng.randint(0, 4), depth + 1)
        results = [self.pick(shape) for shape in shapes]
        self.values = outer
        return results

    def loop(self, depth):
        rng = self.rng
        shapes = [self.shape() for _ in range(rng.randint(0, 3))]
        start = rng.choice([builder.i32(0), builder.i32(0), builder.i32(rng.randint(-2, 2))])
        start = self.ids[0] if rng.random() < 0.2 else start
        tiles = tile.DIVI(self.extent, builder.i32(8), rounding="positive_inf")
        capped = tile.MINI(self.pick(()), builder.i32(5))
        stop = rng.choice([builder.i32(rng.randint(0, 4)), tiles, capped])
        step = builder.i32(rng.choice([1, 1, 1, 2, 3]))

        def body(index, carried):
            return self.inside([*carried, index], shapes, depth, index)

        self.values += builder.for_loop(start, stop, step, list(map(self.pick, shapes)), body)

    def index_condition(self, index, nested=False):
        rng = self.rng
        if not nested and rng.random() < 0.4:
            both = (self.index_condition(index, True) for _ in range(2))
            return rng.choice([tile.ANDI, tile.ORI, tile.XORI])(*both)
        for _ in range(rng.randint(0, 2)):
            row = rng.choice([tile.ADDI, tile.SUBI, tile.MULI])
            index = row(*rng.sample([index, rng.choice([self.pick, self.constant])(())], 2))
        predicate = rng.choice(tile.CMPI.attributes["predicate"].choices)
        sides = rng.sample([index, self.pick(())], 2)
        return tile.CMPI(*sides, predicate=predicate, unsigned=rng.random() < 0.1)

    def matrix_loop(self, depth):
        """Leaves in memory a trace of the arm that each trip took."""

        def body(index, carried):
            small = builder.constant(1, TileType((4, 4), I8))
            product = tile.MMAI(small, small, carried[0])
            scaled = lambda: [tile.MULI(product, builder.constant(3, type_of(product)))]  # noqa: E731
            condition = self.index_condition(index)
            return builder.if_else(condition, [product.type], scaled, lambda: [product])

        start = builder.i32(self.rng.choice([0, 0, -2, 1]))
        stop = tile.MINI(self.extent, builder.i32(9))
        (total,) = builder.for_loop(start, stop, builder.i32(1), [self.pick((4, 4))], body)
        self.access(depth, builder.reshape(total, (SIZE,)))

    def repeat(self, depth):
        shapes = [self.shape() for _ in range(self.rng.randint(0, 2))]
        trips = self.rng.randint(0, 3)

        def before(carried):
            more = tile.CMPI(carried[0], builder.i32(trips), predicate="less_than")
            return more, [carried[0], *self.inside(carried, shapes, depth)]

        def after(carried):
            return [tile.ADDI(carried[0], builder.i32(1)), *self.inside(carried, shapes, depth)]

        self.values += builder.while_loop([builder.i32(0), *map(self.pick, shapes)], before, after)

    def branch(self, depth, condition=None):
        shapes = [self.shape() for _ in range(self.rng.randint(0, 2))]
        types = [self.constant(shape).type for shape in shapes]
        arms = [lambda: self.inside([], shapes, depth)] * 2
        self.values += builder.if_else(condition or self.condition(()), types, *arms)

    def check(self, depth):
        if self.rng.random() < 0.3:
            tile.ASSERT(self.condition(()), message="asserted")
            return
        count = tile.DIVI(
            self.extent, builder.i32(self.rng.choice([1, 4, 8])), rounding="positive_inf"
        )
        count = count if self.rng.random() < 0.8 else builder.i32(4)
        valid = tile.CMPI(self.pick(()), count, predicate="less_than", unsigned=True)
        tile.ASSERT(valid, message="index", index_check=True)

    def access(self, depth, added=None):
        """Each block has 8 tiles of memory to itself."""
        block = tile.ADDI(tile.MULI(self.ids[0], builder.i32(2)), self.ids[1])
        index = tile.ADDI(tile.MULI(block, builder.i32(8)), builder.i32(self.rng.randrange(8)))
        view = tile.MAKE_TENSOR_VIEW(self.base, builder.i32(64 * SIZE), builder.i32(1))
        loaded = tile.LOAD_VIEW(view, index, result=TileType((SIZE,), I32))
        if added is None and self.rng.random() < 0.3:
            self.values.append(loaded)
        else:
            tile.STORE_VIEW(view, tile.ADDI(loaded, added or self.pick((SIZE,))), index)
