"""Elementwise ops that users define. Free of MLIR.

Each use is a `tile.custom` op that holds the whole definition but its NumPy meaning. So IR compiles
in any process, and only the interpreter needs the definition to have been made.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import field
from string import ascii_lowercase
from typing import TYPE_CHECKING, Any

from tilery.dialect.contract.frozen import frozen
from tilery.dialect.elements import ELEMENTS, Element

if TYPE_CHECKING:
    from mlir.ir import Value

OPERAND_NAMES = ascii_lowercase[:8]
PTX_OPERAND = re.compile(r"\$([0-9]{0,4})")

_IN_LIBDEVICE = ("f32", "f64", "i32", "u32", "i64", "u64")
_IN_REGISTERS = (*_IN_LIBDEVICE, "f16", "bf16", "i16", "u16", "bool")


@frozen
class Definition:
    """What decides an op's code. Its fields are the attributes of `tile.custom`."""

    name: str
    types: str
    """As `f32, u32 -> f32`."""
    ptx: str = ""
    libdevice: str = ""

    @classmethod
    def of(cls, attributes: Mapping[str, Any]) -> "Definition":
        return cls(*(attributes[name] for name in ("name", "types", "ptx", "libdevice")))

    @property
    def operands(self) -> list[Element]:
        return [ELEMENTS[name] for name in self._type_names()[:-1]]

    @property
    def result(self) -> Element:
        return ELEMENTS[self._type_names()[-1]]

    def fault(self) -> str | None:
        """Why no code can be made of it, if that is so."""
        names, allowed = self._type_names(), _IN_LIBDEVICE if self.libdevice else _IN_REGISTERS
        if bool(self.ptx) == bool(self.libdevice):
            return "it needs either `ptx` or `libdevice`"
        if not 1 <= len(names) - 1 <= len(OPERAND_NAMES):
            return f"it needs 1 to {len(OPERAND_NAMES)} operands, and a result"
        if wrong := [name for name in names if name not in allowed]:
            return f"its types must be among {', '.join(allowed)}, and `{wrong[0]:.40}` is not"
        if self.libdevice:
            is_symbol = re.fullmatch(r"__nv_[A-Za-z0-9_]+", self.libdevice)
            return None if is_symbol else "the names in libdevice are like `__nv_erfinvf`"
        if not re.fullmatch(r"[ -~\t\n]*", self.ptx):
            return "PTX is printable ASCII"
        numbers = {int(digits or len(names)) for digits in PTX_OPERAND.findall(self.ptx)}
        if 0 not in numbers or max(numbers) >= len(names):
            return f"its PTX must write `$0`, and may read only `$1` to `${len(names) - 1}`"
        return None

    def _type_names(self) -> list[str]:
        return [name.strip() for name in re.split(",|->", self.types)]


@frozen
class CustomOp:
    """Call it with values to build the op, as with a row of the op table."""

    definition: Definition
    numpy: Callable[..., Any] = field(repr=False)

    def __call__(self, *operands: "Value") -> "Value":
        from tilery.dialect import tile

        return tile.CUSTOM(*operands, **vars(self.definition))


DEFINED: dict[str, CustomOp] = {}
"""By name. `tilery.define_op` fills it."""
