"""Reads the readable form that `printer` writes, from the op table alone.

It takes a little more than the printer gives. A result's type may be left out where the op's rule
infers it, any choice may be a bare word, and a float constant is rounded to its type.
"""

import re
from collections.abc import Callable
from typing import Any

from mlir import ir

from tilery.dialect import builder, tile
from tilery.dialect.contract.errors import CompileError, Diagnostic, Label
from tilery.dialect.definition import OPS, OpDef
from tilery.dialect.kernel import Kernel, add_function
from tilery.dialect.names import set_names, values_of
from tilery.dialect.parsing.generic import translated
from tilery.dialect.parsing.headers import Header
from tilery.dialect.parsing.literals import Literals
from tilery.dialect.parsing.tokens import Cursor, Token
from tilery.dialect.printer import GROUP, input_name
from tilery.dialect.traversal import terminator
from tilery.dialect.types import RuleError, TileType, scalar, to_mlir, type_of

_OPENING = re.compile(r"^[^\S\n]*+(?:(?:kernel|function)[^\S\n]|module[^\S\n]++\w++=)", re.M)
_TERMINATORS = {"yield": "scf.yield", "condition": "scf.condition", "return": "func.return"}


def is_readable(text: str) -> bool:
    """No line of MLIR's own form starts as a kernel, a function or a module does in this one."""
    return _OPENING.search(text) is not None


def parse(text: str, path: str) -> ir.Module:
    module = _Parser(Cursor(text, path)).module()
    try:
        module.operation.verify()
    except ir.MLIRError as error:
        raise translated(error, text, path) from None
    return module


class _Parser:
    def __init__(self, cursor: Cursor) -> None:
        self._cursor, self._literals = cursor, Literals(cursor)
        self._module = ir.Module.create()
        self._scope: dict[str, ir.Value] = {}
        self._groups: dict[object, ir.Location] = {}
        self._structured: dict[str, Callable[[list[Token]], ir.Operation]] = {
            "for": self._for,
            "if": self._if,
            "while": self._while,
        }

    def module(self) -> ir.Module:
        cursor = self._cursor
        cursor.skip_blank_lines()
        while cursor.next.kind != "end":
            if cursor.next.kind == "alias":
                self._alias()
            elif cursor.accept("module"):
                for name, attribute in self._encoded(self._attributes()).items():
                    self._module.operation.attributes[f"tile.{name}"] = attribute
            elif cursor.next.text in ("kernel", "function"):
                read = self._kernel if cursor.take().text == "kernel" else self._function
                cursor.expect("@")
                with builder.location(cursor.span(cursor.next)):
                    self._scope, self._groups = {}, {}
                    read(cursor.name("a name"))
            else:
                raise cursor.expected("`kernel`, `function`, `module` or a layout")
            cursor.end_line()
        return self._module

    def _alias(self) -> None:
        token = self._cursor.take()
        if token.text in self._literals.layouts:
            raise self._cursor.error(token, f"`{token.text}` is defined twice")
        self._cursor.expect("=")
        self._literals.layouts[token.text] = self._literals.layout()

    def _kernel(self, name: str) -> None:
        header = Header(self._cursor, self._literals)
        signature = header.read(name)
        types = [to_mlir(scalar(element)) for _, element in signature.inputs()]
        kernel = Kernel(add_function(self._module, name, types, []))
        kernel.signature = signature
        for setting, attribute in header.settings.items():
            kernel.op.attributes[f"tile.{setting}"] = attribute
        self._scope = {input_name(name): value for value, name in kernel.inputs().items()}
        self._block(kernel.body, [], "func.return")

    def _function(self, name: str) -> None:
        def argument() -> tuple[Token, ir.Type]:
            token = self._new_value()
            self._cursor.expect(":")
            return token, to_mlir(self._literals.tile_type())

        arguments = self._cursor.bracketed("()", argument)
        tokens, types = [token for token, _ in arguments], [kind for _, kind in arguments]
        op = add_function(self._module, name, types, [])
        self._block(builder.body_of(op), tokens, "func.return")
        results = [value.type for value in terminator(builder.body_of(op)).operands]
        op.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(types, results))
        op.attributes["sym_visibility"] = ir.StringAttr.get("private")
        self._name(op, tokens)

    def _block(self, block: ir.Block, arguments: list[Token], ending: str) -> None:
        """From `{` to `}`. A terminator that passes nothing on may be left out."""
        cursor, outer = self._cursor, len(self._scope)
        self._define(arguments, list(block.arguments))
        cursor.expect("{")
        cursor.skip_blank_lines()
        with cursor.nested(), ir.InsertionPoint(block):
            is_ended = False
            while not is_ended and cursor.next.text != "}":
                is_ended = self._statement(ending).name == ending
                cursor.end_line()
            if not is_ended and ending == "scf.condition":
                raise cursor.expected("`condition`")
            cursor.expect("}")
            if not is_ended:
                ir.Operation.create(ending, loc=builder.location(cursor.span(cursor.last)))
        while len(self._scope) > outer:
            self._scope.popitem()

    def _statement(self, ending: str) -> ir.Operation:
        cursor, results = self._cursor, []
        if cursor.next.kind == "value":
            results = cursor.separated(self._new_value)
            cursor.expect("=")
        head = cursor.of_kind("word", "an op, or `}`")
        with builder.location(cursor.span(head)):
            if head.text in self._structured:
                op = self._structured[head.text](results)
            elif row := OPS.get(f"tile.{head.text}"):
                op = self._table_op(head, row)
                self._name(op, results)
            elif _TERMINATORS.get(head.text) == ending:
                op = ir.Operation.create(ending, [], self._operands())
            elif head.text in _TERMINATORS:
                raise cursor.error(head, f"this block ends with `{ending.partition('.')[2]}`")
            else:
                known = [*(row.name for row in OPS.values()), *self._structured, *_TERMINATORS]
                raise cursor.unknown(head, "op", known)
        if len(results) != len(op.results):
            counts = f"{_counted(len(op.results), 'result')}, not {len(results)}"
            raise cursor.error(head, f"this `{head.text}` has {counts}")
        self._define(results, list(op.results))
        return op

    def _table_op(self, head: Token, row: OpDef) -> ir.Operation:
        cursor = self._cursor
        operands, attributes, types = self._operands(), self._attributes(row), self._types()
        if row is tile.CONSTANT and types and "value" in attributes:
            token, value = attributes["value"]
            if types[0].element.is_float and isinstance(value, int | float) and value == value:
                attributes["value"] = token, types[0].element.fit(value)
        group = attributes.pop(GROUP, None) if row is tile.ASSERT else None
        encoded, span = self._encoded(attributes), cursor.span(head, cursor.last)
        if not types:
            given = {name: value for name, (_, value) in attributes.items()}
            try:
                types = list(filter(None, [row.infer(list(map(type_of, operands)), given, None)]))
            except RuleError as error:
                message = f"invalid `tile.{row.name}`: {error}"
                raise CompileError(Diagnostic("E0900", message, Label(span))) from None
        place = builder.location(span)
        if group:
            place = self._groups.setdefault(group[1], place)
        results = list(map(to_mlir, types))
        return ir.Operation.create(f"tile.{row.name}", results, operands, encoded, loc=place)

    def _for(self, results: list[Token]) -> ir.Operation:
        cursor, index, bounds = self._cursor, self._new_value(), []
        for keyword in ("=", "to", "step"):
            cursor.expect(keyword)
            bounds.append(self._use())
        carried, initial = self._carrying()
        types = [value.type for value in initial]
        op = self._create("scf.for", [*bounds, *initial], types, [[bounds[0].type, *types]])
        self._block(builder.body_of(op), [index, *carried], "scf.yield")
        self._name(op, [index, *carried, *results])
        return op

    def _if(self, results: list[Token]) -> ir.Operation:
        op = self._create("scf.if", [self._use()], [], [[], []])
        self._block(builder.body_of(op), [], "scf.yield")
        if self._cursor.accept("else"):
            self._block(builder.body_of(op, 1), [], "scf.yield")
        else:
            ir.Operation.create("scf.yield", ip=ir.InsertionPoint(builder.body_of(op, 1)))
        self._name(op, results)
        return op

    def _while(self, results: list[Token]) -> ir.Operation:
        cursor = self._cursor
        carried, initial = self._carrying()
        types = [value.type for value in initial]
        op = self._create("scf.while", initial, types if results else [], [types, []])
        before, after = builder.body_of(op), builder.body_of(op, 1)
        self._block(before, carried, "scf.condition")
        cursor.expect("do")
        keyword, passed = cursor.last, cursor.bracketed("()", self._new_value)
        if len(passed) != len(op.results):
            wanted = _counted(len(op.results), "value")
            raise cursor.error(keyword, f"`do` takes {wanted}, like the loop's results")
        for result in op.results:
            after.add_argument(result.type, op.location)
        self._block(after, passed, "scf.yield")
        self._name(op, [*carried, *passed, *results])
        return op

    def _create(
        self,
        name: str,
        operands: list[ir.Value],
        default_results: list[ir.Type],
        arguments: list[list[ir.Type]],
    ) -> ir.Operation:
        """Reads the attributes and the result types that precede a structured op's first block."""
        attributes = self._encoded(self._attributes())
        results = list(map(to_mlir, self._types())) or default_results
        op = builder.create_structured(name, results, operands, arguments)
        for key, attribute in attributes.items():
            op.attributes[key] = attribute
        return op

    def _carrying(self) -> tuple[list[Token], list[ir.Value]]:
        def pair() -> tuple[Token, ir.Value]:
            token = self._new_value()
            self._cursor.expect("=")
            return token, self._use()

        pairs = self._cursor.bracketed("()", pair) if self._cursor.accept("carrying") else []
        return [token for token, _ in pairs], [value for _, value in pairs]

    def _attributes(self, row: OpDef | None = None) -> dict[str, tuple[Token, Any]]:
        """Each value with the token that it starts at. Only a row gives bare values a name."""
        cursor, found = self._cursor, {}
        while not cursor.is_at_line_end and cursor.next.text not in (":", "{"):
            token = cursor.next
            if row and "value" in row.attributes and token.text not in row.attributes:
                name, value = "value", self._literals.value()
            else:
                name = cursor.of_kind("word", "an attribute, or `:` and a type").text
                if cursor.accept("="):
                    spec = row.attributes.get(name) if row else None
                    is_choice = spec is not None and spec.choices
                    value = cursor.name("a choice") if is_choice else self._literals.value()
                else:
                    name, value = self._bare_word(token, row)
            if row and name not in row.attributes and (row, name) != (tile.ASSERT, GROUP):
                raise cursor.unknown(token, f"attribute of `{row.name}` named", row.attributes)
            if name in found:
                raise cursor.error(token, f"`{name}` is given twice")
            if name == "value" and isinstance(value, bool):
                value = int(value)  # or it would be stored as a flag
            found[name] = token, value
        return found

    def _bare_word(self, token: Token, row: OpDef | None) -> tuple[str, Any]:
        """A flag, or else one of an attribute's choices."""
        if row is None or token.text in row.attributes:
            return token.text, True
        # Required choices come last, and so win, since those are what the printer leaves bare.
        specs = sorted(row.attributes.items(), key=lambda item: item[1].default is ...)
        owners = {choice: name for name, spec in specs for choice in spec.choices}
        if token.text not in owners:
            what = f"attribute of `{row.name}` named"
            raise self._cursor.unknown(token, what, [*row.attributes, *owners])
        return owners[token.text], token.text

    def _encoded(self, attributes: dict[str, tuple[Token, Any]]) -> dict[str, ir.Attribute]:
        given = {name: pair for name, pair in attributes.items() if pair[1] is not False}
        return {name: self._literals.attribute(*pair) for name, pair in given.items()}

    def _types(self) -> list[TileType]:
        return self._cursor.separated(self._literals.tile_type) if self._cursor.accept(":") else []

    def _operands(self) -> list[ir.Value]:
        return self._cursor.separated(self._use) if self._cursor.next.kind == "value" else []

    def _use(self) -> ir.Value:
        token = self._cursor.of_kind("value", "a value, such as `%x`")
        if token.text not in self._scope:
            named = [name for name in self._scope if not name[1:].isdecimal()]
            raise self._cursor.unknown(token, "value", named)
        return self._scope[token.text]

    def _new_value(self) -> Token:
        return self._cursor.of_kind("value", "a name for a value, such as `%x`")

    def _define(self, tokens: list[Token], values: list[ir.Value]) -> None:
        for token, value in zip(tokens, values):
            if token.text in self._scope:
                raise self._cursor.error(token, f"`{token.text}` is defined twice")
            self._scope[token.text] = value

    @staticmethod
    def _name(op: ir.Operation, tokens: list[Token]) -> None:
        """Numbers are not kept, since the printer numbers afresh."""
        if len(tokens) == len(values_of(op)):
            names = [token.text.removeprefix("%") for token in tokens]
            set_names(op, ["" if name.isdecimal() else name for name in names])


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
