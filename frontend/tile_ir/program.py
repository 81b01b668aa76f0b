"""A file of bytecode, whose entries can be emitted in the `tile` dialect."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tilery.dialect.contract.declaration import Declaration, DeclaredParameter
from tilery.dialect.contract.errors import CompileError
from tilery.dialect.contract.signature import Signature
from tilery.dialect.elements import Element
from tilery.frontend import limits
from tilery.frontend.source import Source, with_source_lines
from tilery.frontend.tile_ir.bytecode import read_module
from tilery.frontend.tile_ir.bytecode.model import Entry, PointerType, Promise, TileOf, Value

if TYPE_CHECKING:
    from mlir import ir

    from tilery.dialect.kernel import Kernel

_SOURCE_SUFFIXES = (".py", ".rs", ".jl")


class BytecodeProgram:
    """An entry takes Tile IR's own parameters, pointers and scalars, as `arg0`, `arg1`, ..."""

    def __init__(self, data: bytes, path: str) -> None:
        self._module = read_module(data, path)
        entries = self._module.entries.values()
        self.declarations = [_declaration(entry, Path(path).stem) for entry in entries]

    def emit(self, module: ir.Module, declaration: Declaration, signature: Signature) -> Kernel:
        """Adds an entry to the module. Call it inside `dialect.session()`.

        The signature may have a tensor in place of a pointer, its extents and its strides.
        """
        from tilery.frontend.tile_ir.emission import emit_kernel

        entry = self._module.entries[declaration.name]
        with limits.deep_stack():
            return emit_kernel(module, entry, self._module.globals, _promised(entry, signature))

    def source_texts(self) -> dict[str, str]:
        """The files that the bytecode was made from, as far as this machine has them."""
        texts = {}
        for path in sorted(self._module.files):
            with suppress(OSError, ValueError):
                if path.endswith(_SOURCE_SUFFIXES) and os.path.isfile(path):
                    with open(path, encoding="utf-8", errors="replace") as file:
                        texts[path] = file.read(limits.FILE_SIZE.most)
        return texts

    def locate(self, error: CompileError) -> CompileError:
        """The error, with the source line of each label filled in."""
        texts = self.source_texts()
        return with_source_lines(error, {path: Source(texts[path], path) for path in texts})


def _declaration(entry: Entry, module: str) -> Declaration:
    parameters = tuple(
        _parameter(entry, f"arg{position}", value)
        for position, value in enumerate(entry.body.arguments)
    )
    spelled = (f"{p.name}: {'*mut ' * (p.kind == 'pointer')}{p.element}" for p in parameters)
    text = f"{entry.name}({', '.join(spelled)})"
    return Declaration(module, entry.name, (), parameters, text, str(entry.place.span))


def _parameter(entry: Entry, name: str, value: Value) -> DeclaredParameter:
    match value.type:
        case TileOf(PointerType(Element(bits=4)), ()):
            return DeclaredParameter(name, "pointer", "u8")
        case TileOf(PointerType(Element() as pointee), ()):
            return DeclaredParameter(name, "pointer", pointee.name)
        case TileOf(Element() as element, ()) if element.bits != 4:
            return DeclaredParameter(name, "scalar", element.name)
    raise entry.place.unsupported(f"the type of parameter `{name}` of `{entry.name}`")


def _promised(entry: Entry, signature: Signature) -> Signature:
    """Has the launch check the divisors that the entry assumes of its own parameters."""
    if any(parameter.kind == "tensor" for parameter in signature.parameters):
        return signature
    parameters = list(signature.parameters)
    positions = {value: k for k, value in enumerate(entry.body.arguments[: len(parameters)])}
    for op in entry.body.ops:
        if op.blocks:  # It may return, and what follows may hold only if it does not.
            break
        if op.name == "assume" and op["source"] in positions and isinstance(op["promise"], Promise):
            position = positions[op.results[0]] = positions[op["source"]]
            divisor = max(parameters[position].divisor, op["promise"].divisor)
            parameters[position] = replace(parameters[position], divisor=divisor)
    return replace(signature, parameters=tuple(parameters))
