"""Emits one entry as a kernel."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

from mlir import ir

from tilery.dialect import builder
from tilery.dialect.contract.errors import CompileError
from tilery.dialect.contract.signature import Parameter, Signature
from tilery.dialect.elements import I32, POINTER
from tilery.dialect.kernel import Kernel, build_kernel
from tilery.dialect.rules import check_shape
from tilery.dialect.traversal import constant_value, ops_in
from tilery.dialect.types import RuleError
from tilery.frontend import limits
from tilery.frontend import syntax as ast
from tilery.frontend.declarations import Entry
from tilery.frontend.emission import expressions  # noqa: F401  (it fills the table of emitters)
from tilery.frontend.emission.frames import Emission, Frame
from tilery.frontend.emission.grid import agreement_checks
from tilery.frontend.emission.values import Tensor, Tile, Title, View, constant
from tilery.frontend.inference.facts import Instance
from tilery.frontend.inference.instances import infer
from tilery.frontend.names import Definition
from tilery.frontend.terms import Term


def emit_kernel(module: ir.Module, entry: Entry, signature: Signature) -> Kernel:
    """Adds the kernel to the module. After an error, the module is as it was."""
    function = entry.function
    generics = entry.bind(signature.generics)
    agreements = agreement_checks(signature, str(function.name.place))
    checks = (*signature.checks, *agreements, *entry.preconditions(generics))
    signature = replace(signature, checks=tuple(dict.fromkeys(checks)))
    hints = list(entry.hints(generics))
    for node, parameter in zip(function.parameters, signature.parameters):
        _check_parameter(node, parameter)
    instance = _inferred(Definition(function, entry.home), tuple(generics.items()))
    emission = Emission(module, not entry.flag("unchecked_accesses"))
    existing = len(module.body.operations)
    with (
        suppress(limits.LimitError),
        builder.location(function.name.place.span),
        build_kernel(module, signature) as (kernel, bound),
    ):
        values = [_argument(parameter, bound[parameter.name]) for parameter in signature.parameters]
        patterns = [parameter.pattern for parameter in function.parameters]
        Frame(emission, instance, ((instance, None),)).run(patterns, values, instance.body)
    if emission.diagnostics:
        # A faulty combiner may use values of the kernel, so it goes first.
        for op in reversed(ops_in(module.body)[existing:]):
            op.erase()
        raise CompileError(emission.diagnostics)
    for name, value in hints:
        kernel.set(name, value)
    if entry.flag("deny_in_kernel_checks"):
        kernel.set("deny_in_kernel_checks", True)
    return kernel


@lru_cache(maxsize=1)
def _inferred(entry: Definition, generics: tuple[tuple[str, Term], ...]) -> Instance:
    """A first launch emits its kernel twice: to learn what is worth assuming, and assuming it."""
    return infer(entry, dict(generics))


def _check_parameter(node: ast.Parameter, parameter: Parameter) -> None:
    place, name = (node.type or node).place, parameter.name
    if parameter.element_type.bits == 4:
        help = "pass bytes, such as `f4e2m1fnx2`, and `unpack` them"
        raise place.error("E0501", f"`{parameter.element}` has no address of its own", help=help)
    for extent in (*parameter.shape, *(parameter.tile or ())):
        if not -1 <= extent <= I32.limits[1]:
            raise place.error("E0302", f"`{name}` cannot have an extent of {extent}")
    if 0 in (parameter.tile or ()):
        raise place.error("E0302", f"the tile of `{name}` is empty")
    if parameter.map is None:
        return
    if min(parameter.map) < 0 or not any(parameter.map):
        message = "a map's entries are positive, or 0 for an owned axis, and not all 0"
        raise place.error("E0302", message, f"this is {list(parameter.map)}")
    try:
        check_shape(parameter.tile or ())
    except RuleError as error:
        raise place.error("E0302", f"the tile of `{name}` is invalid", str(error)) from None


def _argument(parameter: Parameter, bound: Any) -> Any:
    element = parameter.element_type
    if parameter.kind != "tensor":
        return Tile(POINTER if parameter.kind == "pointer" else element, (), bound)
    extents, strides = (tuple(map(_integer, part)) for part in (bound.extents, bound.strides))
    base, title = Tile(POINTER, (), bound.base), Title(f"`{parameter.name}`")
    tensor = Tensor(base, extents, strides, element, title)
    return (
        tensor if parameter.map is None else View(tensor, parameter.tile or (), map=parameter.map)
    )


def _integer(value: ir.Value) -> Tile:
    number = constant_value(value)
    if number is None:
        return Tile(I32, (), value)
    value.owner.erase()
    return constant(number)
