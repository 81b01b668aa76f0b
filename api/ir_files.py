"""A file of IR as a source of kernels, so that whatever takes a `.rs` file takes it too."""

import re
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Protocol

from mlir import ir

from tilery.compiler.ir.settings import OPTIONS, Decisions
from tilery.compiler.lowering.results import manifests_of
from tilery.compiler.pass_manager import STAGES, arch_of, stage_of
from tilery.compiler.verifier import verify
from tilery.dialect import session
from tilery.dialect.builder import span_of
from tilery.dialect.contract import wording
from tilery.dialect.contract.declaration import Declaration, DeclaredParameter
from tilery.dialect.contract.errors import ArgumentError, CompileError, Diagnostic
from tilery.dialect.contract.signature import Signature
from tilery.dialect.kernel import Kernel, kernels_in
from tilery.dialect.parsing import parse_module, quote_source
from tilery.dialect.printer import decode_or_keep, print_generic
from tilery.dialect.verifier import error_at
from tilery.options import option_fault

_NEAR_MISS = 0.8
"""How alike two names are if one of five letters is wrong, or two are swapped."""
_STATED_LOCATION = re.compile(r"(?<!=) loc\(#\w+\)")


class Instance(Protocol):
    """What a job asks for of one kernel."""

    @property
    def entry(self) -> str: ...

    @property
    def signature(self) -> Signature: ...

    @property
    def options(self) -> dict[str, Any]: ...


def read_ir(text: str, path: str) -> ir.Module:
    """Parses and verifies IR of any stage. A fault in the text is shown in the text."""
    try:
        return _read(text, path)
    except CompileError:
        # MLIR's own form locates each op in the source that it came from, where nothing is wrong.
        unlocated = _STATED_LOCATION.sub(lambda found: " " * len(found[0]), text)
        if unlocated != text:
            _read(unlocated, path, shown=text)
        raise


def _read(text: str, path: str, shown: str | None = None) -> ir.Module:
    try:
        module = parse_module(text, path)
        if stage_of(module) not in (None, *STAGES):
            message = f"`tile.stage` is `{stage_of(module)}`, not one of {', '.join(STAGES)}"
            raise CompileError(Diagnostic("E0900", message))
        if _has_tile_ops(module):
            verify(module)
            for kernel in kernels_in(module):
                _check_settings(kernel)
    except CompileError as error:
        raise quote_source(error, shown or text, path) from None
    return module


def _check_settings(kernel: Kernel) -> None:
    """A user's pass may keep settings of its own, so only a near miss is taken for a slip."""
    known = [*OPTIONS, *(name for name in vars(Decisions) if not name.startswith("_"))]
    for key in filter(lambda key: key.startswith("tile."), kernel.op.attributes):
        name = key.removeprefix("tile.")
        if name in OPTIONS and (
            fault := option_fault(name, decode_or_keep(kernel.op.attributes[key]))
        ):
            raise error_at(kernel.op, "E0811", fault)
        if name not in known and (close := get_close_matches(name, known, 1, _NEAR_MISS)):
            advice = f"did you mean `{close[0]}`?"
            raise error_at(kernel.op, "E0800", f"there is no setting `{name}`", advice)


def _has_tile_ops(module: ir.Module) -> bool:
    return stage_of(module) in (None, "tile", "block")


class IrProgram:
    """A kernel's generics and assumptions are fixed in its IR, whatever a call's arguments are."""

    def __init__(self, text: str, path: str) -> None:
        self._text, self._path = text, path
        with session():
            module = read_ir(text, path)
            self.stage, self.arch = stage_of(module), arch_of(module)
            if _has_tile_ops(module):
                found = [(k.signature, str(span_of(k.op) or path)) for k in kernels_in(module)]
            else:
                found = [(manifest.signature, path) for manifest in manifests_of(module)]
        if not found:
            raise CompileError(Diagnostic("E0900", f"{path} holds no kernel"))
        self.declarations = [_declaration(Path(path).stem, *each) for each in found]
        self.signatures = {d.path: each[0] for d, each in zip(self.declarations, found)}

    def module(self, instances: Sequence[Instance]) -> tuple[ir.Module, list[Kernel]]:
        """A module of these kernels, or with none of all; and each instance's, if it is open."""
        module = parse_module(self._text, self._path)
        names = [self.signatures[instance.entry].name for instance in instances]
        if self.stage not in (None, "tile") and any(map(_chooses, instances)):
            message = f"options cannot change IR that has reached the {self.stage} stage"
            raise CompileError(Diagnostic("E0800", message, help="give them with the tile stage"))
        if not _has_tile_ops(module):
            wanted = [instance.signature.name for instance in instances]
            if wanted and wanted != [declaration.name for declaration in self.declarations]:
                message = f"at the {self.stage} stage, a module's kernels are taken as they are"
                raise CompileError(Diagnostic("E0900", message))
            return module, []
        kernels = {kernel.signature.name: kernel for kernel in kernels_in(module)}
        for name in kernels.keys() - (names or kernels):
            kernels[name].op.erase()
        for name, instance in zip(names, instances):
            if instance.signature.name != name:
                _rename(kernels[name], instance.signature.name)
        return module, [kernels[name] for name in names]

    def source_texts(self) -> dict[str, str]:
        return {self._path: self._text}

    def locate(self, error: CompileError) -> CompileError:
        """The error, with the source line of each label filled in."""
        return quote_source(error, self._text, self._path)


def text_of_ir(module_or_text: Any) -> str:
    """What a caller gave as IR, as text."""
    if isinstance(module_or_text, str):
        return module_or_text.removeprefix("\ufeff")
    if not isinstance(module_or_text, ir.Module):
        raise ArgumentError.expected("an MLIR module or its text", module_or_text)
    with session():
        if _has_tile_ops(module_or_text):
            verify(module_or_text)  # here, so that errors have the module's own locations
        return print_generic(module_or_text)


def _chooses(instance: Instance) -> bool:
    """Whether it overrides any of the compiler's choices."""
    return bool(instance.options.keys() - {"passes"})


def _rename(kernel: Kernel, name: str) -> None:
    kernel.signature = replace(kernel.signature, name=name)
    kernel.op.attributes["sym_name"] = ir.StringAttr.get(name)


def _declaration(module: str, signature: Signature, location: str) -> Declaration:
    parameters = tuple(
        DeclaredParameter(p.name, p.kind, p.element, p.shape, p.tile, p.map)
        for p in signature.parameters
    )
    spelled = ", ".join(map(wording.parameter_text, signature.parameters))
    text = f"kernel {wording.instance_text(signature)}({spelled})"
    return Declaration(module, signature.name, (), parameters, text, location)
