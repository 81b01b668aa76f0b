"""Layout algebra against brute force, on seeded random layouts."""

import math
import random
from collections import Counter

import numpy as np
import pytest

from tilery.compiler.layouts import algebra, blocked, matrix, relations, shared
from tilery.compiler.layouts.matrix import Side
from tilery.compiler.target.matrix import FMA, MMA_SYNC, WGMMA
from tilery.dialect.elements import F16, I8, TF32
from tilery.dialect.types import SharedLayout, TileType


def cases(count):
    return map(random.Random, range(count))


def random_shape(rng, most_bits=10):
    bits = [0] * rng.randint(1, 3)
    for _ in range(rng.randint(0, most_bits)):
        bits[rng.randrange(len(bits))] += 1
    return tuple(1 << n for n in bits)


def random_layout(rng, size, warps=4, replicas=True):
    threads = algebra.LANE_BITS + algebra.log2(warps)
    bits = list(algebra.bits_of(size - 1))
    bits += [0] * max(threads - len(bits), rng.randint(0, 2) * replicas)
    chosen = rng.sample(bits, threads)
    return algebra.spread(size, chosen[:5], chosen[5:])


def held(layout):
    """The element in each register, indexed by warp, lane and register."""
    registers, lanes, warps = (np.array(algebra.span(bases)) for bases in layout)
    return warps[:, None, None] ^ lanes[:, None] ^ registers


def assert_covers(layout, size, warps):
    elements = held(layout)
    assert elements.shape[:2] == (warps, 32)
    assert algebra.size_of(layout) == size
    assert set(np.bincount(elements.ravel(), minlength=size)) == {elements.size // size}
    assert algebra.has_replicas(layout) == (elements.size > size)
    assert list(layout.registers) == sorted(layout.registers)


def by_thread(elements):
    return [set(thread) for thread in elements.reshape(-1, elements.shape[-1]).tolist()]


def test_the_worked_example():
    layout = algebra.spread(16 * 64, (4, 8, 16, 32, 64), (128,))
    assert held(layout)[1, 3, 5] == 397
    assert [algebra.coordinate((16, 64), axis, 397) for axis in (0, 1)] == [6, 13]


def test_a_permute_moves_no_data():
    for rng in cases(100):
        shape = random_shape(rng)
        size, order = math.prod(shape), rng.sample(range(len(shape)), len(shape))
        layout = random_layout(rng, size)
        permuted = algebra.relabel(layout, algebra.permutation_images(shape, order))
        source_of = np.arange(size).reshape(shape).transpose(order).ravel()
        assert by_thread(source_of[held(permuted)]) == by_thread(held(layout))


def test_a_broadcast_moves_no_data():
    for rng in cases(100):
        shape = random_shape(rng)
        small = tuple(rng.choice([1, extent]) for extent in shape)
        layout = random_layout(rng, math.prod(shape))
        stretched = (algebra.axis_bits(shape, k) for k, n in enumerate(small) if n == 1)
        source = algebra.without(layout, sum(map(sum, stretched)))
        source_of = np.broadcast_to(np.arange(math.prod(small)).reshape(small), shape).ravel()
        assert_covers(source, math.prod(small), 4)
        assert by_thread(source_of[held(layout)]) == by_thread(held(source))


def test_bits_can_be_brought_into_registers():
    for rng in cases(100):
        size = math.prod(random_shape(rng))
        wanted = rng.randrange(size)
        layout = algebra.in_registers(random_layout(rng, size), wanted)
        assert_covers(layout, size, 4)
        assert set(algebra.bits_of(wanted)) <= set(layout.registers)


def test_inverse():
    for rng in cases(100):
        bases = rng.sample([1 << i for i in range(8)], 8)
        for _ in range(12):
            i, j = rng.sample(range(8), 2)
            bases[i] ^= bases[j]
        layout = SharedLayout(tuple(bases))
        offsets = [algebra.offset_of(layout, index) for index in algebra.span(layout.offsets)]
        assert offsets == list(range(256))


def test_blocked_layouts_walk_memory_in_order():
    for rng in cases(200):
        shape, warps, vector = random_shape(rng, 13), rng.choice([1, 4, 8]), rng.choice([1, 4, 8])
        size, axis = math.prod(shape), rng.randrange(len(shape))
        vector = min(vector, shape[axis])
        layout = blocked.blocked(shape, axis, vector, warps)
        assert_covers(layout, size, warps)
        assert algebra.has_replicas(layout) == (size < 32 * warps)

        run = algebra.axis_bits(shape, axis)
        length = min(algebra.run_length(run, layout.registers), vector)
        assert length == max(1, min(vector, size // (32 * warps)))
        lanes = algebra.run_length(run[algebra.log2(length) :], layout.lanes)
        assert lanes * length == min(shape[axis], 32 * length)

        reduced = sum(algebra.axis_bits(shape, rng.randrange(len(shape))))
        traded = blocked.for_reduction(layout, blocked.memory_order(shape, axis), reduced, 4)
        assert_covers(traded, size, warps)
        assert sum(traded.warps) & reduced <= sum(layout.warps) & reduced


def test_a_movement_stays_within_warps_and_shuffles_if_it_must():
    plans = Counter()
    for rng in cases(300):
        size, warps = 1 << rng.randint(0, 8), rng.choice([1, 1, 2])
        source = random_layout(rng, size, warps)
        nearby = algebra.in_registers(source, rng.randrange(size))
        target = rng.choice([nearby, source, random_layout(rng, size, warps)])
        source, target = rng.sample([source, target], 2)
        if (plan := relations.movement(source, target)) is None:
            continue
        plans[plan.shuffles] += 1
        for have, need in zip(held(source), held(target)):
            assert set(need.ravel()) <= set(have.ravel())
            assert plan.shuffles or all(map(set.issubset, by_thread(need), by_thread(have)))
    assert min(plans[False], plans[True]) > 10


def worst_conflict(buffer, layout, vector, element_bytes):
    """The most words of one bank that lanes served together ask for."""
    width = max(4, vector * element_bytes)
    addresses = [algebra.offset_of(buffer, i) * element_bytes for i in algebra.span(layout.lanes)]
    words = np.array(addresses)[:, None] // width * (width // 4) + np.arange(width // 4)
    phases = words.reshape(-1, 32)
    return max(np.bincount(np.unique(phase) % 32).max() for phase in phases)


@pytest.mark.parametrize("element_bytes", [1, 2, 4, 8])
def test_conversions_have_no_bank_conflicts(element_bytes):
    for rng in cases(150):
        size = 1 << rng.randint(3, 12)
        source, target = (random_layout(rng, size) for _ in range(2))
        buffer = shared.for_conversion(source, target, element_bytes)
        assert sorted(algebra.span(buffer.offsets)) == list(range(size))
        for side in (source, target):
            common = [bit for bit in source.registers if bit in target.registers]
            vector = min(1 << len(common), 16 // element_bytes)
            assert worst_conflict(buffer, side, vector, element_bytes) == 1, (source, target)


@pytest.mark.parametrize("element_bytes", [1, 2, 4])
@pytest.mark.parametrize("width", [32, 64, 128])
def test_operand_layout_is_the_hardware_swizzle(element_bytes, width):
    shape = (64, width // element_bytes)
    buffer = shared.for_operand(shape, 1, element_bytes)
    for index in range(math.prod(shape)):
        address = index * element_bytes
        swizzled = address ^ (address >> 7) % (width // 16) << 4
        assert algebra.offset_of(buffer, index) * element_bytes == swizzled
    operand = TileType(shape, {1: I8, 2: F16, 4: TF32}[element_bytes], buffer)
    found = matrix.descriptor(operand, Side.LEFT)
    assert (found.transposed, found.swizzle, found.stride) == (False, width, 8 * width)
    # Only 16-bit operands may lie along M or N.
    assert (matrix.descriptor(operand, Side.RIGHT) is None) == (element_bytes != 2)


def test_wgmma_cannot_read_rows_with_no_swizzle():
    assert matrix.descriptor(TileType((64, 64), F16, shared.row_major(64 * 64)), Side.LEFT) is None


def test_a_part_of_a_buffer_keeps_its_elements_where_they_are():
    whole = shared.for_operand((64, 128), 1, 2)
    for rng in cases(20):
        fixed = rng.randrange(64 * 128)
        part, images = shared.without(whole, fixed), algebra.squeeze(64 * 128, fixed)
        for index in (rng.randrange(64 * 128) & ~fixed for _ in range(20)):
            inside = algebra.apply(images, index)
            assert algebra.offset_of(part, inside) == algebra.offset_of(whole, index)


def test_accumulator_fragment():
    layout = matrix.accumulator((16, 8), 1, MMA_SYNC, rows_first=False)
    for lane, elements in enumerate(held(layout)[0]):
        row, column = lane // 4, lane % 4 * 2
        assert list(elements) == [(row + i) * 8 + column + j for i in (0, 8) for j in (0, 1)]


@pytest.mark.parametrize("instruction", [FMA, MMA_SYNC, WGMMA], ids=str)
def test_each_warp_holds_the_left_rows_that_its_accumulator_needs(instruction):
    for rng in cases(60):
        least = 6 if instruction is WGMMA else 0
        rows, columns, warps = (
            1 << rng.randint(least, 7),
            1 << rng.randint(0, 7),
            rng.choice([4, 8]),
        )
        acc = matrix.accumulator((rows, columns), warps, instruction, rng.random() < 0.5)
        assert_covers(acc, rows * columns, warps)
        if instruction is not FMA:
            left = matrix.left_operand((rows, 32), 2, (rows, columns), acc)
            assert_covers(left, rows * 32, warps)
            for products, operands in zip(held(acc), held(left)):
                needed = {row * 32 + k for row in np.unique(products // columns) for k in range(32)}
                assert set(operands.ravel()) == needed
