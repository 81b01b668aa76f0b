"""A user's pass reaches every way of compiling, and runs or is an error."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from mlir import ir

import tilery
from tilery import compiler, dialect
from tilery.dialect import tile
from tilery.dialect.parsing import parse_module
from tilery.dialect.traversal import find_all

ADD = """
#[cutile::entry()]
fn add<const B: i32>(z: &mut Tensor<f32, {[B]}>, x: &Tensor<f32, {[-1]}>, y: &Tensor<f32, {[-1]}>) {
    z.store(load_tile_like(x, z) + load_tile_like(y, z));
}
"""


def sums_become(row, stage="tile"):
    def rewrite(kernel):
        for op in find_all(kernel.body, tile.ADDF):
            with ir.InsertionPoint(op), op.location:
                op.result.replace_all_uses_with(row(*op.operands))
            op.erase()

    return compiler.kernel_pass("rewrite-sums", stage, rewrite)


@pytest.fixture
def add():
    return tilery.loads(ADD).add


def result_of(kernel, run=lambda kernel, *args, **more: kernel(*args, **more).sync(), **generics):
    z, x, y = (np.full(64, number, np.float32) for number in (0, 5, 3))
    run(kernel, z, x, y, **generics)
    (value,) = set(z.tolist())
    return value


def test_each_pass_gets_its_own_code_whatever_its_name(add, backend):
    assert result_of(add, backend.run, B=32) == 8
    for row, expected in ((tile.MULF, 15), (tile.SUBF, 2)):
        changed = add.with_options(passes=[sums_become(row)])
        assert result_of(changed, backend.run, B=32) == expected
    assert result_of(add, backend.run, B=32) == 8


def test_a_pipeline_edited_for_one_target_serves_another(add):
    passes = compiler.pipeline("sm_90a")
    passes.insert(1, sums_become(tile.MULF))
    compiled = add.compile(B=32, arch="sm_80", passes=passes)
    assert ".target sm_80" in compiled.ptx and "mul.rn.f32" in compiled.ptx
    assert "= mulf" in compiled.ir("block")


def test_a_standard_pass_may_be_replaced_under_its_own_name(add):
    mine = replace(sums_become(tile.SUBF), name="cse")
    passes = [mine if step.name == "cse" else step for step in compiler.pipeline("sm_90a")]
    assert result_of(add.compile(B=32, passes=passes)) == 2


def test_it_runs_on_ir_that_has_completed_its_stage(add):
    text = add.compile(B=32).ir("tile")
    assert result_of(tilery.compile_ir(text, passes=[sums_become(tile.MULF)])) == 15


def test_it_runs_once_when_a_module_is_lowered_in_steps(add):
    calls = []
    passes = [compiler.Pass("count", "tile", calls.append)]
    with dialect.session():
        module = parse_module(add.compile(B=32).ir("tile"))
        for stage in ("tile", "block"):
            compiler.lower(module, "sm_80", stage, passes=passes)
        tilery.compile_ir(module, passes=passes)
    assert len(calls) == 1


@pytest.mark.parametrize("stage", ["tile", "block"])
def test_its_effect_outlives_the_process(add, simulator, tmp_path, stage):
    compiled = add.compile(B=32, arch="sm_90a", passes=[sums_become(tile.MULF, stage)])
    compiled.save(tmp_path / "k.bundle")
    loaded = tilery.load_compiled(tmp_path / "k.bundle")
    assert "= mulf" in loaded.ir("block")
    assert "mul.rn.f32" in pickle.loads(pickle.dumps(compiled.job)).code().ptx
    assert result_of(loaded, simulator.run) == 15


def test_where_it_cannot_run_is_an_error(add):
    early, late = sums_become(tile.MULF), sums_become(tile.MULF, "block")
    with pytest.raises(tilery.CompileError, match="has completed the block stage"):
        tilery.compile_ir(add.compile(B=32).ir("block"), passes=[early])
    with pytest.raises(tilery.LaunchError, match=r"`rewrite-sums`.*only for a GPU"):
        result_of(add.with_options(passes=[late]), B=32)
    with pytest.raises(tilery.CompileError, match="finds no kernel"):
        add.compile(B=32, passes=[sums_become(tile.MULF, "nvvm")])
    with pytest.raises(ValueError, match="stage"):
        sums_become(tile.MULF, "blocks")
    with pytest.raises(ValueError, match=r"compiler\.Pass"):
        add.with_options(passes=[print])
    with dialect.session():
        module = add.job(B=32).module(None)
        compiler.lower(module, "sm_90a", "tile", passes=[late])
        with pytest.raises(tilery.CompileError, match="has not run"):
            tilery.compile_ir(module)


def test_a_pipeline_that_lacks_a_pass_says_which(add):
    passes = [step for step in compiler.pipeline("sm_90a") if step.name != "choose-warps"]
    with pytest.raises(tilery.CompileError, match="needs `choose-warps`"):
        add.compile(B=32, passes=passes)


def test_invalid_ir_is_blamed_on_the_pass(add):
    def spoil(kernel):
        find_all(kernel.body, tile.ADDF)[0].attributes["rounding"] = ir.StringAttr.get("up")

    with pytest.raises(tilery.CompileError, match=r"(?s)z\.store.*pass `spoil` left"):
        add.compile(B=32, passes=[compiler.kernel_pass("spoil", "tile", spoil)])


def test_compile_ir_takes_options_and_can_be_tuned(add):
    text = add.compile(B=1024).ir("tile")
    assert tilery.compile_ir(text, warps=2).manifest["threads"] == 64
    for row, expected in ((tile.MULF, 15), (tile.SUBF, 2)):
        tuned = tilery.autotune(tilery.compile_ir(text, passes=[sums_become(row)]), warps=[1, 2])
        assert result_of(tuned) == expected
        assert [setting for setting, _ in tuned.timings] == [{"warps": 1}, {"warps": 2}]
    with pytest.raises(tilery.CompileError, match="options cannot change"):
        tilery.compile_ir(add.compile(B=32).ir("block"), warps=2)
