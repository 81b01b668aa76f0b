"""The little language that a launcher is written in, and that the C and Rust printers print.

Every variable is assigned once, and is an integer of 64 bits or, if it is wide, of 128.
"""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from tilery.dialect.contract.expressions import Input

INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "quotient": "/", "remainder": "%"},
    **{"and": "&", "or": "|", "xor": "^", "power": "<<", "shift": ">>"},
}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}
"""These and `INFIX` are spelled alike in both languages. The other operators are `select`,
`bit_length` and `reachable`. No operation overflows, divides by zero or shifts too far."""


@dataclass(frozen=True)
class Variable:
    number: int
    is_wide: bool

    def __str__(self) -> str:
        return f"v{self.number}"


Operand: TypeAlias = Variable | int


@dataclass(frozen=True)
class Read:
    """Takes a number from an argument, or from the context."""

    result: Variable
    source: Input


@dataclass(frozen=True)
class Let:
    result: Variable
    operator: str
    operands: tuple[Operand, ...]
    is_wide: bool
    """Whether to compute in 128 bits, which even a narrow result may need."""


@dataclass(frozen=True)
class When:
    """Runs the body if the condition's truth is `expected`."""

    condition: Variable
    expected: bool
    body: list["Statement"]


@dataclass(frozen=True)
class Refuse:
    """Returns an error. Its message is the texts, with one of the values between each two."""

    kind: Literal["argument", "device"]
    texts: tuple[str, ...]
    values: tuple[Operand, ...]


@dataclass(frozen=True)
class Finish:
    """Returns success."""


@dataclass(frozen=True)
class EnterContext:
    """Finds the current context, or returns an error, such as that of an earlier kernel."""


@dataclass(frozen=True)
class MapArgument:
    """The arguments of `cuTensorMapEncodeTiled` that vary, in the driver's own terms."""

    data_type: int
    swizzle: int
    address: Operand
    axes: tuple[tuple[Operand, Operand, int], ...]
    """The extent, stride and box of each, innermost first. The first stride is not used."""


@dataclass(frozen=True)
class Launch:
    """Launches one of the library's cubins, and returns. A number is passed as its low bytes."""

    code: int
    ctas: Operand
    cluster_size: Operand
    arguments: tuple[Operand | MapArgument, ...]


Statement: TypeAlias = Read | Let | When | Refuse | Finish | EnterContext | Launch


def returns(body: list[Statement]) -> bool:
    return bool(body) and isinstance(body[-1], Refuse | Finish | Launch)


def without_dead_code(body: list[Statement], used: set[Operand]) -> list[Statement]:
    """Compilers warn of unused variables. `used` holds those read later, and gains the others."""
    kept: list[Statement] = []
    for statement in reversed(body):
        if isinstance(statement, Read | Let) and statement.result not in used:
            continue
        if isinstance(statement, When):
            statement = replace(statement, body=without_dead_code(statement.body, used))
            if not statement.body:
                continue
        used.update(_operands(statement))
        kept.append(statement)
    return kept[::-1]


def _operands(statement: Statement | MapArgument) -> list[Operand]:
    match statement:
        case Let(operands=operands) | Refuse(values=operands):
            return list(operands)
        case When(condition=condition):
            return [condition]
        case MapArgument(address=address, axes=axes):
            return [address, *(operand for axis in axes for operand in axis)]
        case Launch(ctas=ctas, cluster_size=size, arguments=arguments):
            found = [ctas, size]
            for argument in arguments:
                found += _operands(argument) if isinstance(argument, MapArgument) else [argument]
            return found
    return []
