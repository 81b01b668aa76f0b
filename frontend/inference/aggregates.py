"""The fields of tuples and structs, for literals and patterns alike."""

from tilery.dialect.elements import I32
from tilery.frontend import limits, terms
from tilery.frontend import syntax as ast
from tilery.frontend.annotations import no_member
from tilery.frontend.declarations import check_distinct
from tilery.frontend.inference.scope import Checker
from tilery.frontend.terms import Term, Type


def fields_of(checker: Checker, kind: Term) -> dict[str, Term]:
    kind = terms.follow(kind)
    if not isinstance(kind, Type):
        return {}
    if kind.item is not None:
        struct = kind.item.item
        home = checker.annotations.at_home_of(kind.item)
        scope = home.instantiate(struct.generics, kind.arguments)
        return {name: scope.read(node) for name, node in struct.fields.items()}
    if kind.name == "tuple":
        return {str(position): part for position, part in enumerate(kind.arguments)}
    if kind.name in ("Shape", "Array"):
        return {"dims": Type("&", (Type("slice", (I32,)),))}
    return {}


def record_type(checker: Checker, node: ast.Record) -> Term:
    kind = checker.annotations.named_in_expression(node.path)
    if getattr(kind, "item", None) is None and terms.head(kind) not in ("Shape", "Array"):
        raise node.path.place.error("E0201", f"`{terms.show(kind)}` is not a struct")
    check_when_known(checker, node, kind)
    return kind


def check_when_known(checker: Checker, node: ast.Node, kind: Term) -> None:
    """Once inference ends, a struct's type must be known, and its fields not too many in all."""

    def check() -> None:
        if not checker.failed and terms.first_unknown(kind):
            raise node.place.error("E0203", "cannot infer the type of this", terms.show(kind))
        pending, count = [kind], 0
        while pending:
            part = terms.follow(pending.pop())
            limits.TYPE_SIZE.enforce(count := count + 1, node.place)
            inner = terms.arguments(part)
            if terms.head(part) == "array" and isinstance(length := terms.follow(inner[1]), int):
                inner = inner[:1] * length
            pending += fields_of(checker, part).values() if getattr(part, "item", None) else inner

    checker.last_checks.append(check)


def match_fields(checker: Checker, node: ast.Record, kind: Term) -> list[tuple[ast.Node, Term]]:
    """Each field's value or pattern, with the type that it must have."""
    fields = fields_of(checker, kind)
    check_distinct([(name.text, name) for name, _ in node.fields])
    for name, _ in node.fields:
        if name.text not in fields:
            raise no_member(kind, name.text, name.place, fields)
    missing = sorted(fields.keys() - {name.text for name, _ in node.fields})
    if missing and not node.rest:
        raise node.path.place.error("E0202", f"the field `{missing[0]}` is missing")
    return [(value, fields[name.text]) for name, value in node.fields]
