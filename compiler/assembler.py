"""Turns PTX into a cubin with NVIDIA's `ptxas`, and reads its resource report."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tilery.dialect.contract.errors import CompileError, Diagnostic

_REPORT = re.compile(
    r"Function properties for (?P<symbol>\S+)\s+(?P<stack>\d+) bytes stack frame,"
    r" (?P<spills>\d+) bytes spill stores.*\n.*Used (?P<registers>\d+) registers"
)
_HUGE_PAGES = "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864"
"""Faulting its heap in page by page takes `ptxas` a quarter of its time on a small kernel."""


@dataclass(frozen=True)
class Usage:
    registers: int
    spill_bytes: int
    stack_bytes: int


@dataclass(frozen=True)
class Assembly:
    cubin: bytes
    log: str
    usage: dict[str, Usage]
    """By kernel symbol."""


@cache
def ptxas_path() -> str:
    from cuda.pathfinder import find_nvidia_binary_utility

    path = find_nvidia_binary_utility("ptxas")
    if path is None:
        advice = "run `pip install nvidia-cuda-nvcc`"
        raise CompileError(Diagnostic("E0801", "cannot find `ptxas`", help=advice))
    return str(path)


def assemble(ptx: str, arch: str) -> Assembly:
    with tempfile.TemporaryDirectory(prefix="tilery-") as folder:
        source, cubin = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(ptx, encoding="utf-8")
        command = [ptxas_path(), "-v", "-lineinfo", f"-arch={arch}", str(source), "-o", str(cubin)]
        environment = {"GLIBC_TUNABLES": _HUGE_PAGES, **os.environ}
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", env=environment
        )
        if done.returncode:
            lines = tuple(done.stderr.splitlines()[:10])
            raise CompileError(Diagnostic("E0802", "`ptxas` refused the kernel", notes=lines))
        usage = {
            found["symbol"]: Usage(*(int(found[key]) for key in ("registers", "spills", "stack")))
            for found in _REPORT.finditer(done.stderr)
        }
        return Assembly(cubin.read_bytes(), done.stderr, usage)
