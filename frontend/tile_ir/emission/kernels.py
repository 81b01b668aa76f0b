"""An entry's parameters and hints."""

from collections.abc import Iterator
from itertools import accumulate, chain
from typing import Any

from mlir import ir

from tilery.dialect.contract.errors import CompileError
from tilery.dialect.contract.signature import Signature
from tilery.dialect.elements import I32, I64
from tilery.dialect.kernel import Kernel, TensorValue, build_kernel
from tilery.dialect.traversal import constant_value, ops_in
from tilery.dialect.types import RuleError, type_of
from tilery.frontend.emission.arithmetic import convert
from tilery.frontend.emission.values import Tile, constant
from tilery.frontend.tile_ir.bytecode.model import Entry, Global, TileOf
from tilery.frontend.tile_ir.emission.control import run_entry
from tilery.frontend.tile_ir.emission.translator import Translator
from tilery.frontend.tile_ir.tokens import alias_groups


def emit_kernel(
    module: ir.Module, entry: Entry, variables: dict[str, Global], signature: Signature
) -> Kernel:
    """Adds the kernel to the module. After an error, the module is as it was.

    A tensor of the signature stands for a run of the entry's parameters: its address, then its
    extents, then its strides.
    """
    groups, existing = alias_groups(entry), len(module.body.operations)
    translator = Translator(module, variables, groups)
    try:
        with translator.at(entry.place), build_kernel(module, signature) as (kernel, bound):
            parts = [list(_flat(parameter)) for parameter in bound.values()]
            _bind_parameters(translator, entry, list(chain(*parts)))
            run_entry(translator, entry.body.ops)
    except CompileError:
        for op in reversed(ops_in(module.body)[existing:]):
            op.erase()
        raise
    # Whether tensors overlap is found at launch, which is surer than what tokens promise.
    if any(parameter.kind == "pointer" for parameter in signature.parameters):
        starts = accumulate(map(len, parts[:-1]), initial=0)
        kernel.set("alias_groups", [groups[entry.body.arguments[start]] for start in starts])
    for target, hints in entry.hints.items():
        for name, value in hints.items():
            if 0 < value <= I32.limits[1]:
                kernel.set(f"hint.{target}.{name}", value)
    return kernel


def _flat(parameter: Any) -> Iterator[Tile]:
    is_tensor = isinstance(parameter, TensorValue)
    parts = (parameter.base, *parameter.extents, *parameter.strides) if is_tensor else (parameter,)
    for value in parts:
        element, number = type_of(value).element, constant_value(value)
        yield Tile(element, (), value) if number is None else constant(number, element)


def _bind_parameters(translator: Translator, entry: Entry, given: list[Tile]) -> None:
    """A tensor's extents and strides come in 32 bits, even if the entry takes them in 64."""
    for position, wanted in enumerate(entry.body.arguments[: len(given)]):
        if wanted.type == TileOf(I64, ()) and given[position].element is I32:
            given[position] = convert(given[position], I64)
    try:
        translator.bind(entry.body.arguments, given)
    except RuleError as error:
        message = f"the signature does not fit the parameters of `{entry.name}`: {error}"
        raise entry.place.error("E0912", message) from None
