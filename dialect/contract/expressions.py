"""The small language in which a manifest states what the host must compute at launch.

An expression is an integer, or a tuple (a list, in JSON) headed by an operator or an input:

    ("le", ("ceil_div", ("extent", "a", 1), 64), ("grid", 0))

Integers are unbounded, and truth values are 0 and 1.

    ("address", p)        the address of tensor or pointer parameter p
    ("extent", p, axis)   in elements
    ("stride", p, axis)   in elements
    ("value", p)          scalar parameter p; only integer ones appear under an operator
    ("blocks", p)         how many blocks the host gave mapped partition p
    ("grid", axis)        the grid, in logical blocks
    ("processors",)       the device's multiprocessor count
    ("cluster_size",)     the thread blocks to a cluster that the host launches with
    ("fault_record",)     the address of 8 zeroed bytes, where a failed check reports
    ("fault_tag",)        any 32-bit number by which the host knows this kernel
    ("generic", name[, i])  a const generic; only in declarations, never in a manifest
"""

import json
import operator
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

Expr: TypeAlias = int | tuple[Any, ...]
Input: TypeAlias = tuple[Any, ...]


INPUTS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("address", "value", "blocks"), (str,)),
    **dict.fromkeys(("extent", "stride"), (str, int)),
    **dict.fromkeys(("processors", "cluster_size", "fault_record", "fault_tag"), ()),
    "grid": (int,),
}
"""What follows the head of each input of a manifest: a parameter's name, an axis, or both."""


def _truncating_div(a: int, b: int) -> int:
    if b == 0:
        return 0
    quotient = abs(a) // abs(b)
    return quotient if (a < 0) == (b < 0) else -quotient


OPERATORS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _truncating_div,
    "rem": lambda a, b: a - b * _truncating_div(a, b),
    "ceil_div": lambda a, b: -(-a // b) if b else 0,
    "min": min,
    "max": max,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "eq": lambda a, b: int(a == b),
    "ne": lambda a, b: int(a != b),
    "lt": lambda a, b: int(a < b),
    "le": lambda a, b: int(a <= b),
    "select": lambda condition, a, b: a if condition else b,
    "bit_length": int.bit_length,
    "signed": lambda a, bits: (a + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1),
    "unsigned": lambda a, bits: a % (1 << bits),
}


def evaluate(expression: Expr, read: Callable[[Input], Any]) -> Any:
    """Computes an expression, asking `read` for each input."""
    if isinstance(expression, int):
        return expression
    apply = OPERATORS.get(expression[0])
    if apply is None:
        return read(expression)
    return apply(*(evaluate(operand, read) for operand in expression[1:]))


def inputs(expression: Expr) -> Iterator[Input]:
    if isinstance(expression, int):
        return
    if expression[0] not in OPERATORS:
        yield expression
        return
    for operand in expression[1:]:
        yield from inputs(operand)


def from_json(text: str | int) -> Expr:
    def freeze(data: Any) -> Any:
        return tuple(map(freeze, data)) if isinstance(data, list) else data

    expression: Expr = freeze(json.loads(str(text)))
    return expression
