"""Scalars, tiles and extents of 1 meeting in operators, calls, casts and assignments."""

import math

import numpy as np
import pytest

import tilery
from end_to_end.language.sources import entry, errors_in

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 8)).astype(np.float32)
SUMS, TOPS = X.sum(1, keepdims=True), X.max(0, keepdims=True)
CASES = {
    "select(x > 0.0, x, -1.0)": np.where(X > 0, X, -1),
    "(0.5 <= x) as f32": X >= 0.5,
    "x - reduce_sum(x, 1).unsqueeze(1)": X - SUMS,
    "column * row": SUMS * TOPS,
    "select(column > 0.0, row, x)": np.where(SUMS > 0, TOPS, X),
    "max(0.0, x) + x.min(row)": np.maximum(X, 0) + np.minimum(X, TOPS),
    "x.clamp(-0.5, 0.5).mul_add(column, 1.0)": X.clip(-0.5, 0.5) * SUMS + 1,
    "x.abs().sqrt().ln_1p().exp()": 1 + np.sqrt(abs(X)),
    "x / reduce_max(x.reshape(shape![32]), 0)": X / X.max(),
    "if reduce_sum(x.reshape(shape![32]), 0) > 100.0 { 1.0 } else { x }": X,
    "argmax(x.reshape(shape![32]), 0) as f32": X * 0 + X.argmax(),
    "reduce(x.reshape(shape![32]), 0, f32::MIN, f32::max)": X * 0 + X.max(),
    "if x[(0, 0)] > 100.0 { scalar_to_tile(1.0) } else { x }": X,
    "x * f32::sqrt(4.0) + i32::min(1, 2) as f32": X * 2 + 1,
    "(x * 10.0) as i8 as f32": np.trunc(X * 10),
    "f32::from_bits(x.to_bits() & 0x7FFFFFFF)": abs(X),
    "(x.to_bits() as u64 >> u32::BITS - 1) as f32": np.signbit(X),
    "twice(3.0) + x": X + 6,
    "{ let mut t: Tile<f32, {[4, 8]}> = 2.0; t += row; t }": np.broadcast_to(TOPS + 2, X.shape),
    "{ let (mut a, mut b) = (x, x * 2.0); (a, b) = (b, a); a - b }": X,
    "{ let mut p = [x, x]; (p[1], _) = (0.0, 1); p[0] + p[1] }": X,
    "{ let mut s = 1.0; s += reduce_max(x.reshape(shape![32]), 0); s }": X * 0 + 1 + X.max(),
    "x.powi(3) + x.powi(positions(x.shape(), 1) - 3)": X**3 + X ** (np.arange(8.0) - 3),
    "sigmoid(x) + x.silu()": (1 + X) / (1 + np.exp(-X)),
    "gelu(x)": X / 2 * (1 + np.vectorize(math.erf)(X / 2**0.5)),
    "exp_with_rounding(x, rounding::Approx)": np.exp(X),
    "insert(constant(9.0, shape![2, 2]), x, [1, program_id(1) + 2])": np.where(
        np.outer(np.arange(4) // 2 == 1, np.arange(8) // 2 == 2), 9, X
    ),
}


def test_values(backend):
    stores = (f"out.store({text}, [{k}, 0]);" for k, text in enumerate(CASES))
    kernel = tilery.loads(
        entry(
            "let x = input.load_tile(shape![4, 8], [0, 0]);"
            "let (column, row) = (reduce_sum(x, 1).unsqueeze(1), reduce_max(x, 0).unsqueeze(0));"
            "let mut out = z.partition_mut(shape![4, 8]);\n" + "\n".join(stores),
            "fn twice<S>(t: Tile<f32, S>) -> Tile<f32, S> { t + t }",
            f"z: &mut Tensor<f32, {{[{4 * len(CASES)}, 8]}}>, input: &Tensor<f32, {{[4, 8]}}>",
        )
    ).kernel
    z = np.zeros((4 * len(CASES), 8), np.float32)
    backend.run(kernel, z, X)
    for found, (text, wanted) in zip(z.reshape(-1, 4, 8), CASES.items()):
        np.testing.assert_allclose(found, wanted, rtol=2e-6, atol=1e-6, err_msg=text)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("square - reduce_sum(square, 1);", "E0201"),
        ("square + constant(0, shape![4, 2]);", "E0201"),
        ("max(square, iota(shape![4]));", "E0201"),
        ("let mut c = constant(0, shape![4, 1]); c += square;", "E0201"),
        ("if square > 0 {}", "E0201"),
        ("square as bool;", "E0204"),
        ("square.exp();", "E0204"),
        ("let (a, mut b) = (1, 2); (a, b) = (b, a);", "E0401"),
        ("let x = _;", "E0001"),
        ("square.unsqueeze(3);", "E0207"),
        ("square.squeeze(0);", "E0303"),
        ("square.unsqueeze(n);", "E0205"),
        ("let t: Tile<i32, {[3]}> = 0;", "E0302"),
        ("i32::sqrt(4);", "E0204"),
        ("sort(square, 2);", "E0207"),
        ("top_k(square, 0, 1);", "E0303"),
        ("top_k(square, 3, 1);", "E0303"),
        ("top_k(square, 8, 1);", "E0303"),
        ("square[0..2];", "E0004"),
    ],
)
def test_refused(text, code):
    (error,) = errors_in(entry("let square = constant(1i32, shape![4, 4]);\n" + text))
    assert (error.code, error.primary.span.file, error.primary.span.line) == (code, "kernel.rs", 5)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("if tile > 0 {}", "`select`"),
        ("abs(tile);", "`x.abs(..)`"),
        ("1.0f32.sigmoid();", "`sigmoid(..)`"),
        ("z.store(tile);", "`.store_at`"),
    ],
)
def test_a_likely_slip_is_told_the_way(text, advice):
    body = "let tile = constant(1i32, shape![4]);" + text
    (error,) = errors_in(entry(body, parameters="z: &mut Tensor<i32, {[-1]}>"))
    assert advice in error.help


def test_a_function_of_the_user_wins_over_the_library_and_the_builtins(backend):
    items = "fn sort(x: i32) -> i32 { x + 1 } fn erf(x: i32) -> i32 { 10 * x }"
    z = np.zeros(1, np.int32)
    backend.run(tilery.loads(entry("z.store(erf(sort(n)));", items)).kernel, z, 3)
    assert z[0] == 40
