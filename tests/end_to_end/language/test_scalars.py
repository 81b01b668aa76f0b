"""Rust's scalar operators. A folded constant and a computed value must both be the right one."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilery
from tilery.dialect.elements import ELEMENTS

MIN, MAX, NAN, INF = -(2**31), 2**31 - 1, math.nan, math.inf

# By the type of `a` and `b`: the expression, `a`, `b`, and the value as an f64.
CASES = {
    "i32": [
        ("a / b", -7, 2, -3),
        ("a % b", -7, 2, -1),
        ("a % b", 7, -2, 1),
        ("a / b", 5, 0, 0),
        ("a % b", 5, 0, 5),
        ("a / b", MIN, -1, MIN),
        ("a % b", MIN, -1, 0),
        ("a + b", MAX, 1, MIN),
        ("a * b", 65536, 65536, 0),
        ("-a", MIN, 0, MIN),
        ("!a", 5, 0, -6),
        ("a >> b", -8, 1, -4),
        ("a << b", 1, 33, 2),
        ("a << b", 1, -1, MIN),
        ("(a as u32) >> b", -8, 1, 2**31 - 4),
        ("(a as u8) << (b as i64)", 129, 9, 2),
        ("a ^ b | a & 1", 5, 3, 7),
        ("ceil_div(a, b)", MAX, 64, 33554432),
        ("ceil_div(a, b)", -7, 2, -3),
        ("a.min(b) + max(a, b)", -3, 9, 6),
        ("a.abs() + b.abs()", -3, 9, 12),
        ("a.abs()", MIN, 0, MIN),
        ("a.clamp(0, b) + b.clamp(a, 4)", -3, 9, 4),
        ("a.div_ceil(b)", 7, 2, 4),
        ("a.wrapping_add(b).wrapping_mul(2).wrapping_sub(b)", MAX, 1, -1),
        ("a as i8", 200, 0, -56),
        ("a as u64", -1, 0, 2.0**64),
        ("a as usize as i32", -5, 0, -5),
        ("a as f32", 16777217, 0, 16777216),
        ("a as f16", 65520, 0, INF),
        ("(a < b) as u8 + !(a == b) as u8", -1, 1, 2),
    ],
    "u8": [
        ("a / b", 200, 3, 66),
        ("a % b", 200, 3, 2),
        ("a >> b", 200, 1, 100),
        ("(a > b) as i32", 200, 100, 1),
        ("a - b", 1, 2, 255),
        ("max(a, b)", 200, 100, 200),
        ("a as i32", 200, 0, 200),
        ("a as i8 as i32", 200, 0, -56),
        ("!a", 1, 0, 254),
    ],
    "u64": [
        ("a / b", 2**64 - 1, 2**32, 2**32 - 1),
        ("a as f32", 2**60 + 2**36 + 1, 0, 2**60 + 2**37),
        ("ceil_div(a, b)", 2**63 + 1, 2**62, 3),
    ],
    "f32": [
        ("a % b", -5.0, 3.0, -2.0),
        ("a % b", 1.0, 0.0, NAN),
        ("a / b", -1.0, 0.0, -INF),
        ("a / b", 0.0, 0.0, NAN),
        ("a + b", 16777216.0, 1.0, 16777216.0),
        ("a * b", 1e30, 1e30, INF),
        ("tile_to_scalar(ceil(scalar_to_tile(a)))", 8388608.5, 0.0, 8388608.0),
        ("(a != b) as i32", NAN, NAN, 1),
        ("(a == b || a < b || a >= b) as i32", NAN, 1.0, 0),
        ("max(a, b) + max(b, a)", NAN, 1.0, 2.0),
        ("1.0 / max(a, b) + 1.0 / -min(a, b)", -0.0, 0.0, INF),
        ("1.0 / a.abs() + b.abs()", -0.0, -2.0, INF),
        ("a.clamp(0.0, b)", NAN, 1.0, NAN),
        ("a.clamp(0.0, b)", 3.0, 1.5, 1.5),
        ("a.is_nan() as i32 - b.is_nan() as i32", NAN, INF, 1),
        ("a.sqrt() + b.recip()", 2.25, 4.0, 1.75),
        ("a.floor() * 10.0 + b.ceil()", -1.5, 2.25, -17.0),
        ("a.mul_add(a, b)", 1 + 2**-12, -1 - 2**-11, 2**-24),
        ("a as i32", -2.9, 0.0, -2),
        ("a as i32", 3e9, 0.0, MAX),
        ("a as u8", -1.0, 0.0, 0),
        ("a as u8", INF, 0.0, 255),
        ("a as i64", NAN, 0.0, 0),
        ("a as bf16", 257.0, 0.0, 256.0),
        ("a as f8e4m3fn", 1000.0, 0.0, 448.0),
    ],
}


def spell(value, kind):
    if isinstance(value, float) and not math.isfinite(value):
        return f"{kind}::{'NAN' if math.isnan(value) else 'INFINITY'}"
    return f"{value!r}{kind}"


@pytest.mark.parametrize("folded", [True, False])
@pytest.mark.parametrize("kind", CASES)
def test_operators(backend, kind, folded):
    cases, lines = CASES[kind], []
    for k, (expression, *operands, _) in enumerate(cases):
        for j, (name, value) in enumerate(zip("ab", operands)):
            loaded = f"tile_to_scalar(x.load_tile(shape![1], [{2 * k + j}]).reshape(shape![]))"
            lines.append(f"let {name} = {spell(value, kind) if folded else loaded};")
        lines.append(f"out.store(constant(({expression}) as f64, shape![1]), [{k}]);")
    kernel = tilery.loads(f"""
        #[cutile::entry]
        fn compute(z: &mut Tensor<f64, {{[{len(cases)}]}}>, x: &Tensor<{kind}, {{[-1]}}>) {{
            let mut out = z.partition_mut(shape![1]);
            {" ".join(lines)}
        }}""").compute
    z = np.zeros(len(cases))
    backend.run(kernel, z, np.array([case[1:3] for case in cases], ELEMENTS[kind].numpy).ravel())
    assert_array_equal(z, [case[3] for case in cases])


def test_functions_as_methods(backend):
    methods = {name: getattr(math, name) for name in ("exp", "exp2", "log2", "sin", "cos", "tan")}
    methods |= {"ln": math.log, "sinh": math.sinh, "cosh": math.cosh, "tanh": math.tanh}
    expected = {f"x.{name}()": function(0.7) for name, function in methods.items()}
    expected |= {"x.powf(2.5)": 0.7**2.5, "x.atan2(2.5)": math.atan2(0.7, 2.5)}
    stores = (f"out.store(constant({call}, shape![1]), [{k}]);" for k, call in enumerate(expected))
    kernel = tilery.loads(f"""
        #[cutile::entry]
        fn compute(z: &mut Tensor<f32, {{[{len(expected)}]}}>, x: f32) {{
            let mut out = z.partition_mut(shape![1]);
            {" ".join(stores)}
        }}""").compute
    z = np.zeros(len(expected), np.float32)
    backend.run(kernel, z, 0.7)
    np.testing.assert_allclose(z, list(expected.values()), rtol=1e-6)


@pytest.mark.parametrize(
    ("literal", "expected"),
    [
        # Just past a tie, but by too little for a double to tell.
        ("1.00000005960464477539062500001f32", 1 + 2**-23),
        ("1.000000059604644775390625f32", 1.0),
        ("1_0.5e-1", 1.05),
        ("0xFF_u8", 255),
        ("0b101 + 0o17 + 007", 27),
        ("-128i8", -128),
        ("f16::MAX", 65504),
        ("std::f64::consts::PI", math.pi),
    ],
)
def test_literals(literal, expected):
    body = f"z.store(constant(({literal}) as f64, z.shape()));"
    z = np.zeros(1)
    tilery.loads(f"#[cutile::entry] fn k(z: &mut Tensor<f64, {{[1]}}>) {{ {body} }}").k(z).sync()
    assert z[0] == expected
