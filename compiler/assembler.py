"""Turns PTX into a cubin with NVIDIA's `ptxas`, and reads its resource report."""

import errno
import os
import re
import signal
import struct
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tilery.compiler.target import BARE
from tilery.dialect.contract.errors import CompileError, Diagnostic, FileError, TileryError

_REPORT = re.compile(
    r"Function properties for (?P<symbol>\S+)\s+(?P<stack>\d+) bytes stack frame,"
    r" (?P<spills>\d+) bytes spill stores.*\n.*Used (?P<registers>\d+) registers"
)
_HUGE_PAGES = "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864"
"""Faulting its heap in page by page takes `ptxas` a quarter of its time on a small kernel."""
_ELF_TABLES = struct.Struct("<32xQQ6x4H")
_PROBE_BYTES = 1 << 16
"""More than a block of any common file system, so that writing it needs new room."""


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
    """Raises `CompileError` if the PTX is at fault, and `FileError` if the machine is."""
    program, arch = ptxas_path(), arch.removesuffix(BARE)
    try:
        with tempfile.TemporaryDirectory(prefix="tilery-") as folder:
            done, cubin = _run(program, ptx, arch, Path(folder))
    except OSError as error:
        if error.filename == program:
            raise FileError(error.errno, f"cannot be run: {error.strerror}", program) from None
        problem = f"{error.strerror}; `ptxas` needs room in the temporary folder, or set TMPDIR"
        raise FileError(error.errno, problem, tempfile.tempdir or "TMPDIR") from None
    if done.returncode < 0:
        raise TileryError(f"`ptxas` was stopped: {signal.strsignal(-done.returncode)}")
    if done.returncode:
        lines = tuple(done.stderr.splitlines()[:10])
        raise CompileError(Diagnostic("E0802", "`ptxas` refused the kernel", notes=lines))
    usage = {
        found["symbol"]: Usage(*(int(found[key]) for key in ("registers", "spills", "stack")))
        for found in _REPORT.finditer(done.stderr)
    }
    return Assembly(cubin, done.stderr, usage)


def _run(
    program: str, ptx: str, arch: str, folder: Path
) -> tuple[subprocess.CompletedProcess[str], bytes]:
    source, output = folder / "kernel.ptx", folder / "kernel.cubin"
    source.write_text(ptx, encoding="utf-8")
    line_info = ["-lineinfo"] if "\n\t.loc\t" in ptx else []
    command = [program, "-v", *line_info, f"-arch={arch}", str(source), "-o", str(output)]
    environment = {"GLIBC_TUNABLES": _HUGE_PAGES, **os.environ}
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", env=environment
    )
    cubin = b"" if done.returncode else output.read_bytes()
    if not _is_whole(cubin):
        # `ptxas` does not say why a write failed, if it notices at all. Writing on after it does.
        with open(output, "ab") as file:
            file.write(bytes(_PROBE_BYTES))
        if not done.returncode:
            raise OSError(errno.EIO, "the cubin was cut short")
    return done, cubin


def _is_whole(cubin: bytes) -> bool:
    """Whether the tables of segments and sections, with which an ELF file ends, are there."""
    if len(cubin) < _ELF_TABLES.size:
        return False
    segments_at, sections_at, *sizes = _ELF_TABLES.unpack_from(cubin)
    segment_bytes, segments, section_bytes, sections = sizes
    ends = segments_at + segment_bytes * segments, sections_at + section_bytes * sections
    return bool(len(cubin) >= max(ends))
