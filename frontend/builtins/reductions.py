"""Reductions and scans"""

from typing import Any

from mlir import ir

from tilery.dialect import builder, rules, tile
from tilery.dialect.definition import attributes_of, definition
from tilery.dialect.kernel import build_combiner
from tilery.dialect.traversal import is_inside, ops_in, walk
from tilery.frontend import terms
from tilery.frontend.builtins.table import Call, Site, builtin
from tilery.frontend.emission.flow import UNSET
from tilery.frontend.emission.values import Shape, Tile, apply, reshape

_COMBINERS = {"sum": "add", "prod": "mul", "min": "min", "max": "max"}
_CLOSURE = "F: Fn(E, E) -> E"


def _squeezed(shape: Shape) -> list[int]:
    return [extent for extent in shape if extent != 1]


def _reduced_shape(site: Site) -> None:
    """The axis goes. An annotation may add axes of extent 1, and so may any use of rank 0."""
    axis = site.constant(site.nodes[1])
    wanted = terms.resolve(site.expected) if terms.head(site.expected) == "Tile" else None

    def decide(shape: Shape) -> None:
        if len(shape) == 1:
            site.defaults.append((site.callee.generics["R"], terms.dims(())))
        elif axis is not None:
            if not 0 <= axis < len(shape):
                raise site.invalid(1, f"there is no axis {axis} at rank {len(shape)}")
            reduced = shape[:axis] + shape[axis + 1 :]
            asked = terms.arguments(wanted.arguments[1]) if wanted else ()
            site.decide("R", asked if asked and _squeezed(asked) == _squeezed(reduced) else reduced)

    site.when_known("S", decide)


def _named(name: str, source: Tile) -> dict[str, Any]:
    combiner = _COMBINERS[name] + ("f" if source.element.is_float else "i")
    return {"combiner": combiner, "unsigned": source.unsigned and name in ("min", "max")}


def _reduce(call: Call, source: Tile, axis: Tile, combiner: dict[str, Any]) -> Tile:
    reduced = apply(tile.REDUCE, source, axis=call.axis(axis, 1, len(source.shape)), **combiner)
    fits = _squeezed(call.shape) == _squeezed(reduced.shape)
    rules.require(fits, f"it yields the shape {list(reduced.shape)}, not {list(call.shape)}")
    return reshape(reduced, call.shape)


@builtin(
    "reduce_min reduce_max",
    "<E: Ordered, S, R>(a: Tile<E, S>, axis: i32) -> Tile<E, R>",
    "As `reduce_sum`. A number beats NaN.",
    _reduced_shape,
)
@builtin(
    "reduce_sum reduce_prod",
    "<E: Number, S, R>(a: Tile<E, S>, axis: i32) -> Tile<E, R>",
    "Removes the axis. An annotation may add axes of extent 1, as in `{[1]}` or `{[M, 1]}`.",
    _reduced_shape,
)
def _reduce_named(call: Call, source: Tile, axis: Tile) -> Tile:
    return _reduce(call, source, axis, _named(call.callee.name.removeprefix("reduce_"), source))


@builtin(
    "reduce",
    f"<E, S, {_CLOSURE}, R>(a: Tile<E, S>, axis: i32, identity: E, f: F) -> Tile<E, R>",
    "Combines with `f`, which is associative and computes only on its arguments and constants.",
    _reduced_shape,
)
def _reduce_with(call: Call, source: Tile, axis: Tile, _: Tile, function: Any) -> Tile:
    return _reduce(call, source, axis, _combiner(call, source, function))


@builtin(
    "scan",
    f"<E, S, {_CLOSURE}>(a: Tile<E, S>, axis: i32, reverse: reverse::Mode, identity: E, f: F)"
    " -> Tile<E, S>",
    "The inclusive running result of `f`, as for `reduce`.",
)
@builtin(
    "scan_sum",
    "<E: Number, S>(a: Tile<E, S>, axis: i32, reverse: reverse::Mode, identity: E) -> Tile<E, S>",
    "The inclusive running sum.",
)
def _scan(call: Call, source: Tile, axis: Tile, reverse: bool, _: Tile, *function: Any) -> Tile:
    along = call.axis(axis, 1, len(source.shape))
    combiner = _combiner(call, source, *function) if function else _named("sum", source)
    return apply(tile.SCAN, source, axis=along, reverse=reverse, **combiner)


def _combiner(call: Call, source: Tile, function: Any) -> dict[str, Any]:
    """The attributes that name the closure: as one op if that is all it is, else by a symbol."""
    scalar = Tile(source.element, ())

    def combine(a: ir.Value, b: ir.Value) -> ir.Value:
        result = call.invoke(function, [scalar.like(a), scalar.like(b)])
        rules.require(result is not UNSET, "the closure never returns")
        return result.ir

    symbol = build_combiner(call.module, scalar.type, combine)
    owner = ir.SymbolTable(call.module.operation)[symbol].operation
    body = builder.body_of(owner)
    for op in walk(body):
        row = definition(op)
        if row is not None and not row.elementwise and row is not tile.CONSTANT:
            raise _impure(call, f"it uses `{row.name}`")
        if not all(is_inside(operand, owner) for operand in op.operands):
            raise _impure(call, "it captures a run-time value")
    first, *rest = ops_in(body)
    row = definition(first)
    if row and len(rest) == 1 and row.name in tile.REDUCE.attributes["combiner"].choices:
        settings = {k for k, v in attributes_of(first).items() if v != row.attributes[k].default}
        is_whole = (
            set(first.operands) == set(body.arguments) and rest[0].operands[0] == first.result
        )
        if is_whole and settings <= {"unsigned"}:
            owner.erase()
            return {"combiner": row.name, "unsigned": "unsigned" in settings}
    return {"function": symbol}


def _impure(call: Call, reason: str) -> Exception:
    message = f"the closure of `{call.callee.name}` may compute only on its arguments and constants"
    return call.place_of(-1).error("E0603", message, reason)
