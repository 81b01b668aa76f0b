"""What a launcher works out from its tensors: their strides, their overlap, and the grid.

These are `runtime.binding`'s rules as expressions. The tests hold the two to the same answers.
"""

from dataclasses import dataclass

from tilery.build.writer import Writer
from tilery.dialect.contract import conditions
from tilery.dialect.contract.conditions import (
    GRID,
    MAX_INDEX,
    Condition,
    all_of,
    any_of,
    axes_of,
    between,
    is_empty,
    listed,
    total,
)
from tilery.dialect.contract.expressions import Expr, Input
from tilery.dialect.contract.signature import Parameter, Signature
from tilery.runtime.keys import MAX_DIVISOR

HIGHEST_ADDRESS = 2**62
"""Far above any GPU's addresses, and low enough that adding a tensor's size needs 64 bits."""

Term = tuple[Expr, Expr, Expr]
"""A step, and the least and greatest count of it, as in `runtime.overlap`."""


@dataclass(frozen=True)
class Array:
    """A tensor argument; or a pointer, of which a host knows only the first element."""

    parameter: Parameter

    @property
    def address(self) -> Input:
        return ("address", self.parameter.name)

    @property
    def size(self) -> int:
        return self.parameter.element_type.bytes

    @property
    def extents(self) -> list[Expr]:
        return axes_of(self.parameter, "extent")

    @property
    def last_indices(self) -> list[Expr]:
        return [("sub", extent, 1) for extent in self.extents]

    @property
    def is_empty(self) -> Expr:
        return is_empty(self.parameter)

    @property
    def strides(self) -> list[Expr]:
        """As given, but 0 where no element depends on them."""
        return axes_of(self.parameter, "used_stride")

    def unless_unused(self, strides: list[Expr], otherwise: list[Expr]) -> list[Expr]:
        return [
            ("select", ("or", ("le", extent, 1), self.is_empty), free, stride)
            for extent, stride, free in zip(self.extents, strides, otherwise)
        ]

    @property
    def span(self) -> tuple[Expr, Expr]:
        """The elements that it lies within, as a half-open range from its address."""
        reaches = [("mul", *axis) for axis in zip(self.last_indices, self.strides)]
        low, high = (total((side, reach, 0) for reach in reaches) for side in ("min", "max"))
        return low, ("add", high, 1)

    @property
    def region(self) -> list[Expr]:
        """The span, as addresses."""
        return [("add", self.address, ("mul", end, self.size)) for end in self.span]


def check_argument(writer: Writer, parameter: Parameter) -> None:
    """Tests all that concerns this argument alone."""
    name, element = f"`{parameter.name}`", parameter.element_type
    if parameter.kind == "scalar":
        if element.is_integer and element.bits % 8:
            value, (low, high) = ("value", parameter.name), element.limits
            message = (f"{name}: ", value, f" is outside {element}'s range, {low} to {high}")
            writer.require(Condition(between(low, value, high), message))
        return
    array = Array(parameter)
    given = axes_of(parameter, "given_stride")
    writer.define(array.strides, array.unless_unused(given, [0] * len(given)))
    writer.define(axes_of(parameter, "stride"), array.strides)
    in_range = between(0, array.address, HIGHEST_ADDRESS)
    writer.require(Condition(in_range, (f"{name} has an address that no GPU has",)))
    writer.require(*conditions.requirements(parameter))
    if parameter.kind == "tensor":
        has_memory = ("or", ("ne", array.address, 0), array.is_empty)
        writer.require(Condition(has_memory, (f"{name} has elements, but a null address",)))
        writer.define([("free_stride", parameter.name)], [_free_stride(array)])
    if parameter.is_output:
        _check_elements_are_distinct(writer, array)


def _free_stride(array: Array) -> Expr:
    """What `runtime.assumptions.strides_seen` makes up where no element depends on a stride."""
    low, high = array.span
    past_the_end = ("mul", ("ceil_div", ("sub", high, low), MAX_DIVISOR), MAX_DIVISOR)
    is_usable = ("and", ("le", past_the_end, MAX_INDEX), ("eq", array.is_empty, 0))
    return ("select", is_usable, ("min", past_the_end, MAX_INDEX), MAX_DIVISOR)


def define_strides(writer: Writer, parameter: Parameter) -> None:
    """Those that one variant gets."""
    array, free = Array(parameter), ("free_stride", parameter.name)
    unused = [1 if axis in parameter.unit_axes else free for axis in range(len(parameter.shape))]
    writer.define(axes_of(parameter, "stride"), array.unless_unused(array.strides, unused))


def _check_elements_are_distinct(writer: Writer, array: Array) -> None:
    axes = list(zip(array.strides, array.last_indices))
    reach: Expr = 0
    nested: list[Expr] = []
    for stride, last in reversed(axes):
        nested.append(("or", ("lt", reach, stride), ("le", last, 0)))
        reach = ("add", reach, ("mul", stride, last))
    with writer.unless(("or", all_of(nested), array.is_empty)):
        subject = f"`{array.parameter.name}` is an output, but its strides "
        # The first axis on which two indices differ may be taken to differ upwards.
        for axis, (stride, last) in enumerate(axes):
            later = [(step, ("sub", 0, most), most) for step, most in axes[axis + 1 :]]
            with writer.when(("lt", 0, last)):
                found = _reachable(0, [(stride, 1, last), *later])
                strides = listed(axes_of(array.parameter, "given_stride"))
                writer.require(
                    Condition(("ne", found, 1), (subject, *strides, " make it overlap itself")),
                    Condition(
                        ("eq", found, 0),
                        (subject, "are too intricate to show that it has no overlap"),
                    ),
                )


def check_disjoint(writer: Writer, output: Array, other: Array) -> None:
    (start, end), (other_start, other_end) = output.region, other.region
    apart = [("le", end, other_start), ("le", other_end, start), output.is_empty, other.is_empty]
    with writer.unless(any_of(apart)):
        terms: list[Term] = [(1, 1 - other.size, output.size - 1)]
        for stride, last in zip(output.strides, output.last_indices):
            terms.append((("mul", stride, output.size), 0, last))
        for stride, last in zip(other.strides, other.last_indices):
            terms.append((("mul", stride, other.size), ("sub", 0, last), 0))
        found = _reachable(("sub", other.address, output.address), terms)
        subject, name = f"output `{output.parameter.name}`", f"`{other.parameter.name}`"
        unsure = "is too intricately interleaved to rule out sharing memory with"
        writer.require(
            Condition(("ne", found, 1), (f"{subject} shares memory with {name}",)),
            Condition(("eq", found, 0), (f"{subject} {unsure} {name}",)),
        )


def _reachable(target: Expr, terms: list[Term]) -> Expr:
    """1 if the steps can sum to the target, 0 if they cannot, and 2 if the search gave up."""
    return ("reachable", target, *(part for term in terms for part in term))


def takes_grid(signature: Signature) -> bool:
    """Whether the outputs leave any of the grid to the caller."""
    outputs = [parameter for parameter in signature.parameters if parameter.is_output]
    grids = (_grid_of(output, signature) for output in outputs)
    return not outputs or any(None in axis for axis in zip(*grids))


def _grid_of(output: Parameter, signature: Signature) -> list[Expr | None]:
    """With None where the tile's size is not known."""
    if output.map is not None:
        return [("select", is_empty(output), 0, ("blocks", output.name)), 1, 1]
    counts = conditions.tile_counts(output)
    if signature.extra_axes and output.can_fold:
        return [*counts[:2], conditions.product(count or 1 for count in counts[2:])]
    beyond = None if signature.extra_axes and output.is_shared else 1
    return [*counts, beyond, beyond, beyond][:3]


def define_grid(writer: Writer, signature: Signature, given: list[Expr]) -> None:
    """Finds the grid that the outputs agree on, and the caller too if `given` is not empty."""
    outputs = [parameter for parameter in signature.parameters if parameter.is_output]
    for output in outputs:
        if not (signature.extra_axes and output.can_fold):
            _check_tile_counts(writer, output)
    if given:
        grid, chooser = given, "the grid is "
        message = ("`grid` must be integers from 0 to ", MAX_INDEX, ", not ", *listed(given, "()"))
        writer.require(Condition(all_of(between(0, size, MAX_INDEX) for size in given), message))
    else:
        grids = [_grid_of(output, signature) for output in outputs]
        grid = [next(size for size in axis if size is not None) for axis in zip(*grids)]
        chooser = f"`{outputs[0].name}` needs "
    for output in outputs:
        own_grid = _grid_of(output, signature)
        needed = [size if own is None else own for own, size in zip(own_grid, grid)]
        opening = (f"`{output.name}` needs grid ", *listed(needed, "()"), f", but {chooser}")
        agrees = all_of(("eq", *pair) for pair in zip(needed, grid))
        writer.require(Condition(agrees, (*opening, *listed(grid, "()"))))
    writer.define(GRID, grid)
    writer.require(conditions.GRID_LIMIT)


def _check_tile_counts(writer: Writer, output: Parameter) -> None:
    if output.tile and output.map:
        with writer.unless(is_empty(output)):
            writer.require(*conditions.mapping_limits(output.name, output.tile, output.map))
        return
    for axis, count in enumerate(conditions.tile_counts(output)):
        if axis >= len(GRID) and count is not None:
            advice = f" tiles on axis {axis}, but a grid has only three axes"
            writer.require(Condition(("le", count, 1), (f"`{output.name}` has ", count, advice)))
