"""Prints IR: the `tile` and `block` stages for people, and any stage in MLIR's own form.

The readable form has one op a line. Attributes at their default are left out; a flag or a
required choice is a bare word, and any other attribute is `name=value`:

    %3 = cmpi %1, %2 greater_than unsigned : tile<128xi1>
    %top = reduce %x axis=1 combiner=maxf : tile<4xf32, #layout0>

It comes from the op table alone, and makes no demands of the IR, so it also serves for looking at
what a faulty pass left behind. `parsing` reads it back.
"""

import json
import math
import re
import struct
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import MISSING, dataclass, fields, replace
from typing import Any

from mlir import ir

from tilery.dialect import builder, tile
from tilery.dialect.contract import wording
from tilery.dialect.contract.errors import Span
from tilery.dialect.contract.expressions import INPUTS, OPERATORS, Input, from_json
from tilery.dialect.contract.signature import Parameter
from tilery.dialect.definition import OpDef, decode, definition, encode
from tilery.dialect.kernel import Kernel
from tilery.dialect.migrations import VERSION, VERSION_ATTRIBUTE
from tilery.dialect.names import names_of, values_of
from tilery.dialect.traversal import blocks_of, find_all, ops_in
from tilery.dialect.types import Layout, RuleError, SharedLayout, TileType, from_mlir

_PHRASED = {
    *("generics", "checks", "shape", "tile", "map", "unit_axes", "regular", "is_one", "disjoint"),
    *("divisor", "extent_divisors", "stride_divisors"),
}
"""The optional fields of a signature that have a phrase. Any other is `with name=value`."""

GROUP = "group"
"""Numbers the `assert`s that are copies of one check, so that they still fail as one when read."""

_Failure = tuple[str, Span | None]

_INDENT = "  "
_USER_TEXT = ("message", "text")
"""Attributes that stay text, even if they look like an expression."""
_PLAIN_NAN = struct.pack(">d", math.nan)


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
    module.operation.attributes[VERSION_ATTRIBUTE] = encode(VERSION)
    # MLIR cannot parse its own short form of `nvvm.barrier` when a location follows.
    text = module.operation.get_asm(enable_debug_info=True, print_generic_op_form=_is_low(module))
    del module.operation.attributes[VERSION_ATTRIBUTE]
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
    preamble = [*_module_line(module), *aliases]
    return Listing([*preamble, *[Line("")] * bool(preamble), *printer.lines], printer.layouts)


def input_name(name: Input) -> str:
    """`%x` for an address or a value, else `%x.extent0` or `%x.stride0`."""
    kind, parameter, *axis = name
    word = re.sub(r"\W", lambda character: f".{ord(character[0])}.", parameter)
    return f"%{word}.{kind}{axis[0]}" if axis else f"%{word}"


def _module_line(module: ir.Module) -> list[Line]:
    words = [
        f"{name}={wording.name_text(str(value))}" for name, value in _settings(module.operation)
    ]
    return [Line(f"module {' '.join(words)}")] if words else []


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
        self._taken: set[str] = set()
        self._counts: Counter[str] = Counter()
        """How many values have asked for each name. Those without one count under ""."""
        self._wishes: dict[ir.Value, str] = {}
        self._groups: dict[_Failure, int] = {}

    def function(self, op: ir.Operation) -> None:
        self._names, self._taken, self._counts = {}, set(), Counter()
        self._wishes, self._groups = _wishes(op), _groups(op)
        body = builder.body_of(op)
        if "sym_visibility" in op.attributes:
            symbol = _symbol_text(op.attributes["sym_name"].value)
            self._add(0, f"function @{symbol}({self._declare(body.arguments)}) {{", op)
        else:
            self._kernel_header(Kernel(op))
        self._block(body, 1)
        self._add(0, "}", op)

    def _kernel_header(self, kernel: Kernel) -> None:
        op, signature = kernel.op, kernel.signature
        self._names = {value: input_name(name) for value, name in kernel.inputs().items()}
        self._taken = set(self._names.values())
        self._add(0, f"kernel @{wording.instance_text(signature)}{_other_fields(signature)}", op)
        for parameter in signature.parameters:
            self._add(1, f"param {wording.parameter_text(parameter)}{_other_fields(parameter)}", op)
        for parameter in signature.parameters:
            if facts := wording.assumptions(_phrased_part(parameter)):
                self._add(1, f"given {', '.join(facts)}", op)
        for check in signature.checks:
            condition, message = wording.expression_text(check.condition), check.message
            text = f"check {condition} else {wording.quoted(message)}{_other_fields(check)}"
            self._add(1, text, op)
        for name, value in _settings(op):
            if name != "signature":
                self._add(1, f"set {_attribute_text(_symbol_text(name), value)}", op)
        self._add(0, "{", op)

    def _block(self, block: ir.Block, depth: int) -> None:
        for op in ops_in(block):
            if row := definition(op):
                attributes = _table_attributes(op, row)
                if row is tile.ASSERT and (group := self._groups.get(_failure(op))):
                    attributes.append(f"{GROUP}={group}")
                self._plain(op, row.name, attributes, depth)
            elif op.name == "scf.for":
                self._for(op, depth)
            elif op.name == "scf.if":
                self._if(op, depth)
            elif op.name == "scf.while":
                self._while(op, depth)
            elif not _is_bare_terminator(op):
                name = op.name.removeprefix("scf.").removeprefix("func.")
                self._plain(op, name, _other_attributes(op), depth)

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
        self._open_structured(op, head, depth)
        self._block(builder.body_of(op), depth + 1)
        self._add(depth, "}", op)

    def _if(self, op: ir.Operation, depth: int) -> None:
        then, *others = blocks_of(op)
        self._open_structured(op, f"if {self._uses(op.operands)}", depth)
        self._block(then, depth + 1)
        for otherwise in others:
            if not all(map(_is_bare_terminator, ops_in(otherwise))):
                self._add(depth, "} else {", op)
                self._block(otherwise, depth + 1)
        self._add(depth, "}", op)

    def _while(self, op: ir.Operation, depth: int) -> None:
        before, after = blocks_of(op)
        self._define(op.results)
        self._open_structured(op, f"while{self._carrying(before.arguments, op.operands)}", depth)
        self._block(before, depth + 1)
        self._add(depth, f"}} do({self._define(after.arguments)}) {{", op)
        self._block(after, depth + 1)
        self._add(depth, "}", op)

    def _carrying(self, arguments: Iterable[ir.Value], initial: Iterable[ir.Value]) -> str:
        pairs = [f"{self._define([a])} = {self._use(b)}" for a, b in zip(arguments, initial)]
        return f" carrying({', '.join(pairs)})" if pairs else ""

    def _open_structured(self, op: ir.Operation, head: str, depth: int) -> None:
        self._open(op, " ".join((head, *_other_attributes(op))), depth, " {")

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
                self._names[value] = self._fresh_name(self._wishes.get(value, ""))
        return self._uses(values)

    def _fresh_name(self, wish: str) -> str:
        """`%acc`, then `%acc_1` and so on; with no wish, `%0`, `%1` and so on."""
        if f"%{wish}" in self._taken:
            wish = re.sub(r"(?<=.)_\d+$", "", wish)
        while True:
            count = self._counts[wish]
            self._counts[wish] += 1
            name = f"%{wish}{f'_{count}' * bool(count)}" if wish else f"%{count}"
            if name not in self._taken:
                self._taken.add(name)
                return name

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


def _wishes(function: ir.Operation) -> dict[ir.Value, str]:
    """The source's name for each value that has one."""
    wishes: dict[ir.Value, str] = {}

    def visit(op: ir.Operation) -> None:
        names = names_of(op)
        wishes.update((value, name) for value, name in zip(values_of(op), names) if name)
        for block in blocks_of(op):
            for inner in ops_in(block):
                visit(inner)
        if op.name == "scf.for" and not any(names[1:]) and (body := ops_in(builder.body_of(op))):
            # A pass has rebuilt the loop. What it carries is named after what it yields.
            carried = list(builder.body_of(op).arguments)[1:]
            for argument, result, yielded in zip(carried, op.results, body[-1].operands):
                wishes[argument] = wishes[result] = wishes.get(yielded, "")

    visit(function)
    return wishes


def _failure(check: ir.Operation) -> _Failure:
    return str(check.attributes.get("message")), builder.span_of(check)


def _groups(function: ir.Operation) -> dict[_Failure, int]:
    counts = Counter(map(_failure, find_all(builder.body_of(function), tile.ASSERT)))
    repeated = (failure for failure, count in counts.items() if count > 1)
    return {failure: number for number, failure in enumerate(repeated, 1)}


def _settings(op: ir.Operation) -> list[tuple[str, Any]]:
    names = [name for name in op.attributes if name.startswith("tile.")]
    return [(name.removeprefix("tile."), decode_or_keep(op.attributes[name])) for name in names]


def _defaults(record: Any) -> dict[str, Any]:
    """Those of the record's optional fields that have no phrase."""
    optional = (field for field in fields(record) if field.default is not MISSING)
    return {field.name: field.default for field in optional if field.name not in _PHRASED}


def _other_fields(record: Any) -> str:
    words = [
        _attribute_text(name, getattr(record, name))
        for name, default in _defaults(record).items()
        if getattr(record, name) != default
    ]
    return f" with {' '.join(words)}" if words else ""


def _phrased_part(parameter: Parameter) -> Parameter:
    return replace(parameter, **_defaults(parameter))


def _symbol_text(symbol: str) -> str:
    return symbol if re.fullmatch(r"[^\W\d][\w.]*", symbol) else wording.quoted(symbol)


def _other_attributes(op: ir.Operation) -> list[str]:
    return [_attribute_text(name, decode_or_keep(op.attributes[name])) for name in op.attributes]


def decode_or_keep(attribute: ir.Attribute) -> Any:
    """As a Python value, if it has one."""
    try:
        return decode(attribute)
    except RuleError:
        return attribute


def _table_attributes(op: ir.Operation, row: OpDef) -> list[str]:
    stored = {name: decode_or_keep(op.attributes[name]) for name in op.attributes}
    words = []
    # MLIR sorts attributes by name; the table's order reads better.
    for name in filter(stored.__contains__, {**row.attributes, **stored}):
        value, spec = stored[name], row.attributes.get(name)
        if spec is not None and spec.choices:
            word = wording.name_text(str(value))
            words.append(word if spec.default is ... else f"{name}={word}")
        elif name in _USER_TEXT and isinstance(value, str):
            words.append(f"{name}={wording.quoted(value)}")
        else:
            words.append(_value_text(value) if name == "value" else _attribute_text(name, value))
    return words


def _attribute_text(name: str, value: Any) -> str:
    return name if value is True else f"{name}={_value_text(value)}"


def _value_text(value: Any) -> str:
    if isinstance(value, str):
        return _expression_text(value) or wording.quoted(value)
    if isinstance(value, tuple):
        return f"[{', '.join(map(_value_text, value))}]"
    if isinstance(value, ir.Attribute):
        return f"mlir{wording.quoted(str(value))}"
    if isinstance(value, float) and struct.pack(">d", value) != _PLAIN_NAN and math.isnan(value):
        return f"nan_0x{struct.pack('>d', value).hex()}"
    return str(value).lower()


def _expression_text(text: str) -> str | None:
    """Attributes hold launch expressions as JSON. These show as `min(a, b)` or `(a + b)`."""
    with suppress(ValueError, RecursionError):
        expression = from_json(text)
        if _is_expression(expression) and json.dumps(expression) == text:
            shown = wording.expression_text(expression, nested=True)
            return shown if shown.endswith(")") else f"({shown})"
    return None


def _is_expression(data: Any) -> bool:
    if not isinstance(data, tuple) or not data or not isinstance(data[0], str):
        return type(data) is int
    if data[0] in OPERATORS:
        return all(map(_is_expression, data[1:]))
    return tuple(map(type, data[1:])) == INPUTS.get(data[0])


def _layout_kind(layout: Layout | SharedLayout) -> str:
    return "layout" if isinstance(layout, Layout) else "shared"


def _layout_text(layout: Layout | SharedLayout) -> str:
    parts = (f"{name}={list(bases)}" for name, bases in layout._asdict().items())
    return f"{_layout_kind(layout)}<{', '.join(parts)}>"
