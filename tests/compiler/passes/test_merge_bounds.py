"""Masks choose the same elements once the limits on an index are merged."""

import random

import numpy as np
import pytest

import tilery

SOURCE = """
#[cutile::entry]
fn choose(z: &mut Tensor<i32, {{ [16, 16] }}>, x: &Tensor<i32, {{ [-1] }}>, any: i32) {{
    let steps: Tile<i32, {{ [16] }}> = iota(const_shape![16]);
    let (rows, columns) = (steps.reshape(const_shape![16, 1]), steps.reshape(const_shape![1, 16]));
    let loaded = x.load_tile(const_shape![16], [0]).reshape(const_shape![16, 1]);
    let (length, number) = (x.shape()[0] - 4, rows * 16 + columns + 1);
    z.store({});
}}"""
LIMITS = ("rows", "(rows - 5)", "length", "any", "loaded", "3", "2147483647")
LEAST, MOST = np.iinfo(np.int32).min, np.iinfo(np.int32).max


def random_mask(draw, index):
    def comparison():
        sides = draw.sample([index, draw.choice(LIMITS)], 2)
        return f"({sides[0]} {draw.choice(['<', '<=', '>', '>=', '!='])} {sides[1]})"

    return " & ".join(
        [f"({index} <= rows + 9)", *(comparison() for _ in range(draw.randint(1, 3)))]
    )


@pytest.mark.parametrize("seed", range(3))
def test_random_masks(backend, seed):
    draw = random.Random(seed)
    masks = [random_mask(draw, f"(columns + {i})") for i in range(12)]
    total = " + ".join(f"select({mask}, number, 0) * {1 << i}" for i, mask in enumerate(masks))
    kernel = tilery.loads(SOURCE.format(total)).choose
    assert kernel.job().text("tile").count("mini") >= 2

    x = np.array([LEAST, MOST, *range(-1, 13)], np.int32)
    rows, columns = np.ogrid[:16, :16]
    for number in (LEAST, 7, MOST):
        names = {
            "rows": rows,
            "columns": columns,
            "loaded": x[:, None],
            "length": 12,
            "any": number,
        }
        bits = sum(eval(mask, names) << i for i, mask in enumerate(masks))
        z = np.zeros((16, 16), np.int32)
        backend.run(kernel, z, x, number)
        np.testing.assert_array_equal(z, bits * (rows * 16 + columns + 1))
