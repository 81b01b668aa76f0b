"""The model of a generated library: for each kernel, one function made from its manifests."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tilery.build import arguments
from tilery.build.arguments import Array
from tilery.build.statements import (
    EnterContext,
    Finish,
    Launch,
    MapArgument,
    Operand,
    Statement,
)
from tilery.build.writer import Range, Writer
from tilery.compiled import CompiledKernel
from tilery.dialect.contract import conditions, wording
from tilery.dialect.contract.conditions import GRID, MAX_INDEX, all_of, between
from tilery.dialect.contract.expressions import Expr, Input
from tilery.dialect.contract.manifest import (
    CLUSTER_SIZE,
    STATIC_OFFSET_SUFFIX,
    Argument,
    Clusters,
    Manifest,
    TensorMap,
)
from tilery.dialect.contract.signature import Parameter, Signature
from tilery.dialect.contract.targets import capabilities_for
from tilery.dialect.elements import by_name
from tilery.runtime.binding import exclusive_pairs

_ANY_I64 = (-(2**63) + 1, 2**63 - 1)
"""All but the least, which the limits refuse before anything is computed from it."""
_CONTEXT_INPUTS: dict[Input, Range] = {
    ("processors",): (1, 2**16),
    ("capability",): (0, 2**16),
    ("shared_limit",): (0, MAX_INDEX),
    ("fault_record",): _ANY_I64,
}
_MAP_DATA_TYPES = {
    **{"UINT8": 0, "UINT16": 1, "UINT32": 2, "UINT64": 4},
    **{"FLOAT16": 6, "FLOAT32": 7, "BFLOAT16": 9, "TFLOAT32": 11},
}
"""`CUtensorMapDataType`."""
_MAP_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
"""`CUtensorMapSwizzle`, by its bytes."""

Variants = Sequence[CompiledKernel]
"""One kernel for one target. The first whose assumptions hold is launched."""
Guards = Mapping[CompiledKernel, Expr]
"""A further condition for taking a variant that is not the last."""


@dataclass(frozen=True)
class Function:
    name: str
    summary: list[str]
    """Lines that say what the kernel is and takes."""
    parameters: tuple[Parameter, ...]
    """The kernel's, then scalars for the grid or the blocks, if the caller chooses them."""
    body: list[Statement]


@dataclass(frozen=True)
class Library:
    name: str
    functions: list[Function]
    codes: list[CompiledKernel]
    """Each variant of each kernel, for each target. Its fault tag is its place, plus 1."""

    @cached_property
    def static_slots(self) -> dict[tuple[str, str], int]:
        """By file and variable. As in Python, a file's code shares the first copy loaded."""
        statics = ((code, name) for code in self.codes for name in code.launch_manifest.statics)
        distinct = dict.fromkeys((code.job.sources[0].path, name) for code, name in statics)
        return {key: slot for slot, key in enumerate(distinct)}

    def statics_of(self, code: CompiledKernel) -> list[tuple[str, str, int]]:
        """The symbol of each variable and of its offset, and its slot."""
        return [
            (name, name + STATIC_OFFSET_SUFFIX, self.static_slots[code.job.sources[0].path, name])
            for name in code.launch_manifest.statics
        ]


def library_of(
    name: str, kernels: Sequence[Sequence[Variants]], guards: Guards | None = None
) -> Library:
    """Each kernel is given as its variants for each target."""
    codes: list[CompiledKernel] = []
    return Library(name, [_function(targets, guards or {}, codes) for targets in kernels], codes)


def _function(targets: Sequence[Variants], guards: Guards, codes: list[CompiledKernel]) -> Function:
    signature = targets[0][0].signature
    blocks, grid = _chosen_by_the_caller(signature)
    parameters = (*signature.parameters, *blocks.values(), *grid)
    sources = dict(source for parameter in parameters for source in _sources(parameter))
    writer = Writer(signature.name, sources | _CONTEXT_INPUTS)
    for name, parameter in blocks.items():
        writer.define([("blocks", name)], [("value", parameter.name)])
    _check_arguments(writer, signature, [("value", size.name) for size in grid])
    writer.add(EnterContext())
    _launch_on_the_device(writer, targets, guards, codes)
    summary = [wording.instance_text(signature), *map(wording.parameter_text, signature.parameters)]
    return Function(signature.name, summary, parameters, writer.finish())


def _chosen_by_the_caller(signature: Signature) -> tuple[dict[str, Parameter], list[Parameter]]:
    """Further scalars: the blocks of each mapped partition, by its name; and the grid."""
    taken = {parameter.name for parameter in signature.parameters}

    def scalar(name: str) -> Parameter:
        while name in taken:
            name += "_"
        taken.add(name)
        return Parameter(name, "scalar", "i64")

    blocks = {p.name: scalar(f"{p.name}_blocks") for p in signature.parameters if p.map}
    axes = "xyz" if arguments.takes_grid(signature) else ""
    return blocks, [scalar(f"grid_{axis}") for axis in axes]


def _sources(parameter: Parameter) -> Iterator[tuple[Input, Range]]:
    name, element = parameter.name, parameter.element_type
    if parameter.kind != "scalar":
        yield ("address", name), _ANY_I64
        for axis in range(len(parameter.shape)):
            yield ("extent", name, axis), _ANY_I64
            yield ("given_stride", name, axis), _ANY_I64
    elif element.is_float:  # read as its bits
        yield ("value", name), (0, 2 ** (8 * element.bytes) - 1)
    elif element.kind == "signed":
        half = 2 ** (8 * element.bytes - 1)
        yield ("value", name), (-half, half - 1)
    else:
        yield ("value", name), element.limits


def _check_arguments(writer: Writer, signature: Signature, grid: list[Expr]) -> None:
    """Tests what holds for every variant, and returns if there is nothing to launch."""
    parameters = signature.parameters
    for parameter in parameters:
        arguments.check_argument(writer, parameter)
    arguments.define_grid(writer, signature, grid)
    for output, other in exclusive_pairs(signature):
        arguments.check_disjoint(writer, Array(parameters[output]), Array(parameters[other]))
    with writer.unless(all_of(("lt", 0, size) for size in GRID)):
        writer.add(Finish())
    # No axis is 0, so the limit on all the blocks bounds each product of axes.
    for first, second in itertools.product(GRID, GRID):
        writer.assume(("le", first if first == second else ("mul", first, second), MAX_INDEX))


def _launch_on_the_device(
    writer: Writer, targets: Sequence[Variants], guards: Guards, codes: list[CompiledKernel]
) -> None:
    capability, available = ("capability",), ("shared_limit",)
    device = ("this GPU is sm_", capability)
    advice = ("; build it for sm_", capability, " too")

    def runs(variants: Variants) -> Expr:
        oldest, newest = capabilities_for(variants[0].arch)
        return between(oldest, capability, newest)

    def shared_bytes(variants: Variants) -> int:
        return max(variant.launch_manifest.shared_bytes for variant in variants)

    # The newest target first, and of two alike, that which serves only its own GPU.
    ordered = sorted(targets, key=lambda each: _preference(each[0].arch))
    for variants in ordered:
        with writer.when(("and", runs(variants), ("le", shared_bytes(variants), available))):
            _launch_a_variant(writer, variants, guards, codes)
    for variants in ordered:
        with writer.when(runs(variants)):
            needs = f"the code for {variants[0].arch} needs {shared_bytes(variants)} bytes"
            has = (" and has ", available)
            writer.refuse((f"{needs} of shared memory, but ", *device, *has, *advice), "device")
    built = ", ".join(variants[0].arch for variants in targets)
    writer.refuse((f"it was built for {built}, but ", *device, *advice), "device")


def _preference(arch: str) -> tuple[int, int]:
    oldest, newest = capabilities_for(arch)
    return -oldest, newest


def _launch_a_variant(
    writer: Writer, variants: Variants, guards: Guards, codes: list[CompiledKernel]
) -> None:
    for variant in variants:
        manifest = variant.launch_manifest
        for parameter in manifest.signature.parameters:
            arguments.define_strides(writer, parameter)
        assumed = conditions.assumptions_of(manifest.signature)
        codes.append(variant)
        if variant is variants[-1]:
            writer.require(*assumed)
            _launch(writer, manifest, len(codes) - 1)
        else:
            suits = [guards.get(variant, 1), *(condition.holds for condition in assumed)]
            with writer.when(all_of(suits)):
                _launch(writer, manifest, len(codes) - 1)


def _launch(writer: Writer, manifest: Manifest, code: int) -> None:
    writer.define([("fault_tag",)], [code + 1])
    writer.require(*map(conditions.from_check, manifest.signature.checks))
    writer.require(conditions.cta_limit(manifest))
    passed = tuple(_argument(writer, argument) for argument in manifest.arguments)
    clusters = manifest.clusters or Clusters(1, manifest.ctas)
    writer.define([CLUSTER_SIZE], [clusters.size])
    writer.require(conditions.cta_limit(replace(manifest, ctas=clusters.ctas)))
    writer.add(Launch(code, writer.value(clusters.ctas), writer.value(CLUSTER_SIZE), passed))


def _argument(writer: Writer, argument: Argument) -> Operand | MapArgument:
    value = argument.value
    if not isinstance(value, TensorMap):
        bits = by_name(argument.type).bits
        return writer.value(("unsigned", value, bits) if bits % 8 else value)
    extents, strides = map(writer.value, value.extents), map(writer.value, (0, *value.strides))
    return MapArgument(
        _MAP_DATA_TYPES[value.data_type],
        _MAP_SWIZZLES[value.swizzle_bytes],
        writer.value(value.address),
        tuple(zip(extents, strides, value.box)),
    )
