"""Reads types, and the constant expressions inside them, into terms."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

from tilery.dialect.contract.errors import CompileError
from tilery.dialect.contract.expressions import OPERATORS
from tilery.dialect.elements import I32, Element
from tilery.frontend import folding, impls, limits, terms
from tilery.frontend import syntax as ast
from tilery.frontend.markers import MARKERS
from tilery.frontend.names import Definition, Library, Namespace
from tilery.frontend.source import BUILTIN_PATH, Place, plural, suggestion
from tilery.frontend.terms import (
    FAMILIES,
    FLAGS,
    NUMBERS,
    SCALARS,
    SHAPES,
    Term,
    Type,
    Unifier,
    Var,
    dims,
    follow,
)

# What each argument of a library type is: an element, a pointer, a shape, a number or any type.
_VIEWS = ("Partition", "PartitionMut", "BoundedPartition", "BoundedPartitionMut")
AGGREGATIONS = ("Add", "Max", "Or")
TENSORS = ("Tensor", *(f"{kind}Tensor" for kind in AGGREGATIONS))
LIBRARY_TYPES = {
    **dict.fromkeys(("Tile", "Global", *TENSORS, *_VIEWS), "es"),
    **{f"{kind}Partition": "es" for kind in AGGREGATIONS},
    **dict.fromkeys(("Shape", "Array", "PartitionIndex"), "s"),
    **dict.fromkeys(("Token", "Dim", "Coord2", "Coord3", "str"), ""),
    **dict.fromkeys(("Option", "Range"), "t"),
    "PointerTile": "ps",
    "MappedPartitionMut": "ess",
    "PartitionIndices": "ss",
    "GatherScatterView": "esn",
    "StridedView": "esss",
    **dict.fromkeys(("Latency", "Const"), "n"),
}
_ATOMICS = {f"Atomic{name.title()}": name for name in ("i32", "u32", "i64", "u64", "f32", "f64")}
SHAPE_METHODS: dict[tuple[str, int], Callable[..., int | tuple[int, ...]]] = {
    ("product", 0): math.prod,
    ("stride", 1): lambda shape, axis: math.prod(shape[axis + 1 :]),
    ("without", 1): lambda shape, axis: (*shape[:axis], *shape[axis + 1 :]),
    ("with", 2): lambda shape, axis, extent: (*shape[:axis], extent, *shape[axis + 1 :]),
    ("insert", 2): lambda shape, axis, extent: (*shape[:axis], extent, *shape[axis:]),
}
"""By name and number of arguments, of which the first is an axis."""
_KINDS = {"e": FAMILIES["ElementType"], "p": FAMILIES["Pointer"], "s": SHAPES, "n": NUMBERS}
_BOUNDS = {**FAMILIES, "Scalar": FAMILIES["ElementType"], "ByteElement": FAMILIES["Byte"]}


@dataclass
class Annotations:
    """The scope in which types are read."""

    namespace: Namespace
    generics: Mapping[str, Term]
    unifier: Unifier
    local: Callable[[ast.Path], Term | None] = lambda _: None
    """The constant that a variable holds, if the path names a variable."""
    site: Place | None = None
    """The call for which a signature is being read."""
    extensions: list[tuple[Place, str]] = field(default_factory=list)
    """What has been read that cuTile Rust lacks."""
    declared: tuple[ast.Generic, ...] = ()
    """The generics as they were written, with their bounds; the innermost last."""
    _expanded: dict[tuple[Any, ...], Term] = field(default_factory=dict)
    _expanding: tuple[ast.Node, ...] = ()

    def read(self, node: ast.Node | None, kind: str = "t", depth: int = 0) -> Term:
        """The term for a type or, by `kind`, for a shape, a number and so on."""
        if node is None:
            return terms.UNIT
        return self._type(node, depth, kind)

    def instantiate(
        self, generics: Sequence[ast.Generic], given: Sequence[Term] = ()
    ) -> "Annotations":
        """This scope with the generics added: the given terms first, then unknowns."""
        named = dict(self.generics)
        scope = replace(self, generics=named, declared=(*self.declared, *generics))
        for generic in generics:
            named[generic.name] = scope._unknown_for(generic)
        for generic in generics:
            for bound in generic.bounds:
                if isinstance(bound, ast.FunctionBound):
                    self.unifier.unify(named[generic.name], scope._read(bound, 0))
        for generic, term in zip(generics, given):
            if _holds_entry_generic(term):
                named[generic.name] = term  # checked when that generic has a value
            elif not self.unifier.unify(named[generic.name], term):
                message = f"`{generic.name}` cannot be `{terms.show(term)}`"
                raise (self.site or generic.place).error("E0201", message)
        return scope

    def with_defaults(
        self, generics: Sequence[ast.Generic], given: Sequence[Term], depth: int = 0
    ) -> list[Term]:
        """The given terms, then the defaults that follow. A default sees the generics before it."""
        found = list(given)
        for generic in takewhile(lambda each: each.default, generics[len(given) :]):
            limits.INLINING.enforce(len(self._expanding), generic.place)
            scope = self.instantiate(generics[: len(found)], found)
            scope._expanding = (*self._expanding, generic)
            found.append(scope.read(generic.default, "any", depth))
        return found

    def trait_arguments(self, trait: ast.Node | None, owner: Term, depth: int = 0) -> list[Term]:
        """Those written, and if the type is known, the defaults of the rest."""
        given = [self.read(node, "any", depth) for node in getattr(trait, "arguments", ())]
        defined = trait and self.namespace.trait(trait)
        if not defined or type(follow(owner)) is Var:
            return given
        assert isinstance(defined.item, ast.Trait)
        home = replace(self._in(defined.home), generics={"Self": owner})
        return home.with_defaults(defined.item.generics, given, depth)

    def named_in_expression(self, path: ast.Path) -> Term:
        """The type of a struct literal or constructor, whose generics are inferred if not given."""
        is_generic = path.owner or path.segments[0] in self.generics
        found = None if is_generic else self.namespace.resolve(path.segments)
        if isinstance(found, Definition) and isinstance(found.item, ast.Struct | ast.Alias):
            return self._item(path, found, self.at_home_of(found), 0, infers=True)
        return self.read(path)

    def at_home_of(self, definition: Definition) -> "Annotations":
        """The scope in which an item was written, with its `impl`'s generics unknown."""
        if definition.impl is None:
            return self._in(definition.home)
        header = self.header(definition.impl, definition)
        return header.scope.inside(definition, header.types)

    def _in(self, home: Namespace) -> "Annotations":
        return replace(
            self, namespace=home, generics=home.generics, declared=(), local=lambda _: None
        )

    def header(self, impl: ast.Impl, sought: Definition) -> impls.Header:
        """Of an `impl` in the crate of the member that is sought."""
        limits.INLINING.enforce(len(self._expanding), impl.type.place)
        if impl in self._expanding:
            raise refers_to_itself(sought.item, impl.type.place)
        scope = self._in(sought.home.crate.impls[impl]).instantiate(impl.generics)
        reader = replace(scope, _expanding=(*self._expanding, impl))
        owner = reader.read(impl.type)
        scope.generics = reader.generics = {**scope.generics, "Self": owner}
        return impls.Header(scope, [owner, *reader.trait_arguments(impl.trait, owner)])

    def inside(self, member: Definition, types: Sequence[Term]) -> "Annotations":
        """From the scope of an `impl`'s header, whose types these are, to that of a member."""
        scope = replace(self, declared=tuple(member.outer_generics))
        if trait := member.default_of:
            given = {generic.name: term for generic, term in zip(trait.generics, types[1:])}
            scope.namespace, scope.generics = member.home, {**given, "Self": types[0]}
        return scope

    def owner_of(self, path: ast.Path, depth: int = 0) -> Term | None:
        """The type before the last `::`, if that is a type."""
        if path.owner:
            return Var() if impls.trait_before(self, path) else self._type(path.owner, depth)
        before = tuple(name for name in path.segments[:-1] if name != "consts")
        if not before or before[-1] in MARKERS:
            return None
        if len(before) == 1 and before[0] in self.generics:
            return self.generics[before[0]]
        found = self.namespace.resolve(before)
        if isinstance(found, Library) and found.name in (*SCALARS, *LIBRARY_TYPES):
            return self._library_type(ast.Path(path.place, before), found.name, depth)
        if isinstance(found, Definition) and isinstance(found.item, ast.Struct | ast.Alias):
            named = ast.Path(path.place, before)
            return self._item(named, found, self.at_home_of(found), depth, infers=True)
        return Var() if isinstance(getattr(found, "item", None), ast.Trait) else None

    def _unknown_for(self, generic: ast.Generic) -> Term:
        match generic.type:
            case ast.Repeat(count=ast.Literal(value=int(rank))):
                limits.RANK.enforce(rank, generic.place)
                return dims(Var(NUMBERS) for _ in range(rank))
            case ast.Repeat():
                return Var(SHAPES)
            case ast.Node():
                return Var(FLAGS if generic.type.place.text == "bool" else NUMBERS)
        names = (bound.segments[-1] for bound in generic.bounds if isinstance(bound, ast.Path))
        return Var(next((_BOUNDS[name] for name in names if name in _BOUNDS), None))

    def _read(self, node: ast.Node, depth: int) -> Term:
        limits.NESTING.enforce(depth := depth + 1, node.place)
        match node:
            case ast.Path():
                return self._path(node, depth)
            case ast.Literal(value=int(value)):
                return value if node.suffix == "bool" else self._in_range(value, node.place)
            case ast.Block(statements=[], tail=ast.Repeat(item=item, count=ast.Node() as count)):
                return self._compute("repeat", [item, count], node.place, depth)
            case ast.Block(statements=[], tail=ast.Node() as tail):
                return self._read(tail, depth)
            case ast.Array(items=items):
                return self.shape(items, node.place, depth)
            case ast.Wildcard():
                return Var()
            case ast.Borrow():
                return Type("&mut" if node.mutable else "&", (self._type(node.operand, depth),))
            case ast.Pointer():
                pointee = self._type(node.pointee, depth, "e")
                return Type("*mut" if node.mutable else "*const", (pointee,))
            case ast.Tuple():
                return Type("tuple", tuple([self._type(item, depth) for item in node.items]))
            case ast.Repeat(count=None):
                return Type("slice", (self._type(node.item, depth),))
            case ast.Repeat(count=ast.Node() as count):
                item_term = self._read(node.item, depth)
                if _is_number(item_term):
                    return self._compute("repeat", [node.item, count], node.place, depth)
                array = Type("array", (item_term, self._type(count, depth, "n")))
                terms.check_size(array, node.place)
                return array
            case ast.FunctionBound():
                types = [self._type(parameter, depth) for parameter in node.parameters]
                return Type(
                    "fn", (*types, self._type(node.result, depth) if node.result else terms.UNIT)
                )
            case ast.Opaque(bound=bound):
                return self.instantiate([ast.Generic(node.place, "", [bound], None)]).generics[""]
            case ast.Binary(operator=symbol):
                return self._compute(symbol, [node.lhs, node.rhs], node.place, depth)
            case ast.Unary(operator="-"):
                return self._compute(
                    "-", [ast.Literal(node.place, 0), node.operand], node.place, depth
                )
            case ast.Index():
                return self._compute("index", [node.base, node.index], node.place, depth)
            case ast.MethodCall(name=ast.Name(text="len"), arguments=[]):
                return self._compute("len", [node.receiver], node.place, depth)
            case ast.MethodCall() if (node.name.text, len(node.arguments)) in SHAPE_METHODS:
                operands = [node.receiver, *node.arguments]
                return self._compute(node.name.text, operands, node.place, depth)
            case ast.Call(callee=ast.Path(segments=("min" | "max" | "ceil_div" as name,))) if (
                len(node.arguments) == 2
            ):
                return self._compute(name, node.arguments, node.place, depth)
            case ast.Cast():
                operand, target = self._read(node.operand, depth), self._read(node.type, depth)
                if isinstance(target, Element) and target.is_integer:
                    return target.wrap(operand) if isinstance(operand, int) else operand
        raise not_constant(node.place)

    def shape(self, entries: Sequence[ast.Node], place: Place, depth: int = 0) -> Term:
        limits.RANK.enforce(len(entries), place)
        return dims([self._type(entry, depth, "n") for entry in entries])

    def _type(self, node: ast.Node, depth: int, kind: str = "t") -> Term:
        term = self._read(node, depth)
        self._check_kind(term, kind, node.place)
        return term

    def _check_kind(self, term: Term, kind: str, place: Place) -> None:
        term = follow(term)
        is_symbol = _is_symbolic(term) if kind == "n" else terms.head(term) == "type generic"
        if kind == "any" or (is_symbol and kind in "ent"):
            return
        if kind in _KINDS and self.unifier.unify(Var(_KINDS[kind]), term):
            return
        if kind in _KINDS or _is_number(term) or terms.head(term) == "dims":
            wanted = _KINDS[kind].description if kind in _KINDS else "a type"
            raise place.error("E0201", f"expected {wanted}, found `{terms.show(term)}`")

    def _path(self, path: ast.Path, depth: int) -> Term:
        name = path.segments[-1]
        if len(path.segments) == 1 and not path.owner:
            if (held := self.local(path)) is not None:
                return held
            if name in self.generics:
                return self.generics[name]
        elif (owner := self.owner_of(path, depth)) is not None:
            return self._member(owner, path, depth)
        meaning = self.namespace.resolve(path.segments)
        if isinstance(meaning, Definition):
            return self._item(path, meaning, self.at_home_of(meaning), depth)
        return self._library_type(path, getattr(meaning, "name", ""), depth)

    def _member(self, owner: Term, path: ast.Path, depth: int) -> Term:
        """An associated type or constant. In a signature, it waits for the call to say whose."""
        name, place, result = path.segments[-1], self.site or path.place, Var()
        if terms.has_error(owner):
            return terms.ERROR
        found = impls.candidates_for(self, owner, path, depth) if terms.head(owner) else []
        if len(found) == 1:
            return self._item(path, *found[0].take(), depth)
        if not terms.first_unknown(*(needed := found[0].wanted if found else [owner])):
            if found:
                raise impls.ambiguous(name, found, place)
            return _built_in_member(follow(owner), name, place)

        def settle() -> None:
            try:
                value = self._member(owner, path, depth)
            except CompileError:
                self.unifier.unify(result, terms.ERROR)
                raise
            self._settle(result, value, path.place)

        self.unifier.when_known(needed, settle)
        return result

    def _library_type(self, path: ast.Path, name: str, depth: int) -> Term:
        family, _, member = name.partition("::")
        if family in MARKERS and member in (*MARKERS[family], "Mode"):
            return Type(f"{family}::Mode")
        name = _ATOMICS.get(name, name)
        if name == "Const":
            self._note(path.place, "`Const`")
        if name not in LIBRARY_TYPES and name not in SCALARS:
            known = (*self.generics, *self.namespace.visible_names(), *LIBRARY_TYPES, *SCALARS)
            raise unknown_name(path, known)
        kinds = LIBRARY_TYPES.get(name, "")
        _check_count(name, len(kinds), path)
        given = [self._type(node, depth, kind) for node, kind in zip(path.arguments, kinds)]
        return SCALARS.get(name) or Type(name, tuple(given or (Var(_KINDS.get(k)) for k in kinds)))

    def _item(
        self,
        path: ast.Path,
        definition: Definition,
        home: "Annotations",
        depth: int,
        infers: bool = False,
    ) -> Term:
        item = definition.item
        generics = getattr(item, "generics", [])
        check_generic_count(item, path)
        given = [self._read(argument, depth) for argument in path.arguments]
        if given or not infers:
            given = home.with_defaults(generics, given, depth)
        home = home.instantiate(generics, given)
        if isinstance(item, ast.Struct):
            return Type(item.name.text, tuple(home.generics[g.name] for g in generics), definition)
        body = item.value if isinstance(item, ast.Constant) else getattr(item, "type", None)
        if body is None:
            raise path.place.error("E0201", f"`{item.name.text}` is neither a type nor a constant")
        if item in self._expanding:
            raise refers_to_itself(item, path.place)
        limits.INLINING.enforce(len(self._expanding), path.place)
        key = (item, definition.impl, *map(terms.resolve, home.generics.values()))
        if (term := self._expanded.get(key)) is None:
            term = replace(home, _expanding=(*self._expanding, item))._read(body, depth)
            terms.check_size(term, path.place)
            limits.INSTANCES.enforce(len(self._expanded), path.place)
            if terms.first_unknown(term) is None:
                self._expanded[key] = term
        return term

    def _compute(self, symbol: str, nodes: Sequence[ast.Node], place: Place, depth: int) -> Term:
        """Applies an operator to constants now, or else as soon as they are known."""
        operands = [self._read(node, depth) for node in nodes]
        is_sign = isinstance(nodes[-1], ast.Literal) and place.text.startswith("-")
        if symbol not in ("index", "repeat") and not is_sign:
            self._note(place, "arithmetic in a shape or a generic argument")
        # A shape of known rank can be measured and indexed while its entries are unknown.
        has_rank = symbol in ("len", "index") and terms.head(operands[0]) == "dims"
        needed = operands[has_rank:]
        if terms.first_unknown(*needed) is None:
            return terms.ERROR if terms.has_error(*needed) else self._apply(symbol, operands, place)
        result = Var()
        self.unifier.when_known(
            needed, lambda: self._settle(result, self._apply(symbol, operands, place), place)
        )
        return result

    def _settle(self, result: Term, value: Term, place: Place) -> None:
        if not self.unifier.unify(result, value):
            used, found = terms.show(result), terms.show(value)
            message = f"`{place.text}` is {found} here, but the call needs {used}"
            raise (self.site or place).error("E0201", message)

    def _note(self, place: Place, what: str) -> None:
        if not self.namespace.crate.is_library and place.source.path != BUILTIN_PATH:
            self.extensions.append((place, what))

    def _apply(self, symbol: str, operands: list[Term], place: Place) -> Term:
        values: list[Any] = [follow(operand) for operand in operands]
        first, last = values[0], values[-1]
        if symbol == "len" and terms.head(first) == "dims":
            return len(first.arguments)
        if symbol == "index" and terms.head(first) == "dims" and isinstance(last, int):
            entries: tuple[Term, ...] = first.arguments
            return entries[checked_index(last, len(entries), place)]
        if method := SHAPE_METHODS.get((symbol, len(values) - 1)):
            return self._on_shape(method, values, symbol == "insert", place)
        if symbol == "repeat" and _is_number(first) and isinstance(last, int):
            limits.RANK.enforce(last, place)
            return dims([first] * last)
        if symbol in folding.COMPARISONS and all(isinstance(value, int) for value in values):
            return folding.COMPARISONS[symbol](first, last)
        name = folding.INTEGER_OPERATORS.get(symbol)
        if name is None or not all(map(_is_number, values)):
            raise not_constant(place)
        if name in ("div", "rem", "ceil_div") and last == 0:
            raise place.error("E0206", "this constant divides by zero")
        if name in ("shl", "shr"):
            last = last % 32 if isinstance(last, int) else Type("and", (last, 31))
        if isinstance(first, int) and isinstance(last, int):
            return self._in_range(OPERATORS[name](first, last), place)
        # Only an entry's declaration has generics that stay symbolic.
        return Type(name, (first, last))

    def _on_shape(
        self, method: Callable[..., Any], values: list[Any], adds_axis: bool, place: Place
    ) -> Term:
        shape, *numbers = terms.arguments(terms.resolve(values[0])), *values[1:]
        if terms.head(values[0]) != "dims" or any(type(n) is not int for n in (*shape, *numbers)):
            raise not_constant(place)
        if numbers and not 0 <= numbers[0] < len(shape) + adds_axis:
            message = f"there is no axis {numbers[0]} at rank {len(shape)}"
            raise (self.site or place).error("E0207", message)
        result = method(shape, *numbers)
        if isinstance(result, int):
            return self._in_range(result, place)
        limits.RANK.enforce(len(result), self.site or place)
        return dims(result)

    def _in_range(self, value: int, place: Place) -> int:
        if I32.wrap(value) != value:
            raise place.error("E0206", "this constant does not fit in `i32`")
        return value


def _built_in_member(owner: Term, name: str, place: Place) -> Term:
    if name == "Output" and terms.head(owner) in ("scalar", "Tile"):
        return owner  # of `Add` and the other operators' traits
    if isinstance(owner, Element) and owner.is_integer:
        value = folding.element_constants(owner).get(name)
        if value is not None:
            return int(value)
    raise no_member(owner, name, place, ())


def _holds_entry_generic(term: Term) -> bool:
    """Whether it has a symbol for an integer, a flag or a type of an entry's declaration."""
    symbols = ("generic", "bool generic", "type generic")
    return any(terms.head(part) in symbols for part in terms.parts(term))


def _is_symbolic(term: Term) -> bool:
    """Whether it is an entry's generic, or arithmetic on one."""
    return isinstance(term, Type) and (
        term.name == "generic" or (term.item is None and term.name in OPERATORS)
    )


def _is_number(term: Term) -> bool:
    term = follow(term)
    return isinstance(term, int) or _is_symbolic(term)


def check_generic_count(item: ast.Named, path: ast.Path) -> None:
    generics = getattr(item, "generics", ())
    optional = len(list(takewhile(lambda each: each.default, reversed(generics))))
    _check_count(item.name.text, len(generics), path, optional)


def _check_count(name: str, most: int, path: ast.Path, optional: int = 0) -> None:
    if path.arguments and not most - optional <= (given := len(path.arguments)) <= most:
        wanted = f"{most - optional} to " * (optional > 0) + plural(most, "generic argument")
        raise path.place.error("E0202", f"`{name}` takes {wanted}, not {given}")


def checked_index(index: int, length: int, place: Place) -> int:
    if not 0 <= index < length:
        raise place.error("E0207", f"index {index} is out of range", f"the length is {length}")
    return index


def not_constant(place: Place) -> CompileError:
    help = "use literals, const generics, `const` items and integer arithmetic on them"
    return place.error("E0205", "this must be known at compile time", help=help)


def unknown_name(path: ast.Path, known: Iterable[str]) -> CompileError:
    name = "::".join(path.segments)
    return path.place.error(
        "E0101", f"cannot find `{name}`", "not found", help=suggestion(name, known)
    )


def no_member(owner: Term, name: str, place: Place, known: Iterable[str]) -> CompileError:
    message = f"`{terms.show(owner)}` has no member `{name}`"
    return place.error("E0102", message, help=suggestion(name, known))


def refers_to_itself(item: ast.Named, place: Place) -> CompileError:
    message = f"`{item.name.text}` is defined in terms of itself"
    return place.error("E0104", message, "used again here", [item.name.place.label("defined here")])
