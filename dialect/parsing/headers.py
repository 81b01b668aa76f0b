"""Reads a kernel's header in the readable form: its signature and its settings."""

from dataclasses import fields, replace
from typing import Any, TypeVar

from mlir import ir

from tilery.dialect.contract import records
from tilery.dialect.contract.signature import GenericValue, LaunchCheck, Parameter, Signature
from tilery.dialect.elements import ELEMENTS
from tilery.dialect.parsing.literals import Literals
from tilery.dialect.parsing.tokens import Cursor, Token

Record = TypeVar("Record", Parameter, LaunchCheck, Signature)

_FACTS = (
    "a fact is `address(x) % 16 == 0`, `extent(x, 0) % 8 == 0`, `stride(x, 0) % 8 == 0`,"
    " `n % 4 == 0`, `n == 1`, `n > 0`, `stride(x, 1) == 1`,"
    " `x has positive extents and strides` or `x lies apart from the other arguments`;"
    " any other condition is a `check`"
)


class Header:
    """Reads from after the word `kernel` to the brace that opens the body."""

    def __init__(self, cursor: Cursor, literals: Literals) -> None:
        self._cursor, self._literals = cursor, literals
        self._parameters: dict[str, Parameter] = {}
        self._checks: list[LaunchCheck] = []
        self.settings: dict[str, ir.Attribute] = {}
        literals.parameters = self._parameters

    def read(self, name: str) -> Signature:
        cursor = self._cursor
        generics = dict(cursor.bracketed("<>", self._generic)) if cursor.next.text == "<" else {}
        signature = self._with_fields(Signature(name, (), generics))
        lines = {"param": self._param, "given": self._given, "check": self._check, "set": self._set}
        while cursor.next.text != "{":
            cursor.end_line()
            if cursor.next.text in lines:
                lines[cursor.take().text]()
            elif cursor.next.text != "{":
                raise cursor.expected("`param`, `given`, `check`, `set` or `{`")
        parameters, checks = tuple(self._parameters.values()), tuple(self._checks)
        return replace(signature, parameters=parameters, checks=checks)

    def _generic(self) -> tuple[str, GenericValue]:
        name = self._cursor.name("a generic's name")
        self._cursor.expect("=")
        return name, self._literals.value()

    def _param(self) -> None:
        cursor, token = self._cursor, self._cursor.next
        name = cursor.name("a parameter's name")
        if name in self._parameters:
            raise cursor.error(token, f"there are two parameters named `{name}`")
        cursor.expect(":")
        if cursor.accept("&"):
            parameter = self._tensor(name)
        else:
            is_pointer = cursor.accept("*")
            token = cursor.of_kind("word", "a type, such as `i32`, `*f32` or `&tensor<?xf32>`")
            element = self._element(token, token.text)
            parameter = Parameter(name, "pointer" if is_pointer else "scalar", element)
        self._parameters[name] = self._with_fields(parameter)

    def _tensor(self, name: str) -> Parameter:
        cursor = self._cursor
        is_output = cursor.accept("mut")
        cursor.expect("tensor", "<")
        shape, element = self._literals.split_shape(cursor.next)
        parameter = Parameter(name, "tensor", self._element(cursor.take(), element), shape)
        cursor.expect(">")
        if not is_output:
            return parameter
        cursor.expect("in", "tiles", "of")
        parameter = replace(parameter, tile=self._shape(len(shape), barred=0))
        if cursor.accept(","):
            cursor.expect("mapped", "by")
            parameter = replace(parameter, map=self._shape(len(shape), barred=-1))
        return parameter

    def _shape(self, rank: int, barred: int) -> tuple[int, ...]:
        if not rank:
            return ()
        shape, rest = self._literals.split_shape(self._cursor.next, "x")
        if rest or len(shape) != rank or barred in shape:
            raise self._cursor.expected(f"a shape of rank {rank}")
        self._cursor.take()
        return shape

    def _element(self, token: Token, name: str) -> str:
        if name not in ELEMENTS:
            raise self._cursor.unknown(token._replace(text=name), "element type", ELEMENTS)
        return name

    def _given(self) -> None:
        self._cursor.separated(self._fact)

    def _fact(self) -> None:
        cursor, first = self._cursor, self._cursor.next
        match self._literals.expression():
            case ("value", name) if self._is(name, "tensor") and cursor.accept("has"):
                cursor.expect("positive", "extents", "and", "strides")
                self._update(name, regular=True)
            case ("value", name) if not self._is(name, "scalar") and cursor.accept("lies"):
                cursor.expect("apart", "from", "the", "other", "arguments")
                self._update(name, disjoint=True)
            case ("lt", 0, ("value", name)) if self._is_integer(name):
                self._update(name, regular=True)
            case ("eq", ("value", name), 1) if self._is_integer(name):
                self._update(name, is_one=True)
            case ("eq", ("rem", ("value", name), int(by)), 0) if self._is_integer(name) and by > 0:
                self._update(name, divisor=by)
            case ("eq", ("rem", ("address", name), int(by)), 0) if by > 0:
                self._update(name, divisor=by)
            case ("eq", ("rem", ("extent" | "stride" as kind, name, axis), int(by)), 0) if by > 0:
                parameter, field = self._parameters[name], f"{kind}_divisors"
                divisors = list(getattr(parameter, field) or [1] * len(parameter.shape))
                divisors[axis] = by
                self._update(name, **{field: tuple(divisors)})
            case ("eq", ("stride", name, axis), 1):
                axes = {*self._parameters[name].unit_axes, axis}
                self._update(name, unit_axes=tuple(sorted(axes)))
            case _:
                raise cursor.error(first, "this cannot be assumed of an argument", _FACTS)

    def _is(self, name: str, kind: str) -> bool:
        return self._parameters[name].kind == kind

    def _is_integer(self, name: str) -> bool:
        return self._is(name, "scalar") and self._parameters[name].element_type.is_integer

    def _update(self, name: str, /, **changes: Any) -> None:
        self._parameters[name] = replace(self._parameters[name], **changes)

    def _check(self) -> None:
        place = self._cursor.span(self._cursor.last)
        condition = self._literals.expression()
        self._cursor.expect("else")
        check = LaunchCheck(condition, self._cursor.string(), str(place))
        self._checks.append(self._with_fields(check))

    def _set(self) -> None:
        cursor, token = self._cursor, self._cursor.next
        name = cursor.name("a setting's name")
        if name in self.settings or name == "signature":
            raise cursor.error(token, f"`{name}` is set already")
        value = self._literals.value() if cursor.accept("=") else True
        self.settings[name] = self._literals.attribute(token, value)

    def _with_fields(self, record: Record) -> Record:
        """Reads `with name=value ...`, which states any field that has no phrase of its own."""
        cursor = self._cursor
        if not cursor.accept("with"):
            return record
        known = [field.name for field in fields(record)]
        while cursor.next.kind == "word":
            token = cursor.take()
            if token.text not in known:
                raise cursor.unknown(token, "field", known)
            value = self._literals.value() if cursor.accept("=") else True
            data = records.to_data(record) | {token.text: records.to_data(value)}
            try:
                record = records.from_data(type(record), data)
            except ValueError as error:
                raise cursor.error(token, f"invalid `{token.text}`: {error}") from None
        return record
