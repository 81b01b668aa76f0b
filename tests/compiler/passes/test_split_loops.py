"""However a condition follows the index, the loop is split, and the same trips take the branch."""

import numpy as np
import pytest

import tilery
from tilery.compiler import notes
from tilery.compiler.interpreter import Interpreter
from tilery.compiler.passes.schedule.split_loops import split_loops
from tilery.dialect import session
from tilery.dialect.kernel import kernels_in
from tilery.runtime.binding import Bound

SOURCE = """
#[cutile::entry()]
fn k(z: &mut Tensor<f32, {[1, 1]}>, start: i32, stop: i32, step: i32, m: i32) {
    let one = constant(1.0f32, shape![1, 1]);
    let mut total = constant(0.0f32, shape![1, 1]);
    for j in RANGE {
        total = mma(one, one, total);
        if CONDITION { total = total * 3.0; }
    }
    z.store(total);
}
"""
RANGES = ["start..stop", "(start..stop).step_by(3)", "(start..stop).step_by(step as usize)"]
TOP = 2**31 - 1
BOUNDS = [(0, 9, 2), (-4, 7, 3), (5, 2, 1), (TOP - 7, TOP, 4), (2**30 - 3, 2**30 + 4, 2)]


@pytest.mark.parametrize(
    ("span", "condition"),
    [
        *((span, condition) for span in RANGES for condition in ("j >= m", "j < m")),
        *(("max(start, 0)..stop", each) for each in ("j * 2 > m", "(j << 1) > m", "-j <= m")),
        *(
            ("max(start, 0)..stop", each)
            for each in ("j / 4 >= m", "m > (j >> 1)", "3 - j / 2 < m")
        ),
    ],
)
def test_a_split_loop_takes_the_same_branches(span, condition):
    kernel = tilery.loads(SOURCE.replace("RANGE", span).replace("CONDITION", condition)).k
    z = np.zeros((1, 1), np.float32)
    with session(), notes.collecting() as recorded:
        (function,) = kernels_in(module := kernel.job(z, 3, 3, 3, 3, arch="sm_80").module("tile"))
        whole = Interpreter(function)
        split_loops(function)
        signature, split = function.signature, Interpreter(function)
        assert module.operation.verify() and "split" in [note.topic for note in recorded]
    for start, stop, step in BOUNDS:
        for m in (-TOP - 1, -3, 0, 1, 4, 5, start + 3, start // 2 + 1, start // 4, TOP):
            bound = Bound(signature, kernel.dispatcher.parse((z, start, stop, step, m), {}))
            results = []
            for program in (whole, split):
                program.run(bound.values, bound.grid, bound.regions)
                results.append(z.item())
            assert results[0] == results[1], (start, stop, step, m)
