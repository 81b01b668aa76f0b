"""Commands take IR as they take source, and load a user's passes and ops."""

import re
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest

LLC = files("llvm") / "bin" / "llc"
ADD = "compile examples/add.rs -G E=f32 -G B=8"
VALUES = "z=zeros:4 x=arange:4 y=arange:4"
PLUGIN = """
from mlir import ir
from tilery import compiler
from tilery.dialect import tile, traversal

def rewrite(kernel):
    for op in traversal.find_all(kernel.body, tile.ADDF):
        with ir.InsertionPoint(op), op.location:
            op.result.replace_all_uses_with(tile.MULF(*op.operands))
        op.erase()

products = compiler.kernel_pass("products", "tile", rewrite)
"""


@pytest.mark.parametrize("form", ["", "--generic"])
def test_edited_ir_runs(cli, form):
    edited = cli(f"{ADD} --emit tile {form}").out.replace("addf", "mulf")
    Path("k.txt").write_text("\ufeff" + edited, newline="\r\n")
    assert "[0. 1. 4. 9.]" in cli(f"run k.txt {VALUES} --device cpu").out
    assert "ok" in cli("check k.txt").out


@pytest.mark.parametrize("stage", ["tile", "block", "nvvm"])
def test_explain_takes_ir_for_its_own_target(cli, stage):
    text = cli(f"{ADD} --emit {stage} --arch sm_86").out
    assert "add<E = f32, B = 8> for sm_86" in cli("explain -", stdin=text).out


@pytest.mark.parametrize("form", ["", "--generic"])
@pytest.mark.parametrize("command", ["opt", "explain"])
def test_an_error_points_into_the_edited_file(cli, form, command):
    edited = cli(f"{ADD} --emit tile {form}").out.replace("addf", "addi")
    Path("k.mlir").write_text(edited)
    number, line = next(pair for pair in enumerate(edited.split("\n"), 1) if "addi" in pair[1])
    report = cli(f"{command} k.mlir", status=1).err
    assert f"--> k.mlir:{number}:" in report
    assert line[:60] in report


def test_one_kernel_of_several_under_a_new_name(cli):
    text = "kernel @a {\n}\nkernel @b {\n}\n"
    ptx = cli("compile - -k b --name c", stdin=text).out
    assert re.findall(r"\.entry (\w+)", ptx) == ["c"]
    assert "own assumptions" in cli("compile - --strided", stdin=text, status=2).err


@pytest.mark.skipif(not LLC.is_file(), reason="this LLVM has no llc")
def test_llvm_ir_is_what_llvm_reads(cli):
    text = cli(f"{ADD} --emit llvm-ir").out
    llc = [str(LLC), "-mcpu=sm_90a", "-mattr=+ptx80"]
    assert ".entry add" in subprocess.run(llc, input=text, capture_output=True, text=True).stdout
    assert cli("opt - --emit llvm-ir", stdin=cli(f"{ADD} --emit llvm --generic").out).out == text


def test_loaded_passes_join_the_pipeline(cli):
    Path("mine.py").write_text(PLUGIN)
    text = cli(f"{ADD} --emit tile").out
    assert "tile   products" in cli("opt --list-passes --load mine.py").out
    assert "= mulf" in cli("opt - --load mine.py --passes products", stdin=text).out
    assert "mul.rn.f32" in cli("opt - --load mine.py", stdin=text).out
    assert "mul.rn.f32" in cli(f"{ADD} --load mine.py").out
    assert "[0. 1. 4. 9.]" in cli(f"run - {VALUES} --device cpu --load mine.py", stdin=text).out


def test_a_fault_in_a_loaded_pass_is_its_own(cli):
    Path("mine.py").write_text(PLUGIN.replace("op.erase()", "op.erased()"))
    report = cli(f"{ADD} --load mine.py", status=1).err
    assert "pass `products` failed" in report and "op.erased()" in report


def test_loaded_ops_can_be_checked_and_run(cli):
    definition = 'define_op("flip", ["f32"], "f32", ptx="neg.f32 $0, $1;", numpy=lambda x: -x)'
    Path("ops.py").write_text(f"from tilery import define_op\n{definition}\n")
    Path("k.rs").write_text(
        "#[cutile::entry()] fn k(z: &mut Tensor<f32, {[2]}>) { z.store(flip(z.load())); }"
    )
    # In processes of their own, since a definition outlasts the command.
    for line, shown in (("check", "ok"), ("run --device cpu", "[-1. -1.]")):
        command = f"{line} k.rs {'z=ones:2' * line.startswith('run')} --load ops.py".split()
        done = subprocess.run([sys.executable, "-m", "tilery", *command], capture_output=True)
        assert shown in done.stdout.decode(), done.stderr


@pytest.mark.parametrize("output", ["ptx", "cubin"])
def test_resumed_code_differs_only_in_its_line_table(cli, output):
    flags = f"--emit {output} --no-line-info -o"
    cli(f"{ADD} {flags} direct")
    cli(f"opt - {flags} resumed", stdin=cli(f"{ADD} --emit block").out)
    assert Path("resumed").read_bytes() == Path("direct").read_bytes()


def test_a_file_that_gives_nothing_is_an_error(cli):
    Path("empty.py").write_text("def rewrite(kernel): pass\n")
    Path("broken.py").write_text("\n1 / 0\n")
    assert "defines no pass" in cli("opt --list-passes --load empty.py", status=2).err
    assert 'broken.py", line 2' in cli("opt --list-passes --load broken.py", status=1).err
    assert "missing.py" in cli("opt --list-passes --load missing.py", status=1).err


def test_a_pass_says_what_must_come_before_it(cli):
    assert re.search(r"insert-barriers +needs assign-layouts", cli("opt --list-passes").out)
    text = cli(f"{ADD} --emit tile").out
    advice = cli("opt - --passes lower-to-nvvm", stdin=text, status=2).err
    assert "must come after `choose-warps`" in advice
    assert "gpu.module" in cli(f"opt - {advice.partition('try ')[2]}", stdin=text).out
