"""The assumptions that a kernel is compiled under ahead of time, with no arguments to look at.

A launch from Python gets code for what is true of its arguments. A build gets the same code by
compiling for example arguments: the user's own, and some that stand for the common cases.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tilery.compilation import Job
from tilery.dialect.contract.conditions import GRID, all_of
from tilery.dialect.contract.demands import Demands
from tilery.dialect.contract.errors import ArgumentError, LaunchError
from tilery.dialect.contract.expressions import Expr
from tilery.dialect.contract.signature import Parameter, Signature
from tilery.dialect.elements import Element
from tilery.runtime.arguments import spec
from tilery.runtime.assumptions import assume_aligned, specialize
from tilery.runtime.binding import check_types, find_grid, with_axes_for
from tilery.runtime.keys import MAX_DIVISOR
from tilery.runtime.request import ArrayArgument, Request, ScalarArgument, suggestion
from tilery.runtime.resizing import with_short_axes
from tilery.runtime.variants import only_demanded
from tilery.variants import demands_of, for_its_grid, without_assumptions

Example = ArrayArgument | ScalarArgument

_ODD = 3
"""A size of which nothing can be assumed."""
_SIZES = re.compile(r"(-?[0-9]{1,19}([x,]-?[0-9]{1,19})*)?")


def like(signature: Signature, examples: Mapping[str, str]) -> Signature:
    """Assumes what is true of examples such as `64x128:256x1`.

    Other tensors are taken to be aligned, and to have round rows too if the examples all do.
    """
    read = _read_examples(signature, examples)
    check_types(*_request(signature, read))
    extra_axes = with_axes_for(*_request(signature, read)).extra_axes
    are_round = all(map(_has_round_rows, read.values()))
    rest = _matrices(signature, lambda _: MAX_DIVISOR) if are_round else {}
    return replace(_specialized(signature, rest | read), extra_axes=extra_axes)


def resized(job: Job, examples: Mapping[str, str]) -> tuple[Job, Expr]:
    """With a product's blocks fitted to the examples' grid; and the condition for that grid."""
    signature = job.instances[0].signature
    outputs = [parameter.name for parameter in signature.parameters if parameter.is_output]
    if not outputs or not all(name in examples for name in outputs):
        return job, 1
    _, request = _request(signature, _read_examples(signature, examples))
    fitted = for_its_grid(job, demands_of(without_assumptions(job)), request)
    if fitted == job:
        return job, 1
    return fitted, all_of(("eq", *pair) for pair in zip(GRID, find_grid(signature, request)))


def without_padding(job: Job, examples: Mapping[str, str]) -> tuple[Job, Expr]:
    """For axes as short as the examples'; and the condition that they are."""
    (instance,), demands = job.instances, demands_of(without_assumptions(job))
    _, request = _request(instance.signature, _read_examples(instance.signature, examples))
    known = tuple(each for each in demands.paddings if each.parameter in examples)
    short = with_short_axes(instance.signature, replace(demands, paddings=known), request)
    bounds = all_of(check.condition for check in short.checks[len(instance.signature.checks) :])
    return replace(job, instances=(replace(instance, signature=short),)), bounds


def for_dense_tensors(signature: Signature) -> Signature:
    """For row-major tensors whose rows are whole multiples of 16 bytes, as a TMA store needs."""
    examples = _matrices(signature, lambda element: MAX_DIVISOR // element.bytes)
    return _specialized(signature, examples)


def _has_round_rows(example: Example) -> bool:
    if not isinstance(example, ArrayArgument) or example.array.ndim < 2:
        return True
    return example.array.shape[-1] % MAX_DIVISOR == 0


def _matrices(signature: Signature, row_length: Callable[[Element], int]) -> dict[str, Example]:
    """Examples for the tensors of several axes, of which only the rows are special."""
    return {
        p.name: _array(p, (*[_ODD] * (len(p.shape) - 1), row_length(p.element_type)))
        for p in signature.parameters
        if len(p.shape) > 1
    }


def for_round_sizes(signature: Signature, demands: Demands) -> Signature:
    """For row-major tensors whose extents, like the integer arguments, are multiples of 16."""
    examples: dict[str, Example] = {}
    for parameter in signature.parameters:
        if parameter.kind == "tensor":
            examples[parameter.name] = _array(parameter, (MAX_DIVISOR,) * len(parameter.shape))
        elif parameter.kind == "scalar" and parameter.element_type.is_integer:
            examples[parameter.name] = ScalarArgument(MAX_DIVISOR)
    facts = _specialized(signature, examples)
    # Without the facts that its code has no use for, it serves more calls. Round strides stay,
    # since a product needs no code for rows that start in the middle of a sector.
    pairs = zip(only_demanded(facts, demands).parameters, facts.parameters)
    parameters = (replace(weak, stride_divisors=full.stride_divisors) for weak, full in pairs)
    return replace(facts, parameters=tuple(parameters))


def variants_of(
    signature: Signature, examples: Sequence[Mapping[str, str]], demands: Demands
) -> list[Signature]:
    """From the most assumed to nothing assumed, so that the last takes any arguments."""
    first = [like(signature, each) for each in examples] or [for_round_sizes(signature, demands)]
    return [*first, for_dense_tensors(signature), assume_aligned(signature), signature]


def _array(parameter: Parameter, extents: tuple[int, ...]) -> ArrayArgument:
    """With these extents wherever the type leaves them open."""
    shape = [given if fixed < 0 else fixed for fixed, given in zip(parameter.shape, extents)]
    return ArrayArgument(spec(parameter.element_type, shape))


def _read_examples(signature: Signature, examples: Mapping[str, str]) -> dict[str, Example]:
    parameters = {parameter.name: parameter for parameter in signature.parameters}
    read = {}
    for name, text in examples.items():
        if name not in parameters:
            hint = suggestion(name, parameters) or f"; it takes {', '.join(parameters)}"
            raise ArgumentError(f"`{signature.name}` has no parameter `{name}`{hint}")
        try:
            read[name] = _read_example(parameters[name], text)
        except LaunchError as error:
            raise ArgumentError(f"the example `{name}={text:.60}`: {error}") from None
    return read


def _read_example(parameter: Parameter, text: str) -> Example:
    extents, has_strides, strides = text.partition(":")
    if parameter.kind == "scalar" and parameter.element_type.is_integer:
        if has_strides or len(number := _sizes(extents)) != 1:
            raise ArgumentError("expected one integer")
        return ScalarArgument(number[0])
    if parameter.kind != "tensor":
        raise ArgumentError("only a tensor or an integer takes an example")
    steps = _sizes(strides) if has_strides else None
    return ArrayArgument(spec(parameter.element_type, _sizes(extents), steps))


def _sizes(text: str) -> list[int]:
    if not _SIZES.fullmatch(text):
        raise ArgumentError("expected extents like `64x128`, or with strides `64x128:256x1`")
    return [int(size) for size in re.findall(r"-?[0-9]+", text)]


def _request(signature: Signature, examples: Mapping[str, Example]) -> tuple[Signature, Request]:
    """The signature with only the parameters that have examples, and a call with those."""
    arrays = {name: each for name, each in examples.items() if isinstance(each, ArrayArgument)}
    scalars = {name: each for name, each in examples.items() if isinstance(each, ScalarArgument)}
    known = tuple(parameter for parameter in signature.parameters if parameter.name in examples)
    return replace(signature, parameters=known), Request(signature.name, arrays, scalars, {})


def _specialized(signature: Signature, examples: Mapping[str, Example]) -> Signature:
    found = specialize(*_request(signature, examples)).parameters
    by_name, default = {parameter.name: parameter for parameter in found}, assume_aligned(signature)
    return replace(default, parameters=tuple(by_name.get(p.name, p) for p in default.parameters))
