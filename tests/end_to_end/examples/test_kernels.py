"""The example kernels: right on every backend, and well compiled at their benchmark tile sizes."""

import importlib
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import tilery
from tilery.compiler import assemble

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples"
TILES = runpy.run_path(str(ROOT / "benchmarks" / "tiles.py"))

with mock.patch.object(sys, "path", [str(EXAMPLES), *sys.path]):
    CHECKS = importlib.import_module("check_all").all_checks()


@pytest.mark.parametrize("name", CHECKS)
def test_matches_numpy(backend, name, monkeypatch):
    # The same data whichever tests ran before.
    monkeypatch.setattr("checking._generator", np.random.default_rng(0))
    CHECKS[name](backend.run)


def test_first_example(capsys):
    runpy.run_path(str(EXAMPLES / "add.py"))
    assert capsys.readouterr().out.endswith("[1. 2. 3. 4.] ... 1000.0\n")


def test_a_driver_runs_on_the_default_device(capsys):
    runpy.run_path(str(EXAMPLES / "indexing.py"), run_name="__main__")
    assert capsys.readouterr().out == "embedding: matches NumPy\nhistogram: matches NumPy\n"


def test_the_dropout_reference_is_philox():
    """The answer that Random123 publishes for a zero counter and key."""
    words = sys.modules["elementwise"].philox(np.zeros(1), seed=0)
    assert words.tolist() == [[0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]]


def test_an_embedding_id_outside_the_table_is_an_error(backend):
    table, y = np.ones((4, 64), np.float32), np.zeros((2, 64), np.float32)
    embedding = tilery.load(EXAMPLES / "indexing.rs").embedding
    with pytest.raises(tilery.KernelError, match=r"indexing\.rs"):
        backend.run(embedding, y, table, np.array([1, 4], np.int32), BN=64)


def example_for(parameter):
    if parameter.kind == "scalar":
        return 4
    return tilery.spec(parameter.element, [4096 if n < 0 else n for n in parameter.shape])


GEMM, ATTENTION = TILES["GEMM"][0], TILES["ATTENTION"][0]
BENCHMARKED = [
    ("yardstick.add", {"E": "f32", "B": 1024}),
    ("yardstick.transpose", {"E": "f32", "BM": 64, "BN": 64}),
    ("yardstick.softmax", {"BM": 1, "BN": 4096}),
    ("yardstick.softmax", {"BM": 1, "BN": 32768}),
    ("yardstick.rms_norm", {"BM": 1, "BN": 4096}),
    ("yardstick.gemm", GEMM),
    ("yardstick.gemm", TILES["SMALL_GEMM"][0]),
    ("yardstick.gemm", TILES["SKINNY_GEMM"][0]),
    ("yardstick.attention", {**ATTENTION, "D": 128, "CAUSAL": False}),
    ("yardstick.attention", {**ATTENTION, "D": 128, "CAUSAL": True}),
    ("yardstick.attention", {**ATTENTION, "D": 64, "CAUSAL": True}),
    ("matmul.gemm_bias_gelu", GEMM),
    ("matmul.gemm_transposed", GEMM),
    ("matmul.gemm_batched", GEMM),
    ("matmul.gemm_fp8", TILES["FP8_GEMM"][0]),
    ("matmul.gated_mlp", TILES["GATED_MLP"][0]),
    ("attention.grouped_query", {**ATTENTION, "D": 128}),
    ("attention.sliding_window", {**ATTENTION, "D": 128}),
]


@pytest.mark.parametrize(
    ("name", "generics"),
    BENCHMARKED,
    ids=["-".join(map(str, (name, *generics.values()))) for name, generics in BENCHMARKED],
)
@pytest.mark.parametrize("round_extents", [False, True])
def test_no_spills_and_no_serialized_wgmma(name, generics, round_extents):
    file, entry = name.split(".")
    kernel = tilery.load(EXAMPLES / f"{file}.rs")[entry]
    generics = {"E": "bf16", **generics}
    # Extents that are multiples of 16, as in the benchmarks, open the TMA store.
    examples = map(example_for, kernel.instance(generics).signature.parameters)
    ptx = kernel.compile(*(examples if round_extents else ()), arch="sm_90a", **generics).ptx
    assembly = assemble(ptx, "sm_90a")
    (usage,) = assembly.usage.values()
    assert (usage.spill_bytes, usage.stack_bytes) == (0, 0)
    assert "serialized" not in assembly.log
    if generics.get("BM", 0) >= 64 and ("BK" in generics or "D" in generics):
        assert "wgmma.mma_async" in ptx


@pytest.mark.parametrize(
    ("name", "generics"), [("paged_decode", {"O": "f32", "G": 16}), ("varlen_prefill", {"BM": 64})]
)
def test_the_librarys_attention_sums_across_lanes_only_after_its_loop(name, generics):
    kernel = tilery.load(EXAMPLES / "serving.rs")[name]
    report = kernel.compile(arch="sm_90a", E="bf16", BN=64, D=64, **generics).explain()
    assert "lanes add up their sums after the loop" in str(report)
