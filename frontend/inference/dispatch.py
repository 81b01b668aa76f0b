"""Chooses among the `impl`s that have a function of one name, by the call's types."""

from collections.abc import Sequence

from tilery.frontend import impls, terms
from tilery.frontend import syntax as ast
from tilery.frontend.impls import Candidate
from tilery.frontend.inference.broadcasting import element_of
from tilery.frontend.inference.scope import Checker
from tilery.frontend.source import Place
from tilery.frontend.terms import Term, Var, head


def choose(
    checker: Checker, found: Sequence[Candidate], values: Sequence[ast.Node], place: Place
) -> Candidate:
    """`values` has the receiver too. If there is a choice, they are inferred here."""
    if len(found) == 1:
        return found[0]
    expected = checker.expected or Var()
    given = [checker.infer_once(value) for value in values]
    checker.expected = expected
    if terms.has_error(*given):
        return found[0]
    name = found[0].definition.item.name.text
    left = [each for each in found if _takes(each, given)]
    left = left or [each for each in found if _takes(each, given, fills=True)]
    if not left:
        listed = ", ".join(terms.show(kind) for kind in given)
        raise place.error("E0201", f"no `impl` has a `{name}` that takes `({listed})`")
    # As in Rust, a type's own function comes first, and a trait's needs the trait in scope.
    left = [each for each in left if not getattr(each.definition.impl, "trait", None)] or left
    left = [each for each in left if _is_in_scope(checker, each)] or left
    left = [each for each in left if impls.fits(_signature(each)[-1:], [expected], {})] or left
    if len(left) > 1:
        unknowns = {part for part in terms.parts(*given) if type(part) is Var}
        for term, default in list(checker.defaults):
            if type(literal := terms.follow(term)) is Var and literal in unknowns:
                checker.unify(literal, default)
        left = [each for each in left if _takes(each, given)] or left
    if len(left) > 1:
        raise impls.ambiguous(name, left, place)
    return left[0]


def conversion(checker: Checker, source: Term, target: Term, place: Place) -> Candidate | None:
    """The `from` that makes the target of the source, if the program has one."""
    found = impls.candidates(checker.annotations, target, "from")
    found = [each for each in found if impls.fits(_signature(each), [source, target], {})]
    found = [each for each in found if len(_signature(each)) == 2]
    if len(found) > 1:
        raise impls.ambiguous("from", found, place)
    return found[0] if found else None


def _signature(candidate: Candidate) -> list[Term]:
    """The parameters' types, then the result's."""
    item = candidate.definition.item
    if not isinstance(item, ast.Function):
        return []
    scope = candidate.scope.instantiate(item.generics)
    return [scope.read(node) for node in (*(each.type for each in item.parameters), item.result)]


def _takes(candidate: Candidate, given: Sequence[Term], fills: bool = False) -> bool:
    """With `fills`, a scalar may stand for a tile."""
    signature = [terms.referent(kind) for kind in _signature(candidate)]
    found = [terms.referent(kind) for kind in given]
    wanted = [
        element_of(parameter) if fills and head(kind) == "scalar" else parameter
        for parameter, kind in zip(signature, found)
    ]
    values: dict[Var, Term] = {}
    return (
        len(signature) == len(given) + 1
        and impls.fits(candidate.header.types, candidate.wanted, values)
        and impls.fits(wanted, found, values)
    )


def _is_in_scope(checker: Checker, candidate: Candidate) -> bool:
    member, scope = candidate.definition, checker.annotations
    trait = member.home.crate.trait_of(member.impl) if member.impl else None
    if trait is None:
        return True
    bounds = (bound for generic in scope.declared for bound in generic.bounds)
    named = ast.Path(trait.item.place, (trait.item.name.text,))
    return trait in map(scope.namespace.trait, (named, *bounds))
