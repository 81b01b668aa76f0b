"""What the signature promises about each input of a launch, before any op is looked at."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tilery.compiler.ir.settings import Decisions
from tilery.dialect.contract.expressions import OPERATORS, Expr, Input
from tilery.dialect.elements import I32
from tilery.dialect.kernel import Kernel

_I32_MAX = I32.limits[1]
_HIGHEST_ADDRESS = 1 << 62


class Bounds(NamedTuple):
    """The least and the greatest that an input can be, and what divides it."""

    low: int
    high: int
    divisor: int = 1

    def meet(self, other: "Bounds") -> "Bounds":
        low, high = max(self.low, other.low), min(self.high, other.high)
        # Bounds that contradict each other belong to a kernel that no launch reaches.
        return Bounds(low, max(low, high), math.lcm(self.divisor, other.divisor))


class Premises:
    """What holds of the inputs in every launch that is not refused."""

    def __init__(self, kernel: Kernel) -> None:
        self.signature = kernel.signature
        self.inputs = kernel.inputs()
        self.blocks_per_id = Decisions(kernel).blocks_per_id
        self.parts: int = Decisions(kernel).split
        self.conditions = [
            part for check in self.signature.checks for part in _conjuncts(check.condition)
        ]
        self._parameters = {parameter.name: parameter for parameter in self.signature.parameters}
        self._equal_to: dict[Input, Input] = {}
        self._learnt: dict[Input, Bounds] = {}
        for condition in self.conditions:
            self._learn(condition)

    def representative(self, name: Input) -> Input:
        """The same input for all that the preconditions make equal."""
        while name in self._equal_to:
            name = self._equal_to[name]
        return name

    def bounds(self, name: Input) -> Bounds:
        """Of the input as the host sees it, so a `u32` may exceed `i32::MAX`."""
        name = self.representative(name)
        return self._learnt.get(name) or self._declared(name)

    def covered_axes(self, axis: int) -> list[tuple[Input, int]]:
        """The extents and tile sizes of outputs, whose tile counts the grid does not exceed."""
        return [
            (("extent", parameter.name, axis), parameter.tile[axis])
            for parameter in self.signature.parameters
            if parameter.tile and parameter.map is None
            if axis < len(parameter.tile) and parameter.tile[axis] > 0
            if not (axis == 2 and self.signature.extra_axes and parameter.can_fold)
        ]

    def _declared(self, name: Input) -> Bounds:
        if name[0] == "grid":
            return Bounds(1, self._largest_grid(name[1]))
        if name[0] not in ("address", "value", "extent", "stride"):
            return Bounds(0, _HIGHEST_ADDRESS)
        parameter = self._parameters[name[1]]
        if name[0] == "address":
            return Bounds(0, _HIGHEST_ADDRESS, parameter.divisor)
        if name[0] == "value":
            low, high = (1, 1) if parameter.is_one else parameter.element_type.limits
            return Bounds(1 if parameter.regular else low, high, parameter.divisor)
        axis, ones = name[2], (1,) * len(parameter.shape)
        least_stride, least_extent = (1, 1) if parameter.regular else (I32.limits[0], 0)
        if name[0] == "stride":
            if axis in parameter.unit_axes:
                return Bounds(1, 1)
            return Bounds(least_stride, _I32_MAX, (parameter.stride_divisors or ones)[axis])
        if (extent := parameter.shape[axis]) >= 0:
            return Bounds(extent, extent)
        return Bounds(least_extent, _I32_MAX, (parameter.extent_divisors or ones)[axis])

    def _largest_grid(self, axis: int) -> int:
        if axis >= self.signature.grid_axes():
            return 1
        counts = (-(-self.bounds(name).high // tile) for name, tile in self.covered_axes(axis))
        return max(1, min(counts, default=_I32_MAX))

    def _learn(self, condition: Expr) -> None:
        match condition:
            case ("eq", ("rem", name, int(divisor)), 0) if _is_input(name) and divisor > 0:
                self._narrow(name, self.bounds(name)._replace(divisor=divisor))
            case ("eq", first, second) if _is_input(first) and _is_input(second):
                first, second = self.representative(first), self.representative(second)
                if first != second:
                    self._narrow(first, self.bounds(second))
                    self._equal_to[second] = first
            case ("eq", first, second):
                self._learn(("le", first, second))
                self._learn(("le", second, first))
            case ("le" | "lt" as relation, first, second):
                gap = relation == "lt"
                if _is_input(first) and (limit := self._estimate(second)):
                    self._narrow(first, self.bounds(first)._replace(high=limit.high - gap))
                if _is_input(second) and (limit := self._estimate(first)):
                    self._narrow(second, self.bounds(second)._replace(low=limit.low + gap))

    def _narrow(self, name: Input, bounds: Bounds) -> None:
        self._learnt[self.representative(name)] = self.bounds(name).meet(bounds)

    def _estimate(self, expression: Expr) -> Bounds | None:
        match expression:
            case int(number):
                return Bounds(number, number)
            case ("ceil_div" | "div" as name, inner, int(divisor)) if divisor > 0:
                found = self._estimate(inner)
                return found and Bounds(*(OPERATORS[name](end, divisor) for end in found[:2]))
            case tuple() if _is_input(expression):
                return self.bounds(expression)
        return None


def _is_input(expression: Expr) -> bool:
    return not isinstance(expression, int) and expression[0] not in OPERATORS


def _conjuncts(condition: Expr) -> Iterator[Expr]:
    match condition:
        case ("and", ("eq" | "ne" | "lt" | "le" | "and", *_) as first, second):
            yield from _conjuncts(first)
            yield from _conjuncts(second)
        case _:
            yield condition
