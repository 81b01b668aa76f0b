"""An entry's interface: its generics, its parameters, and the keys of `#[cutile::entry(...)]`."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from tilery.dialect.contract.declaration import (
    AssociatedType,
    Declaration,
    DeclaredParameter,
    Generic,
    Pattern,
)
from tilery.dialect.contract.errors import CompileError, Diagnostic
from tilery.dialect.contract.expressions import Expr
from tilery.dialect.contract.signature import GenericValue, LaunchCheck
from tilery.dialect.elements import BOOL, ELEMENTS, I32, Element
from tilery.frontend import limits, terms
from tilery.frontend import syntax as ast
from tilery.frontend.annotations import TENSORS, Annotations, checked_index, not_constant
from tilery.frontend.names import Namespace, defined_twice
from tilery.frontend.source import suggestion
from tilery.frontend.terms import Term, Type, Unifier, arguments, dims, head

_FLAGS = ("print_ir", "unchecked_accesses", "deny_in_kernel_checks")
_KEYS = (*_FLAGS, "dump_mlir_dir", "preconditions", "optimization_hints")
_HINTS = (
    *("occupancy", "min_ctas_per_sm", "num_cta_in_cga"),
    *("num_worker_warps_per_cta", "max_divisibility"),
)
_PARAMETER_TYPES = (
    "an entry takes `&Tensor`, `&mut Tensor`, `MappedPartitionMut`, scalars and pointers"
)


@dataclass
class Entry:
    function: ast.Function
    home: Namespace
    keys: dict[str, ast.Node] = field(init=False)
    declaration: Declaration = field(init=False)

    def __post_init__(self) -> None:
        function = self.function
        self.keys = dict(_pairs(list(map(_spelled_out, function.entry or [])), _KEYS))
        if function.result and getattr(function.result, "items", True):
            message, help = "an entry returns nothing", "store the result in a `&mut Tensor`"
            raise function.result.place.error("E0501", message, help=help)
        if function.parse_body is None:
            raise function.name.place.error("E0501", "an entry needs a body")
        if self.flag("unchecked_accesses") and not function.unsafe:
            place, help = self.keys["unchecked_accesses"].place, "declare it `unsafe fn`"
            raise place.error("E0404", "only an `unsafe` entry may drop its checks", help=help)
        for listed in (function.parameters, function.generics):
            limits.PARAMETERS.enforce(len(listed), function.name.place)
        check_distinct([(generic.name, generic) for generic in function.generics])
        check_distinct([(parameter_name(p, k), p) for k, p in enumerate(function.parameters)])
        generics = tuple(self._generic(generic) for generic in function.generics)
        associated: list[AssociatedType] = []
        parameters = tuple(
            self._declared(generics, associated, *pair) for pair in enumerate(function.parameters)
        )
        folder = self.keys.get("dump_mlir_dir")
        self.declaration = Declaration(
            self.home.name,
            function.name.text,
            generics,
            parameters,
            self._text(),
            str(function.name.place.span),
            self.flag("print_ir"),
            _literal(folder, str, "a string") if folder else None,
            associated=tuple(associated),
        )

    def flag(self, key: str) -> bool:
        return key in self.keys and _literal(self.keys[key], bool, "`true` or `false`")

    def bind(self, values: Mapping[str, GenericValue]) -> dict[str, Term]:
        """The generics as terms."""
        bound: dict[str, Term] = {}
        for node, generic in zip(self.function.generics, self.declaration.generics):
            value = values.get(generic.name)
            term = _term_for(generic, value)
            if term is None:
                message = f"`{generic.name}` " + (
                    "needs a value" if value is None else f"cannot be `{value}`"
                )
                raise node.place.error("E0503", message)
            bound[generic.name] = term
        return bound

    def hints(self, generics: Mapping[str, Term]) -> Iterator[tuple[str, int]]:
        """Kernel settings, by their names."""
        for arch, key, node in self._hints():
            if arch and key in _HINTS:
                yield f"hint.{arch}.{key}", self._positive(node, generics)

    def ignored_hints(self) -> list[str]:
        """Hints are only advice, and each version of cuTile Rust has its own."""
        warnings = []
        with suppress(CompileError):  # `errors_in_keys` gives those
            for arch, key, node in self._hints():
                if not (arch and key in _HINTS):
                    advice = (
                        suggestion(key, _HINTS) if arch else "expected a target, such as `sm_90`"
                    )
                    ignored = f"{node.place}: the unknown hint `{key}` is ignored"
                    warnings.append(f"{ignored}; {advice}" if advice else ignored)
        return warnings

    def _hints(self) -> Iterator[tuple[str | None, str, ast.Node]]:
        """Each one's target, if it is under one, its key and its value."""
        for name, value in _pairs(_listed(self.keys.get("optimization_hints")), None):
            if re.fullmatch(r"sm_\d+[af]?|default", name):
                yield from ((name, key, node) for key, node in _pairs(_listed(value), None))
            else:
                yield None, name, value

    def errors_in_keys(self) -> list[Diagnostic]:
        """Those of its hints and preconditions that hold for any generics."""
        unknown = {generic.name: terms.ERROR for generic in self.declaration.generics}
        try:
            list(chain(self.hints(unknown), self.preconditions(unknown)))
        except CompileError as error:
            return error.diagnostics
        return []

    def preconditions(self, generics: Mapping[str, Term]) -> Iterator[LaunchCheck]:
        for node in _listed(self.keys.get("preconditions")):
            match node:
                case ast.Binary(
                    operator="==", lhs=ast.Binary(operator="%") as rest, rhs=ast.Literal(value=0)
                ):
                    divisor = self._positive(rest.rhs, generics)
                    condition = ("eq", ("rem", self._extent(rest.lhs), divisor), 0)
                case ast.Binary(operator="=="):
                    condition = ("eq", self._extent(node.lhs), self._extent(node.rhs))  # type: ignore[assignment]
                case _:
                    raise _bad_precondition(node)
            text = " ".join(node.place.text.split())
            yield LaunchCheck(condition, f"precondition `{text}` does not hold", str(node.place))

    def _extent(self, node: ast.Node) -> Expr:
        match node:
            case ast.Call(
                callee=ast.Path(segments=("dim",)),
                arguments=[ast.Path(segments=(name,)) as path, ast.Literal(value=int(axis))],
            ):
                tensors = {p.name: p for p in self.declaration.parameters if p.kind == "tensor"}
                if name not in tensors:
                    message = f"`{name}` is not a tensor parameter"
                    raise path.place.error("E0502", message, help=suggestion(name, tensors))
                return ("extent", name, checked_index(axis, len(tensors[name].shape), node.place))
        raise _bad_precondition(node)

    def _positive(self, node: ast.Node, generics: Mapping[str, Term]) -> int:
        value = self._scope(generics).read(node, "n")
        if value == terms.ERROR:  # it depends on a generic that has no value
            return 1
        if type(value) is not int or value <= 0:
            raise node.place.error("E0502", "expected a positive integer")
        return value

    def _scope(self, generics: Mapping[str, Term]) -> Annotations:
        return Annotations(self.home, generics, Unifier(lambda rule: rule(), self.function.place))

    def _text(self) -> str:
        function = self.function
        generics = ", ".join(generic.place.text for generic in function.generics)
        parameters = ", ".join(parameter.place.text for parameter in function.parameters)
        text = f"fn {function.name.text}{generics and f'<{generics}>'}({parameters})"
        return "unsafe " * function.unsafe + " ".join(text.split())

    def _generic(self, node: ast.Generic) -> Generic:
        generic = self._kind_of(node)
        if node.default is None:
            return generic
        symbols = {each.name: _symbol(self._kind_of(each)) for each in self.function.generics}
        term = terms.resolve(self._scope(symbols).read(node.default, "any"))
        value = term.name if isinstance(term, Element) else arguments(term) or term
        if _term_for(generic, value) != term or (generic.kind == "bool") != (type(term) is bool):
            help = "the default of an entry's generic is a constant or an element type"
            message = f"`{generic.name}` cannot be `{node.default.place.text}`"
            raise node.default.place.error("E0503", message, help=help)
        return replace(generic, default=value)

    def _kind_of(self, generic: ast.Generic) -> Generic:
        if generic.type is None:
            return Generic(generic.name, "type")
        kind = self._scope({}).read(generic.type)
        if isinstance(kind, Element) and not kind.is_float:
            return Generic(generic.name, "bool" if kind is BOOL else "int")
        element, length = arguments(kind) if head(kind) == "array" else (None, None)
        if element is I32 and type(length) is int and length >= 0:
            limits.RANK.enforce(length, generic.place)
            return Generic(generic.name, "array", length)
        message = "a const generic is an integer, a `bool` or an array of `i32`"
        raise generic.type.place.error("E0501", message)

    def _declared(
        self,
        generics: tuple[Generic, ...],
        associated: list[AssociatedType],
        position: int,
        node: ast.Parameter,
    ) -> DeclaredParameter:
        """If its element is like `E::Sum`, that is read for each type that `E` may be."""
        symbols = {generic.name: _symbol(generic) for generic in generics}
        try:
            return self._parameter(self._scope(symbols), position, node)
        except limits.LimitError:
            raise
        except CompileError:
            place, label = (node.type or node).place, f"{parameter_name(node, position)}::Element"
            for name in (g.name for g in generics if g.kind == "type" and g.name in place.text):
                found = {}
                for element in ELEMENTS.values():
                    with suppress(CompileError):
                        scope = self._scope(symbols | {name: element})
                        found[element.name] = self._parameter(scope, position, node)
                forms = {replace(each, element=label) for each in found.values()}
                if len(forms) > 1:
                    message = f"a shape in an entry's parameter cannot depend on `{name}`"
                    raise place.error("E0501", message, help="add a const generic") from None
                if forms:
                    table = tuple((value, each.element) for value, each in found.items())
                    message = f"this type exists only where `{name}` is one of {', '.join(found)}"
                    (refusal,) = place.error("E0503", message).diagnostics
                    associated.append(AssociatedType(label, name, table, refusal))
                    return forms.pop()
            raise

    def _parameter(
        self, scope: Annotations, position: int, node: ast.Parameter
    ) -> DeclaredParameter:
        name, place = parameter_name(node, position), (node.type or node).place
        declared = terms.resolve(scope.read(node.type))
        if terms.first_unknown(declared):
            raise place.error("E0501", "the type of an entry's parameter must be written in full")
        inner = arguments(declared)[0] if head(declared) in terms.REFERENCES else declared
        kind, element = head(inner), (*arguments(inner), inner)[0]
        element_name = self._element_name(element)
        if element_name is None:
            raise place.error("E0501", f"`{name}` cannot be passed", help=_PARAMETER_TYPES)
        if kind in ("scalar", "type generic") and inner is declared:
            return DeclaredParameter(name, "scalar", element_name)
        if kind in terms.POINTERS and inner is declared:
            if not self.function.unsafe:
                message, help = "only an `unsafe` entry may take a raw pointer", "write `unsafe fn`"
                also = [self.function.name.place.label("this entry is safe")]
                raise place.error("E0403", message, "", also, help + ", or take a `&Tensor`")
            return DeclaredParameter(name, "pointer", element_name)
        if kind != "MappedPartitionMut" and (kind not in TENSORS or inner is declared):
            raise place.error("E0501", f"`{name}` cannot be passed", help=_PARAMETER_TYPES)
        shape, *mapping = (_pattern(shape, node) for shape in arguments(inner)[1:])
        if kind in TENSORS and (kind, head(declared)) != ("Tensor", "&mut"):
            return DeclaredParameter(name, "tensor", element_name, shape)
        if mapping and len(mapping[0]) != len(shape):
            raise place.error("E0501", "a map has one entry for each axis")
        if not shape:
            raise place.error("E0501", "an output needs an axis", help="give it the shape `{[1]}`")
        return DeclaredParameter(name, "tensor", element_name, (-1,) * len(shape), shape, *mapping)

    def _element_name(self, term: Any) -> str | None:
        if isinstance(term, Element):
            return term.name if term.name in ELEMENTS else None
        return term.item[0] if head(term) == "type generic" else None


def parameter_name(parameter: ast.Parameter, position: int) -> str:
    if isinstance(parameter.pattern, ast.Binding):
        return parameter.pattern.name
    return f"_{position}"


def check_distinct(named: list[tuple[str, Any]]) -> None:
    seen: dict[str, ast.Node] = {}
    for name, node in named:
        if seen.setdefault(name, node) is not node:
            raise defined_twice(name, node, seen[name])


def _symbol(generic: Generic) -> Term:
    if generic.kind == "array":
        return dims(Type("generic", (), (generic.name, k)) for k in range(generic.length))
    if generic.kind == "int":
        return Type("generic", (), (generic.name,))
    return Type(f"{generic.kind} generic", (), (generic.name,))


def _pattern(shape: Term, node: ast.Node) -> Pattern:
    def expression(term: Any) -> Expr:
        if isinstance(term, int):
            return term
        if term.name == "generic":
            return ("generic", *term.item)
        return (term.name, *[expression(operand) for operand in term.arguments])

    if head(shape) != "dims":
        raise not_constant(node.place)
    if any(isinstance(entry, int) and entry < -1 for entry in arguments(shape)):
        raise node.place.error("E0302", "an extent is -1, for one given at launch, or not negative")
    return tuple(expression(entry) for entry in arguments(shape))


def _term_for(generic: Generic, value: Any) -> Term | None:
    def fits(entry: object) -> bool:
        return isinstance(entry, int) and -(1 << 63) <= entry < 1 << 64

    if generic.kind == "type":
        return ELEMENTS.get(value)
    if generic.kind == "array":
        is_array = isinstance(value, tuple | list) and len(value) == generic.length
        return dims(value) if is_array and all(map(fits, value)) else None
    if generic.kind == "bool":
        return bool(value) if value in (0, 1) else None
    return int(value) if fits(value) else None


def _listed(node: ast.Node | None) -> list[ast.Node]:
    """The items of a parenthesised list; one item needs no comma."""
    return node.items if isinstance(node, ast.Tuple) else [node] if node else []


def _spelled_out(node: ast.Node) -> ast.Node:
    """A flag alone means `flag = true`."""
    if isinstance(node, ast.Path) and node.place.text in _FLAGS:
        return ast.Assign(node.place, "", node, ast.Literal(node.place, True, "bool"))
    return node


def _pairs(nodes: list[ast.Node], keys: tuple[str, ...] | None) -> list[tuple[str, ast.Node]]:
    pairs: list[tuple[str, ast.Assign]] = []
    for node in nodes:
        match node:
            case ast.Assign(operator="", target=ast.Path(segments=(key,))):
                if keys and key not in keys:
                    help = suggestion(key, keys) or f"the keys are {', '.join(keys)}"
                    raise node.target.place.error("E0502", f"unknown key `{key}`", help=help)
                pairs.append((key, node))
            case _:
                raise node.place.error("E0502", "expected `key = value`")
    check_distinct([(key, node.target) for key, node in pairs])
    return [(key, node.value) for key, node in pairs]


def _literal(node: ast.Node, kind: type, description: str) -> Any:
    if not isinstance(node, ast.Literal) or type(node.value) is not kind:
        raise node.place.error("E0502", f"expected {description}")
    return node.value


def _bad_precondition(node: ast.Node) -> CompileError:
    help = "write `dim(a, 0) == dim(b, 1)` or `dim(a, 1) % 64 == 0`"
    return node.place.error("E0502", "this is not a precondition", help=help)
