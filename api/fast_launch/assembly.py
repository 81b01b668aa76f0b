"""Writes a function in MLIR's LLVM dialect, where every value is a 64-bit word."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

Word: TypeAlias = str | int
"""The name of an `i64` value, or a constant."""


class Symbol:
    """A word under Python's operators, so that a function of integers writes its own code."""

    def __init__(self, writer: "Writer", word: Word) -> None:
        self._writer, self.word = writer, word

    def _apply(self, method: Callable[..., str], name: str, other: "Symbol | int") -> "Symbol":
        operand = other.word if isinstance(other, Symbol) else other
        return Symbol(self._writer, method(name, self.word, operand))

    def __add__(self, other: "Symbol | int") -> "Symbol":
        return self._apply(self._writer.op, "add", other)

    def __and__(self, other: "Symbol | int") -> "Symbol":
        return self._apply(self._writer.op, "and", other)

    def __or__(self, other: "Symbol | int") -> "Symbol":
        return self._apply(self._writer.op, "or", other)

    def __lshift__(self, other: int) -> "Symbol":
        return self._apply(self._writer.op, "shl", other)

    def __rshift__(self, other: int) -> "Symbol":
        return self._apply(self._writer.op, "ashr", other)

    def __eq__(self, other: Any) -> Any:
        return self._apply(self._writer.compare, "eq", other)

    def __ne__(self, other: Any) -> Any:
        return self._apply(self._writer.compare, "ne", other)

    def __gt__(self, other: int) -> "Symbol":
        return self._apply(self._writer.compare, "sgt", other)

    def __bool__(self) -> bool:
        raise TypeError("a symbol's value is not known until the code runs")


class Writer:
    """Appends to the function's text. Methods that compute something return its name."""

    def __init__(self, parameters: int) -> None:
        self.parameters = [f"%arg{i}" for i in range(parameters)]
        self._names = itertools.count()
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._imports: dict[str, str] = {}

    def module(self, name: str) -> str:
        """The function, and `address`, which returns where it is."""
        parameters = ", ".join(f"{parameter}: i64" for parameter in self.parameters)
        return "\n".join(
            [
                *(f"llvm.func @{symbol}{kind}" for symbol, kind in self._imports.items()),
                f"llvm.func @{name}({parameters}) -> i64 {{",
                *self._entry,
                *self._lines,
                "}",
                "llvm.func @_mlir_ciface_address() -> !llvm.ptr {",
                f"%0 = llvm.mlir.addressof @{name} : !llvm.ptr",
                "llvm.return %0 : !llvm.ptr",
                "}",
            ]
        )

    def _value(self, text: str, lines: list[str] | None = None) -> str:
        name = f"%v{next(self._names)}"
        (self._lines if lines is None else lines).append(f"{name} = llvm.{text}")
        return name

    def _word(self, word: Word) -> str:
        if isinstance(word, str):
            return word
        return self._value(f"mlir.constant({word} : i64) : i64", self._entry)

    def _pointer(self, base: Word, offset: Word = 0) -> str:
        return self._value(f"inttoptr {self.op('add', base, offset)} : i64 to !llvm.ptr")

    def op(self, name: str, first: Word, *rest: Word) -> str:
        """Folds the operands with an integer op, such as `add` or `or`."""
        total = self._word(first)
        for operand in rest:
            total = self._value(f"{name} {total}, {self._word(operand)} : i64")
        return total

    def compare(self, predicate: str, a: Word, b: Word) -> str:
        """0 or 1."""
        truth = self._value(f'icmp "{predicate}" {self._word(a)}, {self._word(b)} : i64')
        return self._value(f"zext {truth} : i1 to i64")

    def narrow_float(self, bits: Word) -> str:
        """The bits of the `f32` nearest to the `f64` with these bits."""
        double = self._value(f"bitcast {self._word(bits)} : i64 to f64")
        single = self._value(f"fptrunc {double} : f64 to f32")
        return self._value(f"zext {self._value(f'bitcast {single} : f32 to i32')} : i32 to i64")

    def load(self, base: Word, offset: Word = 0) -> str:
        return self._value(f"load {self._pointer(base, offset)} : !llvm.ptr -> i64")

    def store(self, value: Word, base: Word, offset: Word = 0) -> None:
        pointer = self._pointer(base, offset)
        self._lines.append(f"llvm.store {self._word(value)}, {pointer} : i64, !llvm.ptr")

    def element(self, array: Word, index: Word) -> str:
        """The address of a word in an array of them."""
        return self.op("add", array, self.op("mul", index, 8))

    def reserve(self, words: int = 1) -> str:
        """The address of stack space, aligned to 64 bytes."""
        text = f"alloca {self._word(words)} x i64 {{alignment = 64}} : (i64) -> !llvm.ptr"
        pointer = self._value(text, self._entry)
        return self._value(f"ptrtoint {pointer} : !llvm.ptr to i64", self._entry)

    def variable(self, initial: Word) -> str:
        """The address of a word on the stack."""
        self.store(initial, place := self.reserve())
        return place

    def advance(self, cursor: Word, words: Word = 1) -> str:
        """Moves the pointer in a variable on, and gives where it was."""
        self.store(self.element(place := self.load(cursor), words), cursor)
        return place

    def call(self, symbol: str, *arguments: Word, result: str = "i64") -> str:
        """Calls a function of the process. An `i32` or `f64` result comes back as a word."""
        kind = self._imports[symbol] = f"({', '.join(['i64'] * len(arguments))}) -> {result}"
        returned = self._value(f"call @{symbol}({', '.join(map(self._word, arguments))}) : {kind}")
        cast = {"i32": "sext", "f64": "bitcast"}.get(result)
        return self._value(f"{cast} {returned} : {result} to i64") if cast else returned

    def call_at(self, address: Word, *arguments: Word) -> str:
        """Calls a function that returns a status."""
        callee, listed = self._pointer(address), ", ".join(map(self._word, arguments))
        kind = f"!llvm.ptr, ({', '.join(['i64'] * len(arguments))}) -> i32"
        return self._value(f"sext {self._value(f'call {callee}({listed}) : {kind}')} : i32 to i64")

    def label(self) -> str:
        return f"^b{next(self._names)}"

    def start(self, label: str) -> None:
        """Falls through into the label."""
        self._lines += [f"llvm.br {label}", f"{label}:"]

    def jump(self, label: str) -> None:
        self._lines += [f"llvm.br {label}", f"{self.label()}:"]

    def jump_if(self, condition: Word, label: str) -> None:
        truth = self._value(f'icmp "ne" {self._word(condition)}, {self._word(0)} : i64')
        following = self.label()
        self._lines += [f"llvm.cond_br {truth}, {label}, {following}", f"{following}:"]

    def finish(self, result: Word, then: str | None = None) -> None:
        """Returns. Unless the function ends here, `then` labels what follows."""
        self._lines += [f"llvm.return {self._word(result)} : i64", *([f"{then}:"] if then else [])]

    @contextmanager
    def when(self, condition: Word) -> Iterator[None]:
        """The code written inside runs only if the condition is not 0."""
        self.jump_if(self.compare("eq", condition, 0), after := self.label())
        yield
        self.start(after)

    @contextmanager
    def repeat(self, count: Word) -> Iterator[str]:
        """Yields the index."""
        counter, head, after = self.variable(0), self.label(), self.label()
        self.start(head)
        self.jump_if(self.compare("sge", index := self.load(counter), count), after)
        yield index
        self.store(self.op("add", index, 1), counter)
        self.jump(head)
        self.start(after)
