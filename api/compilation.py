"""The one path from source or IR to any stage. MLIR and Lark load only when work is done."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from tilery import cache
from tilery.dialect.contract.declaration import Declaration
from tilery.dialect.contract.errors import ArgumentError, CompileError, Diagnostic
from tilery.dialect.contract.manifest import Manifest
from tilery.dialect.contract.signature import Signature
from tilery.files import FilePath, opened, write_file

if TYPE_CHECKING:
    from mlir.ir import Module

    from tilery.compiler.pass_manager import Observer
    from tilery.dialect import Kernel
    from tilery.frontend import Program
    from tilery.frontend.tile_ir import BytecodeProgram

IR_PATH = "<ir>"
MAX_READ_BYTES = 1 << 26
"""Far more than the front end takes; it only stops an endless file."""

_BYTECODE_START = "\x7fTileIR"

_LARGEST_COUNTS = {"stages": 64, "resident_ctas": 32}
"""Options that several passes read, so that none of them checks the value."""


@dataclass(frozen=True)
class Source:
    path: str
    text: str
    """Rust; or NVIDIA's Tile IR, with a character for each byte."""

    @classmethod
    def from_bytes(cls, path: str, data: bytes) -> "Source":
        is_bytecode = cls(path, data[: len(_BYTECODE_START)].decode("latin-1")).is_bytecode
        return cls(path, data.decode("latin-1" if is_bytecode else "utf-8-sig", "replace"))

    @property
    def is_bytecode(self) -> bool:
        return self.text.startswith(_BYTECODE_START) or self.path.endswith(".tileirbc")


def read_source(path: FilePath) -> Source:
    with opened(path) as file:
        return source_from(file, os.fsdecode(path))


def source_from(file: BinaryIO, path: str) -> Source:
    return Source.from_bytes(path, file.read(MAX_READ_BYTES))


@lru_cache(maxsize=32)
def program_of(sources: tuple[Source, ...]) -> "Program | BytecodeProgram":
    if sources[0].is_bytecode:
        from tilery.frontend.tile_ir import BytecodeProgram

        return BytecodeProgram(sources[0].text.encode("latin-1", "replace"), sources[0].path)
    from tilery.frontend import Program, parse

    return Program([parse(source.text, source.path) for source in sources])


def declarations_of(sources: tuple[Source, ...]) -> tuple[Declaration, ...]:
    """The entries of the first file."""
    return cache.cached_record(
        tuple[Declaration, ...],
        ("declarations", sources),
        lambda: tuple(program_of(sources).declarations),
    )


@dataclass(frozen=True)
class Instance:
    """An entry with its generics, its assumptions and the user's options."""

    entry: str
    """As `module::name`."""
    signature: Signature
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Code:
    ptx: str
    manifests: tuple[Manifest, ...]


@dataclass(frozen=True)
class Job:
    """All that decides the code of one PTX module: sources and instances, or else `ir`."""

    sources: tuple[Source, ...]
    instances: tuple[Instance, ...]
    arch: str
    ir: str | None = None

    def module(self, stage: str | None, after: "Observer | None" = None) -> "Module":
        """Compiles to the end of `stage`; with None, runs no pass. Call it inside `session()`."""
        from tilery.compiler import STAGES, lower

        if stage is not None and stage not in STAGES:
            raise ArgumentError(f"the stage must be one of {', '.join(STAGES)}, not {stage!r}")
        with self.locating_errors():
            module = self._emit() if self.ir is None else read_ir(self.ir, IR_PATH)
            set_target(module, self.arch)
            if stage is not None:
                lower(module, self.arch, stage, after)
        return module

    def text(self, stage: str, generic: bool = False, after: "Observer | None" = None) -> str:
        from tilery.compiler import ptx_of
        from tilery.dialect import session
        from tilery.dialect.printer import print_generic, print_module

        with session():
            module = self.module(stage, after)
            if stage == "ptx":
                return ptx_of(module)
            return print_generic(module) if generic else print_module(module)

    def code(self) -> Code:
        """From the disk cache, if it is there."""
        return cache.cached_record(Code, ("code", self), self._compile)

    def source_texts(self) -> dict[str, str]:
        """What the locations in the job's IR refer to, by path."""
        return program_of(self.sources).source_texts() if self.ir is None else {IR_PATH: self.ir}

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Fills in the source lines of a `CompileError`."""
        try:
            yield
        except CompileError as error:
            if self.ir is None:
                raise program_of(self.sources).locate(error) from None
            from tilery.dialect.parsing import quote_source

            raise quote_source(error, self.ir, IR_PATH) from None

    def _compile(self) -> Code:
        from tilery.compiler import manifests_of, ptx_of
        from tilery.dialect import session

        with session():
            module = self.module("ptx")
            return Code(ptx_of(module), tuple(manifests_of(module)))

    def _emit(self) -> "Module":
        from mlir.ir import Module

        program, module = program_of(self.sources), Module.create()
        declarations = {declaration.path: declaration for declaration in program.declarations}
        for instance in self.instances:
            kernel = program.emit(module, declarations[instance.entry], instance.signature)
            set_options(kernel, instance.options)
        return module


def set_options(kernel: "Kernel", options: dict[str, Any]) -> None:
    from tilery.compiler import OPTIONS

    for name, value in options.items():
        if name not in OPTIONS:
            known = f"the options are {', '.join(OPTIONS)}"
            raise CompileError(Diagnostic("E0800", f"there is no option `{name}`", help=known))
        if name != "pack" and not isinstance(value, int):
            raise CompileError(Diagnostic("E0811", f"`{name}` is {value}, but takes one number"))
        if name in _LARGEST_COUNTS and not 1 <= value <= _LARGEST_COUNTS[name]:
            message = f"`{name}` is {value}, not a number from 1 to {_LARGEST_COUNTS[name]}"
            raise CompileError(Diagnostic("E0811", message))
        kernel.set(name, value)


def read_ir(text: str, path: str) -> "Module":
    """Parses and verifies IR of any stage."""
    from tilery.compiler.pass_manager import STAGES, stage_of
    from tilery.dialect import verify
    from tilery.dialect.parsing import parse_module

    module = parse_module(text, path)
    if stage_of(module) not in (None, *STAGES):
        message = f"`tile.stage` is `{stage_of(module)}`, not one of {', '.join(STAGES)}"
        raise CompileError(Diagnostic("E0900", message))
    if stage_of(module) in (None, "tile", "block"):
        verify(module)
    return module


def set_target(module: "Module", arch: str) -> None:
    """Tile IR remembers its target, for `tilery opt`, but only later stages are tied to it."""
    from mlir.ir import StringAttr

    from tilery.compiler.pass_manager import arch_of, stage_of
    from tilery.compiler.target import target

    target(arch)
    if stage_of(module) not in (None, "tile") and arch_of(module) not in (None, arch):
        message = f"the IR has been lowered for {arch_of(module)}, so cannot be compiled for {arch}"
        raise CompileError(Diagnostic("E0900", message))
    module.operation.attributes["tile.arch"] = StringAttr.get(arch)


def without_line_info(ptx: str) -> str:
    return re.sub(r"(?m)^\t\.(loc|file)\t.*\n", "", ptx)


def cubin_of(ptx: str, arch: str) -> bytes:
    def assembled() -> bytes:
        from tilery.compiler import assemble

        return assemble(ptx, arch).cubin

    return cache.cached_bytes(("cubin", arch, ptx), assembled)


def show_requested_ir(declaration: Declaration, job: Job, stages: tuple[str, ...] = ()) -> None:
    """Honours the entry's `print_ir` and `dump_mlir_dir`; by default it dumps every stage."""
    if declaration.print_ir:
        print(job.text("tile"), file=sys.stderr)
    if declaration.dump_mlir_dir is None:
        return
    for stage in stages or ("tile", "block", "nvvm", "llvm"):
        text = job.text(stage, generic=True)
        name = f"{declaration.module}.{declaration.name}.{stage}.mlir".replace("::", ".")
        try:
            os.makedirs(declaration.dump_mlir_dir, exist_ok=True)
            write_file(Path(declaration.dump_mlir_dir, name), text.encode())
        except (OSError, ValueError) as error:
            print(f"warning: `dump_mlir_dir` of `{declaration.name}`: {error}", file=sys.stderr)
            return
