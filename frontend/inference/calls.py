"""What paths refer to, and the types of calls, methods and macros."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tilery.dialect.contract.errors import CompileError
from tilery.dialect.elements import I32, U32, Element
from tilery.frontend import folding, impls, library, terms
from tilery.frontend import syntax as ast
from tilery.frontend.annotations import (
    SHAPE_METHODS,
    Annotations,
    check_generic_count,
    no_member,
    unknown_name,
)
from tilery.frontend.builtins import FUNCTIONS, METHODS
from tilery.frontend.builtins.table import Builtin, Site
from tilery.frontend.inference import broadcasting, dispatch
from tilery.frontend.inference.aggregates import check_when_known, fields_of
from tilery.frontend.inference.broadcasting import element_of, in_shape, shape_of
from tilery.frontend.inference.constants import constant_of
from tilery.frontend.inference.facts import Callee, Known
from tilery.frontend.inference.scope import Checker, mismatch, rule, shared_write
from tilery.frontend.inference.statements import check_mutable
from tilery.frontend.markers import MARKERS
from tilery.frontend.names import Definition, Library, Namespace
from tilery.frontend.source import Place, plural, suggestion
from tilery.frontend.terms import ERROR, REFERENCES, Term, Type, Var, arguments, follow, head, show

_SHAPE_MACROS = {"const_shape": "Shape", "shape": "Shape", "const_array": "Array"}
_REPORT_MACROS = ("cuda_tile_print", "cuda_tile_assert")
_MULTI_GPU = (
    *("ptr_with_attr_unicast", "ptr_with_attr_multicast"),
    *("multimem_load_reduce_view_tko", "multimem_reduce_view_tko", "multimem_store_view_tko"),
)


@rule(ast.Path)
def _path(checker: Checker, node: ast.Path) -> Term:
    name, annotations = node.segments[-1], checker.annotations
    if len(node.segments) == 1 and not node.owner:
        if local := checker.locals.get(name):
            checker.meanings[node] = local
            for captured in checker.closures[local.closures :]:
                captured[local] = None
            return local.type
        if name in annotations.generics and name != "Self":
            return _const_generic(checker, node, annotations.generics[name])
    elif (owner := annotations.owner_of(node)) is not None:
        return _associated(checker, node, follow(owner), name)
    found = annotations.namespace.resolve(node.segments)
    if name == "Self" or isinstance(getattr(found, "item", None), ast.Struct):
        return _constructor(checker, node)
    if isinstance(found, Definition):
        return _item(checker, node, found, annotations.at_home_of(found))
    return _library_value(checker, node, found.name if isinstance(found, Library) else "")


def _known(checker: Checker, node: ast.Node, value: Any, kind: Term) -> Term:
    checker.meanings[node] = Known(value)
    return kind


def _const_generic(checker: Checker, node: ast.Path, value: Term) -> Term:
    if head(value) == "dims":
        entries = arguments(value)
        return _known(checker, node, entries, Type("array", (I32, len(entries))))
    if not isinstance(value, int):
        raise node.place.error("E0201", f"`{node.segments[0]}` is a type, not a value")
    declared = reversed(checker.annotations.declared)
    annotation = next((g.type for g in declared if g.name == node.segments[0]), None)
    kind = checker.annotations.read(annotation) if annotation else I32
    if not isinstance(kind, Element) or kind.is_float or kind.fit(value) != value:
        raise node.place.error(
            "E0503", f"`{node.segments[0]}` cannot be {value}", f"it is declared as `{show(kind)}`"
        )
    return _known(checker, node, value, kind)


def _associated(checker: Checker, node: ast.Path, owner: Term, name: str) -> Term:
    if _is_conversion(owner, node):
        callee = _use_builtin(checker, node, name, FUNCTIONS["Element::from"], ())
        checker.unify(callee.result, owner)
        return _function_type(callee)
    if found := impls.candidates_for(checker.annotations, owner, node):
        if len(found) > 1:
            raise impls.ambiguous(name, found, node.place)
        return _item(checker, node, *found[0].take())
    constants = folding.element_constants(owner) if isinstance(owner, Element) else {}
    if name in constants:
        return _known(checker, node, constants[name], owner)
    if isinstance(owner, Element) and name == "BITS":
        return _known(checker, node, owner.bits, U32)
    if isinstance(owner, Element) and owner.is_float and name == "from_bits":
        callee = _use_builtin(checker, node, name, FUNCTIONS[name], ())
        checker.unify(callee.generics["E"], owner)
        return _function_type(callee)
    if (head(owner), name) == ("Option", "None"):
        return _known(checker, node, None, owner)
    if row := FUNCTIONS.get(f"{head(owner)}::{name}"):
        return _function_type(_use_builtin(checker, node, name, row, node.arguments))
    if isinstance(owner, Element) and (row := _row_for(METHODS.get(name, ()), owner)):
        callee = _use_builtin(checker, node, name, row, node.arguments)
        callee.is_method = True
        if not checker.unify(callee.parameters[0], owner):
            raise _bad_argument(name, node, owner, callee.parameters[0])
        return _function_type(callee)
    raise no_member(owner, name, node.place, constants)


def _is_conversion(owner: Term, path: ast.Path) -> bool:
    """Whether it is like `f32::from`, where the builtin chooses between itself and the `impl`s."""
    return path.segments[-1] == "from" and isinstance(follow(owner), Element)


def _constructor(checker: Checker, node: ast.Path) -> Term:
    kind = checker.annotations.named_in_expression(node)
    fields = fields_of(checker, kind)
    if getattr(kind, "item", None) is None or (fields and "0" not in fields):
        raise node.place.error("E0201", f"`{show(kind)}` is a type, not a value")
    check_when_known(checker, node, kind)
    if not fields:
        return _known(checker, node, (), kind)
    name = node.segments[-1]
    # As `Some` does, a tuple struct gathers its arguments into a tuple.
    callee = Callee(name, FUNCTIONS["Some"], {}, [*fields.values()], kind, node.place, False)
    checker.meanings[node] = callee
    return _function_type(callee)


def _item(checker: Checker, node: ast.Path, definition: Definition, home: Annotations) -> Term:
    item = definition.item
    if isinstance(item, ast.Function):
        check_generic_count(item, node)
        return _function_type(_use(checker, node, definition, item, home, node.arguments))
    if not isinstance(item, ast.Constant):
        raise node.place.error("E0201", f"`{item.name.text}` is not a value")
    kind = home.read(item.type)
    if (item.kind == "static") != (head(kind) == "Global"):
        help = "write `static NAME: Global<i32, { [] }> = Global::new(0);`, or a plain `const`"
        raise item.type.place.unsupported(f"a `{item.kind}` of this type", help)
    callee = Callee(item.name.text, definition, dict(home.generics), [], kind, node.place, False)
    checker.meanings[node] = callee
    checker.callees.append(callee)
    check_decided(callee)
    checker.instantiate(callee)
    assert callee.instance
    if (value := constant_of(callee.instance.body, callee.instance)) is not None:
        checker.callees.pop()
        return _known(checker, node, value, kind)
    return kind


def _library_value(checker: Checker, node: ast.Path, name: str) -> Term:
    family, _, member = name.partition("::")
    if member in MARKERS.get(family, ()):
        return _known(checker, node, MARKERS[family][member], Type(f"{family}::Mode"))
    if family in terms.SCALARS and member:
        return _associated(checker, node, terms.SCALARS[family], member)
    if name in ("None", "Latency"):
        written = replace(node, segments=("Option" if name == "None" else name,))
        return _known(checker, node, None, checker.annotations.read(written))
    if name in FUNCTIONS:
        return _function_type(_use_builtin(checker, node, name, FUNCTIONS[name], node.arguments))
    if name in _MULTI_GPU or family == "multimem":
        raise node.place.unsupported(f"`{name}`, which is for several GPUs,")
    markers = (f"{family}::{member}" for family, members in MARKERS.items() for member in members)
    visible = (*checker.annotations.namespace.visible_names(), *library.exports())
    error = unknown_name(
        node, (*checker.locals, *checker.annotations.generics, *visible, *FUNCTIONS, *markers)
    )
    if name != node.segments[-1] and len(node.segments) == 1:
        help = f"it is imported as `{name}`; pass the file that holds that module with `--with`"
        raise CompileError(replace(error.diagnostics[0], help=help))
    if name in METHODS:
        help = f"call it as a method: `x.{name}(..)`"
        raise CompileError(replace(error.diagnostics[0], help=help))
    raise error


def _function_type(callee: Callee) -> Term:
    return Type("fn", (*callee.parameters, callee.result))


def _library_scope(checker: Checker) -> Annotations:
    return Annotations(Namespace(checker.annotations.namespace.crate, "", ()), {}, checker.unifier)


def _use_builtin(
    checker: Checker, node: ast.Node, name: str, row: Builtin, given: Sequence[ast.Node]
) -> Callee:
    callee = _use(checker, node, row, row.function, _library_scope(checker), given)
    callee.name = name
    return callee


def _use(
    checker: Checker,
    node: ast.Node,
    target: Builtin | Definition,
    function: ast.Function,
    home: Annotations,
    given: Sequence[ast.Node],
) -> Callee:
    """Reads a signature with fresh unknowns for the generics that are not given."""
    place = node.name.place if isinstance(node, ast.MethodCall) else node.place
    explicit = [checker.annotations.read(argument, "any") for argument in given]
    home.site = place
    scope = home.instantiate(function.generics, explicit)
    checker.defaults += [
        (scope.generics[generic.name], scope.read(generic.default, "any"))
        for generic in function.generics
        if generic.default
    ]
    parameters = [scope.read(parameter.type) for parameter in function.parameters]
    result, generics = scope.read(function.result), dict(scope.generics)
    callee = Callee(function.name.text, target, generics, parameters, result, place, checker.unsafe)
    checker.meanings[node] = callee
    checker.callees.append(callee)
    return callee


@rule(ast.Call)
def _call(checker: Checker, node: ast.Call) -> Term:
    expected = checker.expected
    kind = _overloaded(checker, node) or terms.referent(checker.infer(node.callee))
    checker.expected = expected
    callee = checker.meanings.get(node.callee)
    if head(kind) != "fn":
        _skip(checker, node.arguments)
        if kind == ERROR:
            return ERROR
        raise node.callee.place.error("E0201", f"cannot call `{show(kind)}`")
    if not isinstance(callee, Callee) or not isinstance(node.callee, ast.Path):
        callee = None
    *parameters, result = arguments(kind)
    return _pass(checker, node.place, callee, [], node.arguments, parameters, result)


def _overloaded(checker: Checker, node: ast.Call) -> Term | None:
    """The type of the function, if it is like `Type::name` and several `impl`s may be meant."""
    path, scope = node.callee, checker.annotations
    if not isinstance(path, ast.Path) or path.segments[-1] not in scope.namespace.crate.associated:
        return None
    owner = scope.owner_of(path)
    found = (
        []
        if owner is None or _is_conversion(owner, path)
        else impls.candidates_for(scope, owner, path)
    )
    if len(found) < 2:
        return None
    chosen = dispatch.choose(checker, found, node.arguments, path.place)
    checker.types[path] = _item(checker, path, *chosen.take())
    return checker.types[path]


def _skip(checker: Checker, values: Sequence[ast.Node]) -> None:
    """Looks for errors of their own in the arguments of a call that has failed."""
    for value in values:
        checker.poison(checker.infer_once(value))


def _pass(
    checker: Checker,
    place: Place,
    callee: Callee | None,
    receiver: list[ast.Node],
    values: Sequence[ast.Node],
    parameters: Sequence[Term],
    result: Term,
) -> Term:
    expected = checker.expected
    row = callee.target if callee and isinstance(callee.target, Builtin) else None
    name, parameters = callee.name if callee else "this closure", parameters[len(receiver) :]
    if len(values) != len(parameters):
        _skip(checker, values)
        message = f"`{name}` takes {plural(len(parameters), 'argument')}, not {len(values)}"
        raise place.error("E0202", message, help=f"it is `{name}{row.signature}`" if row else None)
    is_lanewise = row is not None and row.lanewise
    lanes = [(node, terms.referent(checker.types[node])) for node in receiver]
    agreed = True
    for value, parameter in zip(values, parameters):
        if is_lanewise and head(element_of(parameter)) in ("scalar", ""):
            shape = broadcasting.common_shape(checker, lanes)
            found = checker.infer(value, in_shape(element_of(parameter), shape))
            parameter = in_shape(element_of(parameter), shape_of(found))
            lanes.append((value, found))
        else:
            found = checker.infer_once(value, parameter)
        if head(parameter) == "Const":
            _bind_constant(checker, value, found, parameter)
        elif not (checker.converts(value, found, parameter) or checker.coerce(found, parameter)):
            checker.report(_bad_argument(name, value, found, parameter))
            checker.poison(found)
            agreed = False
        agreed = agreed and found != ERROR
    if not agreed:
        return ERROR
    if callee and is_lanewise:
        result = _lanewise_result(checker, callee, lanes)
    if callee and row and row.infer:
        row.infer(Site(callee, [*receiver, *values], expected or Var(), checker))
    return result


def _bind_constant(checker: Checker, value: ast.Node, found: Term, parameter: Term) -> None:
    """A parameter of the type `Const<N>` takes a constant, and gives it to the generic."""
    checker.expect(value, found, I32)
    number = ERROR if checker.types[value] == ERROR else constant_of(value, checker.instance)
    if number is None:
        number = follow(checker.annotations.read(value, "n"))  # It fails with the reason.
    if not checker.unify(arguments(parameter)[0], number):
        raise mismatch(value, Type("Const", (number,)), parameter)


def _lanewise_result(checker: Checker, callee: Callee, lanes: list[tuple[ast.Node, Term]]) -> Term:
    """A tile if the signature or any argument has one, in the shape in which they all meet."""
    shape, declared = broadcasting.common_shape(checker, lanes), shape_of(callee.result)
    if declared is not None:
        shape = shape or terms.dims(())
        if not checker.unify(declared, shape):
            label = f"expected the shape `{show(declared)}`, found `{show(shape)}`"
            raise callee.place.error("E0201", "mismatched types", label)
    callee.result = in_shape(element_of(callee.result), shape)
    return callee.result


def _bad_argument(name: str, value: ast.Node, found: Term, parameter: Term) -> CompileError:
    """An element type that a builtin never takes is told apart from a mismatch."""
    is_tile = head(found) == head(parameter) == "Tile"
    wanted = follow(arguments(parameter)[0] if is_tile else parameter)
    element = follow(arguments(found)[0] if is_tile else found)
    is_refused = isinstance(element, Element) and not terms.could_match(wanted, element)
    if isinstance(wanted, Var) and wanted.family and is_refused:
        label = f"it needs {wanted.family.description}"
        return value.place.error("E0204", f"`{name}` does not take `{show(found)}`", label)
    return mismatch(value, found, parameter)


@rule(ast.MethodCall)
def _method_call(checker: Checker, node: ast.MethodCall) -> Term:
    expected = checker.expected
    checker.infer(node.receiver)
    checker.expected = expected
    is_constant = isinstance(checker.meanings.get(node.receiver), Known)
    if is_constant and (node.name.text, len(node.arguments)) in SHAPE_METHODS:
        value = terms.resolve(checker.annotations.read(node, "any"))
        if isinstance(value, int):
            return _known(checker, node, value, I32)
        return _known(checker, node, arguments(value), Type("array", (I32, len(arguments(value)))))
    return _call_method(checker, node)


def index(checker: Checker, node: ast.Index, name: str, *assigned: ast.Node) -> Term:
    """Indexing a tensor or a tile, whose type has been inferred, calls the builtin of this name."""
    values = [node.index, *assigned]
    call = ast.MethodCall(node.place, node.base, ast.Name(node.place, name), (), values)
    checker.expected = None
    result = _call_method(checker, call)
    checker.meanings[node] = checker.meanings.pop(call, None)
    return result


def _call_method(checker: Checker, node: ast.MethodCall) -> Term:
    receiver = checker.types[node.receiver]
    owner = terms.referent(receiver)
    callee = _find_method(checker, node, owner) if head(owner) and owner != ERROR else None
    if callee is None:
        _skip(checker, node.arguments)
        if owner == ERROR:
            return ERROR
        if not head(owner):
            raise undecided(node.receiver.place, "the type of this")
        known = [name for name, rows in METHODS.items() if _row_for(rows, owner)]
        known += (*checker.annotations.namespace.crate.associated, *library.exports())
        name, place = node.name.text, node.name.place
        is_function = name in FUNCTIONS or name in library.exports()
        help = f"call it as a function: `{name}(..)`" if is_function else None
        message = f"`{show(owner)}` has no method `{name}`"
        raise place.error("E0102", message, help=help or suggestion(name, known))
    wanted = callee.parameters[0]
    is_lifted = getattr(callee.target, "lanewise", False) and head(wanted) == "scalar"
    wanted = in_shape(wanted, shape_of(owner)) if is_lifted else wanted
    if not checker.coerce(owner, terms.referent(wanted)):
        _skip(checker, node.arguments)
        raise _bad_argument(callee.name, node.receiver, owner, terms.referent(wanted))
    if head(wanted) == "&mut" and head(receiver) == "&" and callee.name == "load":
        message = "only an output has a tile of its own to `load`"
        help = f"use `load_tile_like({node.receiver.place.text}, output)`, or `.partition(shape)`"
        raise node.name.place.error("E0402", message, help=help)
    # Whoever takes a tensor by value may write to it.
    if head(wanted) == "&mut" or (head(wanted) == "Tensor" and head(receiver) in REFERENCES):
        _check_writable(checker, node.receiver, receiver)
    values = node.arguments
    return _pass(
        checker, node.place, callee, [node.receiver], values, callee.parameters, callee.result
    )


def _check_writable(checker: Checker, node: ast.Node, kind: Term) -> None:
    if head(kind) not in REFERENCES:
        checker.attempt(lambda: check_mutable(checker, node))
    elif terms.is_read_only(kind):
        checker.report(shared_write(node.place))


def _find_method(checker: Checker, node: ast.MethodCall, owner: Term) -> Callee | None:
    name = node.name.text
    found = impls.candidates(checker.annotations, owner, name)
    if found := [each for each in found if getattr(each.definition.item, "parameters", None)]:
        values = [node.receiver, *node.arguments]
        definition, home = dispatch.choose(checker, found, values, node.name.place).take()
        assert isinstance(definition.item, ast.Function)
        return _use(checker, node, definition, definition.item, home, node.generics)
    if row := _row_for(METHODS.get(name, ()), owner):
        return _use_builtin(checker, node, name, row, node.generics)
    function = library.find(name) if head(owner) == "Tile" else None
    if function and isinstance(function.item, ast.Function):
        home = checker.annotations.at_home_of(function)
        return _use(checker, node, function, function.item, home, node.generics)
    return None


def _row_for(rows: Sequence[Builtin], owner: Term) -> Builtin | None:
    lifted = (row for row in rows if row.lanewise and head(owner) == "Tile")
    return next((row for row in rows if row.receiver in (head(owner), "T")), next(lifted, None))


@rule(ast.Macro)
def _macro(checker: Checker, node: ast.Macro) -> Term:
    values = node.arguments
    if node.name in _SHAPE_MACROS:
        only = checker.annotations.read(values[0], "any") if len(values) == 1 else ERROR
        shape = only if head(only) == "dims" else checker.annotations.shape(values, node.place)
        if terms.has_error(shape):
            return ERROR
        if terms.first_unknown(shape):
            raise undecided(node.place, "this shape")
        entries = arguments(terms.resolve(shape))
        if -1 in entries:
            help = "give run-time entries as `Shape::<{ [-1] }> { dims: &[n] }`"
            raise node.place.error("E0205", f"`{node.name}!` cannot hold -1", help=help)
        return _known(checker, node, entries, Type(_SHAPE_MACROS[node.name], (shape,)))
    if node.name == "refuse" and checker.instance.is_library:
        # Under an `if` on constants, this is how the library turns down its generics.
        checker.diverged = True
        raise node.place.error("E0303", str(getattr(values[0], "value", "")))
    check_macro(node)
    row = FUNCTIONS[f"{node.name}!"]
    callee = _use_builtin(checker, node, f"{node.name}!", row, ())
    if node.name == "cuda_tile_print":
        callee.parameters += [Var() for _ in values[1:]]
    return _pass(checker, node.place, callee, [], values, callee.parameters, callee.result)


def check_macro(node: ast.Macro) -> None:
    known = [*_SHAPE_MACROS, *_REPORT_MACROS]
    if node.name not in known:
        help = suggestion(node.name, known) or f"the macros are {'!, '.join(known)}!"
        raise node.place.unsupported(f"`{node.name}!`", help)


def check_decided(callee: Callee) -> None:
    if callee.name == "Some":
        return
    if terms.first_unknown(callee.result):
        raise undecided(callee.place, f"the result of `{callee.name}`", show(callee.result))
    for name, term in callee.generics.items():
        if terms.first_unknown(term):
            raise undecided(callee.place, f"`{name}` for `{callee.name}`")
    if isinstance(callee.target, Definition) and terms.first_unknown(*callee.parameters):
        raise undecided(callee.place, f"the types of the arguments of `{callee.name}`")


def undecided(place: Place, what: str, so_far: str = "_") -> CompileError:
    label = "" if so_far == "_" else f"all that is known is `{so_far}`"
    return place.error(
        "E0203", f"cannot infer {what}", label, help="annotate a `let` with the type"
    )
