"""Finds what a checked kernel uses that cuTile Rust would refuse."""

from collections.abc import Iterator

from tilery.dialect.contract.declaration import Declaration
from tilery.dialect.contract.errors import Diagnostic
from tilery.dialect.elements import F32, Element
from tilery.frontend import folding, markers, terms
from tilery.frontend import syntax as ast
from tilery.frontend.builtins.table import Builtin
from tilery.frontend.inference.broadcasting import element_of, shape_of
from tilery.frontend.inference.constants import constant_of
from tilery.frontend.inference.facts import Callee, Instance, Loop
from tilery.frontend.source import Place

_CASTS = {("i32", "u32"), ("i32", "usize"), ("usize", "i32"), ("i64", "u64")}
_UNSAFE_UPSTREAM = {
    *("alloca", "atomic_red_view_raw", "atomic_red_view_tko", "atomic_red_view_tko_with_inbounds"),
    *("exp_with_rounding", "fpowf", "fpowi", "ftoi_saturating", "gdc_launch_dependents_tko"),
    *("gdc_wait_tko", "index", "insert", "load_gather_scatter_view_tko", "load_strided_view_tko"),
    *("load_view_raw", "load_view_tko_mut", "make_gather_scatter_view", "make_partition_view"),
    *("make_partition_view_mut", "make_strided_view", "memory_fence_alias_tko"),
    *("mmaf_with_fast_acc", "partition_full_mut", "ptr_with_attr_none", "set_tensor_token"),
    *("set_token", "store_unchecked", "store_view_raw", "store_view_tko_bounded"),
    *("store_view_tko_mapped_mut", "store_view_tko_mut", "swizzle_partition_index_2d"),
    *("tanh_with_rounding", "load_view_tko_valid_check"),
}
_MOST_OUTPUT_AXES = 3
_CONSTANTS = {*folding.element_constants(F32), "BITS"} - {
    "ZERO",
    "ONE",
    "INFINITY",
    "NEG_INFINITY",
    "E",
}
_BOUNDS = terms.FAMILIES.keys() - {"ElementType", "Pointer"}

Use = tuple[Place, str]


def unportable(declaration: Declaration, entry: Instance) -> list[Diagnostic]:
    """One diagnostic for each use, in the entry and in the user's functions that it calls."""
    uses = dict.fromkeys(_in_signature(declaration, entry))
    seen, pending = {entry}, [entry]
    while pending:
        instance = pending.pop()
        uses |= dict.fromkeys(use for node in instance.types for use in _uses(node, instance))
        uses |= dict.fromkeys((*instance.extensions, *_in_generics(instance)))
        for meaning in instance.meanings.values():
            callee = meaning.instance if isinstance(meaning, Callee) else None
            if callee and callee not in seen and not callee.is_library:
                seen.add(callee)
                pending.append(callee)
    ordered = sorted(uses, key=lambda use: (use[0].source.path, use[0].start))
    return [Diagnostic("E0006", f"cuTile Rust lacks {what}", at.label()) for at, what in ordered]


def _in_signature(declaration: Declaration, entry: Instance) -> Iterator[Use]:
    assert isinstance(entry.definition.item, ast.Function)
    associated = {each.name for each in declaration.associated}
    parameters = zip(entry.definition.item.parameters, entry.parameters, declaration.parameters)
    for node, kind, declared in parameters:
        if declared.element in associated:
            yield node.place, "associated types in an entry's parameters"
        tensor = terms.referent(kind)
        is_output = terms.head(kind) == "&mut" and terms.head(tensor) == "Tensor"
        if is_output and len(terms.arguments(terms.arguments(tensor)[1])) > _MOST_OUTPUT_AXES:
            yield node.place, "outputs of more than three axes"


def _in_generics(instance: Instance) -> Iterator[Use]:
    for generic in instance.definition.generics:
        if generic.type is None and terms.head(instance.generics.get(generic.name, 0)) == "dims":
            yield generic.place, f"shapes of any rank: write `const {generic.name}: [i32; 2]`, say"
        if generic.default and generic in getattr(instance.definition.item, "generics", ()):
            yield generic.default.place, "defaults for a function's generics"
        for bound in generic.bounds:
            is_own = instance.definition.home.trait(bound)
            if isinstance(bound, ast.Path) and bound.segments[-1] in _BOUNDS and not is_own:
                yield bound.place, f"the bound `{bound.segments[-1]}`"


def _uses(node: ast.Node, instance: Instance) -> Iterator[Use]:
    meaning = instance.meanings.get(node)
    if node in instance.converted:
        yield node.place, "a scalar in place of a tile, or the reverse"
    if isinstance(meaning, Callee):
        yield from ((meaning.place, what) for what in _in_call(node, meaning))
    if what := _in_syntax(node, instance):
        yield node.place, what


def _in_syntax(node: ast.Node, instance: Instance) -> str | None:
    def type_of(part: ast.Node) -> terms.Term:
        return terms.resolve(terms.referent(instance.types[part]))  # type: ignore[no-any-return]

    meaning = instance.meanings.get(node)
    match node:
        case ast.Assign() if node.operator:
            return f"`{node.operator}=`"
        case ast.Assign(target=ast.Tuple() | ast.Array()):
            return "assignment to several variables"
        case ast.Assign(target=ast.Field() | ast.Index() | ast.Wildcard() as target):
            is_store = isinstance(instance.meanings.get(target), Callee)
            return None if is_store else "assignment to anything but a variable"
        case ast.Index() if meaning is None and constant_of(node.index, instance) is None:
            return "an index into an array that is not a constant"
        case ast.Jump(keyword="break", value=ast.Node()):
            return "`break` with a value"
        case ast.Closure() if not _is_argument(node, instance):
            return "closures that are not the argument of a call"
        case ast.Jump(keyword="return") if not _may_return(node, instance):
            return "an early `return` from a function that is not an entry"
        case ast.Path() if node.segments[-1] in _CONSTANTS and _is_built_in(node, instance):
            return f"the constant `{node.segments[-1]}`"
        case ast.Unary(operator="!" | "-"):
            return f"unary `{node.operator}`"
        case ast.Range(inclusive=True):
            return "`..=`"
        case ast.Cast() if terms.head(type_of(node)) not in terms.POINTERS:
            pair = terms.show(type_of(node.operand)), terms.show(type_of(node))
            return None if pair in _CASTS else f"`as` from `{pair[0]}` to `{pair[1]}`"
        case ast.Binary():
            shapes = {shape_of(type_of(side)) for side in (node.lhs, node.rhs)}
            if node.operator in folding.COMPARISONS and shapes != {None}:
                return f"`{node.operator}` on tiles"
            return "broadcasting in an operator" if len(shapes) > 1 else None
        case ast.Call() if isinstance(callee := instance.meanings.get(node.callee), Callee):
            if isinstance(callee.target, Builtin) and callee.target.lanewise:
                pairs = zip(map(type_of, node.arguments), map(terms.resolve, callee.parameters))
                is_exact = all(shape_of(given) == shape_of(wanted) for given, wanted in pairs)
                return None if is_exact else f"broadcasting in `{callee.name}`"
        case ast.For() if isinstance(meaning, Loop) and (meaning.breaks or meaning.returns):
            return "leaving a `for` early"
        case ast.Path() if "::".join(node.segments[-2:]) in markers.OURS:
            return f"`{'::'.join(node.segments[-2:])}`"
    return None


def _is_argument(closure: ast.Closure, instance: Instance) -> bool:
    calls = (node for node in instance.types if isinstance(node, ast.Call | ast.MethodCall))
    return any(closure in call.arguments for call in calls)


def _may_return(jump: ast.Jump, instance: Instance) -> bool:
    body = instance.body
    is_last = isinstance(body, ast.Block) and jump in (*body.statements, body.tail)
    return is_last or getattr(instance.definition.item, "entry", None) is not None


def _is_built_in(path: ast.Path, instance: Instance) -> bool:
    """Whether it is a constant of an element type, and not of an `impl` or a module."""
    name, before = path.segments[-1], [part for part in path.segments[:-1] if part != "consts"]
    is_element = before and (before[-1] in terms.SCALARS or before[-1] in instance.generics)
    return bool(is_element) and name not in instance.definition.home.crate.associated


def _in_call(node: ast.Node, callee: Callee) -> Iterator[str]:
    row, name = callee.target, callee.name
    if not isinstance(row, Builtin):
        if row.home.crate.is_library:
            yield f"`{name}`, which is of the standard library"
        return
    spelled = name if isinstance(node, ast.Path) and not callee.is_method else f".{name}"
    if name.startswith("["):
        yield "indexing a tensor or a tile"
    elif spelled in row.ours or (len(row.ours) == len(row.names) and row.ours):
        yield f"`{spelled}`"
    elif (row.unsafe or name in _UNSAFE_UPSTREAM) and not callee.unsafe:
        yield f"a safe `{name}`: there the call itself needs `unsafe`"
    elif name in ("reduce", "scan") and terms.head(callee.parameters[0]) == "tuple":
        yield f"`{name}` over several tiles"
    elif name in ("convert_tile", "convert_scalar"):
        kinds = [terms.follow(element_of(kind)) for kind in (callee.parameters[0], callee.result)]
        if len(set(kinds)) > 1 and not any(isinstance(k, Element) and k.is_float for k in kinds):
            yield f"`{name}` between integers"
