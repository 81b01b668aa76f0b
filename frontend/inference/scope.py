"""The state of checking one function: its variables, its unknowns and its errors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from tilery.dialect.contract.errors import CompileError
from tilery.frontend import limits, terms
from tilery.frontend import syntax as ast
from tilery.frontend.annotations import Annotations, not_constant
from tilery.frontend.inference.facts import Callee, Instance, Local, Loop
from tilery.frontend.names import Namespace
from tilery.frontend.source import Place
from tilery.frontend.terms import (
    ERROR,
    NEVER,
    REFERENCES,
    Term,
    Type,
    Unifier,
    arguments,
    head,
    show,
)

RULES: dict[type[ast.Node], Callable[["Checker", Any], Term]] = {}
"""How to infer the type of each kind of expression."""


def rule(kind: type[ast.Node]) -> Callable[[Callable[["Checker", Any], Term]], Any]:
    return lambda function: RULES.setdefault(kind, function)


class Checker:
    def __init__(
        self,
        instance: Instance,
        report: Callable[[CompileError], None],
        instantiate: Callable[[Callee], None],
        depth: int,
    ) -> None:
        self.instance, self.types, self.meanings = instance, instance.types, instance.meanings
        self.instantiate, self._report, self.depth = instantiate, report, depth
        item, home, _ = instance.definition
        self.unifier = Unifier(self.attempt, item.name.place)
        self.unify = self.unifier.unify
        self.annotations = Annotations(home, instance.generics, self.unifier, self._constant_local)
        self.annotations.declared = tuple(instance.definition.generics)
        self.locals: dict[str, Local] = {}
        self._shadowed: list[tuple[str, Local | None]] = []
        self.loops: list[Loop] = []
        self.closures: list[dict[Local, None]] = []
        """The variables that each open closure captures."""
        self.result = instance.result
        self.unsafe = getattr(item, "unsafe", False)
        self.diverged = False
        """Whether the code being checked is out of reach."""
        self.failed = False
        self.expected: Term | None = None
        """What the context wants of the expression about to be inferred. Only a hint."""
        self.callees: list[Callee] = []
        self.defaults: list[tuple[Term, Term]] = []
        """What each term becomes if nothing else decides it."""
        self._singles: list[Term] = []
        self.last_checks: list[Callable[[], None]] = []

    def report(self, error: CompileError) -> None:
        if isinstance(error, limits.LimitError):
            raise error
        self.failed = True
        self._report(error)

    def attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except CompileError as error:
            self.report(error)

    def read(self, node: ast.Node | None) -> Term:
        try:
            return self.annotations.read(node)
        except CompileError as error:
            self.report(error)
            return ERROR

    def infer(self, node: ast.Node, expected: Term | None = None) -> Term:
        self.depth += 1
        limits.NESTING.enforce(self.depth, node.place)
        self.expected = expected
        try:
            found = RULES[type(node)](self, node)
        except CompileError as error:
            self.report(error)
            found = ERROR
        self.depth -= 1
        self.types[node] = found
        return found

    def infer_once(self, node: ast.Node, expected: Term | None = None) -> Term:
        """For an expression that may have been inferred ahead of its turn."""
        return self.types[node] if node in self.types else self.infer(node, expected)

    def check(self, node: ast.Node, expected: Term, because: Place | None = None) -> Term:
        found = self.infer(node, expected)
        if not self.converts(node, found, expected):
            self.expect(node, found, expected, because)
        return found

    def type_of(self, node: ast.Node) -> Term:
        """Of an expression that has been inferred, after any conversion."""
        return self.instance.converted.get(node, self.types[node])

    def converts(self, node: ast.Node, found: Term, expected: Term) -> bool:
        """Lets a scalar stand for a tile of it, and a tile of rank 0 for a scalar in any use."""
        have, want = head(found), head(expected)
        if (have, want) == ("scalar", "Tile"):
            element, shape = arguments(expected)
            agreed = self.unify(found, element)
            self.defaults.append((shape, terms.dims(())))
        elif have == want == "Tile" and self._fills(arguments(found)[1], arguments(expected)[1]):
            agreed = self.unify(found, Type("Tile", (arguments(expected)[0], terms.dims(()))))
        elif have in ("Tile", "PointerTile") and self._is_element(found, expected):
            element, shape = arguments(found)
            is_single = self.is_single(shape) or terms.resolve(shape) == terms.dims(())
            agreed = is_single and self.coerce(element, expected)
        else:
            return False
        if agreed:
            self.instance.converted[node] = expected
        return agreed

    def _fills(self, shape: Term, wanted: Term) -> bool:
        """Whether a tile of rank 0 is to fill another. One of open rank can become any `[1, 1]`."""
        extents = [terms.follow(extent) for extent in arguments(wanted)]
        if terms.follow(shape) == terms.dims(()):
            return bool(extents)
        return any(type(n) is int and n != 1 for n in extents) and self.is_single(shape)

    @staticmethod
    def _is_element(tile: Term, kind: Term) -> bool:
        if head(tile) == "Tile":
            return head(kind) == "scalar"
        family = getattr(terms.follow(kind), "family", None)
        return head(kind) in terms.POINTERS or family is terms.FAMILIES["Pointer"]

    def default_to_rank_zero(self, shape: Term) -> None:
        """For a shape of one element, whose rank a later use may decide."""
        self.defaults.append((shape, terms.dims(())))
        self._singles.append(shape)

    def is_single(self, shape: Term) -> bool:
        shape = terms.follow(shape)
        is_open = type(shape) is terms.Var
        return is_open and any(terms.follow(each) is shape for each in reversed(self._singles))

    def expect(
        self, node: ast.Node, found: Term, expected: Term, because: Place | None = None
    ) -> None:
        if not self.coerce(found, expected):
            self.report(mismatch(node, found, expected, because))
            self.types[node] = ERROR
        if found == ERROR:
            self.poison(expected)

    def poison(self, term: Term) -> None:
        """Marks the unknowns in a term as the fault of an error already reported."""
        for part in list(terms.parts(term)):
            if type(part) is terms.Var:
                self.unify(part, ERROR)

    def coerce(self, found: Term, expected: Term) -> bool:
        """Unifies, allowing what Rust converts silently."""
        have, want = head(found), head(expected)
        # `store` yields nothing in some versions upstream, and a token in others.
        if have == NEVER.name or (
            "Token" in (have, want) and terms.UNIT in (terms.follow(found), terms.follow(expected))
        ):
            return True
        if have in REFERENCES and want in (have, "&"):
            inner, wanted = arguments(found)[0], arguments(expected)[0]
            if head(inner) in REFERENCES and head(wanted) not in (*REFERENCES, ""):
                return self.coerce(inner, expected)
            if head(inner) == "array" and head(wanted) == "slice":
                return self.unify(arguments(inner)[0], arguments(wanted)[0])
            return self.unify(inner, wanted)
        if (have, want) == terms.POINTERS:
            return self.unify(arguments(found)[0], arguments(expected)[0])
        if have == want == "PointerTile":
            (pointer, shape), (wanted, wanted_shape) = arguments(found), arguments(expected)
            return self.coerce(pointer, wanted) and self.unify(shape, wanted_shape)
        return self.unify(found, expected)

    def declare(self, binding: ast.Binding, kind: Term, constant: Any) -> None:
        constant = None if binding.mutable else constant
        local = Local(binding, kind, len(self.loops), len(self.closures), constant)
        self._shadowed.append((binding.name, self.locals.get(binding.name)))
        self.locals[binding.name] = self.meanings[binding] = local

    @contextmanager
    def scope(self, items: list[ast.Item] | None = None, unsafe: bool = False) -> Iterator[None]:
        mark, outer = len(self._shadowed), (self.annotations, self.unsafe)
        if items:
            for item in items:
                if isinstance(item, ast.Impl):
                    raise item.place.unsupported("an `impl` inside a function")
            home, generics = self.annotations.namespace, self.instance.generics
            inner = Namespace(home.crate, home.name, items, home, generics)
            self.annotations = replace(self.annotations, namespace=inner)
        self.unsafe |= unsafe
        try:
            yield
        finally:
            self.annotations, self.unsafe = outer
            while len(self._shadowed) > mark:
                name, hidden = self._shadowed.pop()
                if hidden is None:
                    del self.locals[name]
                else:
                    self.locals[name] = hidden

    def _constant_local(self, path: ast.Path) -> Term | None:
        local = self.locals.get(path.segments[0])
        if local is None or path.segments[0] in terms.SCALARS:
            return None
        if isinstance(local.constant, int):
            return local.constant
        if isinstance(local.constant, tuple) and all(type(n) is int for n in local.constant):
            return terms.dims(local.constant)
        if terms.has_error(local.type):
            return ERROR
        raise not_constant(path.place)


def mismatch(
    node: ast.Node, found: Term, expected: Term, because: Place | None = None
) -> CompileError:
    while isinstance(node, ast.Block) and node.tail:
        node = node.tail
    family = getattr(terms.follow(expected), "family", None)
    wanted = family.description if family and show(expected) == "_" else f"`{show(expected)}`"
    label = f"expected {wanted}, found `{show(found)}`"
    also = [because.label("expected because of this")] if because else []
    if head(found) == "&" and head(expected) == "&mut":
        return shared_write(node.place)
    return node.place.error("E0201", "mismatched types", label, also, _fix(node, found, expected))


def shared_write(place: Place, help: str = "take it as `&mut`") -> CompileError:
    message = "cannot write through a shared reference"
    return place.error("E0402", message, "this is `&`, so it is read-only", help=help)


def _fix(node: ast.Node, found: Term, expected: Term) -> str | None:
    text = node.place.text if len(node.place.text) < 40 and "\n" not in node.place.text else ".."
    have, want = head(found), head(expected)
    if want in REFERENCES and terms.could_match(found, arguments(expected)[0]):
        return f"borrow it: `{want}{' ' * (want != '&')}{text}`"
    if have == "Tile" and show(arguments(found)[0]) == show(expected) == "bool":
        return "a tile has many conditions: join them with `&` and `|`, and choose with `select`"
    if have == want == "Tile":
        if -1 in arguments(terms.resolve(arguments(expected)[1])):
            return "no block owns a tile of a shared output: say where with `.store_at`"
        if terms.could_match(arguments(found)[0], arguments(expected)[0]):
            return "use `.reshape(..)` or `.broadcast(..)`"
        return f"convert it: `convert_tile({text})`"
    if (have, want) == ("scalar", "Tile"):
        return _fix(node, found, arguments(expected)[0])
    if isinstance(node, ast.Literal) and show(found) == "{integer}":
        is_float = terms.could_match(expected, terms.SCALARS["f32"]) or "f" in show(expected)[:2]
        return f"write it as a float: `{node.value}.0`" if is_float else None
    if have == want == "scalar" and show(expected) not in ("_", "bool", "{float}", "{integer}"):
        return f"convert it with `as {show(expected)}`"
    return None
