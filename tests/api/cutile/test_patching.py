"""`ct.launch` and its autotuner, sent through Tilery."""

import subprocess
import sys
from ctypes import c_void_p
from types import ModuleType

import numpy as np
import pytest

import tilery
from tilery.cutile import CutileKernel

ct = pytest.importorskip("cuda.tile")


@ct.kernel
def count(out, TILE: ct.Constant[int]):
    ct.store(out, (ct.bid(0),), ct.bid(0) * TILE + ct.arange(TILE, dtype=ct.int32))


def test_launches_are_redirected_until_the_outermost_block_ends(monkeypatch):
    original, out = ct.launch, np.zeros(6, np.int32)
    library = ModuleType("library")
    library.start = original
    monkeypatch.setitem(sys.modules, "library", library)
    with tilery.cutile.enabled():
        with tilery.cutile.enabled():
            ct.launch(0, (1,), count, (out, 2))
        assert out.tolist() == [0, 1, 0, 0, 0, 0]
        library.start(None, (2, 1, 1), count, (out, 4))
    assert out.tolist() == list(range(6))
    assert ct.launch is library.start is original


def test_a_grid_with_no_axes_is_one_block():
    out = np.zeros(6, np.int32)
    with tilery.cutile.enabled():
        ct.launch(0, (), count, (out, 4))
    assert out.tolist() == [0, 1, 2, 3, 0, 0]


def test_each_librarys_stream_reaches_the_launch_as_a_handle(monkeypatch):
    seen = []
    monkeypatch.setattr(CutileKernel, "__call__", lambda *_, grid, stream: seen.append(stream))
    spellings = {"cuda_stream": 5}, {"ptr": 6}, {"handle": c_void_p(7)}, {"handle": c_void_p()}
    with tilery.cutile.enabled():
        for fields in spellings:
            ct.launch(type("Stream", (), fields)(), (1,), count, ())
    assert seen == [5, 6, 7, 0]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_autotuner(device, monkeypatch):
    from cuda.tile.tune import _tune, exhaustive_search

    monkeypatch.setattr(_tune, "_MAX_REPEATS", 10)
    out = tilery.zeros([64], "i32", device)
    with tilery.cutile.enabled():
        result = exhaustive_search(
            [16, 3, 32], 0, lambda tile: (64 // tile,), count, lambda tile: (out, tile), quiet=True
        )
        ct.launch(0, (64 // result.best.config,), count, (out, result.best.config))
    assert {each.config for each in result.successes} == {16, 32}
    assert result.best.mean_us > 0
    assert out.numpy().tolist() == list(range(64))


SCRIPT = """
import multiprocessing, sys

def launcher():
    import cuda.tile as ct
    return ct.launch.__module__

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(launcher(), pool.apply(launcher), sys.argv[1:])
    sys.exit(3)
"""


def test_the_command_reaches_a_script_and_its_workers(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "tilery.cutile", "script.py", "-m"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "tilery.cutile.patching tilery.cutile.patching ['-m']\n", done.stderr
    assert done.returncode == 3
