"""The largest error of each approximated op, against its `f64` form on the same device, rounded.

The first operand takes every value of its type; `pytest -s` shows what was found.
"""

import numpy as np
import pytest

import tilery
from end_to_end.numerics import reference as ref
from end_to_end.numerics.table import ULPS
from support import Gpu

LANES = 1024
# The second operand `y` is scrambled bits, `w` a moderate exponent, and `d` one divisor for all.
EXPRESSIONS = {
    **{
        op: f"{op}(x)" for op in ("exp", "log", "log2", "tanh", "sin", "cos", "tan", "sinh", "cosh")
    },
    **{op: f"{op}(x)" for op in ("log1p", "erf", "erfc")},
    "exp2": "exp2(x, ftz::Disabled)",
    "rsqrt": "rsqrt(x, ftz::Disabled)",
    "sqrt": "sqrt(x, rounding::Approx, ftz::Disabled)",
    "divf": "true_div(x, y)",
    "pow": "pow(x, w)",
    "atan2": "atan2(x, y)",
    "shared divisor": "x / d.broadcast(shape)",
}

SOURCE = """
fn compute<E: ElementType>(x: Tile<E, SHAPE>, y: Tile<E, SHAPE>, w: Tile<E, SHAPE>, d: E) -> Tile<E, SHAPE> {
    let shape = x.shape();
    EXPRESSION
}

fn clipped(x: Tile<f64, SHAPE>) -> Tile<f64, SHAPE> {
    min_tile(max_tile(x, constant(-LARGEST, x.shape())), constant(LARGEST, x.shape()))
}

fn from_bits(bits: Tile<u32, SHAPE>) -> Tile<NAME, SHAPE> {
    let narrow: Tile<BITS, SHAPE> = convert_tile(bits);
    bitcast(narrow)
}

#[cutile::entry]
fn errors(worst: &mut Tensor<f64, SHAPE>, steps: i32) {
    let lanes: Tile<u32, SHAPE> = iota(const_shape![LANES]);
    let mut most: Tile<f64, SHAPE> = constant(0.0, lanes.shape());
    for step in 0..steps {
        let round = (get_tile_block_id().0 * steps + step) as u32;
        let bits = lanes + round * LANES;
        let scrambled = (bits ^ (bits >> 15)) * 2654435761;
        let (x, y) = (from_bits(bits), from_bits(scrambled));
        let spread: Tile<f32, SHAPE> = convert_tile(scrambled);
        let w: Tile<NAME, SHAPE> = convert_tile(spread * 2.0e-9 - 4.0);
        let d = ((round * 2654435761) as f32 * 1.0e-7) as NAME;
        let found: Tile<f64, SHAPE> = convert_tile(compute(x, y, w, d));
        let wanted: Tile<f64, SHAPE> =
            compute(convert_tile(x), convert_tile(y), convert_tile(w), d as f64);

        let fields: Tile<u64, SHAPE> = bitcast(clipped(wanted));
        let power: Tile<f64, SHAPE> = bitcast(fields & 0x7FF0000000000000);
        let ulp = max_tile(power, constant(TINY, lanes.shape())) * EPSILON;
        let nearest: Tile<NAME, SHAPE> = convert_tile(wanted);
        let error = absf(clipped(found) - clipped(convert_tile(nearest))) / ulp;
        let differs = ne_tile(found, found) ^ ne_tile(wanted, wanted);
        most = max_tile(most, select(differs, constant(f64::INFINITY, lanes.shape()), error));
    }
    worst.store(most);
}
"""  # noqa: E501


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("op", EXPRESSIONS)
def test_every_operand(op, name):
    mantissa, least, largest = ref.float_format(name)
    fields = {
        "EXPRESSION": EXPRESSIONS[op],
        "SHAPE": "{ [LANES] }",
        "LANES": LANES,
        "NAME": name,
        "BITS": f"u{ref.width(name)}",
        "LARGEST": largest,
        "TINY": 2.0**least,
        "EPSILON": 2.0**-mantissa,
    }
    source = SOURCE
    for field, value in fields.items():
        source = source.replace(field, str(value))
    worst = np.zeros(4096 * LANES)
    Gpu().run(tilery.loads(source).errors, worst, 2**32 // len(worst))
    print(f"{op} {name}: {worst.max():.2f} ulp")
    assert worst.max() <= (ULPS[op][name == "f32"] if op in ULPS else 0)
