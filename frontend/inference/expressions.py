"""The types of literals, operators and aggregates, and of a whole body."""

from itertools import zip_longest

from tilery.dialect.contract.errors import CompileError
from tilery.dialect.elements import BOOL, F64, I32, Element
from tilery.frontend import folding, terms
from tilery.frontend import syntax as ast
from tilery.frontend.annotations import no_member
from tilery.frontend.declarations import check_distinct
from tilery.frontend.inference import broadcasting, calls, statements
from tilery.frontend.inference.aggregates import fields_of, match_fields, record_type
from tilery.frontend.inference.broadcasting import element_of, in_shape, shape_of
from tilery.frontend.inference.scope import Checker, mismatch, rule
from tilery.frontend.terms import ERROR, FAMILIES, Term, Type, Var, arguments, follow, head, show

_OPERANDS = {
    **dict.fromkeys(("+", "-", "*", "/", "%"), "Number"),
    **dict.fromkeys(("&", "|", "^"), "Bits"),
    **dict.fromkeys(("<<", ">>"), "Integer"),
    **dict.fromkeys(folding.COMPARISONS, "Ordered"),
}
_POINTERS = FAMILIES["Pointer"]


def check_body(checker: Checker) -> None:
    instance = checker.instance
    item = instance.definition.item
    because = getattr(item, "result", None) or getattr(item, "type", None)
    if isinstance(item, ast.Function):
        instance.parameters = instance.parameters or [checker.read(p.type) for p in item.parameters]
        patterns = [parameter.pattern for parameter in item.parameters]
        named = [(p.name, p) for p in patterns if isinstance(p, ast.Binding)]
        checker.attempt(lambda: check_distinct(named))
        for pattern, kind in zip(patterns, instance.parameters):
            statements.bind(checker, pattern, kind)
    checker.check(instance.body, instance.result, because and because.place)
    instance.extensions += checker.annotations.extensions
    for term, default in checker.defaults:
        if type(follow(term)) is Var:
            checker.unify(term, default)
    for check in checker.last_checks:
        checker.attempt(check)
    for callee in checker.callees:
        if not checker.failed:
            checker.attempt(lambda callee=callee: calls.check_decided(callee))  # type: ignore[misc]


@rule(ast.Literal)
def _literal(checker: Checker, node: ast.Literal) -> Term:
    value = node.value
    if isinstance(value, str):
        return Type("&", (terms.STRING,))
    kind: Term = terms.SCALARS.get(node.suffix) or Var(
        FAMILIES["AnyFloat" if node.digits else "Integer"]
    )
    checker.defaults.append((kind, F64 if node.digits else I32))

    def check_range() -> None:
        element = follow(kind)
        if isinstance(element, Element) and element.is_integer and element.fit(value) != value:
            low, high = element.limits
            label = f"`{element}` runs from {low} to {high}"
            raise node.place.error("E0206", f"this literal does not fit in `{element}`", label)

    if not 0 <= value < 128:
        checker.unifier.when_known([kind], check_range)
    return kind


def _require(checker: Checker, symbol: str, family: str, node: ast.Node, kind: Term) -> None:
    """That an operand, a scalar or a tile, has an element that the operator takes."""
    element = element_of(kind)
    if not checker.unify(Var(FAMILIES[family]), element):
        is_narrow = getattr(follow(element), "is_float", False) and family != "Bits"
        help = "convert it to `f16`, `bf16` or `f32` first" if is_narrow else None
        label = f"it needs {FAMILIES[family].description}"
        raise node.place.error(
            "E0204", f"`{symbol}` does not take `{show(kind)}`", label, help=help
        )


@rule(ast.Unary)
def _unary(checker: Checker, node: ast.Unary) -> Term:
    kind = checker.infer(node.operand)
    if node.operator != "*":
        _require(checker, node.operator, "Signed" if node.operator == "-" else "Bits", node, kind)
        return kind
    if head(kind) in terms.REFERENCES:
        # Moves are not checked, so a copy of an input must stay read-only by its type.
        return kind if _is_input(kind) else arguments(kind)[0]
    if kind == ERROR:
        return ERROR
    raise node.place.unsupported(f"`*` on `{show(kind)}`", "read a pointer with `load_ptr_tko`")


def _is_input(kind: Term) -> bool:
    return head(kind) == "&" and head(arguments(kind)[0]) == "Tensor"


@rule(ast.Binary)
def _binary(checker: Checker, node: ast.Binary) -> Term:
    if node.operator in ("&&", "||"):
        checker.check(node.lhs, BOOL)
        diverged = checker.diverged
        checker.check(node.rhs, BOOL)
        checker.diverged = diverged
        return BOOL
    checker.infer(node.rhs, checker.infer(node.lhs))
    return operate(checker, node.operator, node.lhs, node.rhs)


def operate(checker: Checker, symbol: str, lhs: ast.Node, rhs: ast.Node) -> Term:
    """The type of `lhs symbol rhs`, whose operands have been inferred."""
    left, right = (terms.referent(checker.type_of(operand)) for operand in (lhs, rhs))
    if left == ERROR or right == ERROR or terms.NEVER in (left, right):
        return ERROR if ERROR in (left, right) else terms.NEVER
    _require(checker, symbol, _OPERANDS[symbol], lhs, left)
    _require(checker, symbol, _OPERANDS[symbol], rhs, right)
    element, shapes = element_of(left), [s for s in map(shape_of, (left, right)) if s is not None]
    is_count = symbol in ("<<", ">>") and shape_of(right) is None
    if not (is_count or checker.unify(element, element_of(right))):
        (found,) = mismatch(rhs, right, in_shape(element, shape_of(right))).diagnostics
        raise _differ(symbol, lhs, rhs, checker, found.help)
    shape = broadcasting.broadcast(checker, *shapes) if len(shapes) == 2 else (*shapes, None)[0]
    if shapes and shape is None:
        raise _differ(symbol, lhs, rhs, checker, broadcasting.advice(*shapes))
    return in_shape(BOOL if symbol in folding.COMPARISONS else element, shape)


def _differ(
    symbol: str, lhs: ast.Node, rhs: ast.Node, checker: Checker, help: str | None
) -> CompileError:
    left, right = (f"`{show(terms.referent(checker.types[side]))}`" for side in (lhs, rhs))
    message = f"the operands of `{symbol}` differ"
    return rhs.place.error("E0201", message, right, [lhs.place.label(left)], help)


@rule(ast.Assign)
def _assign(checker: Checker, node: ast.Assign) -> Term:
    target = node.target
    if node.operator:
        kind = checker.infer(target)
        checker.infer(node.value, kind)
        if head(kind) == "scalar":
            checker.converts(node.value, checker.types[node.value], kind)
        checker.expect(node.value, operate(checker, node.operator, target, node.value), kind)
        statements.note_assignment(checker, target)
    elif isinstance(target, ast.Index) and head(base := _base(checker, target)) == "Tensor":
        checker.types[target] = calls.index(checker, target, "[]=", node.value)
    else:
        if isinstance(target, ast.Index):
            checker.types[target] = _entry(checker, target, base)
        checker.check(node.value, _assigned(checker, target))
    return terms.UNIT


def _assigned(checker: Checker, target: ast.Node) -> Term:
    """The type that a place takes, or a tuple or an array of places."""
    if isinstance(target, ast.Wildcard):
        return Var()
    if isinstance(target, ast.Tuple):
        return Type("tuple", tuple([_assigned(checker, item) for item in target.items]))
    if isinstance(target, ast.Array):
        common = Var()
        for item in target.items:
            checker.expect(item, _assigned(checker, item), common)
        return Type("array", (common, len(target.items)))
    kind = checker.infer_once(target)
    checker.attempt(lambda: statements.note_assignment(checker, target))
    return kind


@rule(ast.Wildcard)
def _wildcard(_: Checker, node: ast.Wildcard) -> Term:
    raise node.place.error("E0001", "`_` can only be assigned to")


@rule(ast.Cast)
def _cast(checker: Checker, node: ast.Cast) -> Term:
    source, target = checker.infer(node.operand), checker.annotations.read(node.type)
    is_pointer = head(source) in terms.POINTERS or (
        head(source) == "PointerTile" and checker.converts(node.operand, source, Var(_POINTERS))
    )
    if source == ERROR or (is_pointer and head(target) in terms.POINTERS):
        return target
    before, after = element_of(source), follow(element_of(target))
    result = in_shape(after, shape_of(source))
    fits = head(target) != "Tile" or checker.unify(result, target)
    if fits and head(before) == "scalar" and isinstance(after, Element):
        if isinstance(node.operand, ast.Literal) and after.is_integer:
            checker.unify(source, after)
        if after is not BOOL or follow(before) is BOOL:
            return result
    help = "compare it with zero" if after is BOOL else None
    raise node.place.error("E0204", f"cannot cast `{show(source)}` to `{show(target)}`", help=help)


@rule(ast.Borrow)
def _borrow(checker: Checker, node: ast.Borrow) -> Term:
    kind = checker.infer(node.operand)
    if node.mutable and head(kind) != "&mut":
        statements.check_mutable(checker, node.operand)
    elif _is_input(kind) and isinstance(node.operand, ast.Index | ast.Unary):
        return kind  # `*x` and `x[a..b]` are borrowed already
    terms.check_size(kind, node.place)
    return ERROR if kind == ERROR else Type("&mut" if node.mutable else "&", (kind,))


@rule(ast.Range)
def _range(checker: Checker, node: ast.Range) -> Term:
    element = Var(FAMILIES["Integer"])
    checker.check(node.start, element)
    if node.stop:
        checker.check(node.stop, element)
    return Type("Range", (element,))


@rule(ast.Tuple)
def _tuple(checker: Checker, node: ast.Tuple) -> Term:
    expected = checker.expected or ERROR
    wanted = arguments(expected) if head(expected) == "tuple" else ()
    for item, hint in zip_longest(node.items, wanted[: len(node.items)]):
        found = checker.infer(item, hint)
        if hint is not None:
            checker.converts(item, found, hint)
    kind = Type("tuple", tuple([checker.type_of(item) for item in node.items]))
    terms.check_size(kind, node.place)
    return kind


@rule(ast.Array)
def _array(checker: Checker, node: ast.Array) -> Term:
    hint = checker.expected or ERROR
    is_told = head(hint) == "array" and head(arguments(hint)[0]) in ("Tile", "scalar")
    kind = Type("array", (arguments(hint)[0] if is_told else Var(), len(node.items)))
    for item in node.items:
        checker.check(item, kind.arguments[0])
    terms.check_size(kind, node.place)
    return kind


@rule(ast.Repeat)
def _repeat(checker: Checker, node: ast.Repeat) -> Term:
    count = follow(checker.annotations.read(node.count, "n"))
    if not isinstance(count, int) or count < 0:
        raise node.place.error("E0205", "the length of an array must be a constant, 0 or more")
    kind = Type("array", (checker.infer(node.item), count))
    terms.check_size(kind, node.place)
    return kind


@rule(ast.Record)
def _record(checker: Checker, node: ast.Record) -> Term:
    kind = record_type(checker, node)
    checker.meanings[node] = list(fields_of(checker, kind))
    for value, wanted in match_fields(checker, node, kind):
        checker.check(value, wanted)
    return kind


def _base(checker: Checker, node: ast.Field | ast.Index) -> Term:
    kind = terms.referent(checker.infer(node.base))
    if not head(kind):
        raise calls.undecided(node.base.place, "the type of this")
    return kind


@rule(ast.Field)
def _field(checker: Checker, node: ast.Field) -> Term:
    kind, name = _base(checker, node), node.name.text
    if kind == ERROR:
        return ERROR
    fields = {} if head(kind) in ("Shape", "Array") else fields_of(checker, kind)
    if name not in fields:
        raise no_member(kind, name, node.name.place, fields)
    checker.meanings[node] = list(fields).index(name)
    return fields[name]


@rule(ast.Index)
def _index(checker: Checker, node: ast.Index) -> Term:
    return _entry(checker, node, _base(checker, node))


def _entry(checker: Checker, node: ast.Index, kind: Term) -> Term:
    if head(kind) in ("Tensor", "Tile"):
        is_slice = isinstance(node.index, ast.Range)
        return _slice(checker, node, kind) if is_slice else calls.index(checker, node, "[]")
    if kind == ERROR:
        checker.poison(checker.infer(node.index))
        return ERROR
    checker.check(node.index, Var(FAMILIES["Integer"]))
    if head(kind) in ("array", "slice"):
        return arguments(kind)[0]  # type: ignore[no-any-return]
    if head(kind) in ("Shape", "Array"):
        return I32
    raise node.base.place.error("E0204", f"cannot index `{show(kind)}`")


def _slice(checker: Checker, node: ast.Index, kind: Term) -> Term:
    """Only a slice of a shared output can be written to."""
    if head(kind) == "Tile":
        help = "use `extract`, or index it by a tile such as `arange(start, shape![n])`"
        raise node.index.place.unsupported("a range as the index of a tile", help)
    part = calls.index(checker, node, "[..]")
    is_shared = -1 in arguments(terms.resolve(arguments(kind)[1]))
    is_writable = is_shared and not terms.is_read_only(checker.types[node.base])
    return part if is_writable or part == ERROR else Type("&", (part,))
