"""What a host tests before it launches. Python and the generated launchers both read this list.

A stride here is the one that the kernel gets: where no element depends on it, any that suits.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, reduce
from typing import Any, TypeAlias

from tilery.dialect.contract.expressions import Expr, Input, evaluate, inputs
from tilery.dialect.contract.frozen import frozen
from tilery.dialect.contract.manifest import Manifest
from tilery.dialect.contract.records import to_data
from tilery.dialect.contract.signature import LaunchCheck, Parameter, Signature

MAX_INDEX = 2**31 - 1
"""Extents, strides and block counts are `i32`."""

GRID: tuple[Expr, ...] = (("grid", 0), ("grid", 1), ("grid", 2))

Message: TypeAlias = tuple[str | Expr, ...]
"""Pieces of text, and expressions that stand for their values in decimal."""

_REMEMBERED = 1024
"""Parameters whose conditions are kept, since the CPU device tests them on every launch."""

_INPUT_IN_WORDS = {
    "extent": ("`{0}` has extent ", " on axis {1}"),
    "stride": ("`{0}` has stride ", " on axis {1}"),
    "value": ("`{0}` is ", ""),
    "blocks": ("`{0}` has ", " blocks"),
    "grid": ("the grid has ", " blocks on axis {0}"),
}


@frozen
class Condition:
    """If `holds` is 0, the launch is refused with the message."""

    holds: Expr
    message: Message


def first_failure(conditions: Iterable[Condition], read: Callable[[Input], Any]) -> str | None:
    """The message of the first condition that does not hold."""
    for condition in conditions:
        if not evaluate(condition.holds, read):
            parts = condition.message
            return "".join(p if isinstance(p, str) else str(evaluate(p, read)) for p in parts)
    return None


def all_of(conditions: Iterable[Expr]) -> Expr:
    return _fold("and", conditions, 1)


def any_of(conditions: Iterable[Expr]) -> Expr:
    return _fold("or", conditions, 0)


def product(factors: Iterable[Expr]) -> Expr:
    return _fold("mul", factors, 1)


def total(terms: Iterable[Expr]) -> Expr:
    return _fold("add", terms, 0)


def least(values: Iterable[Expr]) -> Expr:
    return _fold("min", values, 0)


def greatest(values: Iterable[Expr]) -> Expr:
    return _fold("max", values, 0)


def between(low: Expr, value: Expr, high: Expr) -> Expr:
    return ("and", ("le", low, value), ("le", value, high))


def multiple(value: Expr, divisor: int) -> Expr:
    return ("eq", ("rem", value, divisor), 0)


def listed(values: Sequence[Expr], brackets: str = "[]") -> Message:
    """For example `[3, 4]`."""
    separated = [part for value in values for part in (", ", value)]
    return (brackets[0], *separated[1:], brackets[1])


def axes_of(parameter: Parameter, what: str) -> list[Expr]:
    """The inputs for a tensor's extents or strides."""
    return [(what, parameter.name, axis) for axis in range(len(parameter.shape))]


def tile_counts(output: Parameter) -> list[Expr | None]:
    """Along each axis, with None where the type does not give the tile's size."""
    extents, tile = axes_of(output, "extent"), output.tile or ()
    return [("ceil_div", n, size) if size > 0 else None for n, size in zip(extents, tile)]


def is_empty(parameter: Parameter) -> Expr:
    return any_of(("eq", extent, 0) for extent in axes_of(parameter, "extent"))


@lru_cache(_REMEMBERED)
def requirements(parameter: Parameter) -> tuple[Condition, ...]:
    """What any code for this parameter needs of an argument with the right type and rank."""
    if parameter.kind == "scalar":
        return ()
    name, size = f"`{parameter.name}`", parameter.element_type.bytes
    extents, strides = axes_of(parameter, "extent"), axes_of(parameter, "stride")
    found = []
    if static := [("eq", e, wanted) for e, wanted in zip(extents, parameter.shape) if wanted >= 0]:
        wanted = f"{name} must have shape {pattern_text(parameter.shape)}, but has "
        found.append(Condition(all_of(static), (wanted, *listed(extents))))
    for what, sizes, least in (("extents", extents, 0), ("strides", strides, -MAX_INDEX)):
        if sizes:
            limit = f", but the limit for each is {least} to {MAX_INDEX}"
            in_range = all_of(between(least, each, MAX_INDEX) for each in sizes)
            found.append(Condition(in_range, (f"{name} has {what} ", *listed(sizes), limit)))
    if size > 1:
        aligned = ("or", multiple(("address", parameter.name), size), is_empty(parameter))
        found.append(Condition(aligned, (f"{name} is not aligned to its {size}-byte elements",)))
    return tuple(found)


def pattern_text(shape: Sequence[int]) -> str:
    """For example `[any, 64]`."""
    return f"[{', '.join('any' if size == -1 else str(size) for size in shape)}]"


@lru_cache(_REMEMBERED)
def assumptions(parameter: Parameter) -> tuple[Condition, ...]:
    """What this code takes for granted of the argument. Other code may serve where they fail."""
    return tuple(_assumption(holds, claim) for holds, claim in _assumed(parameter))


def assumptions_of(signature: Signature) -> list[Condition]:
    """Those of each parameter, and of each pair."""
    found = [each for parameter in signature.parameters for each in assumptions(parameter)]
    for a, b in signature.disjoint_pairs():
        # An address alone says nothing of its allocation, so such a host has to refuse.
        found.append(disjointness(a, b, 0 if "pointer" in (a.kind, b.kind) else None))
    return found


def _assumption(holds: Expr, claim: Message) -> Condition:
    advice = "; compile it for arguments like these"
    return Condition(holds, ("the compiled code assumes that ", *claim, advice))


def disjointness(a: Parameter, b: Parameter, holds: Expr | None = None) -> Condition:
    """That two tensors lie apart. For a pointer, only a host can tell whether it `holds`."""
    if holds is None:
        (a_start, a_end), (b_start, b_end) = _span(a), _span(b)
        holds = any_of([("le", a_end, b_start), ("le", b_end, a_start), is_empty(a), is_empty(b)])
    return _assumption(holds, (f"`{a.name}` and `{b.name}` lie apart in memory",))


def is_nested(tensor: Parameter) -> Expr:
    """That each axis steps over all that the narrower ones reach, so no elements coincide."""
    extents = axes_of(tensor, "extent")
    steps = [("max", stride, ("sub", 0, stride)) for stride in axes_of(tensor, "stride")]

    def clears_the_narrower(axis: int) -> Expr:
        reaches = (
            ("select", ("le", step, steps[axis]), ("mul", ("sub", extent, 1), step), 0)
            for other, (extent, step) in enumerate(zip(extents, steps))
            if other != axis
        )
        return ("or", ("le", extents[axis], 1), ("lt", total(reaches), steps[axis]))

    return ("or", is_empty(tensor), all_of(map(clears_the_narrower, range(len(extents)))))


def _span(tensor: Parameter) -> tuple[Expr, Expr]:
    """The address of its lowest byte, and the one past its highest."""
    size, address = tensor.element_type.bytes, ("address", tensor.name)
    reaches = [
        product([("sub", extent, 1), stride, size])
        for extent, stride in zip(axes_of(tensor, "extent"), axes_of(tensor, "stride"))
    ]
    start = total([address, *(("min", reach, 0) for reach in reaches)])
    return start, total([address, size, *(("max", reach, 0) for reach in reaches)])


def _assumed(parameter: Parameter) -> Iterator[tuple[Expr, Message]]:
    name, divisor = f"`{parameter.name}`", parameter.divisor
    if parameter.kind == "scalar":
        value = ("value", parameter.name)
        if divisor > 1:
            yield multiple(value, divisor), (f"{name} is a multiple of {divisor}, not ", value)
        if parameter.regular:
            yield ("lt", 0, value), (f"{name} is positive, not ", value)
        if parameter.is_one:
            yield ("eq", value, 1), (f"{name} is 1, not ", value)
        return
    if divisor > 1:
        address = ("address", parameter.name)
        lowest_bit = ("and", address, ("sub", 0, address))
        yield (
            multiple(address, divisor),
            (f"{name} is aligned to {divisor} bytes, not ", lowest_bit),
        )
    extents, strides = axes_of(parameter, "extent"), axes_of(parameter, "stride")
    for axis in parameter.unit_axes:
        claim = f"{name} has stride 1 on axis {axis}, not "
        yield ("eq", strides[axis], 1), (claim, strides[axis])
    for what, sizes, divisors in (
        ("extent", extents, parameter.extent_divisors),
        ("stride", strides, parameter.stride_divisors),
    ):
        for axis, (size, divisor) in enumerate(zip(sizes, divisors)):
            if divisor > 1:
                claim = f"the {what} of {name} on axis {axis} is a multiple of {divisor}, not "
                yield multiple(size, divisor), (claim, size)
    if parameter.disjoint and strides and not parameter.is_output:
        claim = f"the elements of {name} lie apart, but its strides are "
        yield is_nested(parameter), (claim, *listed(strides))
    if parameter.regular:
        # Strides fit in 32 bits, so none reaches 2^40 bytes.
        positive = all_of(("lt", 0, size) for size in (*extents, *strides))
        claim = f"{name} has positive extents and strides, not "
        yield positive, (claim, *listed(extents, "()"), " and ", *listed(strides, "()"))


def mapping_limits(name: str, tile: Sequence[int], map_shape: Sequence[int]) -> list[Condition]:
    """Of a mapped partition that has some tiles."""
    streamed = product(
        ("ceil_div", ("extent", name, axis), size)
        for axis, (size, entry) in enumerate(zip(tile, map_shape))
        if entry
    )
    blocks = ("blocks", name)
    too_many = (f"`{name}` has more than the limit of {MAX_INDEX} tiles",)
    wrong_blocks = (f"`{name}` is mapped to ", blocks, " blocks, but must have 1 to ", streamed)
    return [
        Condition(("le", streamed, MAX_INDEX), too_many),
        Condition(between(1, blocks, streamed), wrong_blocks),
    ]


GRID_LIMIT = Condition(
    ("le", ("mul", ("mul", GRID[0], GRID[1]), GRID[2]), MAX_INDEX),
    ("grid ", *listed(GRID, "()"), f" has more than the limit of {MAX_INDEX} blocks"),
)


def from_check(check: LaunchCheck) -> Condition:
    """Its message gives the place in the source, and the values that it depends on."""
    facts: list[str | Expr] = []
    for name in dict.fromkeys(inputs(check.condition)):
        if name[0] in _INPUT_IN_WORDS:
            before, after = (words.format(*name[1:]) for words in _INPUT_IN_WORDS[name[0]])
            facts += [", " if facts else " (", before, name, after]
    if facts:
        facts.append(")")
    headline = f"check failed at {check.location}: {check.message}"
    return Condition(check.condition, (headline, *facts))


def cta_limit(manifest: Manifest) -> Condition:
    message = ("needs ", manifest.ctas, f" thread blocks, but the limit is {MAX_INDEX}")
    return Condition(("le", manifest.ctas, MAX_INDEX), message)


def conditions_of(manifest: Manifest) -> list[Condition]:
    """All of them, in the order in which to test them, for a grid that is not empty."""
    parameters = manifest.signature.parameters
    found = [condition for parameter in parameters for condition in requirements(parameter)]
    for parameter in parameters:
        if parameter.tile and parameter.map:
            found += mapping_limits(parameter.name, parameter.tile, parameter.map)
    found.append(GRID_LIMIT)
    found += assumptions_of(manifest.signature)
    return [*found, *map(from_check, manifest.signature.checks), cta_limit(manifest)]


def manifest_data(manifest: Manifest) -> dict[str, Any]:
    """As JSON-able data for other hosts, with its conditions spelled out."""
    data: dict[str, Any] = to_data(manifest)
    return data | {"conditions": to_data(tuple(conditions_of(manifest)))}


def _fold(operator: str, operands: Iterable[Expr], identity: int) -> Expr:
    return reduce(lambda a, b: (operator, a, b), list(operands) or [identity])
