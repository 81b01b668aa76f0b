"""One instantiation of a kernel, as its caller sees it: parameters, assumptions and checks."""

from dataclasses import field
from itertools import combinations
from typing import Literal, TypeAlias

from tilery.dialect.contract.expressions import Expr, Input
from tilery.dialect.contract.frozen import frozen
from tilery.dialect.contract.records import OMITTED_IF_DEFAULT
from tilery.dialect.elements import ELEMENTS, I32, POINTER, Element

GenericValue: TypeAlias = bool | int | str | tuple[int, ...]
"""A const generic's value, or the name of an element type."""

ParameterKind: TypeAlias = Literal["tensor", "pointer", "scalar"]


@frozen
class Parameter:
    name: str
    kind: ParameterKind
    element: str
    shape: tuple[int, ...] = ()
    """A tensor's extents, with -1 for each that is given at launch."""
    tile: tuple[int, ...] | None = None
    """Set on outputs (`&mut Tensor` and mapped partitions), which overlap no other tensor."""
    map: tuple[int, ...] | None = None
    """Set on mapped partitions."""

    # What the code assumes of the argument. The defaults assume nothing.
    divisor: int = 1
    """Divides the address in bytes, or the value of an integer."""
    extent_divisors: tuple[int, ...] = ()
    stride_divisors: tuple[int, ...] = ()
    """One for each axis, in elements, or empty."""
    unit_axes: tuple[int, ...] = ()
    """The axes whose stride is 1."""
    regular: bool = False
    """Every extent is positive, and every stride is positive and under 2^40 bytes; or the integer
    is positive."""
    is_one: bool = field(default=False, metadata=OMITTED_IF_DEFAULT)
    """The integer is 1."""
    disjoint: bool = field(default=False, metadata=OMITTED_IF_DEFAULT)
    """No other argument reaches a byte that this one reaches. A tensor reaches from its lowest
    element to its highest, and a pointer all of the allocation that it points into. A tensor's own
    elements lie apart too."""
    trusted: bool = field(default=False, metadata=OMITTED_IF_DEFAULT)
    """The user has promised that this pointer breaks no `disjoint`, so hosts need not check it."""

    @property
    def element_type(self) -> Element:
        return ELEMENTS[self.element]

    @property
    def is_output(self) -> bool:
        return self.tile is not None

    def without_assumptions(self) -> "Parameter":
        """The same parameter, for code that takes any argument."""
        return Parameter(self.name, self.kind, self.element, self.shape, self.tile, self.map)

    @property
    def is_shared(self) -> bool:
        """Whether this is an output whose type gives no block a tile of its own."""
        return set(self.tile or ()) == {-1}

    @property
    def can_fold(self) -> bool:
        """Whether the grid's last axis can stand for this output's axes from the third on."""
        return self.map is None and len(tile := self.tile or ()) > 3 and -1 not in tile[2:]

    def inputs(self) -> list[tuple[Input, Element]]:
        """The run-time values that stand for this parameter, in order."""
        if self.kind == "scalar":
            return [(("value", self.name), self.element_type)]
        axes = range(len(self.shape))
        return [
            (("address", self.name), POINTER),
            *((("extent", self.name, k), I32) for k in axes if self.shape[k] < 0),
            *((("stride", self.name, k), I32) for k in axes if k not in self.unit_axes),
        ]


@frozen
class LaunchCheck:
    """A condition that the host tests before launching a grid that is not empty."""

    condition: Expr
    message: str
    location: str
    """As `file:line:column`."""


@frozen
class Signature:
    """The grid is `ceil(extent / tile)` of the outputs, or `(blocks, 1, 1)` of mapped ones.

    A caller may ask for a smaller grid than the outputs' (a prefix), but never a larger one.
    Axes beyond the outputs' rank are 1. Without outputs, the caller gives any grid.
    """

    name: str
    parameters: tuple[Parameter, ...]
    generics: dict[str, GenericValue] = field(default_factory=dict)
    checks: tuple[LaunchCheck, ...] = ()
    """Preconditions, and checks that moved to launch. The compiler assumes that they hold."""
    extra_axes: bool = field(default=False, metadata=OMITTED_IF_DEFAULT)
    """The grid's last axis is the product of the tile counts from the third axis on, and a shared
    output leaves all three axes free, whatever its rank."""

    def inputs(self) -> list[tuple[Input, Element]]:
        """What each argument of the kernel's function in IR stands for."""
        return [item for parameter in self.parameters for item in parameter.inputs()]

    def parameter(self, name: str) -> Parameter:
        return next(parameter for parameter in self.parameters if parameter.name == name)

    def grid_axes(self) -> int:
        """How many of the grid's three axes may have more than one block."""
        outputs = [p for p in self.parameters if p.is_output]
        if self.extra_axes:
            outputs = [p for p in outputs if not p.is_shared]
        return min(3, max((1 if p.map else len(p.shape) for p in outputs), default=3))

    def folded_output(self) -> Parameter | None:
        """The output whose tile counts unfold the grid's last axis, if that is folded."""
        candidates = (p for p in self.parameters if self.extra_axes and p.can_fold)
        return max(candidates, key=lambda parameter: len(parameter.shape), default=None)

    def disjoint_pairs(self) -> list[tuple[Parameter, Parameter]]:
        """The arguments that a host must find apart for `Parameter.disjoint` to hold.

        An output and another tensor are left out: they may interleave, and never share an element.
        """
        arrays = [p for p in self.parameters if p.kind != "scalar" and not p.trusted]
        return [
            (a, b)
            for a, b in combinations(arrays, 2)
            if a.disjoint or b.disjoint
            if "pointer" in (a.kind, b.kind) or not (a.is_output or b.is_output)
        ]
