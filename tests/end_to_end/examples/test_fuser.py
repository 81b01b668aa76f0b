import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tilery

PATH = str(Path(__file__).parents[3] / "examples" / "fuser.py")
fuser = SimpleNamespace(**runpy.run_path(PATH))


def test_the_example_runs(capsys):
    runpy.run_path(PATH, run_name="__main__")
    assert capsys.readouterr().out.endswith("matches NumPy\n")


def test_a_fused_kernel_is_right_on_a_ragged_length(backend):
    kernel = fuser.fused(lambda x, y: (2.0 - x) / 8.0 * fuser.maximum(y, 0.5) / y).kernel
    x, y = np.arange(1500, dtype=np.float32), np.linspace(0.1, 2, 1500, dtype=np.float32)
    out = np.zeros_like(x)
    backend.run(kernel, out, x, y)
    np.testing.assert_array_equal(out, (2 - x) / 8 * np.maximum(y, np.float32(0.5)) / y)


def test_the_inserted_pass_rewrites_only_division_by_a_constant():
    listing = fuser.fused(lambda x, y: x / 3.0 / y).kernel.ir("tile")
    assert (listing.count("= mulf"), listing.count("= divf")) == (1, 1)


def test_shapes_must_agree():
    with pytest.raises(ValueError, match="shapes differ"):
        fuser.fused(lambda x, y: x + y)(tilery.ones([4]), tilery.ones([5]))
