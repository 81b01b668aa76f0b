"""A set of parsed files, whose entries can be emitted as tile IR."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tilery.dialect.contract.declaration import Declaration
from tilery.dialect.contract.errors import CompileError, Diagnostic, Label
from tilery.dialect.contract.signature import Signature
from tilery.frontend import limits
from tilery.frontend import syntax as ast
from tilery.frontend.declarations import Entry
from tilery.frontend.names import Crate, defined_twice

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

    def locate(self, error: CompileError) -> CompileError:
        """The error, with the source line of each label filled in."""

        def quoted(label: Label) -> Label:
            source = self._sources.get(label.span.file)
            return replace(label, source_line=source.line(label.span.line)) if source else label

        return CompileError(
            replace(
                diagnostic,
                primary=diagnostic.primary and quoted(diagnostic.primary),
                secondary=tuple(map(quoted, diagnostic.secondary)),
            )
            for diagnostic in error.diagnostics
        )
