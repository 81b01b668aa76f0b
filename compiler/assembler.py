"""Turns PTX into a cubin with NVIDIA's `ptxas`, and reads its resource report."""

import errno
import os
import re
import signal
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from io import FileIO
from pathlib import Path
from weakref import WeakSet

from tilery.compiler.target import BARE
from tilery.dialect.context import turn
from tilery.dialect.contract.errors import CompileError, Diagnostic, FileError, TileryError

_REPORT = re.compile(
    r"Function properties for (?P<symbol>\S+)\s+(?P<stack>\d+) bytes stack frame,"
    r" (?P<spills>\d+) bytes spill stores.*\n.*Used (?P<registers>\d+) registers"
    r"(?:.* (?P<shared>\d+) bytes smem)?"
)
_HUGE_PAGES = "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864"
"""Faulting its heap in page by page takes `ptxas` a quarter of its time on a small kernel."""
_OPEN_FILES = "/proc/self/fd"
_ELF_TABLES = struct.Struct("<32xQQ6x4H")
_PROBE_BYTES = 1 << 16
"""More than a block of any common file system, so that writing it needs new room."""


@dataclass(frozen=True)
class Usage:
    registers: int
    spill_bytes: int
    stack_bytes: int
    static_shared_bytes: int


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
    with ExitStack() as stack:
        return Assembler(stack, arch, has_line_info(ptx)).finish(ptx)


def has_line_info(ptx: str) -> bool:
    """Whether the PTX says where its instructions came from."""
    return "\n\t.loc\t" in ptx


class Assembler:
    """A `ptxas` that waits for its PTX. Getting that far is half of a small kernel's time.

    It reads `-` before most of that start-up, but a file only after it. So it is given a link to
    its standard input, which leads to a real file in time for the second reading that it makes.
    Closing the stack ends it, and removes its files.
    """

    def __init__(self, stack: ExitStack, arch: str, line_info: bool) -> None:
        self._program = ptxas_path()
        options = ["-v", *["-lineinfo"] * line_info, f"-arch={arch.removesuffix(BARE)}"]
        with self._blaming_the_machine():
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tilery-"))
            self._source, self._output = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
            self._log = Path(folder, "log")
            log = stack.enter_context(FileIO(self._log, "w"))
            theirs, self._input = map(stack.enter_context, _private_pipe())
            source = "-"
            with suppress(OSError):  # There may be no `/proc`, or no links in this folder.
                os.stat(_OPEN_FILES)
                self._source.symlink_to(f"{_OPEN_FILES}/0")
                source = str(self._source)
            self._process = subprocess.Popen(
                [self._program, *options, source, "-o", self._output],
                stdin=theirs,
                stdout=log,  # since a pipe could fill while the input is still being sent
                stderr=log,
                env={"GLIBC_TUNABLES": _HUGE_PAGES, **os.environ, "TMPDIR": folder},
            )
        stack.enter_context(self._process)
        stack.callback(self._process.kill)
        theirs.close()

    def finish(self, ptx: str) -> Assembly:
        with self._blaming_the_machine():
            self._send(ptx.encode())
            status = self._process.wait()
            cubin = self._read_output(status)
            log = self._log.read_text(errors="replace").replace(f"{self._log.parent}/", "")
        if status < 0:
            raise TileryError(f"`ptxas` was stopped: {signal.strsignal(-status)}")
        if status:
            lines = tuple(log.splitlines()[:10])
            raise CompileError(Diagnostic("E0802", "`ptxas` refused the kernel", notes=lines))
        figures = ("registers", "spills", "stack", "shared")
        usage = {
            found["symbol"]: Usage(*(int(found[key] or 0) for key in figures))
            for found in _REPORT.finditer(log)
        }
        return Assembly(cubin, log, usage)

    def _send(self, ptx: bytes) -> None:
        unsent = memoryview(ptx)
        with suppress(BrokenPipeError):  # it has stopped, and its status says why
            while unsent:
                unsent = unsent[self._input.write(unsent) :]
        if self._source.is_symlink():
            copy, link = self._source.with_suffix(".copy"), self._source.with_suffix(".link")
            copy.write_bytes(ptx)
            link.symlink_to(copy.name)  # since ext4 sends a file that replaces another to the disk
            link.replace(self._source)
        self._input.close()

    def _read_output(self, status: int) -> bytes:
        cubin = b"" if status else self._output.read_bytes()
        if not _is_whole(cubin):
            # `ptxas` does not say why a write failed, if it notices at all. Writing after it does.
            with open(self._output, "ab") as file:
                file.write(bytes(_PROBE_BYTES))
            if not status:
                raise OSError(errno.EIO, "the cubin was cut short")
        return cubin

    @contextmanager
    def _blaming_the_machine(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.filename == self._program:
                problem = f"cannot be run: {error.strerror}"
                raise FileError(error.errno, problem, self._program) from None
            problem = f"{error.strerror}; `ptxas` needs room in the temporary folder, or set TMPDIR"
            raise FileError(error.errno, problem, tempfile.tempdir or "TMPDIR") from None


def _private_pipe() -> tuple[FileIO, FileIO]:
    """One that a forked child does not hold, since its input would then never end."""
    with turn:  # which a fork waits for
        reader, writer = os.pipe()
        ends = FileIO(reader, "r"), FileIO(writer, "w")
        _pipe_ends.update(ends)
    return ends


def _close_pipes() -> None:
    for end in list(_pipe_ends):
        end.close()


_pipe_ends: WeakSet[FileIO] = WeakSet()
os.register_at_fork(after_in_child=_close_pipes)


def _is_whole(cubin: bytes) -> bool:
    """Whether the tables of segments and sections, with which an ELF file ends, are there."""
    if len(cubin) < _ELF_TABLES.size:
        return False
    segments_at, sections_at, *sizes = _ELF_TABLES.unpack_from(cubin)
    segment_bytes, segments, section_bytes, sections = sizes
    ends = segments_at + segment_bytes * segments, sections_at + section_bytes * sections
    return bool(len(cubin) >= max(ends))
