"""Signatures and launch expressions in words, for listings and reports. Free of MLIR."""

import json
import re

from tilery.dialect.contract.expressions import Expr
from tilery.dialect.contract.signature import GenericValue, Parameter, Signature

INFIX = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "rem": "%",
    "shl": "<<",
    "shr": ">>",
    "and": "&",
    "or": "|",
    "xor": "^",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
}


def quoted(text: str) -> str:
    """User text on one line, in quotes."""
    return json.dumps(text, ensure_ascii=False)


def name_text(name: str) -> str:
    """A name as it is, or in quotes if it is not one word."""
    return name if re.fullmatch(r"[^\W\d]\w*", name) else quoted(name)


def expression_text(expression: Expr, nested: bool = False) -> str:
    """For example `ceil_div(extent(a, 1), 64) <= grid(0)`."""
    if isinstance(expression, int):
        return str(expression)
    head, *rest = expression
    if head in INFIX:
        text = f" {INFIX[head]} ".join(expression_text(part, nested=True) for part in rest)
        return f"({text})" if nested else text
    if head == "value":
        return name_text(rest[0])
    parts = (name_text(part) if isinstance(part, str) else expression_text(part) for part in rest)
    return f"{head}({', '.join(parts)})"


def instance_text(signature: Signature) -> str:
    """For example `add<E = f32, B = 128>`."""
    generics = [f"{name} = {_generic_text(value)}" for name, value in signature.generics.items()]
    return name_text(signature.name) + f"<{', '.join(generics)}>" * bool(generics)


def parameter_text(parameter: Parameter) -> str:
    """For example `z: &mut tensor<?x64xf32> in tiles of 32x64`."""
    name = name_text(parameter.name)
    if parameter.kind != "tensor":
        return f"{name}: {'*' * (parameter.kind == 'pointer')}{parameter.element}"
    extents = "".join(f"{'?' if extent < 0 else extent}x" for extent in parameter.shape)
    text = f"{name}: &{'mut ' * parameter.is_output}tensor<{extents}{parameter.element}>"
    if parameter.tile is not None:
        text += f" in tiles of {shape_text(parameter.tile)}"
    if parameter.map is not None:
        text += f", mapped by {shape_text(parameter.map)}"
    return text


def shape_text(shape: tuple[int, ...]) -> str:
    return "x".join("?" if extent < 0 else str(extent) for extent in shape)


def assumptions(parameter: Parameter) -> list[str]:
    """What the code takes for granted of the argument, such as `stride(x, 1) == 1`."""
    name = parameter.name
    divisors: list[tuple[Expr, int]] = [
        (("value" if parameter.kind == "scalar" else "address", name), parameter.divisor),
        *((("extent", name, k), n) for k, n in enumerate(parameter.extent_divisors)),
        *((("stride", name, k), n) for k, n in enumerate(parameter.stride_divisors)),
    ]
    facts = [f"{expression_text(value)} % {n} == 0" for value, n in divisors if n > 1]
    name = name_text(name)
    facts += [f"stride({name}, {axis}) == 1" for axis in parameter.unit_axes]
    positive = "> 0" if parameter.kind == "scalar" else "has positive extents and strides"
    flags = {
        f"{name} {positive}": parameter.regular,
        f"{name} == 1": parameter.is_one,
        f"{name} lies apart from the other arguments": parameter.disjoint,
    }
    return facts + [fact for fact, is_assumed in flags.items() if is_assumed]


def _generic_text(value: GenericValue) -> str:
    if isinstance(value, tuple):
        return str(list(value))
    return str(value).lower() if isinstance(value, bool) else str(value)
