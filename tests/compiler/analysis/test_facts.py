"""The facts that fast code depends on are found, and their near misses are not."""

import pytest
from mlir import ir

from tilery.compiler.analysis import Facts, Memory
from tilery.compiler.pass_manager import run_passes
from tilery.compiler.passes.simplify import PASSES
from tilery.dialect import (
    Parameter,
    Signature,
    TileType,
    build_kernel,
    builder,
    session,
    tile,
    type_of,
)
from tilery.dialect.builder import broadcast, i32, reshape
from tilery.dialect.contract.signature import LaunchCheck
from tilery.dialect.elements import F32, I32, I64
from tilery.dialect.traversal import find_all


def vector(name, **more):
    return Parameter(name, "tensor", "f32", (-1,), divisor=16, unit_axes=(0,), **more)


PARAMETERS = (
    Parameter("raw", "pointer", "f32", divisor=16),
    Parameter("any", "scalar", "i32"),
    Parameter("sixteens", "scalar", "i32", divisor=16),
    Parameter("word", "scalar", "u32"),
    vector("x"),
    vector("y"),
)


class Bench:
    """A kernel under construction."""

    def __init__(self, kernel, parameters):
        self.kernel = kernel
        self.__dict__.update(parameters)
        self.id = tile.GET_TILE_BLOCK_ID(axis=0)

    @property
    def facts(self):
        return Facts(self.kernel)

    def pointers(self, offsets):
        return tile.OFFSET(broadcast(self.raw, type_of(offsets).shape), offsets, scale=4)


def building(*more, checks=()):
    @pytest.fixture
    def fixture():
        with session():
            module = ir.Module.create()
            with build_kernel(module, Signature("k", PARAMETERS + more, {}, checks)) as built:
                yield Bench(*built)

    return fixture


k = building()
with_output = building(vector("z", tile=(64,)))
checked = building(
    checks=(
        LaunchCheck(("eq", ("extent", "x", 0), ("extent", "y", 0)), "", ""),
        LaunchCheck(("eq", ("rem", ("extent", "y", 0), 64), 0), "", ""),
        LaunchCheck(("le", ("extent", "y", 0), 1024), "", ""),
    )
)


def iota(size):
    return tile.IOTA(result=TileType((size,), I32))


def each(row, value, other, **attributes):
    """An op on a tile and a scalar or a number."""
    other = i32(other) if isinstance(other, int) else other
    return row(value, broadcast(other, type_of(value).shape), **attributes)


def block_of(k, size=64):
    return each(tile.ADDI, iota(size), each(tile.MULI, k.id, size))


def test_a_block_of_indices_is_contiguous_even_if_it_may_wrap(k):
    pointers = k.pointers(block_of(k))
    assert k.facts.range(block_of(k)) == I32.limits
    assert k.facts.contiguity(pointers, 4) == (64,)
    assert k.facts.vector_widths(pointers, None, 4) == (4,)


def test_descending_strided_and_shifted_indices(k):
    descending = tile.SUBI(builder.constant(63, TileType((64,), I32)), iota(64))
    assert k.facts.contiguity(k.pointers(descending), 4) == (1,)
    assert k.facts.contiguity(k.pointers(each(tile.MULI, iota(64), 2)), 4) == (1,)
    shifted = k.pointers(each(tile.ADDI, iota(64), 2))
    assert k.facts.contiguity(shifted, 4) == (64,)
    assert k.facts.vector_widths(shifted, None, 4) == (2,)


def test_an_unknown_start_may_wrap_part_way(k):
    pointers = k.pointers(each(tile.ADDI, iota(64), k.any))
    assert k.facts.contiguity(pointers, 4) == (1,)
    assert k.facts.likely_contiguity(pointers, 4) == (64,)


@pytest.mark.parametrize(
    ("predicate", "bound", "run"),
    [
        ("less_than", "sixteens", 16),
        ("greater_than_or_equal", "sixteens", 16),
        ("less_than_or_equal", "sixteens", 1),
        ("less_than", "any", 1),
    ],
)
def test_mask_is_constant_between_multiples(k, predicate, bound, run):
    mask = each(tile.CMPI, block_of(k), getattr(k, bound), predicate=predicate)
    assert k.facts.constancy(mask) == (run,)
    assert k.facts.vector_widths(k.pointers(block_of(k)), mask, 4) == (min(run, 4),)


def test_rows_and_columns(k):
    rows = broadcast(reshape(each(tile.MULI, iota(8), k.sixteens), (8, 1)), (8, 16))
    offsets = tile.ADDI(rows, broadcast(reshape(iota(16), (1, 16)), (8, 16)))
    pointers = k.pointers(tile.EXTI(offsets, result=TileType((8, 16), I64)))
    assert k.facts.vector_widths(pointers, None, 4) == (1, 4)
    assert k.facts.contiguity(tile.PERMUTE(pointers, permutation=(1, 0)), 4) == (16, 1)
    assert k.facts.contiguity(reshape(pointers, (16, 2, 4)), 4) == (1, 1, 4)


def test_division_needs_a_sign(with_output):
    k = with_output
    assert k.facts.constancy(each(tile.DIVI, block_of(k), 24)) == (8,)
    assert k.facts.contiguity(each(tile.REMI, block_of(k), 24)) == (8,)
    signed = each(tile.ADDI, iota(64), k.sixteens)
    assert k.facts.constancy(each(tile.DIVI, signed, 16)) == (1,)
    assert k.facts.constancy(each(tile.SHRI, signed, 4)) == (16,)


@pytest.mark.parametrize(("stride", "width"), [(64, 4), (2, 2), (1, 1)])
def test_pointers_carried_round_a_loop(k, stride, width):
    def advance(_, carried):
        return [each(tile.OFFSET, carried[0], stride, scale=4)]

    (pointers,) = builder.for_loop(i32(0), k.any, i32(1), [k.pointers(iota(64))], advance)
    assert k.facts.contiguity(pointers, 4) == (64,)
    assert k.facts.vector_widths(pointers, None, 4) == (width,)


def test_preconditions_are_facts(checked):
    extent = checked.x.extents[0]
    assert (checked.facts.divisor(extent), checked.facts.range(extent)) == (64, (0, 1024))


def test_grid_rule_and_packing(with_output):
    k = with_output
    first = each(tile.MULI, k.id, 64)
    assert k.facts.proves_less(first, k.z.extents[0])
    assert not k.facts.proves_less(each(tile.ADDI, first, 1), k.z.extents[0])
    assert not k.facts.proves_less(first, k.x.extents[0])
    packed, blocks = each(tile.MULI, k.id, 8), tile.GET_NUM_TILE_BLOCKS(axis=0)
    assert not k.facts.proves_less(packed, blocks)
    k.kernel.set("packed", (8, 1, 1))
    assert k.facts.proves_less(packed, blocks)
    assert not k.facts.proves_less(each(tile.ADDI, packed, 1), blocks)


def test_a_condition_holds_only_in_its_arm(k):
    places = []

    def arm():
        places.append(i32(0).owner.operation)

    builder.if_else(tile.CMPI(k.any, k.sixteens, predicate="less_than"), [], arm, arm)
    assert [k.facts.proves_less(k.any, k.sixteens, at) for at in (*places, None)] == [1, 0, 0]


def test_launch_expressions_wrap_only_where_they_can(k):
    extent, name = k.x.extents[0], ("extent", "x", 0)
    tiles = each(tile.DIVI, extent, 64, rounding="positive_inf")
    assert k.facts.launch_expression(tiles) == ("ceil_div", name, 64)
    assert k.facts.launch_expression(each(tile.MULI, extent, 3)) == ("signed", ("mul", name, 3), 32)
    assert k.facts.launch_expression(k.word) == ("signed", ("value", "word"), 32)
    assert k.facts.launch_expression(k.x.base) == ("address", "x")
    assert k.facts.launch_expression(tile.ADDI(extent, k.id)) is None


def test_aliasing(with_output):
    k = with_output
    x, y, z = k.x.view(), k.y.view(), k.z.view()
    either = tile.SELECT(tile.CMPI(k.any, k.id, predicate="equal"), k.x.base, k.z.base)
    aliases = Memory(k.kernel)
    assert not aliases.may_alias(x, z)
    assert all(aliases.may_alias(*pair) for pair in [(x, y), (k.raw, z), (either, z), (z, z)])

    zeros = builder.constant(0, TileType((64,), F32))
    tile.STORE_VIEW(z, zeros, k.id)
    assert [_is_written(k.kernel, v) for v in (x, z, k.raw)] == [False, True, True]
    tile.STORE_VIEW(y, zeros, k.id)
    assert _is_written(k.kernel, x)


def test_long_chains_need_no_recursion():
    def chain(index, carried):
        (value,) = carried
        for step in range(1500):
            value = tile.MAXI(tile.ADDI(value, index), i32(step * 16))
        tile.ASSERT(tile.CMPI(value, i32(0), predicate="greater_than_or_equal"), message="proved")
        tile.ASSERT(tile.CMPI(value, index, predicate="greater_than"), message="kept")
        return [value]

    with session():
        module = ir.Module.create()
        with build_kernel(module, Signature("k", PARAMETERS)) as (kernel, given):
            (last,) = builder.for_loop(i32(0), given["any"], i32(16), [given["sixteens"]], chain)
        assert Facts(kernel).divisor(last) == 16
        run_passes(module, PASSES)
        assert [op.attributes["message"].value for op in find_all(kernel.body, tile.ASSERT)] == [
            "kept"
        ]


def _is_written(kernel, address):
    memory = Memory(kernel)
    return memory.overlap(memory[address], memory.changed_by([kernel.op]))
