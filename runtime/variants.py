"""Which of the facts that hold are worth a variant, given what the kernel's code could use."""

from dataclasses import replace

from tilery.dialect.contract.conditions import is_nested
from tilery.dialect.contract.demands import Demand, Demands
from tilery.dialect.contract.expressions import evaluate
from tilery.dialect.contract.signature import Parameter, Signature
from tilery.runtime.request import Request


def with_demanded(
    signature: Signature, demands: Demands, request: Request | None, disjoint: bool | None = None
) -> Signature:
    """Settles the assumptions that are made only on demand, and honours `max_divisibility`.

    With no request, tensors are taken to lie apart. `disjoint` overrides what the arguments show:
    if true, it is the user's word for pointers too.
    """
    parameters = tuple(_integer_facts(p, demands.parameters[p.name]) for p in signature.parameters)
    if demands.max_divisor:
        most = 1 << demands.max_divisor.bit_length() - 1
        parameters = tuple(_capped(p, most, (most,) * len(p.shape)) for p in parameters)
    signature = replace(signature, parameters=parameters)
    if not demands.disjointness or disjoint is False:
        return signature
    names = _disjoint_names(signature, demands, request, is_promised=bool(disjoint))
    marked = (
        replace(p, disjoint=p.name in names, trusted=bool(disjoint and p.kind == "pointer"))
        for p in parameters
    )
    return replace(signature, parameters=tuple(marked))


def _integer_facts(parameter: Parameter, demand: Demand) -> Parameter:
    if parameter.kind != "scalar":
        return parameter
    is_one, is_positive = (
        parameter.is_one and demand.is_one,
        parameter.regular and demand.is_positive,
    )
    return replace(parameter, is_one=is_one, regular=is_positive)


def _disjoint_names(
    signature: Signature, demands: Demands, request: Request | None, is_promised: bool
) -> set[str]:
    def are_apart(a: Parameter, b: Parameter) -> bool:
        if is_promised or request is None:
            return is_promised or "pointer" not in (a.kind, b.kind)
        return request.are_apart(a, b)

    def clear_among(names: set[str]) -> tuple[set[str], set[str]]:
        """Those that lie apart from all that they might have met, and those that do not."""
        hoped = tuple(replace(p, disjoint=p.name in names) for p in signature.parameters)
        pairs = replace(signature, parameters=hoped).disjoint_pairs()
        at_stake = {p.name for pair in pairs for p in pair} & names
        meeting = {p.name for pair in pairs if not are_apart(*pair) for p in pair} & names
        return at_stake - meeting, meeting

    written = {name for name, demand in demands.parameters.items() if demand.is_written}
    clear, meeting = clear_among(written)
    if meeting:  # such as two results in one workspace, which the inputs may still be clear of
        clear |= clear_among(demands.parameters.keys() - written)[0]
    return clear - {p.name for p in signature.parameters if _may_overlap_itself(p, request)}


def _may_overlap_itself(parameter: Parameter, request: Request | None) -> bool:
    if request is None or parameter.kind != "tensor" or parameter.is_output:
        return False
    array = request.arrays[parameter.name].array
    sizes = {"extent": array.shape, "stride": array.strides}
    return not evaluate(is_nested(parameter), lambda name: sizes[name[0]][name[2]])


def only_demanded(signature: Signature, demands: Demands) -> Signature:
    """Drops each assumption that would not make the code faster."""
    if demands.needs_all:
        return signature

    def weakened(parameter: Parameter) -> Parameter:
        demand = demands.parameters[parameter.name]
        extents = tuple(
            max(anyhow, in_a_row) if axis in parameter.unit_axes else anyhow
            for axis, (anyhow, in_a_row) in enumerate(
                zip(demand.extent_divisors, demand.row_divisors)
            )
        )
        parameter = _capped(parameter, demand.divisor, extents, demand.stride_divisors)
        return parameter if demand.unit_axes else replace(parameter, unit_axes=())

    return replace(signature, parameters=tuple(map(weakened, signature.parameters)))


def _capped(
    parameter: Parameter, own: int, extents: tuple[int, ...], strides: tuple[int, ...] | None = None
) -> Parameter:
    return replace(
        parameter,
        divisor=min(parameter.divisor, own),
        extent_divisors=tuple(map(min, parameter.extent_divisors, extents)),
        stride_divisors=tuple(map(min, parameter.stride_divisors, strides or extents)),
    )


def implies(stronger: Signature, weaker: Signature) -> bool:
    """Whether all that `weaker` assumes follows from `stronger`. They differ in nothing else."""
    return all(map(_implies, stronger.parameters, weaker.parameters))


def _implies(stronger: Parameter, weaker: Parameter) -> bool:
    def levels(parameter: Parameter) -> tuple[int, ...]:
        """Divisors are powers of two, so a greater one says more, as a flag that is set does."""
        ones = (1,) * len(parameter.shape)
        divisors = (*(parameter.extent_divisors or ones), *(parameter.stride_divisors or ones))
        units = (axis in parameter.unit_axes for axis in range(len(parameter.shape)))
        flags = (parameter.regular, parameter.is_one, parameter.disjoint, parameter.trusted)
        return parameter.divisor, *divisors, *units, *flags

    return all(have >= want for have, want in zip(levels(stronger), levels(weaker)))
