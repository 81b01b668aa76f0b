"""How each op of Tile IR is laid out, by opcode.

A row is the op's name, then its fields in the order of their bytes:

    type, types    the type of one result; a list of them
    [a b]          a word of flags. A name that comes again as a field is there only if its bit
                   is set; any other is a flag
    a@3            a field or a word of flags that exists from version 13.3
    *a             a list of operands
    blocks         the regions, of one block each

A name in `CHOICES` or `ATTRIBUTES` is that attribute, and any other is an operand. Ops and fields
take the `tile` dialect's names where it has them.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from tilery.frontend.tile_ir.bytecode.cursor import Cursor
from tilery.frontend.tile_ir.bytecode.tables import Tables

_UNARY, _BINARY = "type source", "type lhs rhs"
_ROUNDED = "type [ftz] rounding lhs rhs"
_WRAPPING = "type overflow lhs rhs"
_SIGNED = "type unsigned lhs rhs"
_EXTREME = "type [propagate_nan ftz] lhs rhs"
_EXIT = "types *values"
_VIEW_ACCESS = "types [scope hints token] ordering scope hints inbounds@4"

_ROWS = {
    0: f"absf {_UNARY}",
    1: f"absi {_UNARY}",
    2: f"addf {_ROUNDED}",
    3: f"addi {_WRAPPING}",
    4: f"andi {_BINARY}",
    5: "assert text condition",
    6: "assume type promise source",
    7: "atomic_cas type type [mask token] ordering scope pointers expected value mask token",
    8: "atomic_rmw type type [mask token] ordering scope mode pointers value mask token",
    9: f"bitcast {_UNARY}",
    10: f"break {_EXIT}",
    11: f"broadcast {_UNARY}",
    12: "cat type axis lhs rhs",
    13: f"ceil {_UNARY}",
    14: "cmpf type predicate unordered lhs rhs",
    15: "cmpi type predicate unsigned lhs rhs",
    16: "constant type data",
    17: f"continue {_EXIT}",
    18: f"cos {_UNARY}",
    19: f"cosh {_UNARY}",
    20: f"divf {_ROUNDED}",
    21: "divi type unsigned rounding lhs rhs",
    23: "exp type rounding@3 source",
    24: "exp2 type [ftz] source",
    37: "exti type unsigned source",
    38: "extract types *operands",
    39: f"floor {_UNARY}",
    40: f"fma {_ROUNDED} addend",
    41: "for types [is_unsigned]@2 *operands blocks",
    42: "ftof type rounding source",
    43: "ftoi type [saturating]@4 unsigned rounding source",
    44: "get_global type text",
    45: "get_index_space_shape types view",
    46: "get_num_tile_blocks type type type",
    47: "get_tensor_shape types tensor",
    48: "get_tile_block_id type type type",
    50: "if types condition blocks",
    51: f"int_to_ptr {_UNARY}",
    58: "iota type",
    59: "itof type unsigned rounding source",
    60: "join_tokens types *tokens",
    61: "load_ptr type type [scope hints mask fill token] ordering scope hints"
    " pointers mask fill token",
    62: f"load_view {_VIEW_ACCESS} view *index token",
    63: f"log {_UNARY}",
    64: f"log2 {_UNARY}",
    65: "loop types *operands blocks",
    66: "make_view type tensor",
    67: "make_tensor_view types base *extents *strides",
    68: "make_token type",
    69: f"maxf {_EXTREME}",
    70: f"maxi {_SIGNED}",
    71: f"minf {_EXTREME}",
    72: f"mini {_SIGNED}",
    73: "mmaf type [fast_acc]@3 lhs rhs acc",
    74: "mmai type unsigned_lhs unsigned_rhs lhs rhs acc",
    76: f"mulf {_ROUNDED}",
    77: f"mulhii {_BINARY}",
    78: f"muli {_WRAPPING}",
    79: f"negf {_UNARY}",
    80: "negi type overflow@2 source",
    81: "offset type pointers distance",
    82: f"ori {_BINARY}",
    83: "permute type permutation source",
    84: f"pow {_BINARY}",
    85: "print types [token]@2 text *values token",
    86: f"ptr_to_int {_UNARY}",
    87: f"ptr_to_ptr {_UNARY}",
    88: "reduce types axis identities *operands blocks",
    89: f"remf {_BINARY}",
    90: f"remi {_SIGNED}",
    91: f"reshape {_UNARY}",
    92: f"return {_EXIT}",
    93: "rsqrt type [ftz] source",
    94: "scan types axis reverse identities *operands blocks",
    95: "select type condition if_true if_false",
    96: f"shli {_WRAPPING}",
    97: f"shri {_SIGNED}",
    98: f"sin {_UNARY}",
    99: f"sinh {_UNARY}",
    100: "sqrt type [ftz] rounding source",
    101: "store_ptr type [scope hints mask token] ordering scope hints pointers value mask token",
    102: f"store_view {_VIEW_ACCESS} value view *index token",
    103: f"subf {_ROUNDED}",
    104: f"subi {_WRAPPING}",
    105: f"tan {_UNARY}",
    106: "tanh type rounding@2 source",
    107: "trunci type overflow source",
    108: f"xori {_BINARY}",
    109: f"yield {_EXIT}",
    110: f"atan2 {_BINARY}",
    111: f"pack {_UNARY}",
    112: f"unpack {_UNARY}",
    113: "alloca type [is_shared] length alignment",
    114: "mmaf_scaled type lhs rhs acc lhs_scales rhs_scales",
    115: "make_view type tensor",
    116: "make_view type tensor",
    117: "atomic_red_view types [token] ordering scope mode inbounds@5 view *index value token",
    118: "insert types *operands",
    119: "gdc_launch_dependents type [token] token",
    120: "gdc_wait type [token] token",
    121: f"fpowi {_BINARY}",
    122: "memory_fence_alias type token",
    126: f"erf {_UNARY}",
    127: f"erfc {_UNARY}",
}

UNSUPPORTED = {
    **dict.fromkeys((123, 124, 125), "an access to several GPUs at once (`multimem`)"),
    16386: "a call of a foreign function",
}

_SIGNEDNESS = (True, False)
CHOICES: dict[str, tuple[Any, ...]] = {
    "rounding": (
        *("nearest_even", "zero", "negative_inf", "positive_inf", "approx", "full"),
        *("zero", "nearest_away"),  # Rounding to an integer has a `zero` of its own.
    ),
    "predicate": (
        *("equal", "not_equal", "less_than", "less_than_or_equal"),
        *("greater_than", "greater_than_or_equal"),
    ),
    "overflow": ("wraps", "not_signed", "not_unsigned", "never"),
    "ordering": ("weak", "relaxed", "acquire", "release", "acq_rel"),
    "scope": ("tile_block", "device", "system"),
    "mode": ("and", "or", "xor", "add", "addf", "max", "min", "umax", "umin", "xchg"),
    "unsigned": _SIGNEDNESS,
    "unsigned_lhs": _SIGNEDNESS,
    "unsigned_rhs": _SIGNEDNESS,
    "unordered": (True, False),
    "reverse": (False, True),
}

ATTRIBUTES: dict[str, Callable[[Tables, Cursor], Any]] = {
    **dict.fromkeys(("axis", "length", "alignment"), lambda _, cursor: cursor.varint()),
    "permutation": lambda _, cursor: cursor.integers(4),
    "inbounds": lambda _, cursor: cursor.integers(1),
    "identities": lambda tables, cursor: cursor.list(lambda: tables.attribute(cursor)),
    "text": Tables.string,
    "data": Tables.constant,
    "promise": Tables.attribute,
    "hints": Tables.dictionary,
}


class Field(NamedTuple):
    name: str
    """Without its marks; `[]` for a word of flags."""
    is_list: bool
    flags: tuple[str, ...]
    since: int
    """The first minor version that has it."""


class Format(NamedTuple):
    name: str
    fields: tuple[Field, ...]


_FIELD = re.compile(r"(?:\[([\w ]+)\]|(\*?)(\w+))(?:@(\d))?")


@cache
def formats() -> dict[int, Format]:
    return {opcode: _parse(row) for opcode, row in _ROWS.items()}


def _parse(row: str) -> Format:
    name, _, rest = row.partition(" ")
    fields = (
        Field(word or "[]", bool(star), tuple(flags.split()), int(since or 1))
        for flags, star, word, since in _FIELD.findall(rest)
    )
    return Format(name, tuple(fields))
