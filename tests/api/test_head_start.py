"""`ptxas` starts while the passes run, where a cubin is sure to follow."""

import os
import subprocess
from pathlib import Path

import pytest

import tilery
from tilery.compilation import cubin_will_follow
from tilery.compiler import assembler
from tilery.compiler.assembler import ptxas_path

ADD = Path(__file__).parents[2] / "examples/add.rs"


@pytest.fixture
def started(monkeypatch):
    """Every process that starts."""
    processes, start = [], subprocess.Popen

    def record(*arguments, **keywords):
        processes.append(start(*arguments, **keywords))
        return processes[-1]

    ptxas_path()  # finding it runs other programs
    monkeypatch.setenv("TILERY_CACHE", "off")
    monkeypatch.setattr(subprocess, "Popen", record)
    return processes


def compile_add(element="f32"):
    return tilery.load(ADD).add.compile(E=element, B=64, arch="sm_80")


def test_it_makes_the_same_cubin_though_a_fork_holds_its_input(started):
    plain = compile_add()
    assert not started
    reader, writer = os.pipe()
    with cubin_will_follow():
        early = compile_add()
        assert [process.poll() for process in started] == [None]
        if not (child := os.fork()):
            os._exit(len(os.read(reader, 1)))
        cubin = early.cubin
    os.write(writer, b".")
    os.waitpid(child, 0)
    assert len(started) == 1 and cubin == plain.cubin


@pytest.mark.parametrize("has_proc", [True, False])
def test_more_ptx_and_more_errors_than_a_pipe_holds(monkeypatch, has_proc):
    if not has_proc:
        monkeypatch.setattr(assembler, "_OPEN_FILES", "/no/such/folder")
    ptx = compile_add().ptx
    assert assembler.assemble(ptx + "// padding\n" * 20_000, "sm_80").usage.keys() == {"add"}
    with pytest.raises(tilery.CompileError, match="E0802"):
        assembler.assemble(ptx.replace("\tret;", "mov.b32 %unknown, 0;\n" * 20_000), "sm_80")


def test_an_error_leaves_nothing_behind(started):
    with pytest.raises(tilery.CompileError), cubin_will_follow():
        compile_add("bool")
    (process,) = started
    assert process.returncode is not None and not Path(process.args[-1]).parent.exists()
