"""Prints IR: the `tile` and `block` stages for people, and any stage in MLIR's own form.

The readable form has one op a line. Attributes at their default are left out; a flag or a
required choice is a bare word, and any other attribute is `name=value`:

    %3 = cmpi %1, %2 greater_than unsigned : tile<128xi1>
    %4 = reduce %0 axis=1 combiner=maxf : tile<4xf32, #layout0>

It comes from the op table alone, and makes no demands of the IR, so it also serves for looking at
what a faulty pass left behind.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from mlir import ir

from tilery.dialect import builder
from tilery.dialect.contract import wording
from tilery.dialect.contract.errors import Span
from tilery.dialect.contract.expressions import Input, from_json
from tilery.dialect.definition import OpDef, decode, definition
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import blocks_of, ops_in
from tilery.dialect.types import Layout, RuleError, SharedLayout, TileType, from_mlir

_INDENT = "  "


@dataclass(frozen=True)
class Line:
    text: str
    span: Span | None = None
    """Where the op on this line was written."""


@dataclass(frozen=True)
class Listing:
    lines: list[Line]
    layouts: dict[str, list[TileType]]
    """The tile types that use each layout alias."""

    def __str__(self) -> str:
        return "".join(f"{line.text}\n" for line in self.lines)


def print_module(module: ir.Module) -> str:
    """The readable form. From the `nvvm` stage on, that is MLIR's, less the locations."""
    return str(listing_of(module))


def print_generic(module: ir.Module) -> str:
    """MLIR's own form, with locations: `parse_module` reads it back with nothing lost."""
    # MLIR cannot parse its own short form of `nvvm.barrier` when a location follows.
    text = module.operation.get_asm(enable_debug_info=True, print_generic_op_form=_is_low(module))
    return str(text).rstrip("\n") + "\n"


def listing_of(module: ir.Module) -> Listing:
    """What `print_module` gives, line by line."""
    if _is_low(module):
        return Listing([Line(text) for text in str(module).rstrip("\n").split("\n")], {})
    printer = _Printer()
    for index, function in enumerate(ops_in(module.body)):
        if index:
            printer.lines.append(Line(""))
        printer.function(function)
    aliases = [Line(f"{name} = {_layout_text(layout)}") for layout, name in printer.aliases.items()]
    return Listing([*aliases, *[Line("")] * bool(aliases), *printer.lines], printer.layouts)


def _is_low(module: ir.Module) -> bool:
    """Whether the module has left the tile dialect behind."""
    return any(op.name != "func.func" for op in ops_in(module.body))


class _Printer:
    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.aliases: dict[Layout | SharedLayout, str] = {}
        self.layouts: dict[str, list[TileType]] = {}
        self._types: dict[ir.Type, str] = {}
        self._names: dict[ir.Value, str] = {}
        self._numbered = 0

    def function(self, op: ir.Operation) -> None:
        self._names, self._numbered = {}, 0
        body = builder.body_of(op)
        if "sym_visibility" in op.attributes:
            symbol = op.attributes["sym_name"].value
            self._add(0, f"function @{symbol}({self._declare(body.arguments)}) {{", op)
        else:
            self._kernel_header(Kernel(op))
        self._block(body, 1)
        self._add(0, "}", op)

    def _kernel_header(self, kernel: Kernel) -> None:
        op, signature = kernel.op, kernel.signature
        self._names.update({value: _input_name(name) for value, name in kernel.inputs().items()})
        self._add(0, f"kernel @{wording.instance_text(signature)}", op)
        for parameter in signature.parameters:
            self._add(1, f"param {wording.parameter_text(parameter)}", op)
        for parameter in signature.parameters:
            if facts := wording.assumptions(parameter):
                self._add(1, f"given {', '.join(facts)}", op)
        for check in signature.checks:
            condition = wording.expression_text(check.condition)
            self._add(1, f"check {condition} else {wording.quoted(check.message)}", op)
        for name in op.attributes:
            if name == "tile.ctas":
                ctas = wording.expression_text(from_json(op.attributes[name].value))
                self._add(1, f"set ctas={ctas}", op)
            elif name.startswith("tile.") and name != "tile.signature":
                setting = name.removeprefix("tile."), _decode(op.attributes[name])
                self._add(1, f"set {_attribute_text(*setting)}", op)
        self._add(0, "{", op)

    def _block(self, block: ir.Block, depth: int) -> None:
        for op in ops_in(block):
            if row := definition(op):
                self._plain(op, row.name, _table_attributes(op, row), depth)
            elif op.name == "scf.for":
                self._for(op, depth)
            elif op.name == "scf.if":
                self._if(op, depth)
            elif op.name == "scf.while":
                self._while(op, depth)
            elif not _is_bare_terminator(op):
                name = op.name.removeprefix("scf.").removeprefix("func.")
                attributes = [f"{key}={op.attributes[key]}" for key in op.attributes]
                self._plain(op, name, attributes, depth)

    def _plain(self, op: ir.Operation, name: str, attributes: list[str], depth: int) -> None:
        text = " ".join(filter(None, (name, self._uses(op.operands), *attributes)))
        blocks = blocks_of(op)
        self._open(op, text, depth, " {" * bool(blocks))
        for index, block in enumerate(blocks):
            if len(block.arguments):
                self._add(depth, f"^({self._declare(block.arguments)}):", op)
            self._block(block, depth + 1)
            self._add(depth, "}" if index + 1 == len(blocks) else "} {", op)

    def _for(self, op: ir.Operation, depth: int) -> None:
        start, stop, step, *initial = op.operands
        index, *carried = builder.body_of(op).arguments
        self._define(op.results)
        bounds = f"{self._use(start)} to {self._use(stop)} step {self._use(step)}"
        head = f"for {self._define([index])} = {bounds}{self._carrying(carried, initial)}"
        self._open(op, head, depth, " {")
        self._block(builder.body_of(op), depth + 1)
        self._add(depth, "}", op)

    def _if(self, op: ir.Operation, depth: int) -> None:
        then, *others = blocks_of(op)
        self._open(op, f"if {self._uses(op.operands)}", depth, " {")
        self._block(then, depth + 1)
        for otherwise in others:
            if not all(map(_is_bare_terminator, ops_in(otherwise))):
                self._add(depth, "} else {", op)
                self._block(otherwise, depth + 1)
        self._add(depth, "}", op)

    def _while(self, op: ir.Operation, depth: int) -> None:
        before, after = blocks_of(op)
        self._define(op.results)
        self._open(op, f"while{self._carrying(before.arguments, op.operands)}", depth, " {")
        self._block(before, depth + 1)
        self._add(depth, f"}} do({self._define(after.arguments)}) {{", op)
        self._block(after, depth + 1)
        self._add(depth, "}", op)

    def _carrying(self, arguments: Iterable[ir.Value], initial: Iterable[ir.Value]) -> str:
        pairs = [f"{self._define([a])} = {self._use(b)}" for a, b in zip(arguments, initial)]
        return f" carrying({', '.join(pairs)})" if pairs else ""

    def _open(self, op: ir.Operation, text: str, depth: int, suffix: str) -> None:
        """The op's first line, with its results and their types around `text`."""
        if results := list(op.results):
            types = ", ".join(self._type(result.type) for result in results)
            text = f"{self._define(results)} = {text} : {types}"
        self._add(depth, text + suffix, op)

    def _add(self, depth: int, text: str, op: ir.Operation) -> None:
        self.lines.append(Line(_INDENT * depth + text, builder.span_of(op)))

    def _declare(self, values: Iterable[ir.Value]) -> str:
        return ", ".join(f"{self._define([value])}: {self._type(value.type)}" for value in values)

    def _define(self, values: Iterable[ir.Value]) -> str:
        values = list(values)
        for value in values:
            if value not in self._names:
                self._names[value] = f"%{self._numbered}"
                self._numbered += 1
        return self._uses(values)

    def _use(self, value: ir.Value) -> str:
        return self._names.get(value, "%<not yet defined>")

    def _uses(self, values: Iterable[ir.Value]) -> str:
        return ", ".join(map(self._use, values))

    def _type(self, mlir_type: ir.Type) -> str:
        if mlir_type not in self._types:
            try:
                self._types[mlir_type] = self._tile_type(from_mlir(mlir_type))
            except RuleError:
                self._types[mlir_type] = str(mlir_type)
        return self._types[mlir_type]

    def _tile_type(self, tile: TileType) -> str:
        if tile.layout is None:
            return str(tile)
        if tile.layout not in self.aliases:
            count = sum(type(other) is type(tile.layout) for other in self.aliases)
            self.aliases[tile.layout] = f"#{_layout_kind(tile.layout)}{count}"
        alias = self.aliases[tile.layout]
        self.layouts.setdefault(alias, []).append(tile)
        return f"{str(tile).removesuffix('>')}, {alias}>"


def _is_bare_terminator(op: ir.Operation) -> bool:
    return op.name in ("scf.yield", "func.return") and not len(op.operands)


def _input_name(name: Input) -> str:
    """`%x` for an address or a value, else `%x.extent0` or `%x.stride0`."""
    kind, parameter, *axis = name
    return f"%{parameter}.{kind}{axis[0]}" if axis else f"%{parameter}"


def _decode(attribute: ir.Attribute) -> Any:
    try:
        return decode(attribute)
    except RuleError:
        return attribute


def _table_attributes(op: ir.Operation, row: OpDef) -> list[str]:
    stored = {name: _decode(op.attributes[name]) for name in op.attributes}
    words = []
    # MLIR sorts attributes by name; the table's order reads better.
    for name in filter(stored.__contains__, {**row.attributes, **stored}):
        value, spec = stored[name], row.attributes.get(name)
        if spec is not None and spec.choices:
            words.append(str(value) if spec.default is ... else f"{name}={value}")
        else:
            words.append(_value_text(value) if name == "value" else _attribute_text(name, value))
    return words


def _attribute_text(name: str, value: Any) -> str:
    return name if value is True else f"{name}={_value_text(value)}"


def _value_text(value: Any) -> str:
    if isinstance(value, str):
        return wording.quoted(value)
    return str(list(value) if isinstance(value, tuple) else value)


def _layout_kind(layout: Layout | SharedLayout) -> str:
    return "layout" if isinstance(layout, Layout) else "shared"


def _layout_text(layout: Layout | SharedLayout) -> str:
    parts = (f"{name}={list(bases)}" for name, bases in layout._asdict().items())
    return f"{_layout_kind(layout)}<{', '.join(parts)}>"
