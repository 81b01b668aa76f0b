"""The CMake and Cargo examples, built as a user would, and run against the mock driver."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from support.hosts import require_rust
from support.remote_driver import RemoteDriver
from tilery.build.products import compile_project
from tilery.build.project import read_project

EXAMPLES = Path(__file__).parents[3] / "examples"
TOOLKIT = Path(sysconfig.get_path("purelib"), "nvidia", "cu13")
PRINTED = """add 3
gemm 128
attention 5
kernel `gemm_bf16`: check failed at ../yardstick.rs:65:9: precondition `dim(a, 1) == dim(b, 0)` \
does not hold (`a` has extent 256 on axis 1, `b` has extent 128 on axis 0)
"""


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """A copy with one target, in a folder whose name Make must have escaped."""
    root = tmp_path_factory.mktemp("with space")
    shutil.copy(EXAMPLES / "yardstick.rs", root)
    folder = shutil.copytree(
        EXAMPLES / "aot", root / "aot", ignore=shutil.ignore_patterns("target")
    )
    project = folder / "tilery.toml"
    project.write_text(project.read_text().replace('"sm_80", ', ""))
    return folder


def tool(example, libcuda, *command):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    environment = os.environ | {
        "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
        "CMAKE_LIBRARY_PATH": str(libcuda),
        "CMAKE_INCLUDE_PATH": str(TOOLKIT / "include"),
        "CFLAGS": "-Wall -Wextra -Werror",
        "LIBRARY_PATH": str(libcuda),
        "RUSTFLAGS": "-Dwarnings",
    }
    done = subprocess.run(command, cwd=example, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def run(example, libcuda, program):
    built = compile_project(read_project(str(example / "tilery.toml")), processes=1)
    driver = RemoteDriver(variant for (target,) in built for variant in target.variants)
    assert driver.run(example / program, libcuda) == PRINTED
    _, gemm, attention = (launch.kernel.ptx for launch in driver.launches)
    for ptx in (gemm, attention):
        assert "wgmma" in ptx and "cp.async.bulk.tensor" in ptx and "global.shared::cta" in ptx


def test_cmake(example, libcuda):
    if not shutil.which("make"):
        pytest.skip("needs make")
    tool(example, libcuda, "cmake", "-B", "out")
    assert "Generating" in tool(example, libcuda, "cmake", "--build", "out")
    run(example, libcuda, "out/demo")
    assert "Generating" not in tool(example, libcuda, "cmake", "--build", "out")
    (example / "../yardstick.rs").touch()
    assert "Generating" in tool(example, libcuda, "cmake", "--build", "out")


def test_cargo(example, libcuda):
    require_rust()
    command = ("cargo", "build", "--offline", "--target-dir", "target")
    tool(example, libcuda, *command)
    run(example, libcuda, "target/debug/demo")
    assert "Compiling" not in tool(example, libcuda, *command)
    watched = next(example.glob("target/debug/build/*/output")).read_text().splitlines()
    assert [line.partition("=")[2] for line in watched] == ["tilery.toml", "../yardstick.rs"]
