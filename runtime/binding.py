"""Checks a request against a signature, and finds the grid. Every way to run goes through here."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from tilery.dialect.contract import conditions
from tilery.dialect.contract.expressions import Input, evaluate
from tilery.dialect.contract.signature import LaunchCheck, Parameter, Signature
from tilery.runtime.arguments import Spec, Strided, exposed_regions
from tilery.runtime.assumptions import strides_seen
from tilery.runtime.dtypes import fit_number, stored_alike
from tilery.runtime.overlap import TooIntricate, overlaps_itself, share_memory
from tilery.runtime.request import AnyParameter, ArrayArgument, Request, launch_error

Reader = Callable[[Input], Any]

_READ_ONLY = "read-only (or its library lends only a copy of it)"


def check_types(signature: Signature, request: Request) -> None:
    """Checks each argument alone: its element type, rank, extents, partition and range."""
    for parameter in signature.parameters:
        if parameter.kind == "scalar":
            scalar_value(signature.name, parameter, request.scalars[parameter.name].number)
            continue
        argument = request.arrays[parameter.name]
        if problem := _type_problem(parameter, argument):
            raise request.error(f"`{parameter.name}` {problem}")
        read = _array_inputs(parameter, argument).__getitem__
        require(request.kernel, conditions.requirements(parameter), read)
        if problem := _output_problem(parameter, argument.array):
            raise request.error(f"`{parameter.name}` {problem}")


def require(kernel: str, wanted: Iterable[conditions.Condition], read: Reader) -> None:
    """Refuses the launch at the first condition that does not hold."""
    if message := conditions.first_failure(wanted, read):
        raise launch_error(kernel, message)


def _array_inputs(parameter: Parameter, argument: ArrayArgument) -> dict[Input, int]:
    name, array = parameter.name, argument.array
    found: dict[Input, int] = {("address", name): array.address, ("blocks", name): argument.blocks}
    for axis, stride in enumerate(strides_seen(array, parameter.unit_axes)):
        found["extent", name, axis] = array.shape[axis]
        found["stride", name, axis] = stride
    return found


def scalar_value(kernel: str, parameter: Parameter, number: float) -> float:
    """The number in the parameter's type. Raises `LaunchError` if it is out of range."""
    try:
        return fit_number(number, parameter.element_type)
    except ValueError as error:
        raise launch_error(kernel, f"`{parameter.name}`: {error}") from None


def _type_problem(parameter: Parameter, argument: ArrayArgument) -> str | None:
    array, element = argument.array, parameter.element_type
    points_to_bytes = parameter.kind == "pointer" and element.name == "u8"
    if not (stored_alike(array.element, element) or points_to_bytes):
        return f"must have elements of {element.name}, but has {array.dtype}"
    if parameter.kind == "pointer":
        return None
    for what, wanted, found in (
        ("shape", parameter.shape, array.shape),
        ("partition", parameter.tile, argument.tile),
        ("map", parameter.map, argument.map),
    ):
        if wanted is None or found is None:
            continue
        if len(wanted) != len(found) or any(w not in (-1, f) for w, f in zip(wanted, found)):
            return f"must have {what} {conditions.pattern_text(wanted)}, but has {list(found)}"
    return None


def _output_problem(parameter: Parameter, array: Strided) -> str | None:
    if parameter.is_output and array.readonly:
        return f"is an output, but is {_READ_ONLY}"
    try:
        if parameter.is_output and overlaps_itself(array):
            return f"is an output, but its strides {list(array.strides)} make it overlap itself"
    except TooIntricate:
        return "is an output, but its strides are too intricate to show that it has no overlap"
    return None


def with_axes_for(signature: Signature, request: Request | None = None) -> Signature:
    """Sets `extra_axes` if the request needs it, or with none, if a shared output may.

    Code without it knows more of its grid.
    """
    outputs = [p for p in signature.parameters if p.is_output and p.map is None]
    rank = min([3, *(len(output.shape) for output in outputs if output.is_shared)])
    is_needed = rank < 3
    if request is not None:
        counts = [_tile_counts(output, request.arrays[output.name]) for output in outputs]
        is_needed = any(n > 1 for sizes in (*counts, request.grid or ()) for n in sizes[rank:])
    return replace(signature, extra_axes=True) if is_needed else signature


def find_grid(signature: Signature, request: Request) -> tuple[int, int, int]:
    """The grid that the caller and all the outputs agree on."""
    outputs = {
        p.name: _output_grid(p, request, signature.extra_axes)
        for p in signature.parameters
        if p.is_output
    }
    grid = request.grid
    if grid is None and not outputs:
        raise request.error("has no output to infer the grid from; pass `grid=`")
    if grid is None:
        x, y, z = (
            min((sizes[axis] for sizes in outputs.values() if sizes[axis] >= 0), default=1)
            for axis in range(3)
        )
        grid = (x, y, z)
    for name, sizes in outputs.items():
        may_exceed = request.arrays[name].is_prefix
        for axis, (size, chosen) in enumerate(zip(sizes, grid)):
            if size in (-1, chosen) or (may_exceed and size > chosen):
                continue
            problem = f"`{name}` needs grid {sizes}, but "
            if request.grid is None:
                other = next(other for other in outputs if outputs[other][axis] == chosen)
                raise request.error(f"{problem}`{other}` needs {outputs[other]}")
            hint = "; `.prefix()` on its partition allows a smaller one" if size > chosen else ""
            raise request.error(f"{problem}`grid` is {grid}{hint}")
    require(request.kernel, [conditions.GRID_LIMIT], lambda name: grid[name[1]])
    return grid


def _tile_counts(parameter: Parameter, argument: ArrayArgument) -> list[int]:
    """With -1 on each axis where neither the type nor a partition gives the tile's size."""
    tile = argument.tile or parameter.tile or ()
    return [-(-n // size) if size > 0 else -1 for n, size in zip(argument.array.shape, tile)]


def _output_grid(parameter: Parameter, request: Request, extra_axes: bool) -> tuple[int, ...]:
    """With -1 on each axis that this output leaves free."""
    name, argument = parameter.name, request.arrays[parameter.name]
    tile, counts = argument.tile or parameter.tile or (), _tile_counts(parameter, argument)
    if extra_axes and parameter.can_fold:
        return *counts[:2], math.prod(counts[2:])
    if argument.map is None:
        if any(count > 1 for count in counts[3:]):
            problem = f"`{name}` has {counts} tiles, but this code's grid has only three axes"
            if parameter.can_fold:
                raise request.error(f"{problem}; compile it for arguments like these")
            raise request.error(f"{problem}; give the tile's size in the type")
        beyond = -1 if extra_axes and parameter.is_shared and argument.tile is None else 1
        return (*counts, beyond, beyond, beyond)[:3]
    if 0 in counts:
        return 0, 1, 1
    limits = conditions.mapping_limits(name, tile, argument.map)
    require(request.kernel, limits, _array_inputs(parameter, argument).__getitem__)
    return argument.blocks, 1, 1


def check_disjoint(kernel: str, names: tuple[str, str], a: Strided, b: Strided, gap: int) -> None:
    """`a` is an output, and `b`'s address is `gap` past its own."""
    try:
        if not share_memory(a, b, gap):
            return
        problem = "shares memory with"
    except TooIntricate:
        problem = "is too intricately interleaved to rule out sharing memory with"
    raise launch_error(kernel, f"output `{names[0]}` {problem} `{names[1]}`")


def exclusive_pairs(signature: Signature) -> list[tuple[int, int]]:
    """The positions of each output and each other array, which must not overlap."""
    parameters = list(enumerate(signature.parameters))
    return [
        (i, j)
        for i, output in parameters
        for j, other in parameters
        if output.is_output and other.kind != "scalar" and (j > i or not other.is_output)
    ]


def run_checks(kernel: str, checks: Iterable[LaunchCheck], read: Reader) -> None:
    """Refuses the launch at the first that fails."""
    for check in checks:
        if not evaluate(check.condition, read):
            require(kernel, [conditions.from_check(check)], read)


def written_arrays(
    parameters: Sequence[AnyParameter], request: Request, writes: tuple[str, ...] | None
) -> list[str]:
    """The arguments that may change, given `Manifest.writes`. Refuses any that is read-only.

    A kernel that may write anywhere still takes read-only tensors, such as a table of addresses.
    """
    written = []
    for parameter in parameters:
        name = parameter.name
        if parameter.kind == "scalar" or (writes is not None and name not in writes):
            continue
        if not request.arrays[name].array.readonly:
            written.append(name)
        elif writes is not None or parameter.kind == "pointer":
            raise request.error(f"may write through `{name}`, which is {_READ_ONLY}")
    return written


def passed_values(parameters: Sequence[AnyParameter], request: Request) -> list[Any]:
    """What varies between repeat launches: each parameter's address or number."""
    return [
        request.scalars[p.name].number
        if p.kind == "scalar"
        else request.arrays[p.name].array.address
        for p in parameters
    ]


class Bound:
    """Arguments that have passed every check that precedes a launch."""

    def __init__(self, signature: Signature, request: Request) -> None:
        self.signature, self.request = signature, request
        check_types(signature, request)
        self.grid = find_grid(signature, request)
        self.is_empty = 0 in self.grid
        self.inputs: dict[Input, Any] = {("grid", k): size for k, size in enumerate(self.grid)}
        for parameter in signature.parameters:
            self._add_inputs(parameter)
        for first, second in exclusive_pairs(signature):
            names = signature.parameters[first].name, signature.parameters[second].name
            a, b = (request.arrays[name].array for name in names)
            if not (isinstance(a, Spec) or isinstance(b, Spec)):
                check_disjoint(signature.name, names, a, b, b.address - a.address)
        if not self.is_empty:
            self._check_disjointness()
            run_checks(signature.name, signature.checks, self.inputs.__getitem__)

    def _check_disjointness(self) -> None:
        for a, b in self.signature.disjoint_pairs():
            if not self.request.are_apart(a, b):
                require(self.request.kernel, [conditions.disjointness(a, b, 0)], self.reader())

    def _add_inputs(self, parameter: Parameter) -> None:
        name, request = parameter.name, self.request
        if parameter.kind == "scalar":
            number = request.scalars[name].number
            self.inputs["value", name] = scalar_value(request.kernel, parameter, number)
        else:
            self.inputs |= _array_inputs(parameter, request.arrays[name])
        if not self.is_empty:
            require(request.kernel, conditions.assumptions(parameter), self.inputs.__getitem__)

    def reader(self, processors: int = 1, fault_record: int = 0, fault_tag: int = 0) -> Reader:
        """Gives `expressions.evaluate` its inputs."""
        host = {
            ("processors",): processors,
            ("fault_record",): fault_record,
            ("fault_tag",): fault_tag,
        }
        return (self.inputs | host).__getitem__

    @property
    def values(self) -> list[Any]:
        """One for each of `signature.inputs()`."""
        return [self.inputs[name] for name, _ in self.signature.inputs()]

    @property
    def regions(self) -> list[tuple[int, int]]:
        """The address and length of all the host memory that the kernel may touch."""
        return self.regions_that_are(readonly=False) + self.regions_that_are(readonly=True)

    def regions_that_are(self, readonly: bool) -> list[tuple[int, int]]:
        """Those of `regions` that are read-only, or those that are not."""
        passed = [(*tensor.region, tensor.readonly) for tensor in self.request.tensors.values()]
        known = (*passed, *list(exposed_regions))
        return [(start, size) for start, size, is_readonly in known if is_readonly == readonly]
