"""The types of blocks, patterns and control flow, and the rules on what may be changed."""

from typing import Any

from tilery.dialect.elements import BOOL, I32
from tilery.frontend import syntax as ast
from tilery.frontend import terms
from tilery.frontend.inference.aggregates import fields_of, match_fields, record_type
from tilery.frontend.inference.constants import constant_of
from tilery.frontend.inference.facts import Local, Loop
from tilery.frontend.inference.scope import Checker, rule, shared_write
from tilery.frontend.terms import ERROR, NEVER, UNIT, Term, Type, Var, arguments, head, show


def bind(checker: Checker, pattern: ast.Node, kind: Term, constant: Any = None) -> None:
    """Declares a pattern's variables."""
    inner: list[tuple[ast.Node, Term]] = []
    match pattern:
        case ast.Binding():
            return checker.declare(pattern, kind, constant)
        case ast.Tuple(items=items):
            inner = [(item, Var()) for item in items]
            shape: Term = Type("tuple", tuple(part for _, part in inner))
        case ast.Array(items=items):
            shape = Type("array", (element := Var(), len(items)))
            inner = [(item, element) for item in items]
        case ast.Record():
            shape = record_type(checker, pattern)
            checker.meanings[pattern] = list(fields_of(checker, shape))
            inner, constant = match_fields(checker, pattern, shape), None
        case _:
            return None
    if kind in (ERROR, NEVER) or not checker.unify(shape, terms.referent(kind)):
        if kind not in (ERROR, NEVER):
            label = f"this is `{show(shape)}`, but the value is `{show(kind)}`"
            checker.report(pattern.place.error("E0201", "the pattern does not fit", label))
        inner, constant = [(item, ERROR) for item, _ in inner], None
    for position, (item, part) in enumerate(inner):
        bind(checker, item, terms.follow(part), constant[position] if constant else None)


@rule(ast.Let)
def _let(checker: Checker, node: ast.Let) -> Term:
    if node.type:
        kind = checker.read(node.type)
        checker.check(node.value, kind, node.type.place)
    else:
        kind = checker.infer(node.value)
    bind(checker, node.pattern, kind, constant_of(node.value, checker.instance))
    return UNIT


@rule(ast.Block)
def _block(checker: Checker, node: ast.Block) -> Term:
    expected = checker.expected
    with checker.scope(node.items, node.unsafe):
        for statement in node.statements:
            checker.infer(statement)
            # What follows an exit on a constant may be invalid for these generics.
            if checker.diverged:
                return NEVER
        return checker.infer(node.tail, expected) if node.tail else UNIT


@rule(ast.If)
def _if(checker: Checker, node: ast.If) -> Term:
    expected = checker.expected
    checker.check(node.condition, BOOL)
    truth = constant_of(node.condition, checker.instance)
    arms = [node.then, node.otherwise]
    if isinstance(truth, int):
        checker.meanings[node] = bool(truth)
        arms = [arms[not truth]]
    before, after = checker.diverged, True
    kind: Term = UNIT if node.otherwise is None else NEVER
    for arm in arms:
        checker.diverged = before
        if arm and kind == NEVER:
            kind = checker.infer(arm, expected)
        elif arm:
            kind = _meet(checker, node.then, kind, arm)
        after = after and checker.diverged
    checker.diverged = after
    return kind


def _meet(checker: Checker, first: ast.Node, kind: Term, second: ast.Node) -> Term:
    """The type of two arms, of which the first is of this kind. Either may be a tile's scalar."""
    found = checker.infer(second, kind)
    if checker.converts(second, found, kind):
        return kind
    if head(kind) in ("scalar", "Tile") and checker.converts(first, kind, found):
        return found
    checker.expect(second, found, kind)
    return kind


def _check_loop(checker: Checker, loop: Loop, element: Term | None = None) -> None:
    node, diverged = loop.node, checker.diverged
    checker.meanings[node] = loop
    checker.loops.append(loop)
    try:
        with checker.scope():
            if isinstance(node, ast.For) and element is not None:
                bind(checker, node.pattern, element)
            elif isinstance(node, ast.While) and node.condition:
                checker.check(node.condition, BOOL)
            checker.check(node.body, UNIT)
    finally:
        checker.loops.pop()
        checker.diverged = diverged


@rule(ast.For)
def _for(checker: Checker, node: ast.For) -> Term:
    kind = checker.infer(node.iterable)
    element: Term = ERROR
    if head(kind) in ("Range", "Dim"):
        element = (*arguments(kind), I32)[0]
    elif head(kind) == "PartitionIndices":
        element = Type("PartitionIndex", arguments(kind)[:1])
    elif kind != ERROR:
        help = "loop over a range such as `0..n`, a `Dim` or `iter_indices()`"
        message = f"cannot loop over `{show(kind)}`"
        checker.report(node.iterable.place.error("E0204", message, help=help))
    _check_loop(checker, Loop(node, UNIT), element)
    return UNIT


@rule(ast.While)
def _while(checker: Checker, node: ast.While) -> Term:
    loop = Loop(node, UNIT if node.condition else Var())
    _check_loop(checker, loop)
    if node.condition or loop.breaks:
        return loop.value
    checker.diverged, loop.value = True, UNIT
    return NEVER


@rule(ast.Jump)
def _jump(checker: Checker, node: ast.Jump) -> Term:
    wanted = checker.result
    if node.keyword == "return":
        for loop in checker.loops:
            loop.returns = True
    elif not checker.loops:
        raise node.place.error("E0601", f"`{node.keyword}` outside a loop")
    else:
        checker.loops[-1].breaks |= node.keyword == "break"
        wanted = checker.loops[-1].value if node.keyword == "break" else UNIT
    if node.value:
        checker.check(node.value, wanted)
    else:
        checker.expect(node, UNIT, wanted)
    checker.diverged = True
    return NEVER


@rule(ast.Closure)
def _closure(checker: Checker, node: ast.Closure) -> Term:
    types = [checker.read(part) if part else Var() for part in (p.type for p in node.parameters)]
    kind = Type("fn", (*types, checker.read(node.result) if node.result else Var()))
    if checker.expected is not None and terms.could_match(kind, checker.expected):
        checker.unify(kind, checker.expected)
    outer = checker.loops, checker.result, checker.diverged
    checker.loops, checker.result = [], kind.arguments[-1]
    checker.meanings[node] = captured = dict[Local, None]()
    checker.closures.append(captured)
    try:
        with checker.scope():
            for parameter, part in zip(node.parameters, types):
                bind(checker, parameter.pattern, part)
            checker.check(node.body, checker.result)
    finally:
        checker.loops, checker.result, checker.diverged = outer
        checker.closures.pop()
    terms.check_size(kind, node.place)
    return kind


def _root(checker: Checker, node: ast.Node) -> tuple[ast.Node, str]:
    """What a field, index or `*` is part of, and the kind of reference it passes through."""
    while isinstance(node, ast.Field | ast.Index) or (
        isinstance(node, ast.Unary) and node.operator == "*"
    ):
        node = node.operand if isinstance(node, ast.Unary) else node.base
        if (through := head(checker.types.get(node, ERROR))) in (
            *terms.REFERENCES,
            "Shape",
            "Array",
        ):
            return node, through
    return node, ""


def check_mutable(checker: Checker, node: ast.Node, verb: str = "borrow `{}` as mutable") -> None:
    root, through = _root(checker, node)
    local = checker.meanings.get(root)
    if through == "&":
        raise shared_write(root.place)
    if isinstance(local, Local) and not local.binding.mutable and not through:
        name = local.binding.name
        also = [local.binding.place.label("declared here without `mut`")]
        message = f"cannot {verb.format(name)}"
        raise node.place.error("E0401", message, also=also, help=f"declare it as `mut {name}`")


def note_assignment(checker: Checker, target: ast.Node) -> None:
    check_mutable(checker, target, "assign to the immutable variable `{}`")
    root, through = _root(checker, target)
    local = checker.meanings.get(root)
    if isinstance(target, ast.Index) and target in checker.meanings:
        help = "use `insert` on a tile, and a plain `z[index] = value` or `atomic_add` on a tensor"
        raise target.place.unsupported("changing an element in this way", help)
    if through:
        raise target.place.unsupported("assigning through a reference", "return the new value")
    if not isinstance(local, Local):
        if checker.types[target] == ERROR:
            return
        raise target.place.error("E0401", "cannot assign to this", "it is not a variable")
    if local.closures < len(checker.closures):
        raise target.place.unsupported("changing a variable from inside a closure")
    for loop in checker.loops[local.loops :]:
        loop.carried[local] = None
