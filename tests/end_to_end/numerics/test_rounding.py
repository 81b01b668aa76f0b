"""`Element.fit`, constant folding and the interpreter's rounding, against exact fractions."""

import math

import numpy as np
import pytest

from end_to_end.numerics import reference as ref
from tilery.compiler.interpreter import evaluate, fold
from tilery.dialect import tile
from tilery.dialect.elements import BF16, ELEMENTS, F32, F64, I32, TF32
from tilery.dialect.types import scalar
from tilery.frontend import folding

ROUNDINGS = dict(zip(ref.MODES, ("nearest_even", "zero", "positive_inf", "negative_inf")))


@pytest.mark.parametrize("name", ref.ALL_FLOATS)
@pytest.mark.parametrize("source", ["f64", "i64", "u64"])
def test_a_constant_rounds_as_a_conversion_does(source, name):
    values = ref.conversion_operands(source, 400, np.random.default_rng(0))
    found = np.array([folding.cast(number, ELEMENTS[name]) for number in values.tolist()])
    assert not ref.wrong_lanes(found, ref.converted(values, source, name), name).any()


@pytest.mark.parametrize("name", ["f16", "f8e4m3fn", "f8e5m2", "f4e2m1fn", "bf16"])
def test_the_reference_agrees_with_numpy_within_range(name):
    values = ref.conversion_operands("f32", 600, np.random.default_rng(0))
    values = values[np.abs(values) <= ref.float_format(name)[2]]
    wanted = values.astype(ref.DTYPES[name])
    assert not ref.wrong_lanes(ref.converted(values, "f32", name), wanted, name).any()


def test_an_integer_past_every_float_overflows():
    assert F32.fit(10**400) == math.inf
    assert F64.fit(-(10**400)) == -math.inf
    assert BF16.fit(2**60 + 2**52 + 1) == 2**60 + 2**53


@pytest.mark.parametrize("name", ref.FLOATS)
@pytest.mark.parametrize("mode", ref.MODES)
def test_fma_rounds_once_when_the_sum_cancels(name, mode):
    rng, kind = np.random.default_rng(0), scalar(ELEMENTS[name])
    with np.errstate(all="ignore"):
        a, b = ref.random(name, 300, rng), ref.random(name, 300, rng)
        c = (-(a * b) * rng.choice([1, 1, 2.0**-20, 2.0**-53, 2.0**24], 300)).astype(a.dtype)
        wanted = ref.correctly_rounded("fma", name, mode, a, b, c)
    found = evaluate(tile.FMA, {"rounding": ROUNDINGS[mode]}, [kind] * 3, kind, [a, b, c])
    assert not ref.wrong_lanes(found, wanted, name).any()


@pytest.mark.parametrize(("factor", "wanted"), [(1 - 2**-23, 2.0**-126), (1 - 3 * 2**-24, 0)])
def test_ftz_flushes_what_is_below_normal_at_full_precision(factor, wanted):
    types, numbers = [scalar(F32)] * 2, [2.0**-126 * (1 + 2**-23), factor]
    assert fold(tile.MULF, {"ftz": True}, types, scalar(F32), numbers) == wanted


def test_fma_does_not_round_through_a_double():
    # The true sum is just under a tie of f32, and its nearest f64 is on the tie.
    numbers = [1 + 2**-23, 1 - 2**-23, 2**24 + 2]
    assert fold(tile.FMA, {}, [scalar(F32)] * 3, scalar(F32), numbers) == 2**24 + 2


@pytest.mark.parametrize(
    ("row", "attributes", "source", "result", "numbers"),
    [
        (tile.EXP, {}, F32, F32, [1.0]),
        (tile.DIVF, {"rounding": "approx"}, F32, F32, [1.0, 3.0]),
        (tile.BITCAST, {}, I32, F32, [0x7FC00123]),
        (tile.BITCAST, {}, I32, TF32, [0x3F800001]),
    ],
)
def test_no_constant_is_folded_that_a_device_could_contradict(
    row, attributes, source, result, numbers
):
    types = [scalar(source)] * len(numbers)
    assert fold(row, attributes, types, scalar(result), numbers) is None
