"""Matrix loops with random ways out make the same trips once they are raised to `for`."""

import itertools
import random

import numpy as np
import pytest
from fuzz.comparison import Oracle

import tilery

SOURCE = """
#[cutile::entry()]
fn k(z: &mut Tensor<f32, {[1, 1]}>, x: &Tensor<f32, {[-1, -1]}>, n: i32, m: i32) {
    let one = constant(1.0f32, shape![1, 1]);
    let mut total = constant(0.0f32, shape![1, 1]);
    let (mut k, mut j) = (0, 1);
    LOOP
    z.store(total + (k * 1000 + j * 100000) as f32);
}
"""
MULTIPLY = "total = mma(x.load_tile(shape![1, 1], [0, j]), one, total);"
HEADS = ["while k < n", "while k < n", "while k < n && j < m", "for _ in 0..n"]
ON_LEAVING = ["", "k += 1;", "k += 3;", "k = -1;", "j += 1;", "total = total + one;"]


def random_loop(seed):
    rng = random.Random(seed)
    body = [MULTIPLY, rng.choice(["k += 1;", "k += 2;"]), rng.choice(["j += 2;", "j += m;"])]
    for _ in range(rng.choice([0, 1, 1, 2])):
        condition = rng.choice(["k >= m", "k == m", "j > m", "m > 2"])
        body.append(f"if {condition} {{ {rng.choice(ON_LEAVING)} break; }}")
    rng.shuffle(body)
    return f"{rng.choice(HEADS)} {{ {' '.join(body)} }}"


MOVING_THE_COUNTER = [
    f"while k < n {{ k += 1; j += 2; if k == m {{ {change} break; }} {MULTIPLY} }}"
    for change in ON_LEAVING
]


@pytest.mark.parametrize("loop", [*MOVING_THE_COUNTER, *map(random_loop, range(20))])
def test_the_trips_stay_the_same(loop):
    kernel = tilery.loads(SOURCE.replace("LOOP", loop)).k
    x = 2 ** np.arange(12, dtype=np.float32)[None]
    for n, m in itertools.product((0, 5), (0, 3)):
        expected, found = np.zeros((2, 1, 1), np.float32)
        Oracle().run(kernel, expected, x, n, m, arch="sm_80")
        kernel(found, x, n, m)
        assert found == expected, (n, m)
