"""A kernel in IR: a public `func.func` whose attributes carry all that later stages need."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from mlir import ir

from tilery.dialect import builder, tile
from tilery.dialect.contract import records
from tilery.dialect.contract.expressions import Input
from tilery.dialect.contract.signature import Parameter, Signature
from tilery.dialect.definition import decode, encode
from tilery.dialect.elements import POINTER
from tilery.dialect.traversal import ops_in
from tilery.dialect.types import TileType, scalar, to_mlir, type_of


@lru_cache(maxsize=64)
def _read_signature(text: str) -> Signature:
    """Remembered, since every pass wraps the function in a `Kernel` of its own."""
    return records.from_data(Signature, json.loads(text))


@dataclass(frozen=True)
class TensorValue:
    """A tensor parameter inside a kernel."""

    base: ir.Value
    extents: tuple[ir.Value, ...]
    strides: tuple[ir.Value, ...]

    def view(self) -> ir.Value:
        return tile.MAKE_TENSOR_VIEW(self.base, *self.extents, *self.strides)


class Kernel:
    """A kernel's function. Its settings are attributes named `tile.<name>`, which
    `tilery.compiler.ir.settings` lists and types."""

    def __init__(self, op: ir.Operation) -> None:
        self.op = op.operation
        self._signature: Signature | None = None

    @property
    def name(self) -> str:
        return str(self.op.attributes["sym_name"].value)

    @property
    def body(self) -> ir.Block:
        return builder.body_of(self.op)

    @property
    def signature(self) -> Signature:
        if self._signature is None:
            text = self.get("signature")
            self._signature = _read_signature(text) if text else self._plain_signature()
        return self._signature

    @signature.setter
    def signature(self, signature: Signature) -> None:
        self._signature = signature
        self.set("signature", json.dumps(records.to_data(signature), separators=(",", ":")))

    def inputs(self) -> dict[ir.Value, Input]:
        """What each of the function's arguments stands for."""
        return {arg: name for arg, (name, _) in zip(self.body.arguments, self.signature.inputs())}

    def get(self, name: str, default: Any = None) -> Any:
        attribute = self.op.attributes.get(f"tile.{name}")
        return default if attribute is None else decode(attribute)

    def set(self, name: str, value: Any) -> None:
        self.op.attributes[f"tile.{name}"] = encode(int(value) if value is False else value)

    def function(self, symbol: str) -> ir.Block:
        """The body of a combiner in the kernel's module."""
        return builder.body_of(ir.SymbolTable(self.op.parent)[symbol])

    def _plain_signature(self) -> Signature:
        """IR written by hand needs no signature: it takes pointers to bytes, and scalars."""
        elements = [type_of(argument).element for argument in self.body.arguments]
        parameters = (
            Parameter(f"arg{i}", "pointer", "u8")
            if element is POINTER
            else Parameter(f"arg{i}", "scalar", element.name)
            for i, element in enumerate(elements)
        )
        return Signature(self.name, tuple(parameters))


def kernels_in(module: ir.Module) -> list[Kernel]:
    functions = (op for op in ops_in(module.body) if op.name == "func.func")
    return [Kernel(op) for op in functions if "sym_visibility" not in op.attributes]


@contextmanager
def build_kernel(
    module: ir.Module, signature: Signature
) -> Iterator[tuple[Kernel, dict[str, Any]]]:
    """Adds a kernel to the module; the `with` block builds its body.

    Yields the kernel and its parameters by name: a `TensorValue` for each tensor, and a value
    for each pointer or scalar, with the signature's assumptions stated as `assume` ops.
    """
    types = [to_mlir(scalar(element)) for _, element in signature.inputs()]
    kernel = Kernel(add_function(module, signature.name, types, []))
    kernel.signature = signature
    arguments = {name: value for value, name in kernel.inputs().items()}
    with ir.InsertionPoint(kernel.body):
        yield kernel, {p.name: _bind(p, arguments) for p in signature.parameters}
        ir.Operation.create("func.return")


def build_combiner(
    module: ir.Module, element: TileType, combine: Callable[[ir.Value, ir.Value], ir.Value]
) -> str:
    """Adds a function of two scalars for `reduce` or `scan`, and returns its symbol."""
    symbol, types = f"combiner.{len(module.body.operations)}", [to_mlir(element)]
    function = add_function(module, symbol, types * 2, types)
    function.attributes["sym_visibility"] = ir.StringAttr.get("private")
    body = builder.body_of(function)
    with ir.InsertionPoint(body):
        ir.Operation.create("func.return", [], [combine(*body.arguments)])
    return symbol


def add_function(
    module: ir.Module, symbol: str, inputs: list[ir.Type], results: list[ir.Type]
) -> ir.Operation:
    attributes = {
        "sym_name": ir.StringAttr.get(symbol),
        "function_type": ir.TypeAttr.get(ir.FunctionType.get(inputs, results)),
    }
    at_end = ir.InsertionPoint(module.body)
    function = ir.Operation.create("func.func", attributes=attributes, regions=1, ip=at_end)
    function.regions[0].blocks.append(*inputs)
    return function


def _bind(parameter: Parameter, arguments: dict[Input, ir.Value]) -> Any:
    def assumed(name: Input, divisor: int, lower: int | None = None) -> ir.Value:
        if divisor == 1 and lower is None:
            return arguments[name]
        return tile.ASSUME(arguments[name], divisible_by=divisor, lower=lower)

    name, ones = parameter.name, (1,) * len(parameter.shape)
    if parameter.is_one:
        return builder.constant(1, scalar(parameter.element_type))
    if parameter.kind == "scalar":
        return assumed(("value", name), parameter.divisor)
    base = assumed(("address", name), parameter.divisor)
    if parameter.kind == "pointer":
        return base
    extents = tuple(
        builder.i32(extent) if extent >= 0 else assumed(("extent", name, axis), divisor, lower=0)
        for axis, (extent, divisor) in enumerate(
            zip(parameter.shape, parameter.extent_divisors or ones)
        )
    )
    strides = tuple(
        builder.i32(1) if axis in parameter.unit_axes else assumed(("stride", name, axis), divisor)
        for axis, divisor in enumerate(parameter.stride_divisors or ones)
    )
    return TensorValue(base, extents, strides)
