"""What code may assume of its arguments: found from examples, or by default."""

from dataclasses import replace

from tilery.dialect.contract.conditions import MAX_INDEX
from tilery.dialect.contract.signature import Parameter, Signature
from tilery.runtime.arguments import Strided
from tilery.runtime.keys import MAX_DIVISOR, divisor_of
from tilery.runtime.request import Request


def strides_seen(array: Strided, unit_axes: tuple[int, ...]) -> tuple[int, ...]:
    """The strides that the kernel gets. One that no element depends on is whatever suits best."""
    is_empty = 0 in array.shape
    if not is_empty and 1 not in array.shape:
        return array.strides
    low, high = array.span
    past_the_end = -((low - high) // (array.element.bytes * MAX_DIVISOR)) * MAX_DIVISOR
    free = past_the_end if 0 < past_the_end <= MAX_INDEX else MAX_DIVISOR
    return tuple(
        stride if extent > 1 and not is_empty else 1 if axis in unit_axes else free
        for axis, (extent, stride) in enumerate(zip(array.shape, array.strides))
    )


def specialize(signature: Signature, request: Request) -> Signature:
    """Assumes all that is true of each argument by itself."""
    return replace(signature, parameters=tuple(_facts(p, request) for p in signature.parameters))


def assume_aligned(signature: Signature) -> Signature:
    """The default: a unit innermost stride, and base and outer strides in multiples of 16 bytes."""

    def aligned(parameter: Parameter) -> Parameter:
        if parameter.kind == "scalar":
            return parameter
        rank = len(parameter.shape)
        if not rank:
            return replace(parameter, divisor=MAX_DIVISOR)
        return replace(
            parameter,
            divisor=MAX_DIVISOR,
            stride_divisors=(MAX_DIVISOR // parameter.element_type.bytes,) * (rank - 1) + (1,),
            unit_axes=(rank - 1,),
            regular=0 not in parameter.shape,
        )

    return replace(signature, parameters=tuple(map(aligned, signature.parameters)))


def _facts(parameter: Parameter, request: Request) -> Parameter:
    if parameter.kind == "scalar":
        number = request.scalars[parameter.name].number
        if parameter.element_type.is_integer and isinstance(number, int):
            divisor = divisor_of(number)
            return replace(parameter, divisor=divisor, is_one=number == 1, regular=number > 0)
        return parameter
    array = request.arrays[parameter.name].array
    divisor = divisor_of(array.address)
    if parameter.kind == "pointer" or not array.shape:
        return replace(parameter, divisor=divisor)
    axes = range(array.ndim) if array.size else ()
    unit_axes = tuple(k for k in axes if array.strides[k] == 1 and array.shape[k] > 1)
    if not unit_axes and (array.shape[-1] == 1 or not array.size):
        unit_axes = (array.ndim - 1,)
    strides = strides_seen(array, unit_axes)
    return replace(
        parameter,
        divisor=divisor,
        extent_divisors=tuple(map(divisor_of, array.shape)),
        stride_divisors=tuple(map(divisor_of, strides)),
        unit_axes=unit_axes,
        regular=_is_regular(array, strides),
    )


def _is_regular(array: Strided, strides: tuple[int, ...]) -> bool:
    # Strides fit in 32 bits, so none reaches 2^40 bytes.
    return all(size > 0 for size in (*array.shape, *strides))
