"""`ptxas` starts while the passes run, where a cubin is sure to follow."""

import os
import subprocess
from pathlib import Path

import pytest

import tilery
from tilery.compilation import cubin_will_follow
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


def test_an_error_leaves_nothing_behind(started):
    with pytest.raises(tilery.CompileError), cubin_will_follow():
        compile_add("bool")
    (process,) = started
    assert process.returncode is not None and not Path(process.args[-1]).parent.exists()
