"""`define_op`: an elementwise op of the user's own, for source and for IR."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from tilery.compilation import program_of
from tilery.dialect.contract.errors import ArgumentError
from tilery.dialect.custom_ops import DEFINED, OPERAND_NAMES, CustomOp, Definition
from tilery.frontend import library
from tilery.frontend.builtins import FUNCTIONS
from tilery.frontend.builtins.table import Builtin, Call
from tilery.frontend.emission.values import Tile


def define_op(
    name: str,
    operands: Sequence[str],
    result: str,
    *,
    numpy: Callable[..., Any],
    ptx: str = "",
    libdevice: str = "",
) -> CustomOp:
    """Adds a pure function of elements, which kernels can then call on tiles as `name(..)`.

    `operands` and `result` name element types. On a GPU the op is `ptx`, which computes `$0` from
    `$1`, `$2` and so on, or else the function `libdevice`. On the CPU it is `numpy`, which takes
    an array for each operand.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ArgumentError.expected("an op's name", name)
    if (name in FUNCTIONS and name not in DEFINED) or name in library.exports():
        raise ArgumentError(f"`{name}` is a built-in function already")
    if not isinstance(operands, list | tuple):
        raise ArgumentError.expected('a list of element types, such as `["f32"]`', operands)
    for text in (*operands, result, ptx, libdevice):
        if not isinstance(text, str):
            raise ArgumentError.expected("a `str`", text)
    if not callable(numpy):
        raise ArgumentError.expected("a function of arrays for `numpy`", numpy)
    definition = Definition(name, f"{', '.join(operands)} -> {result}", ptx, libdevice)
    if fault := definition.fault():
        raise ArgumentError(f"`{name}` cannot be defined: {fault}")
    DEFINED[name] = op = CustomOp(definition, numpy)
    FUNCTIONS[name] = _builtin(op)
    # A program remembers what the names in its functions stood for.
    program_of.cache_clear()
    return op


def _builtin(op: CustomOp) -> Builtin:
    definition = op.definition

    def emit(_: Call, *tiles: Tile) -> Tile:
        return Tile(definition.result, tiles[0].shape, op(*(tile.ir for tile in tiles)))

    typed = (f"{name}: Tile<{kind}, S>" for name, kind in zip(OPERAND_NAMES, definition.operands))
    signature = f"<S>({', '.join(typed)}) -> Tile<{definition.result}, S>"
    return Builtin((definition.name,), signature, "Defined by `tilery.define_op`.", emit)
