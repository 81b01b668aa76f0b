"""A set of parsed files, whose entries can be emitted in the `tile` dialect."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tilery.dialect.contract.declaration import Declaration
from tilery.dialect.contract.errors import CompileError, Diagnostic
from tilery.dialect.contract.signature import Signature
from tilery.frontend import limits
from tilery.frontend import syntax as ast
from tilery.frontend.declarations import Entry
from tilery.frontend.names import Crate, Definition, defined_twice
from tilery.frontend.source import with_source_lines

if TYPE_CHECKING:
    from mlir import ir

    from tilery.dialect.kernel import Kernel


class Program:
    """The entries are those of the first file; the other files hold modules that it imports."""

    def __init__(self, files: Sequence[ast.SourceFile]) -> None:
        self._sources = {file.source.path: file.source for file in reversed(files)}
        self._entries: dict[str, Entry] = {}
        errors: list[Diagnostic] = []
        with limits.deep_stack():
            crate = Crate(files)
            for module in files[0].modules:
                for item in module.items:
                    try:
                        if isinstance(item, ast.Function) and item.entry is not None:
                            self._add(Entry(item, crate.namespaces[module]))
                    except CompileError as error:
                        errors += error.diagnostics
        if errors:
            raise CompileError(errors[: limits.MAX_ERRORS])
        self.declarations = [entry.declaration for entry in self._entries.values()]

    def _add(self, entry: Entry) -> None:
        path = entry.declaration.path
        if (first := self._entries.setdefault(path, entry)) is not entry:
            raise defined_twice(path, entry.function.name, first.function.name)

    def emit(self, module: ir.Module, declaration: Declaration, signature: Signature) -> Kernel:
        """Adds one instantiation of an entry to the module. Call it inside `dialect.session()`."""
        from tilery.frontend.emission.kernels import emit_kernel

        with limits.deep_stack():
            return emit_kernel(module, self._entries[declaration.path], signature)

    def unportable(self, declaration: Declaration, signature: Signature) -> list[Diagnostic]:
        """Each use, in one instantiation of an entry, of something that cuTile Rust lacks."""
        from tilery.frontend.inference.instances import infer
        from tilery.frontend.portability import unportable

        entry = self._entries[declaration.path]
        definition = Definition(entry.function, entry.home)
        with limits.deep_stack():
            return unportable(infer(definition, entry.bind(signature.generics)))

    def source_texts(self) -> dict[str, str]:
        return {path: source.text for path, source in reversed(self._sources.items())}

    def locate(self, error: CompileError) -> CompileError:
        """The error, with the source line of each label filled in."""
        return with_source_lines(error, self._sources)
