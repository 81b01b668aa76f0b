"""Splitting attention's loop and sinking its sum keep its results."""

from pathlib import Path

import numpy as np
import pytest

import tilery
from tilery.compiler.interpreter import Interpreter
from tilery.compiler.passes.schedule.sink_reductions import sink_reductions
from tilery.compiler.passes.schedule.split_loops import split_loops
from tilery.dialect import session, verify
from tilery.dialect.kernel import kernels_in
from tilery.dialect.traversal import walk

yardstick = tilery.load(Path(__file__).parents[3] / "examples" / "yardstick.rs")


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("length", [5, 32, 75])
def test_attention(causal, length):
    rng = np.random.default_rng(length)
    arrays = [rng.standard_normal((2, length, 16), np.float32) for _ in range(4)]
    arguments, generics = (*arrays, 0.25), {"BM": 32, "BN": 16, "CAUSAL": causal}
    yardstick.attention(*arguments, **generics)
    expected, arrays[0][...] = arrays[0].copy(), 0

    compiled = yardstick.attention.compile(*arguments, **generics)
    with session():
        module = compiled.job.module("tile")
        (kernel,) = kernels_in(module)
        sink_reductions(kernel)
        split_loops(kernel)
        verify(module)
        structure = [op for op in walk(kernel.body) if op.name in ("scf.for", "scf.if")]
        assert [op.name for op in structure] == ["scf.for", "scf.for"]
        assert "tensor<32x4xf32>" in [str(result.type) for result in structure[0].results]
        interpreter = Interpreter(kernel)
    bound = compiled.check(*arguments)
    interpreter.run(bound.values, bound.grid, bound.regions)
    np.testing.assert_allclose(arrays[0], expected, rtol=1e-5, atol=1e-6)
