"""Every fact must hold of every value that a random kernel computes."""

import itertools
import random

import numpy as np
import pytest

from support.scalar_programs import Generator, draw_inputs
from tilery.compiler.analysis import Facts
from tilery.compiler.interpreter import array_of, evaluate
from tilery.dialect import session, tile, type_of
from tilery.dialect.builder import body_of
from tilery.dialect.contract import expressions
from tilery.dialect.definition import attributes_of, definition
from tilery.dialect.elements import I32, POINTER
from tilery.dialect.traversal import ops_in


class Execution:
    """Runs one block op by op, and shows each result to `observe`."""

    def __init__(self, ids, observe):
        self.ids, self.observe, self.arrays = ids, observe, {}

    def block(self, block, arguments):
        *ops, last = ops_in(block)
        self.bind(block.arguments, arguments, last)
        for op in ops:
            self.bind(op.results, self.op(op, *(self.arrays[x] for x in op.operands)), last)
        return [self.arrays[x] for x in last.operands]

    def bind(self, values, arrays, place):
        for value, array in zip(values, arrays):
            self.arrays[value] = np.broadcast_to(array, type_of(value).shape)
            self.observe(value, self.arrays, place)

    def op(self, op, *operands):
        if op.name == "scf.if":
            return self.block(body_of(op, int(not operands[0])), [])
        if op.name == "scf.for":
            carried = operands[3:]
            for index in range(*map(int, operands[:3])):
                carried = self.block(body_of(op), [np.int32(index), *carried])
            return carried
        if op.name == "scf.while":
            while (passed := self.block(body_of(op), operands))[0]:
                operands = self.block(body_of(op, 1), passed[1:])
            return passed[1:]
        row = definition(op)
        return [self.tile_op(op, row, attributes_of(op), operands)] if row.has_result else []

    def tile_op(self, op, row, attributes, operands):
        result = type_of(op.result)
        match row:
            case tile.CONSTANT:
                return array_of(attributes["value"], result.element, 0)
            case tile.IOTA:
                return np.arange(result.size, dtype=np.int32)
            case tile.GET_TILE_BLOCK_ID:
                return np.int32(self.ids[attributes["axis"]])
            case tile.RESHAPE:
                return operands[0].reshape(result.shape)
            case tile.BROADCAST | tile.ASSUME:
                return operands[0]
            case tile.PERMUTE:
                return operands[0].transpose(attributes["permutation"])
            case tile.CAT:
                return np.concatenate(operands, attributes["axis"])
            case tile.EXTRACT:
                source, *indices = operands
                starts = [int(i) * n % m for i, n, m in zip(indices, result.shape, source.shape)]
                return source[tuple(slice(i, i + n) for i, n in zip(starts, result.shape))]
        return evaluate(row, attributes, list(map(type_of, op.operands)), result, operands)


def groups(array, axis, length):
    return np.moveaxis(array, axis, -1).reshape(-1, length)


def check_pattern(facts, value, array):
    element = type_of(value).element
    step, span = (4 if element is POINTER else 1), 1 << element.bits
    for axis in range(array.ndim):
        equal = groups(array, axis, facts.constancy(value)[axis])
        assert (equal == equal[:, :1]).all()
        ascending = groups(array, axis, facts.contiguity(value, step)[axis])
        assert not ((np.diff(ascending) - step) % span).any()
        if (width := facts.vector_widths(value, None, step)[axis]) > 1:
            assert not (groups(array, axis, width)[:, 0] % (width * step)).any()


def check_kernel(kernel, rng):
    facts, proved = Facts(kernel), {}
    for _ in range(3):
        number, sixteens, extent, grid = draw_inputs(rng)
        values = [4096, number, sixteens, 8192, extent]
        inputs = dict(zip((name for name, _ in kernel.signature.inputs()), values))
        inputs |= {("grid", axis): count for axis, count in enumerate(grid)}

        def observe(value, arrays, place, inputs=inputs):
            array = arrays[value].astype(np.int64).astype(object)
            array = np.asarray(array, dtype=object)
            low, high = facts.range(value)
            assert low <= array.min() and array.max() <= high
            if array.ndim:
                check_pattern(facts, value, array)
            assert not np.any(array % facts.divisor(value))
            if (expression := facts.launch_expression(value)) is not None:
                assert np.all(array == expressions.evaluate(expression, inputs.__getitem__))
            if value not in proved:
                proved[value] = claims(facts, value, arrays, place)
            assert all(np.all(holds(arrays)) for holds in proved[value])

        ids = [rng.randrange(count) for count in grid]
        arguments = [array_of(v, e, 0) for v, (_, e) in zip(values, kernel.signature.inputs())]
        Execution(ids, observe).block(kernel.body, arguments)
    return sum(map(len, proved.values()))


def claims(facts, value, arrays, place):
    """What the prover says of the value beside the latest ones in its block, as functions."""
    if type_of(value).element.bits == 1:
        return [lambda arrays: arrays[value]] if facts.proves(value, place) else []
    if type_of(value).element is not I32:
        return []
    owner = getattr(value.owner, "operands", ())
    peers = [other for other in owner if other.type == value.type]
    pairs = itertools.chain(*(((value, other), (other, value)) for other in peers))
    less = [(a, b) for a, b in pairs if facts.proves_less(a, b, place)]
    return [lambda arrays, a=a, b=b: arrays[a] < arrays[b] for a, b in less]


@pytest.mark.parametrize("scalars_only", [False, True])
def test_facts_hold_on_executed_values(scalars_only):
    proofs = 0
    with session():
        for seed in range(40):
            _module, kernel = Generator(seed, checks=scalars_only).build(20)
            proofs += check_kernel(kernel, random.Random(seed))
    assert proofs > 100
