"""The one path from source or IR to any stage. MLIR and Lark load only when work is done."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import field
from functools import lru_cache
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, cast
from weakref import WeakValueDictionary

from tilery import cache
from tilery.dialect.contract.declaration import Declaration
from tilery.dialect.contract.errors import ArgumentError, CompileError, Diagnostic, TileryError
from tilery.dialect.contract.frozen import frozen
from tilery.dialect.contract.manifest import Manifest
from tilery.dialect.contract.signature import Signature
from tilery.dialect.custom_ops import DEFINED, Definition
from tilery.files import FilePath, opened, write_file
from tilery.options import Passes, set_options

if TYPE_CHECKING:
    from mlir.ir import Module

    from tilery.compiler.assembler import Assembler
    from tilery.compiler.pass_manager import Observer
    from tilery.frontend import Program, SourceFile
    from tilery.frontend.tile_ir import BytecodeProgram
    from tilery.ir_files import IrProgram

IR_PATH = "<ir>"
LAST_STAGE_FOR = {"llvm-ir": "llvm", "cubin": "ptx", "bundle": "ptx"}
"""The outputs that are not stages themselves, and the stage that each is made from."""
MAX_READ_BYTES = 1 << 26
"""Far more than the front end takes; it only stops an endless file."""

_BYTECODE_START = "\x7fTileIR"
_IR_START = re.compile(
    r'(?:\s|//.*)*+(?:(?:kernel|function)\s+@|module\s|func\.func|"builtin\.module"|[#!]\w+\s*=)'
)


@frozen
class Source:
    path: str
    text: str
    """Rust or our own IR; or NVIDIA's Tile IR, with a character for each byte."""

    @classmethod
    def from_bytes(cls, path: str, data: bytes) -> "Source":
        is_bytecode = cls(path, data[: len(_BYTECODE_START)].decode("latin-1")).is_bytecode
        return cls(path, data.decode("latin-1" if is_bytecode else "utf-8-sig", "replace"))

    @property
    def is_bytecode(self) -> bool:
        return self.text.startswith(_BYTECODE_START) or self.path.endswith(".tileirbc")

    @property
    def is_ir(self) -> bool:
        """Whether it is our own IR, of any stage and in either form."""
        return self.path.endswith((".tile", ".mlir", IR_PATH)) or bool(_IR_START.match(self.text))


def read_source(path: FilePath) -> Source:
    with opened(path) as file:
        return source_from(file, os.fsdecode(path))


def source_from(file: BinaryIO, path: str) -> Source:
    return Source.from_bytes(path, file.read(MAX_READ_BYTES))


@lru_cache(maxsize=32)
def program_of(sources: tuple[Source, ...]) -> "Program | BytecodeProgram | IrProgram":
    if sources[0].is_ir:
        from tilery.ir_files import IrProgram

        return IrProgram(sources[0].text, sources[0].path)
    if sources[0].is_bytecode:
        from tilery.frontend.tile_ir import BytecodeProgram

        return BytecodeProgram(sources[0].text.encode("latin-1", "replace"), sources[0].path)
    from tilery.frontend import Program

    return Program([_parsed(source) for source in sources])


_trees: "WeakValueDictionary[Source, SourceFile]" = WeakValueDictionary()
"""Programs that import one file share its tree."""


def _parsed(source: Source) -> "SourceFile":
    """A function's body is parsed only once a kernel that uses it is compiled."""
    from tilery.frontend import parse

    if (tree := _trees.get(source)) is None:
        tree = _trees[source] = parse(source.text, source.path, lazy=True)
    return tree


def declarations_of(sources: tuple[Source, ...]) -> tuple[Declaration, ...]:
    """The entries of the first file."""
    return cache.cached_record(
        tuple[Declaration, ...],
        ("declarations", sources),
        lambda: tuple(program_of(sources).declarations),
    )


def default_arch(sources: tuple[Source, ...]) -> str:
    """The target that a file of IR states, or else the local GPU's."""
    from tilery.runtime.driver import local_arch

    return (sources[0].is_ir and getattr(program_of(sources), "arch", None)) or local_arch()


@frozen
class Instance:
    """An entry with its generics, its assumptions and the user's options."""

    entry: str
    """As `module::name`."""
    signature: Signature
    options: dict[str, Any] = field(default_factory=dict)


@frozen
class Code:
    ptx: str
    manifests: tuple[Manifest, ...]


@frozen
class Job:
    """All that decides the code of one PTX module. With no instances, IR is taken whole."""

    sources: tuple[Source, ...]
    instances: tuple[Instance, ...]
    arch: str
    ir: str | None = None
    """How the bundles of release 0.1.0 hold IR. It becomes the job's source."""

    def __post_init__(self) -> None:
        if self.ir is not None:
            object.__setattr__(self, "sources", (Source(IR_PATH, self.ir),))
            object.__setattr__(self, "ir", None)

    def __reduce__(self) -> tuple[Any, ...]:
        job = self.portable()
        return Job, (job.sources, job.instances, job.arch)

    @property
    def passes(self) -> Passes | None:
        """The user's, which all of the instances share."""
        return self.instances[0].options.get("passes") or None if self.instances else None

    def custom_ops(self) -> tuple[Definition, ...]:
        """Those that the sources may call. IR holds its own definitions."""
        if not DEFINED or self.sources[0].is_ir:
            return ()
        is_named = (any(name in source.text for source in self.sources) for name in DEFINED)
        return tuple(op.definition for op in compress(DEFINED.values(), is_named))

    def portable(self) -> "Job":
        """The job as another process can do it: from IR, once the user's passes and ops are in."""
        stage = "tile" if self.custom_ops() else None
        if self.passes:
            from tilery.compiler import pipeline, user_passes

            standard = pipeline(self.arch)
            whole = user_passes.whole_pipeline(self.passes, standard)
            stage = user_passes.last_changed_stage(whole, standard) or "tile"
        if stage is None:
            return self
        from tilery.dialect import session
        from tilery.dialect.printer import print_generic

        with session():
            return Job((Source(IR_PATH, print_generic(self.module(stage))),), (), self.arch)

    def module(self, stage: str | None, after: "Observer | None" = None) -> "Module":
        """Compiles to the end of `stage`; with None, runs no pass. Call it inside `session()`."""
        from tilery.compiler import STAGES, lower

        if stage is not None and stage not in STAGES:
            raise ArgumentError(f"the stage must be one of {', '.join(STAGES)}, not {stage!r}")
        with self.locating_errors():
            module = self._emit()
            set_target(module, self.arch)
            if stage is not None:
                lower(module, self.arch, stage, after, self.passes)
        return module

    def text(self, stage: str, generic: bool = False, after: "Observer | None" = None) -> str:
        from tilery.dialect import session

        with session(is_private=not (self.passes or after)):
            module = self.module("llvm" if stage == "llvm-ir" else stage, after)
            check_not_past(module, stage)
            return text_of(module, stage, generic)

    def code(self) -> Code:
        """From the disk cache, if it is there."""
        if self.passes:  # No key can cover all that a function may depend on.
            return self._compile()
        return cache.cached_record(Code, self._key(), self._compile)

    def is_cached(self) -> bool:
        """Whether `code` would find it on disk."""
        return not self.passes and cache.read(self._key()) is not None

    def _key(self) -> tuple[Any, ...]:
        return "code", self, self.custom_ops()

    def source_texts(self) -> dict[str, str]:
        """What the locations in the job's IR refer to, by path."""
        return program_of(self.sources).source_texts()

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Fills in the source lines of a `CompileError`."""
        try:
            yield
        except CompileError as error:
            raise program_of(self.sources).locate(error) from None

    def _compile(self) -> Code:
        from tilery.compiler import manifests_of, ptx_of
        from tilery.dialect import session

        if head_start := _head_start.get():
            head_start.begin(self.arch)
        with session(is_private=not self.passes):
            module = self.module("ptx")
            return Code(ptx_of(module), tuple(manifests_of(module)))

    def _emit(self) -> "Module":
        from mlir.ir import Module

        if self.sources[0].is_ir:
            module, kernels = cast("IrProgram", program_of(self.sources)).module(self.instances)
        else:
            program, module = cast("Program", program_of(self.sources)), Module.create()
            declarations = {declaration.path: declaration for declaration in program.declarations}
            kernels = [
                program.emit(module, declarations[instance.entry], instance.signature)
                for instance in self.instances
            ]
        for kernel, instance in zip(kernels, self.instances):
            set_options(kernel, instance.options)
        return module


def check_not_past(module: "Module", output: str) -> None:
    """Refuses to show a module as it was at an earlier stage."""
    from tilery.compiler.pass_manager import STAGES, stage_of

    reached = stage_of(module) or "tile"
    if LAST_STAGE_FOR.get(output, output) in STAGES[: STAGES.index(reached)]:
        raise ArgumentError(
            f"the IR has reached the {reached} stage, and cannot go back to {output}"
        )


def text_of(module: "Module", stage: str | None, generic: bool = False) -> str:
    """What `--emit` gives for a module that has come far enough."""
    from tilery.compiler import ptx_of
    from tilery.compiler.lowering.to_ptx import llvm_ir_of
    from tilery.dialect.printer import print_generic, print_module

    if stage == "ptx":
        return ptx_of(module)
    if stage == "llvm-ir":
        return llvm_ir_of(module)
    return print_generic(module) if generic else print_module(module)


def set_target(module: "Module", arch: str) -> None:
    """The `tile` stage remembers its target, but only later stages are tied to it."""
    from mlir.ir import StringAttr

    from tilery.compiler.pass_manager import arch_of, stage_of
    from tilery.compiler.target import target

    target(arch)
    if stage_of(module) not in (None, "tile") and arch_of(module) not in (None, arch):
        message = f"the IR has been lowered for {arch_of(module)}, so cannot be compiled for {arch}"
        raise CompileError(Diagnostic("E0900", message))
    module.operation.attributes["tile.arch"] = StringAttr.get(arch)


def without_line_info(ptx: str) -> str:
    """Less the directives of the line table, and the labels that mark where inlined code starts."""
    return re.sub(r"(?m)^(\t\.(loc|file)\t.*|\$L__tmp\d+:)\n", "", ptx)


class _HeadStart(ExitStack):
    """Holds a `ptxas` from the start of a compile until its PTX is there."""

    def __init__(self) -> None:
        super().__init__()
        self.waiting: dict[str, Assembler] = {}

    def begin(self, arch: str) -> None:
        from tilery.compiler.assembler import Assembler

        with suppress(TileryError):  # it is raised again if a cubin does have to be made
            self.waiting[arch] = self.waiting.get(arch) or Assembler(self, arch, line_info=True)


_head_start: ContextVar[_HeadStart | None] = ContextVar("head_start", default=None)


@contextmanager
def cubin_will_follow() -> Iterator[None]:
    """Around compiling and then assembling. Unless the cache has the PTX, `ptxas` starts early."""
    with _HeadStart() as head_start:
        head_start.callback(_head_start.reset, _head_start.set(head_start))
        yield


def cubin_of(ptx: str, arch: str) -> bytes:
    def assembled() -> bytes:
        from tilery.compiler.assembler import assemble, has_line_info

        head_start = _head_start.get()
        started = head_start.waiting.pop(arch, None) if head_start and has_line_info(ptx) else None
        return (started.finish(ptx) if started else assemble(ptx, arch)).cubin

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
