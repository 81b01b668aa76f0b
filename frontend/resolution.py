"""Finds unknown names and wrong argument counts, which need no generics to be wrong.

Inference sees one instantiation, and only the code that it runs. This sees every item and both
arms of every `if`, but no types: so a method need only exist for some type, with so many arguments.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import TypeAlias

from tilery.dialect.contract.errors import CompileError, Diagnostic
from tilery.frontend import library, limits, terms
from tilery.frontend import syntax as ast
from tilery.frontend.annotations import SHAPE_METHODS, check_generic_count
from tilery.frontend.builtins import FUNCTIONS, METHODS
from tilery.frontend.inference import calls
from tilery.frontend.inference.facts import Instance
from tilery.frontend.inference.scope import RULES, Checker
from tilery.frontend.names import Definition, Namespace
from tilery.frontend.source import Place, plural, suggestion

_Step: TypeAlias = ast.Node | Callable[[], object] | None

_STAND_INS = ("f32", "i32")
"""A type generic has a member if one of these has it."""
_PLACEHOLDERS = ("unreachable", "unimplemented", "todo", "panic")
"""Macros that stand in code which is meant never to be compiled. Inference refuses them."""
_UNKNOWN = ("E0101", "E0102", "E0004")
"""What inference says of a name that nothing has, or that is refused."""


@dataclass
class Findings:
    """Of one item."""

    errors: list[Diagnostic] = field(default_factory=list)
    uses: list[Definition] = field(default_factory=list)


class Resolver:
    """Looks at each item once."""

    def __init__(self) -> None:
        self._found: dict[ast.Named, Findings] = {}

    def errors_from(self, roots: Iterable[Definition]) -> list[Diagnostic]:
        """Those in these items, and in all that they name."""
        pending, errors = list(roots), []
        seen = {definition.item for definition in pending}
        for definition in pending:
            if definition.item not in self._found:
                self._found[definition.item] = _Walk(definition).run()
            errors += self._found[definition.item].errors
            if len(errors) >= limits.MAX_ERRORS:
                return errors[: limits.MAX_ERRORS]
            for used in self._found[definition.item].uses:
                if used.item not in seen and not used.home.crate.is_library:
                    seen.add(used.item)
                    pending.append(used)
        return errors


def definitions_in(home: Namespace) -> Iterator[Definition]:
    """The items of a module, of the modules inside it, and of their `impl`s."""
    for member in home.members.values():
        yield from definitions_in(member) if isinstance(member, Namespace) else [member]
    for members in home.crate.associated.values():
        yield from (member for member in members if member.home is home)


class _Walk:
    """Keeps its own stack, since a long chain of operators makes a deep tree."""

    def __init__(self, definition: Definition) -> None:
        self._item, self._namespace, _ = definition
        self._findings = Findings()
        self._generics = {each.name for each in definition.generics} | {*self._namespace.generics}
        self._locals: Counter[str] = Counter()
        self._scopes: list[tuple[Namespace, list[str]]] = [(self._namespace, [])]
        instance = Instance(definition, {}, [], terms.UNIT, self._item)
        self._checker = Checker(instance, lambda _: None, lambda _: None, 0)

    def run(self) -> Findings:
        pending: list[_Step] = [self._item]
        while pending and len(self._findings.errors) < limits.MAX_ERRORS:
            try:
                if isinstance(step := pending.pop(), ast.Node):
                    pending += reversed(self._steps(step))
                elif step:
                    step()
            except CompileError as error:
                self._findings.errors += error.diagnostics
        return self._findings

    def _steps(self, node: ast.Node) -> Sequence[_Step]:
        """What to look at, and to do, in order."""
        match node:
            case ast.Function():
                return [*node.generics, *node.parameters, node.result, node.body]
            case ast.Generic():
                return [node.type, node.default]  # Bounds may be any of Rust's traits.
            case ast.Trait() | ast.Opaque():
                return []
            case ast.Struct():
                return [*node.generics, *node.fields.values()]
            case ast.Block():
                return [partial(self._open, node.items), *node.statements, node.tail, self._close]
            case ast.Closure():
                return [self._open, *node.parameters, node.result, node.body, self._close]
            case ast.For():
                return [node.iterable, self._open, node.pattern, node.body, self._close]
            case ast.Let():
                return [node.type, node.value, node.pattern]
            case ast.Parameter():
                return [node.type, node.pattern]
            case ast.Binding():
                return [partial(self._bind, node.name)]
            case ast.Record():
                return [node.path, *(value for _, value in node.fields)]
            case ast.Path():
                return [partial(self._path, node), node.owner, *node.arguments]
            case ast.Call(callee=ast.Path() as path):
                return [partial(self._call, node, path), *path.arguments, *node.arguments]
            case ast.MethodCall():
                return [node.receiver, partial(self._method, node), *node.generics, *node.arguments]
            case ast.Macro() if node.name not in _PLACEHOLDERS:
                return [partial(calls.check_macro, node), *node.arguments]
        values = (getattr(node, each.name) for each in fields(node)[1:])
        parts = (part for value in values for part in (value if type(value) is list else [value]))
        return [part for part in parts if isinstance(part, ast.Node)]

    def _open(self, items: Sequence[ast.Item] = ()) -> None:
        outer = self._namespace
        self._scopes.append((outer, []))
        if named := [item for item in items if not isinstance(item, ast.Impl)]:
            generics = dict.fromkeys(self._generics, terms.ERROR)
            self._namespace = Namespace(outer.crate, outer.name, named, outer, generics)
            self._findings.uses += definitions_in(self._namespace)

    def _close(self) -> None:
        self._namespace, names = self._scopes.pop()
        self._locals.subtract(names)

    def _bind(self, name: str) -> None:
        self._scopes[-1][1].append(name)
        self._locals[name] += 1

    def _path(self, path: ast.Path) -> set[int] | None:
        """The numbers of arguments that it may take, if it is known to be a function."""
        first, name = path.segments[0], path.segments[-1]
        if (
            len(path.segments) == 1
            and not path.owner
            and (self._locals[name] or name in self._generics)
        ):
            return None
        if isinstance(found := self._namespace.resolve(path.segments), Definition):
            self._findings.uses.append(found)
            check_generic_count(found.item, path)
            return _counts([found.item])
        if self._has_owner(path) and (members := self._members(name)):
            rows = (row for spelled, row in FUNCTIONS.items() if spelled.endswith(f"::{name}"))
            return _counts([*(each.item for each in members), *(row.function for row in rows)])
        if path.owner or first in self._generics:
            return self._builtin(*(ast.Path(path.place, (each, name)) for each in _STAND_INS))
        return self._builtin(ast.Path(path.place, path.segments))

    def _has_owner(self, path: ast.Path) -> bool:
        """Whether it is like `Type::name`."""
        if path.owner or len(path.segments) == 1:
            return bool(path.owner)
        return self._checker_here().annotations.owner_of(path) is not None

    def _checker_here(self) -> Checker:
        """It knows the items in scope, and the names of the generics."""
        known = dict.fromkeys(self._generics, terms.ERROR)
        scope = replace(self._checker.annotations, namespace=self._namespace, generics=known)
        self._checker.annotations = scope
        return self._checker

    def _builtin(self, *spellings: ast.Path) -> set[int] | None:
        """Asks inference whether any of these is a value or a type. Its errors have the help."""
        checker, errors = self._checker_here(), []
        for path in spellings:
            try:
                kind = RULES[ast.Path](checker, path)
                return {len(terms.arguments(kind)) - 1} if terms.head(kind) == "fn" else None
            except CompileError as error:
                errors.append(error.diagnostics[0])
            try:
                checker.annotations.read(path, "any")
                return None
            except CompileError as error:
                errors.append(error.diagnostics[0])
        if errors[0].code not in _UNKNOWN:
            return None
        if len(spellings) > 1:
            raise spellings[0].place.error("E0102", f"no type has a member `{path.segments[-1]}`")
        (as_value, as_type), name = errors, path.segments[-1]
        if len(path.segments) > 1:
            raise CompileError(as_value)
        nearer = as_type.help if name[0].isupper() else suggestion(name, +self._locals)
        raise CompileError(replace(as_value, help=nearer or as_value.help))

    def _members(self, name: str) -> list[Definition]:
        """Of the `impl`s of the program, and else of the standard library."""
        members = self._namespace.crate.associated.get(name, [])
        self._findings.uses += members
        return [*members, *library.members(name)]

    def _call(self, call: ast.Call, callee: ast.Path) -> None:
        _check_arguments(call.place, callee.segments[-1], self._path(callee), len(call.arguments))

    def _method(self, call: ast.MethodCall) -> None:
        name, members = call.name.text, self._members(call.name.text)
        counts = {len(row.function.parameters) - 1 for row in METHODS.get(name, ())}
        counts |= {count - 1 for count in _counts(each.item for each in members) or () if count}
        counts |= {count for method, count in (*SHAPE_METHODS, ("len", 0)) if method == name}
        if not counts:
            known = (*METHODS, *self._namespace.crate.associated)
            help = f"call it as a function: `{name}(..)`" if name in FUNCTIONS else None
            message = f"no type has a method `{name}`"
            raise call.name.place.error("E0102", message, help=help or suggestion(name, known))
        _check_arguments(call.place, name, counts, len(call.arguments))


def _counts(items: Iterable[ast.Node]) -> set[int] | None:
    return {len(item.parameters) for item in items if isinstance(item, ast.Function)} or None


def _check_arguments(place: Place, name: str, counts: set[int] | None, given: int) -> None:
    if counts and given not in counts:
        *fewer, most = sorted(counts)
        wanted = " or ".join([*map(str, fewer), plural(most, "argument")])
        raise place.error("E0202", f"`{name}` takes {wanted}, not {given}")
