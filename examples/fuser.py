"""Tilery as a library: a small fuser that turns an array expression into one kernel.

    @fused
    def blend(x, y):
        return maximum(x, y) / 4.0 + exp(-x)

There is no source text. The function runs once on symbols, whose operators emit tile ops; a pass
of our own then joins Tilery's, and `compile_ir` makes the result callable.
"""

import inspect
import math

import numpy as np
from mlir import ir

import tilery
from tilery import compiler, dialect
from tilery.dialect import Parameter, Signature, TileType, builder, tile
from tilery.dialect.elements import F32
from tilery.dialect.traversal import constant_value, find_all

TILE = TileType((1024,), F32)


class Symbol:
    """One tile of an array that is being traced."""

    def __init__(self, value):
        self.value = value

    def __neg__(self):
        return emit(tile.NEGF, self)


def emit(op, *operands):
    values = [
        operand.value if isinstance(operand, Symbol) else builder.constant(float(operand), TILE)
        for operand in operands
    ]
    return Symbol(op(*values))


OPERATORS = {"add": tile.ADDF, "sub": tile.SUBF, "mul": tile.MULF, "truediv": tile.DIVF}
for name, op in OPERATORS.items():
    setattr(Symbol, f"__{name}__", lambda self, other, op=op: emit(op, self, other))
    setattr(Symbol, f"__r{name}__", lambda self, other, op=op: emit(op, other, self))


def exp(x):
    return emit(tile.EXP, x)


def maximum(x, y):
    return emit(tile.MAXF, x, y)


def trace(function):
    """A module with one kernel, which stores `function` of its input vectors in `out`."""
    inputs = [f"x{i}" for i in range(len(inspect.signature(function).parameters))]
    # These assumptions buy 128-bit accesses, and every launch checks them.
    vector = {"kind": "tensor", "element": "f32", "shape": (-1,), "divisor": 16, "unit_axes": (0,)}
    parameters = [Parameter("out", tile=TILE.shape, **vector)]
    parameters += [Parameter(name, **vector) for name in inputs]

    module = ir.Module.create()
    with dialect.build_kernel(module, Signature("fused", tuple(parameters))) as (_, tensors):
        block = tile.GET_TILE_BLOCK_ID(axis=0)
        loaded = [tile.LOAD_VIEW(tensors[name].view(), block, result=TILE) for name in inputs]
        result = function(*map(Symbol, loaded))
        tile.STORE_VIEW(tensors["out"].view(), result.value, block)
    return module


def multiply_by_reciprocals(kernel):
    """Turns `x / c` into `x * (1 / c)`. That may round differently, so Tilery would not do it."""
    for division in find_all(kernel.body, tile.DIVF):
        dividend, divisor = division.operands
        number = constant_value(divisor)
        if number is not None and 2**-126 <= abs(number) <= 2**126:
            with ir.InsertionPoint(division), division.location:
                reciprocal = builder.constant(1 / number, dialect.type_of(divisor))
                division.result.replace_all_uses_with(tile.MULF(dividend, reciprocal))
            division.erase()


RECIPROCALS = compiler.kernel_pass("reciprocals", "tile", multiply_by_reciprocals)


def fused(function):
    """The function as one kernel, for f32 Tensors of one shape. `.kernel` is what was compiled."""
    with dialect.session():
        # It runs after folding, which has by then made a constant of every divisor that is one.
        kernel = tilery.compile_ir(trace(function), passes=[RECIPROCALS])

    def call(*arrays):
        shape, device = arrays[0].shape, arrays[0].device
        if any(array.shape != shape for array in arrays):
            raise ValueError(f"the shapes differ: {[array.shape for array in arrays]}")
        out = tilery.empty(shape, "f32", device)
        kernel(*(array.reshape(math.prod(shape)) for array in (out, *arrays)))
        return out

    call.kernel = kernel
    return call


if __name__ == "__main__":

    @fused
    def blend(x, y):
        return maximum(x, y) / 4.0 + exp(-x)

    x, y = np.random.default_rng(0).standard_normal((2, 50, 70), dtype=np.float32)
    result = blend(tilery.asarray(x), tilery.asarray(y))
    np.testing.assert_allclose(result.numpy(), np.maximum(x, y) / 4 + np.exp(-x), 1e-5, 1e-6)
    print(blend.kernel.ir("tile"))
    print(f"on {result.device}: matches NumPy")
