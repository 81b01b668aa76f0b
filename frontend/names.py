"""What names mean at the level of items: modules, imports and `impl`s."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tilery.dialect.contract.errors import CompileError
from tilery.frontend import limits
from tilery.frontend import syntax as ast
from tilery.frontend.terms import Term

LIBRARIES = ("cutile", "std", "core", "half", "cuda_core")
_LIBRARY_MODULES = (*LIBRARIES, "tileir", "prelude", "cmp")


class Definition(NamedTuple):
    item: ast.Named
    home: Namespace
    impl: ast.Impl | None = None
    """Set on a method, or an associated constant or type."""

    @property
    def default_of(self) -> ast.Trait | None:
        """The trait, if the item is written there and not in the `impl`."""
        if self.impl is None or self.item in self.impl.items:
            return None
        trait = self.home.crate.trait_of(self.impl)
        assert trait and isinstance(trait.item, ast.Trait)
        return trait.item

    @property
    def outer_generics(self) -> list[ast.Generic]:
        """Those of its `impl` or trait, and `Self` with that trait as its bound."""
        if self.impl is None:
            return []
        place, generics, bound = self.impl.place, self.impl.generics, self.impl.trait
        if trait := self.default_of:
            generics = trait.generics
            given = tuple(ast.Path(place, (generic.name,)) for generic in generics)
            bound = ast.Path(place, (trait.name.text,), given)
        return [*generics, ast.Generic(place, "Self", [bound] if bound else [], None)]

    @property
    def generics(self) -> list[ast.Generic]:
        """All that are in scope in the item."""
        return [*self.outer_generics, *getattr(self.item, "generics", ())]


class Library(NamedTuple):
    """A path that leads to nothing of the user's, so it may name a builtin."""

    segments: tuple[str, ...]

    @property
    def name(self) -> str:
        """The path without what leads to the library, as in `rounding::Zero`."""
        start = 0
        while start < len(self.segments) - 1 and self.segments[start] in _LIBRARY_MODULES:
            start += 1
        return "::".join(part for part in self.segments[start:] if part != "consts")


class Namespace:
    """The items of a module or, if it has a parent, of a block."""

    def __init__(
        self,
        crate: Crate,
        name: str,
        items: Sequence[ast.Item],
        parent: Namespace | None = None,
        generics: Mapping[str, Term] | None = None,
    ) -> None:
        self.crate, self.name, self.parent = crate, name, parent
        self.generics = generics or {}
        self.members: dict[str, Definition | Namespace] = {}
        self.imports: dict[str, tuple[str, ...]] = {}
        self.globs: list[tuple[str, ...]] = []
        self._found: dict[str, Definition | Namespace | Library | None] = {}
        declared: dict[str, ast.Name] = {}
        for item in items:
            if isinstance(item, ast.Use):
                self.globs += [
                    path
                    for name, path in item.imports
                    if name.text == "*" and path and path[0] not in LIBRARIES
                ]
                self.imports |= {name.text: path for name, path in item.imports}
            elif isinstance(item, ast.Impl):
                crate.impls[item] = self
            elif isinstance(item, ast.Named):
                if first := declared.get(item.name.text):
                    raise defined_twice(item.name.text, item.name, first)
                declared[item.name.text] = item.name
                self.members[item.name.text] = (
                    Namespace(crate, item.name.text, item.items, self)
                    if isinstance(item, ast.Module)
                    else Definition(item, self)
                )

    def resolve(
        self, segments: tuple[str, ...], depth: int = 0
    ) -> Definition | Namespace | Library:
        """What a path leads to: an item of the user's, or else of the standard library."""
        from tilery.frontend import library

        found = self._resolve_own(segments, depth)
        return (isinstance(found, Library) and library.find(found.name)) or found

    def _resolve_own(
        self, segments: tuple[str, ...], depth: int
    ) -> Definition | Namespace | Library:
        """Host modules are unknown here, so leading ones are passed over."""
        if segments[0] in LIBRARIES and len(segments) > 1:
            return Library(segments)
        scope: Namespace = self
        rest = list(segments)
        while len(rest) > 1 and rest[0] in ("self", "super", "crate"):
            if rest.pop(0) == "super" and scope.parent:
                scope = scope.parent
        for start, first in enumerate(rest):
            target = scope._find(first, depth) if start == 0 else None
            if len(segments) > 1 and (target is None or isinstance(target, Definition)):
                # A function may share its name with a module.
                is_last = start == len(rest) - 1
                target = target if is_last and target else self.crate.modules.get(first)
            if target:
                return _descend(target, rest[start + 1 :], depth) or Library(segments)
        return Library(segments)

    def trait(self, node: ast.Node | None) -> Definition | None:
        """The trait of the program's own that a bound names, if any."""
        found = self._resolve_own(node.segments, 0) if isinstance(node, ast.Path) else None
        return found if isinstance(found, Definition) and type(found.item) is ast.Trait else None

    def visible_names(self) -> Iterator[str]:
        yield from (*self.members, *self.imports)
        if self.parent:
            yield from self.parent.visible_names()

    def _find(self, name: str, depth: int) -> Definition | Namespace | Library | None:
        if name in self.members:
            return self.members[name]
        if name not in self._found and depth < limits.INLINING.most:
            self._found[name] = None  # Imports may form a cycle.
            self._found[name] = self._find_elsewhere(name, depth + 1)
        return self._found.get(name)

    def _find_elsewhere(self, name: str, depth: int) -> Definition | Namespace | Library | None:
        if self.imports.get(name):
            return self.resolve(self.imports[name], depth)
        for glob in self.globs:
            module = self.resolve(("self", *glob), depth)
            if isinstance(module, Namespace) and (found := module._find(name, depth)):
                return found
        return self.parent._find(name, depth) if self.parent else None


def _descend(
    target: Definition | Namespace | Library | None, rest: list[str], depth: int
) -> Definition | Namespace | Library | None:
    for position, name in enumerate(rest):
        if isinstance(target, Library):
            return Library((*target.segments, *rest[position:]))
        target = target._find(name, depth) if isinstance(target, Namespace) else None
    return target


class Crate:
    """Every device module of a program. Of two with one name, imports see the first."""

    def __init__(self, files: Sequence[ast.SourceFile], is_library: bool = False) -> None:
        self.is_library = is_library
        self.impls: dict[ast.Impl, Namespace] = {}
        self.modules: dict[str, Namespace] = {}
        self.namespaces: dict[ast.Module, Namespace] = {}
        for module in (module for file in files for module in file.modules):
            self.namespaces[module] = Namespace(self, module.name.text, module.items)
            self.modules.setdefault(module.name.text, self.namespaces[module])
        self.associated: dict[str, list[Definition]] = defaultdict(list)
        for impl, home in self.impls.items():
            for name, definition in _members(impl, home).items():
                self.associated[name].append(definition)

    def trait_of(self, impl: ast.Impl) -> Definition | None:
        return self.impls[impl].trait(impl.trait)


def _members(impl: ast.Impl, home: Namespace) -> dict[str, Definition]:
    """The `impl`'s own items, over the defaults of its trait."""
    trait = home.trait(impl.trait)
    sources = [(impl.items, home)]
    if trait and isinstance(trait.item, ast.Trait):
        sources.insert(0, (trait.item.items, trait.home))
    return {
        item.name.text: Definition(item, namespace, impl)
        for items, namespace in sources
        for item in items
        if isinstance(item, ast.Named)
    }


def defined_twice(name: str, again: ast.Node, first: ast.Node) -> CompileError:
    also = [first.place.label("first defined here")]
    return again.place.error("E0103", f"`{name}` is defined twice", "defined again here", also)
