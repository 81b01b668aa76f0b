"""Finds the `impl`s that may supply a method, a constant or a type.

An `impl` is a pattern over its own type and its trait's arguments. For a `Tile<f32, {[8, 4]}>`,

    impl<const M: i32> Reduce<Axis<0>> for Tile<f32, {[M, M]}>               // no: 8 is not 4
    impl<const M: i32, const N: i32> Reduce<Axis<0>> for Tile<f32, {[M, N]}>
    impl<const M: i32, const N: i32> Reduce<Axis<1>> for Tile<f32, {[M, N]}>

leave two candidates, between which a bound or a call's arguments decide. Nothing is unified until
one is taken.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from tilery.dialect.contract.errors import CompileError
from tilery.frontend import syntax as ast
from tilery.frontend import terms
from tilery.frontend.names import Definition
from tilery.frontend.source import Place
from tilery.frontend.terms import Term, Var, arguments, could_match, follow

if TYPE_CHECKING:
    from tilery.frontend.annotations import Annotations


class Header(NamedTuple):
    """An `impl`'s first line, with its generics unknown."""

    scope: Annotations
    types: list[Term]
    """`Self`, then the trait's arguments."""


class Candidate(NamedTuple):
    """A member of an `impl`."""

    definition: Definition
    header: Header
    wanted: list[Term]
    """What the use says of the header's types."""

    @property
    def scope(self) -> Annotations:
        """The one in which the member was written."""
        return self.header.scope.inside(self.definition, self.header.types)

    def take(self) -> tuple[Definition, Annotations]:
        for own, wanted in zip(self.header.types, self.wanted):
            self.header.scope.unifier.unify(own, wanted)
        return self.definition, self.scope


def candidates(
    scope: Annotations, owner: Term, name: str, trait: ast.Path | None = None, depth: int = 0
) -> list[Candidate]:
    """The members of that name that the type has; through that trait, if one is given."""
    members = scope.namespace.crate.associated.get(name, [])
    if isinstance(struct := getattr(follow(owner), "item", None), Definition):
        members = [*dict.fromkeys((*members, *struct.home.crate.associated.get(name, ())))]
    if trait:
        members = [member for member in members if _is_of(scope, member, trait)]
    if not members:
        return []
    wanted = [owner, *scope.trait_arguments(trait, owner, depth)]
    found = []
    for member in members:
        assert member.impl
        header, values = scope.header(member.impl, member), dict[Var, Term]()
        if fits(header.types, wanted, values) and _meets_bounds(header, member, values):
            found.append(Candidate(member, header, wanted))
    return found


def candidates_for(
    scope: Annotations, owner: Term, path: ast.Path, depth: int = 0
) -> list[Candidate]:
    """For `<A as Trait>::name` or `Trait::name`; or for `A::name`, by the bounds of `A`."""
    name = path.segments[-1]
    if trait := path.trait or trait_before(scope, path):
        return candidates(scope, owner, name, trait, depth)
    generic = next((g for g in reversed(scope.declared) if (g.name,) == path.segments[:-1]), None)
    bounds: list[ast.Path | None] = [
        bound
        for bound in (generic.bounds if generic else ())
        if isinstance(bound, ast.Path) and _declares(scope.namespace.trait(bound), name)
    ]
    return [
        each for bound in bounds or [None] for each in candidates(scope, owner, name, bound, depth)
    ]


def _declares(trait: Definition | None, name: str) -> bool:
    items = getattr(trait and trait.item, "items", ())
    return any(isinstance(item, ast.Named) and item.name.text == name for item in items)


def trait_before(scope: Annotations, path: ast.Path) -> ast.Path | None:
    """The first part of `Trait::name` or `Trait::<A>::name`."""
    before = path.owner or ast.Path(path.place, path.segments[:-1])
    if not isinstance(before, ast.Path) or not before.segments or before.owner:
        return None
    is_trait = before.segments[0] not in scope.generics and scope.namespace.trait(before)
    return before if is_trait else None


def fits(patterns: Sequence[Term], found: Sequence[Term], values: dict[Var, Term]) -> bool:
    """As `could_match`, but an unknown stands for one thing throughout, which goes in `values`."""
    for pattern, term in zip(map(follow, patterns), found):
        if not could_match(pattern, term):
            return False
        if type(pattern) is Var and not could_match(values.setdefault(pattern, term), term):
            return False
        if not fits(arguments(pattern), arguments(term), values):
            return False
    return True


def _is_of(scope: Annotations, member: Definition, trait: ast.Path) -> bool:
    """Traits of Rust's own have no definition here, so they go by name."""
    assert member.impl
    own = member.impl.trait
    if defined := member.home.crate.trait_of(member.impl):
        return defined == scope.namespace.trait(trait)
    return isinstance(own, ast.Path) and own.segments[-1] == trait.segments[-1]


def _meets_bounds(header: Header, member: Definition, values: dict[Var, Term]) -> bool:
    """`impl<T: Mark> Trait for T` is only for the types that some `impl Mark` is for."""
    assert member.impl
    scope, crate = header.scope, member.home.crate
    for generic in member.impl.generics:
        unknown = follow(scope.generics[generic.name])
        value = values.get(unknown, unknown) if type(unknown) is Var else unknown
        for trait in filter(None, map(scope.namespace.trait, generic.bounds)):
            others = (other for other in crate.impls if crate.trait_of(other) == trait)
            if not any(fits(scope.header(other, member).types, [value], {}) for other in others):
                return False
    return True


def ambiguous(name: str, found: Sequence[Candidate], place: Place) -> CompileError:
    owner = terms.show(found[0].wanted[0])
    written = [each.definition.impl for each in found[:4]]
    also = [(impl.trait or impl.type).place.label("one is here") for impl in written if impl]
    help = f"say which, as in `<Type as Trait<Argument>>::{name}`"
    return place.error("E0203", f"several `impl`s give `{owner}` a `{name}`", also=also, help=help)
