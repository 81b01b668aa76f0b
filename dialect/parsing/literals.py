"""The small parts of the readable form: types, launch expressions and attributes' values."""

import json
import math
import re
import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from mlir import ir

from tilery.dialect.contract.errors import CompileError
from tilery.dialect.contract.expressions import INPUTS, OPERATORS, Expr, Input
from tilery.dialect.contract.signature import Parameter
from tilery.dialect.contract.wording import INFIX
from tilery.dialect.definition import encode
from tilery.dialect.elements import BOOL, BY_MLIR, Element
from tilery.dialect.parsing.generic import screen
from tilery.dialect.parsing.tokens import Cursor, Token
from tilery.dialect.rules import check_shape
from tilery.dialect.types import Layout, RuleError, SharedLayout, TileType

LAYOUT_KINDS: dict[str, type[Layout | SharedLayout]] = {"layout": Layout, "shared": SharedLayout}

_ELEMENTS = {"i1" if element is BOOL else element.name: element for element in BY_MLIR.values()}
_WORDS = {"true": True, "false": False, "none": None, "inf": math.inf, "nan": math.nan}
_NAN_WITH_BITS = re.compile(r"nan_0x([0-9a-f]{16})")
_SHAPE = re.compile(r"((?:(?:\d{1,18}|\?)x)*)(.*)")

_LEVELS = ("== != < <= > >=", "|", "^", "&", "<< >>", "+ -", "* / %")
_PRECEDENCE = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs.split()}
"""As in Rust."""
_BY_SIGN = {sign: name for name, sign in INFIX.items()}
_MIRRORED = {">": "lt", ">=": "le"}
_GRID_AXES = 3
_DEEPEST_EXPRESSION = 64
"""Hosts evaluate expressions by recursion. The compiler's own are under 20 deep."""


class Literals:
    """`parameters` holds those that an expression may name, and `layouts` the aliases."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self.parameters: Mapping[str, Parameter] = {}
        self.layouts: dict[str, Layout | SharedLayout] = {}

    def tile_type(self) -> TileType:
        """For example `i32`, or `tile<64x32xf16, #shared0>`."""
        cursor = self._cursor
        if not cursor.accept("tile"):
            token = cursor.of_kind("word", "a type")
            return TileType((), self._element(token, token.text))
        cursor.expect("<")
        token = cursor.of_kind("shape", "a shape and an element, such as `64x32xf16`")
        shape, element = self.split_shape(token)
        try:
            check_shape(shape)
        except RuleError as error:
            raise cursor.error(token, str(error)) from None
        layout = self._alias() if cursor.accept(",") else None
        cursor.expect(">")
        return TileType(shape, self._element(token, element), layout)

    @staticmethod
    def split_shape(token: Token, suffix: str = "") -> tuple[tuple[int, ...], str]:
        """`?x64xf32` gives `(-1, 64)` and `f32`."""
        match = _SHAPE.fullmatch(token.text + suffix)
        assert match is not None
        extents = match[1].split("x")[:-1]
        return tuple(-1 if extent == "?" else int(extent) for extent in extents), match[2]

    def _element(self, token: Token, name: str) -> Element:
        if name not in _ELEMENTS:
            known = f"the types are {', '.join(reversed(_ELEMENTS))}; integers have no sign"
            raise self._cursor.error(token, f"there is no type `{name:.40}`", known)
        return _ELEMENTS[name]

    def _alias(self) -> Layout | SharedLayout:
        token = self._cursor.of_kind("alias", "a layout, such as `#layout0`")
        if token.text not in self.layouts:
            raise self._cursor.unknown(token, "layout", self.layouts)
        return self.layouts[token.text]

    def layout(self) -> Layout | SharedLayout:
        """For example `shared<offsets=[1, 2, 4]>`."""
        cursor = self._cursor
        if cursor.next.text not in LAYOUT_KINDS:
            raise cursor.expected("`layout` or `shared`")
        kind = LAYOUT_KINDS[cursor.take().text]
        parts = []
        for position, field in enumerate(kind._fields):
            cursor.expect("," if position else "<", field, "=")
            parts.append(tuple(cursor.bracketed("[]", self._basis)))
        cursor.expect(">")
        return kind(*parts)

    def _basis(self) -> int:
        basis = self._cursor.integer()
        if not 0 <= basis < 2**63:
            raise self._cursor.error(self._cursor.last, "a basis is the index of an element")
        return basis

    def value(self) -> Any:
        """A number, a word, text or a list. An expression gives its JSON, as attributes hold it."""
        cursor, token = self._cursor, self._cursor.next
        if token.kind == "number":
            return cursor.number()
        if token.kind == "string":
            return cursor.string()
        if token.text == "[":
            return tuple(cursor.bracketed("[]", self.value))
        if token.text == "(":
            return json.dumps(self._operand(0)[0])
        if cursor.accept("-"):
            if cursor.next.kind != "number" and cursor.next.text != "inf":
                raise cursor.expected("a number")
            return -self.value()
        cursor.of_kind("word", "a value")
        if cursor.next.text == "(":
            return json.dumps(self._call(token, 0)[0])
        if token.text == "mlir" and cursor.next.kind == "string":
            return self._mlir_attribute()
        if bits := _NAN_WITH_BITS.fullmatch(token.text):
            return struct.unpack(">d", bytes.fromhex(bits[1]))[0]
        return _WORDS.get(token.text, token.text)

    def _mlir_attribute(self) -> ir.Attribute:
        text = self._cursor.string()
        with suppress(CompileError, ir.MLIRError):
            screen(text, self._cursor.path)
            return ir.Attribute.parse(text)
        raise self._cursor.error(self._cursor.last, "this is not an attribute in MLIR's form")

    def attribute(self, token: Token, value: Any) -> ir.Attribute:
        """The value as IR holds it. An error points at `token`."""
        try:
            return value if isinstance(value, ir.Attribute) else encode(value)
        except (TypeError, RuntimeError, OverflowError):
            message = "an attribute is a flag, a 64-bit number, text or a list of integers"
            raise self._cursor.error(token, message) from None

    def expression(self) -> Expr:
        """For example `ceil_div(extent(a, 1), 64) <= grid(0)`."""
        return self._infix(0, 0)[0]

    def _infix(self, weakest: int, depth: int) -> tuple[Expr, int]:
        """An expression whose operators bind at least this tightly, and its height."""
        cursor = self._cursor
        left, height = self._operand(depth)
        while _PRECEDENCE.get(cursor.next.text, -1) >= weakest:
            sign = cursor.take().text
            right, right_height = self._infix(_PRECEDENCE[sign] + 1, depth + 1)
            is_mirrored = sign in _MIRRORED
            left = (_MIRRORED[sign], right, left) if is_mirrored else (_BY_SIGN[sign], left, right)
            height = max(height, right_height) + 1
            cursor.limit_depth(height, _DEEPEST_EXPRESSION)
        return left, height

    def _operand(self, depth: int) -> tuple[Expr, int]:
        cursor, token = self._cursor, self._cursor.next
        cursor.limit_depth(depth, 2 * _DEEPEST_EXPRESSION)
        if cursor.accept("("):
            inner = self._infix(0, depth + 1)
            cursor.expect(")")
            return inner
        if token.kind == "number" or token.text == "-":
            return cursor.integer(), 0
        name = cursor.name("an expression")
        if token.kind == "word" and cursor.next.text == "(":
            return self._call(token, depth)
        return ("value", self.parameter(token, name)), 0

    def _call(self, head: Token, depth: int) -> tuple[Expr, int]:
        cursor = self._cursor
        if head.text not in OPERATORS:
            return self._input(head), 0
        operands = cursor.bracketed("()", lambda: self._infix(0, depth + 2))
        try:
            OPERATORS[head.text](*[1] * len(operands))
        except TypeError:
            raise cursor.error(
                head, f"`{head.text}` cannot take {len(operands)} operands"
            ) from None
        height = max((height for _, height in operands), default=0) + 1
        return (head.text, *(operand for operand, _ in operands)), height

    def _input(self, head: Token) -> Input:
        cursor = self._cursor
        if head.text not in INPUTS:
            raise cursor.unknown(head, "function", [*INPUTS, *OPERATORS])
        arguments = cursor.bracketed("()", self._input_argument)
        is_valid = tuple(map(type, arguments)) == INPUTS[head.text]
        match arguments:
            case [str(name), int(axis)]:
                is_valid &= axis < len(self.parameters[name].shape)
            case [str(name)]:
                is_valid &= (self.parameters[name].kind == "scalar") == (head.text == "value")
            case [int(axis)]:
                is_valid &= axis < _GRID_AXES
        if not is_valid:
            wanted = ", ".join("parameter" if kind is str else "axis" for kind in INPUTS[head.text])
            raise cursor.error(head, f"a launch has no such `{head.text}({wanted})`")
        return (head.text, *arguments)

    def _input_argument(self) -> int | str:
        token = self._cursor.next
        if token.kind == "number":
            return self._cursor.integer()
        return self.parameter(token, self._cursor.name("a parameter or an axis"))

    def parameter(self, token: Token, name: str) -> str:
        if name not in self.parameters:
            raise self._cursor.unknown(token, "parameter", self.parameters)
        return name
