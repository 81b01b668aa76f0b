"""Inlines functions and closures, and hands calls of builtins to their rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilery.dialect.contract.errors import CompileError
from tilery.dialect.types import RuleError
from tilery.frontend import limits
from tilery.frontend import syntax as ast
from tilery.frontend.builtins.table import Builtin, Call
from tilery.frontend.emission.flow import UNSET
from tilery.frontend.emission.frames import Frame, blank, emitter
from tilery.frontend.emission.values import Tile, from_known, stretch, tile_type
from tilery.frontend.inference.facts import Callee, Known
from tilery.frontend.source import Place


@dataclass(eq=False)
class _Closure:
    node: ast.Closure
    frame: Frame
    captured: dict[Any, Any]


@emitter(ast.Closure)
def _closure(frame: Frame, node: ast.Closure) -> Any:
    return _Closure(node, frame, {local: frame.cells[local] for local in frame.meanings[node]})


def item_value(frame: Frame, callee: Callee) -> Any:
    """A function stands for itself, and a constant item for the value of its expression."""
    item = getattr(callee.target, "item", None)
    if not isinstance(item, ast.Constant):
        return callee
    value = invoke(frame, callee, [], callee.place)
    if item.kind == "static":
        # Two functions of one module may each have a static of this name.
        assert callee.instance is not None
        module = callee.instance.definition.home.name
        return value._replace(symbol=f"{module}_{item.name.text}_{item.name.place.span.line}")
    return value


@emitter(ast.Call)
def _call(frame: Frame, node: ast.Call) -> Any:
    function = frame.evaluate(node.callee)
    if frame.meanings.get(node.callee) is not function:
        # Inference has measured what direct calls expand to, but cannot see through a variable.
        frame.emission.indirect_calls += 1
        limits.INDIRECT_CALLS.enforce(frame.emission.indirect_calls, node.place)
    return _call_with(frame, function, node.arguments, node.place)


@emitter(ast.MethodCall)
def _method_call(frame: Frame, node: ast.MethodCall) -> Any:
    if isinstance(frame.meanings[node], Known):
        return from_known(frame.meanings[node].value, frame.type_of(node))
    # A chain often runs over several lines, so each link is located at its own name.
    place = Place(node.place.source, node.name.place.start, node.place.end)
    return _call_with(frame, frame.meanings[node], [node.receiver, *node.arguments], place)


def index(frame: Frame, node: ast.Index, *assigned: ast.Node) -> Any:
    """Indexing a tensor or a tile is a call of a builtin."""
    return _call_with(frame, frame.meanings[node], [node.base, node.index, *assigned], node.place)


@emitter(ast.Macro)
def _macro(frame: Frame, node: ast.Macro) -> Any:
    meaning = frame.meanings[node]
    if isinstance(meaning, Known):
        return from_known(meaning.value, frame.type_of(node))
    return _call_with(frame, meaning, node.arguments, node.place)


def _call_with(frame: Frame, function: Any, nodes: Sequence[ast.Node], place: Place) -> Any:
    value = invoke(frame, function, [frame.evaluate(node) for node in nodes], place, nodes)
    if value is UNSET:
        raise frame.diverge()
    return value


def invoke(
    frame: Frame,
    function: Callee | _Closure,
    values: list[Any],
    place: Place,
    nodes: Sequence[ast.Node] = (),
) -> Any:
    with frame.at(place) as here:
        if isinstance(function, _Closure):
            home, node = function.frame, function.node
            inner = Frame(
                frame.emission, home.instance, home.chain, here, frame.unsafe or home.unsafe
            )
            inner.cells, inner.result_type = (
                dict(function.captured),
                home.type_of(node).arguments[-1],
            )
            return inner.run(
                [parameter.pattern for parameter in node.parameters], values, node.body
            )
        if isinstance(function.target, Builtin):
            return _builtin(frame, function, function.target, values, place, nodes)
        instance = function.instance
        assert instance is not None
        chain = (*frame.chain, (instance, place))
        inner = Frame(frame.emission, instance, chain, here, frame.unsafe or function.unsafe)
        parameters = getattr(instance.definition.item, "parameters", ())
        return inner.run([parameter.pattern for parameter in parameters], values, instance.body)


def _builtin(
    frame: Frame,
    callee: Callee,
    row: Builtin,
    values: list[Any],
    place: Place,
    nodes: Sequence[ast.Node],
) -> Any:
    call = Call(
        callee,
        place,
        nodes,
        frame.instance.types,
        frame.emission.module,
        frame.emission.checks_indices,
        frame.unsafe or callee.unsafe,
        lambda function, operands: invoke(frame, function, operands, place),
    )
    try:
        if made := tile_type(call.result):
            call.check_shape(made[1])
        if row.unsafe:
            call.require_unsafe("a wrong argument would be undefined behaviour")
        if row.lanewise:
            values = [stretch(v, call.shape) if isinstance(v, Tile) else v for v in values]
        try:
            return row.emit(call, *values)
        except RuleError as error:
            raise call.invalid(str(error)) from None
    except CompileError as error:
        # With a stand-in for the result, the search for errors goes on.
        stand_in = blank(call.result)
        is_fatal = isinstance(error, limits.LimitError) or stand_in is UNSET
        if is_fatal or len(frame.emission.diagnostics) + 1 >= limits.MAX_ERRORS:
            raise
        frame.report(error)
        return stand_in
