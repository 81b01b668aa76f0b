"""What shows only in a process of its own: terminals, pipes, encodings and imports."""

import os
import pty
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import tilery
from tilery.cli import compile as compile_command

ADD = ["compile", str(Path(__file__).parents[3] / "examples/add.rs"), "-GE=f32", "-GB=128"]


def command(*arguments):
    return [sys.executable, "-m", "tilery", *arguments]


def on_terminal(*arguments, **environment):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **environment}
    with subprocess.Popen(command(*arguments), stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        data = b""
        with suppress(OSError):  # how Linux ends a terminal's output
            while chunk := os.read(ours, 1 << 16):
                data += chunk
    os.close(ours)
    return data.decode()


@pytest.mark.parametrize("stage", ["tile", "ptx"])
def test_colour_on_a_terminal_changes_no_text(stage):
    coloured = on_terminal(*ADD, "--emit", stage)
    plain = on_terminal(*ADD, "--emit", stage, NO_COLOR="1")
    assert coloured != plain
    assert re.sub(r"\x1b\[[\d;]*m", "", coloured) == plain


def test_binary_output_is_kept_off_a_terminal():
    assert "name a file with -o" in on_terminal(*ADD, "--emit", "cubin")


def test_a_closed_pipe_is_silent():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(command(*ADD), stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_closed_standard_streams_are_harmless(tmp_path):
    line = shlex.join(command(*ADD, "-o", str(tmp_path / "add.ptx")))
    assert subprocess.run(f"{line} <&- >&- 2>&-", shell=True).returncode == 0
    assert ".entry add" in (tmp_path / "add.ptx").read_text()


def test_diagnostics_survive_an_ascii_locale():
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    text = "größe".encode()
    done = subprocess.run(command("opt", "-"), input=text, capture_output=True, env=environment)
    assert done.returncode == 1
    assert text in done.stderr


def test_a_kernel_prints_in_an_ascii_locale():
    source = '#[cutile::entry()] fn k() { cuda_tile_print!("größe"); }'.encode()
    line, environment = command("run", "-", "--grid=1"), {**os.environ, "PYTHONIOENCODING": "ascii"}
    done = subprocess.run(
        [*line, "--device=cpu"], input=source, capture_output=True, env=environment
    )
    assert (done.returncode, done.stdout) == (0, rb"gr\xf6\xdfe")


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--version"], "mlir|lark|numpy"),
        (ADD, "ml_dtypes|cuda.bindings|numpy._core|mlir.dialects._llvm_ops_gen"),
    ],
)
def test_start_up_imports_only_what_it_needs(arguments, unwanted):
    environment = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1", "TILERY_CACHE": "off"}
    done = subprocess.run(command(*arguments), capture_output=True, text=True, env=environment)
    assert done.returncode == 0
    assert not re.findall(rf"\| +({unwanted})$", done.stderr, re.M)


def test_version(cli):
    assert cli("--version").out == f"tilery {tilery.__version__}\n"


def test_a_bug_is_reported_without_a_traceback(cli, monkeypatch):
    monkeypatch.delenv("TILERY_TRACEBACK")
    monkeypatch.setattr(compile_command, "run", lambda options: 1 // 0)
    error = cli("compile x.rs", status=1).err
    assert error.startswith("error: internal error: ZeroDivisionError")
    assert "Traceback" not in error
