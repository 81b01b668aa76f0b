"""A set of parsed files, whose entries can be emitted in the `tile` dialect."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from tilery.dialect.contract.declaration import Declaration
from tilery.dialect.contract.errors import CompileError, Diagnostic
from tilery.dialect.contract.signature import Signature
from tilery.frontend import limits
from tilery.frontend import syntax as ast
from tilery.frontend.declarations import Entry
from tilery.frontend.names import Crate, Definition, Namespace, defined_twice
from tilery.frontend.source import with_source_lines

if TYPE_CHECKING:
    from mlir import ir

    from tilery.dialect.kernel import Kernel
    from tilery.frontend.resolution import Resolver


class Program:
    """The entries are those of the first file; the other files hold modules that it imports.

    A bad entry raises its errors when it is emitted, unless the file has no good one.
    """

    def __init__(self, files: Sequence[ast.SourceFile]) -> None:
        self._files = tuple(files)
        self._sources = {file.source.path: file.source for file in reversed(files)}
        self._entries: dict[str, Entry] = {}
        self._names: dict[str, ast.Name] = {}
        with limits.deep_stack():
            self._crate = Crate(files)
            self.declarations = [
                self._declare(item, self._crate.namespaces[module])
                for module in self._files[0].modules
                for item in module.items
                if isinstance(item, ast.Function | ast.Unreadable)
                if isinstance(item, ast.Unreadable) or item.entry is not None
            ]
            self._require_a_good_entry()

    def _declare(self, item: ast.Function | ast.Unreadable, home: Namespace) -> Declaration:
        name = item.name
        path = f"{home.name}::{name.text}"
        if (first := self._names.setdefault(path, name)) is not name:
            raise defined_twice(path, name, first)
        try:
            if isinstance(item, ast.Unreadable):
                raise CompileError(item.errors)
            self._entries[path] = Entry(item, home)
            return self._entries[path].declaration
        except CompileError as error:
            known = Declaration(home.name, name.text, (), (), f"fn {name.text}", str(name.place))
            return replace(known, errors=tuple(error.diagnostics))

    def _require_a_good_entry(self) -> None:
        errors = [error for declaration in self.declarations for error in declaration.errors]
        functions = (entry.function for entry in self._entries.values())
        # The shortest first, since it may be parsed for nothing.
        for function in sorted(functions, key=lambda each: len(each.place.text)):
            try:
                function.body  # noqa: B018
                return
            except CompileError as error:
                errors += error.diagnostics
        if errors:
            raise CompileError(errors[: limits.MAX_ERRORS])

    def errors_without_generics(self, declaration: Declaration | None = None) -> list[Diagnostic]:
        """Syntax errors, unknown names and wrong argument counts, in an entry and all that it
        names; or else in every item of the file."""
        from tilery.frontend.resolution import definitions_in

        if declaration is None:
            modules = [] if self._files[0].is_bare else self._files[0].modules
            homes = (self._crate.namespaces[module] for module in modules)
            with limits.deep_stack():
                return self._resolver.errors_from(d for h in homes for d in definitions_in(h))
        if declaration.errors:
            return list(declaration.errors)
        entry = self._entries[declaration.path]
        with limits.deep_stack():
            found = self._resolver.errors_from([Definition(entry.function, entry.home)])
            return [*entry.errors_in_keys(), *found]

    @cached_property
    def _resolver(self) -> Resolver:
        from tilery.frontend.resolution import Resolver

        return Resolver()

    def ignored_hints(self, declaration: Declaration) -> list[str]:
        """A warning for each of the entry's hints that Tilery does not know."""
        return [] if declaration.errors else self._entries[declaration.path].ignored_hints()

    def emit(self, module: ir.Module, declaration: Declaration, signature: Signature) -> Kernel:
        """Adds one instantiation of an entry to the module. Call it inside `dialect.session()`."""
        from tilery.frontend.emission.kernels import emit_kernel

        declaration.raise_errors()
        with limits.deep_stack():
            return emit_kernel(module, self._entries[declaration.path], signature)

    def unportable(self, declaration: Declaration, signature: Signature) -> list[Diagnostic]:
        """Each use, in one instantiation of an entry, of something that cuTile Rust lacks."""
        from tilery.frontend.inference.instances import infer
        from tilery.frontend.portability import unportable

        entry = self._entries[declaration.path]
        definition = Definition(entry.function, entry.home)
        with limits.deep_stack():
            return unportable(declaration, infer(definition, entry.bind(signature.generics)))

    def source_texts(self) -> dict[str, str]:
        return {path: source.text for path, source in reversed(self._sources.items())}

    def locate(self, error: CompileError) -> CompileError:
        """The error, with the source line of each label filled in."""
        return with_source_lines(error, self._sources)
