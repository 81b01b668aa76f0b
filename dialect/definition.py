"""What a row of the op table is. One row yields the IRDL, the builder and the verifier."""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from mlir import ir

from tilery.dialect.types import RuleError, TileType, from_mlir, to_mlir

Attributes: TypeAlias = dict[str, Any]

Rule: TypeAlias = Callable[[Sequence[TileType], Attributes, TileType | None], TileType | None]
"""Given the operand types, the attributes and the result type asked for (if any), returns the
result type or raises `RuleError`."""


class Effect(enum.Flag):
    NONE = 0
    READ = enum.auto()
    WRITE = enum.auto()
    REPORT = enum.auto()
    """Seen outside the kernel, though not through its tensors: a print or a failed check."""
    SCHEDULE = enum.auto()
    """Touches the state of the thread block: shared memory, barriers, work in flight."""


@dataclass(frozen=True)
class Attr:
    """An attribute, as a Python value. One with no default is required."""

    kind: type | tuple[type, ...]
    default: Any = ...
    choices: tuple[str, ...] = ()


FLAG = Attr(bool, False)


def choice(*names: str, required: bool = False) -> Attr:
    """One of the names; by default the first."""
    return Attr(str, ... if required else names[0], names)


OPS: dict[str, "OpDef"] = {}
"""Every op, by its full name."""


@dataclass(frozen=True, eq=False)
class OpDef:
    """Call a row to build its op at the current insertion point and location:

    total = tile.ADDF(a, b, rounding="zero")
    wide = tile.EXTI(narrow, result=TileType((64,), I32), unsigned=True)
    """

    name: str
    operands: tuple[str, ...]
    """A last name that starts with `*` stands for any number of operands."""
    rule: Rule
    summary: str
    attributes: Mapping[str, Attr] = field(default_factory=dict)
    effect: Effect = Effect.NONE
    elementwise: bool = False
    has_result: bool = True

    def __post_init__(self) -> None:
        OPS[f"tile.{self.name}"] = self

    def __repr__(self) -> str:
        return self.name

    def __call__(
        self, *operands: ir.Value, result: TileType | None = None, **attributes: Any
    ) -> ir.Value:
        """Returns the result, or None for an op that has none."""
        types = [from_mlir(operand.type) for operand in operands]
        inferred = self.infer(types, attributes, result)
        if result is not None and inferred is not None:
            inferred = inferred.with_layout(result.layout) if result.layout else inferred
        encoded = {
            name: encode(value)
            for name, value in attributes.items()
            if value != self.attributes[name].default or isinstance(value, float)
        }
        results = [] if inferred is None else [to_mlir(inferred)]
        op = ir.Operation.create(f"tile.{self.name}", results, operands, encoded)
        return op.result if results else None

    def infer(
        self, types: Sequence[TileType], attributes: Attributes, result: TileType | None
    ) -> TileType | None:
        variadic = bool(self.operands) and self.operands[-1].startswith("*")
        fixed = len(self.operands) - variadic
        if len(types) < fixed or (len(types) > fixed and not variadic):
            raise RuleError(f"`{self.name}` takes {fixed} operands, not {len(types)}")
        return self.rule(types, self._complete(attributes), result)

    def matches(self, op: ir.Operation) -> bool:
        """Whether the op is of this kind."""
        return OPS.get(op.name) is self

    def defines(self, value: ir.Value) -> bool:
        return isinstance(value, ir.OpResult) and OPS.get(value.owner.name) is self

    def _complete(self, given: Attributes) -> Attributes:
        for name, value in given.items():
            spec = self.attributes.get(name)
            if spec is None:
                raise RuleError(f"`{self.name}` has no attribute `{name}`")
            wrong = not isinstance(value, spec.kind) or (spec.choices and value not in spec.choices)
            if wrong and value != spec.default:
                raise RuleError(f"`{value}` is not a valid `{name}` for `{self.name}`")
        complete = {name: given.get(name, spec.default) for name, spec in self.attributes.items()}
        for name, value in complete.items():
            if value is ...:
                raise RuleError(f"`{self.name}` needs the attribute `{name}`")
        return complete


def definition(op: ir.Operation) -> OpDef | None:
    """The op's row in the table; None for `scf` and `func` ops."""
    return OPS.get(op.name)


def attributes_of(op: ir.Operation) -> Attributes:
    """A tile op's attributes as Python values, defaults included."""
    values = {name: spec.default for name, spec in OPS[op.name].attributes.items()}
    stored = op.attributes
    for name in stored:
        values[name] = decode(stored[name])
    return values


def set_attribute(op: ir.Operation, name: str, value: Any) -> None:
    if value != OPS[op.name].attributes[name].default:
        op.attributes[name] = encode(value)
    elif name in op.attributes:
        del op.attributes[name]


def encode(value: Any) -> ir.Attribute:
    if value is True:
        return ir.UnitAttr.get()
    if isinstance(value, int):
        return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)
    if isinstance(value, float):
        return ir.FloatAttr.get_f64(value)
    if isinstance(value, str):
        return ir.StringAttr.get(value)
    return ir.DenseI64ArrayAttr.get(list(value))


def decode(attribute: ir.Attribute) -> Any:
    if isinstance(attribute, ir.UnitAttr):
        return True
    if isinstance(attribute, ir.DenseI64ArrayAttr):
        return tuple(attribute)
    if isinstance(attribute, ir.IntegerAttr | ir.FloatAttr | ir.StringAttr):
        return attribute.value
    raise RuleError(f"`{attribute}` is not a flag, a number, a string or an array<i64>")
