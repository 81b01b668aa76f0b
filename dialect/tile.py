"""The op table of the `tile` stage: what one logical block computes.

Every op is total: no operand value is undefined behaviour, except a wild pointer or a false
`assume`. Memory ops take effect in program order within a block. Control flow is `scf.if`,
`scf.for` (over i32, signed, with a positive step) and `scf.while`, all on scalars.
"""

from collections.abc import Mapping

from tilery.dialect import rules
from tilery.dialect.definition import FLAG, Attr, Effect, OpDef, Rule, choice
from tilery.dialect.elements import I32, I64, POINTER

_ROUNDINGS = ("nearest_even", "zero", "positive_inf", "negative_inf")
_AXIS = {"axis": Attr(int)}
_SIGN = {"unsigned": FLAG}
_FTZ = {"ftz": FLAG}
_ROUNDED = {"rounding": choice(*_ROUNDINGS), "ftz": FLAG}
_APPROXIMATE = {"rounding": choice(*_ROUNDINGS, "approx", "full"), "ftz": FLAG}
_ROUGH = {"rounding": choice("full", "approx")}
_NAN = {"propagate_nan": FLAG, "ftz": FLAG}
_PREDICATE = choice(
    "equal",
    "not_equal",
    "less_than",
    "less_than_or_equal",
    "greater_than",
    "greater_than_or_equal",
    required=True,
)
_COMBINED = {
    **_AXIS,
    "combiner": choice("", "addf", "mulf", "maxf", "minf", "addi", "muli", "maxi", "mini"),
    "unsigned": FLAG,
    "function": Attr(str, ""),
}
VECTORS = {"vector_axis": Attr(int, 0), "vector_width": Attr(int, 1)}
"""Set in the block stage: along which axis, and how many elements, one instruction may move."""
_ORDERED = {
    "ordering": choice("weak", "relaxed", "acquire", "release", "acq_rel"),
    "scope": choice("device", "tile_block", "system"),
    **VECTORS,
}
_OPERANDS = {1: ("source",), 2: ("lhs", "rhs"), 3: ("lhs", "rhs", "addend")}

_FLOATS = rules.uniform(rules.is_arithmetic_float)
_INTEGERS = rules.uniform(rules.is_integer)
_BITS = rules.uniform(rules.is_bits)


def _map(
    name: str, arity: int, rule: Rule, summary: str, attributes: Mapping[str, Attr] | None = None
) -> OpDef:
    return OpDef(name, _OPERANDS[arity], rule, summary, attributes or {}, elementwise=True)


# Sources

CONSTANT = OpDef(
    "constant",
    (),
    rules.constant,
    "`value` in every element. An integer is held signed, and `i1` as 0 or 1.",
    {"value": Attr((int, float))},
)
IOTA = OpDef("iota", (), rules.iota, "0, 1, 2 and so on, wrapping.")
GET_TILE_BLOCK_ID = OpDef("get_tile_block_id", (), rules.grid_query, "This block's id.", _AXIS)
GET_NUM_TILE_BLOCKS = OpDef("get_num_tile_blocks", (), rules.grid_query, "The grid's size.", _AXIS)
GET_PART = OpDef(
    "get_part", (), rules.yields(I32), "Which of a block's `split` runs this is, from 0."
)
GET_GLOBAL = OpDef(
    "get_global",
    (),
    rules.storage,
    "The address of `size` bytes that outlive the launch. They start as `bits`, which is one"
    " little-endian 64-bit word or an array of them, and then zeros.",
    {
        "symbol": Attr(str),
        "bits": Attr((int, tuple), 0),
        "size": Attr(int, 8),
        "alignment": Attr(int, 8),
    },
)
ALLOCA = OpDef(
    "alloca",
    (),
    rules.storage,
    "The address of `size` bytes that are this block's until it ends. They start as anything.",
    {"size": Attr(int), "alignment": Attr(int, 8)},
    Effect.SCHEDULE,
)
ASSUME = _map(
    "assume",
    1,
    rules.uniform(lambda element: rules.is_integer(element) or element is POINTER),
    "Its operand, promised to be a multiple of `divisible_by` (in bytes, for a pointer) and to"
    " lie from `lower` to `upper` inclusive, read as signed.",
    {"divisible_by": Attr(int, 1), "lower": Attr(int, None), "upper": Attr(int, None)},
)
MAPPED_INDEX = OpDef(
    "mapped_index",
    ("index", "start", "stop"),
    rules.mapped_index,
    "`index`, a coordinate of a mapped partition, promised to lie from `start` to below `stop`."
    " It sits directly in the `scf.for` that walks the partition. Over the whole grid, that loop"
    " takes its `mapped_index` ops through every combination of their ranges.",
)

# Shapes

RESHAPE = OpDef("reshape", ("source",), rules.reshape, "Row-major. Either side may be a scalar.")
BROADCAST = OpDef(
    "broadcast", ("source",), rules.broadcast, "Stretches extents of 1, or a scalar to any shape."
)
PERMUTE = OpDef(
    "permute",
    ("source",),
    rules.permute,
    "Result axis `i` is source axis `permutation[i]`.",
    {"permutation": Attr(tuple)},
)
CAT = OpDef("cat", ("lhs", "rhs"), rules.cat, "Joins two tiles of one shape.", _AXIS)
EXTRACT = OpDef(
    "extract",
    ("source", "*indices"),
    rules.extract,
    "A slice. Indices count slices, modulo the number along their axis.",
)
TAKE = OpDef(
    "take",
    ("source", "positions"),
    rules.take,
    "The elements at these positions along `axis`, modulo its extent. The other axes match.",
    _AXIS,
)
PACK = OpDef("pack", ("source",), rules.pack, "A rank-1 tile as bytes, low bits first.")
UNPACK = OpDef("unpack", ("source",), rules.unpack, "The inverse of `pack`.")

# Floats

ADDF = _map("addf", 2, _FLOATS, "Sum.", _ROUNDED)
SUBF = _map("subf", 2, _FLOATS, "Difference.", _ROUNDED)
MULF = _map("mulf", 2, _FLOATS, "Product. It is never fused with a sum.", _ROUNDED)
DIVF = _map("divf", 2, _FLOATS, "Quotient; `approx` and `full` are within 2 ulp.", _APPROXIMATE)
FMA = _map("fma", 3, _FLOATS, "`lhs * rhs + addend`, rounded once.", _ROUNDED)
SQRT = _map("sqrt", 1, _FLOATS, "Square root.", _APPROXIMATE)
RSQRT = _map("rsqrt", 1, _FLOATS, "One over the square root.", _FTZ)
EXP2 = _map("exp2", 1, _FLOATS, "Two to the power.", _FTZ)
MAXF = _map("maxf", 2, _FLOATS, "The larger; +0 beats -0, and by default a number beats NaN.", _NAN)
MINF = _map("minf", 2, _FLOATS, "The smaller, likewise.", _NAN)
REMF = _map("remf", 2, _FLOATS, "C's `fmod`.")
POW = _map("pow", 2, _FLOATS, "C's `pow`.")
ATAN2 = _map("atan2", 2, _FLOATS, "C's `atan2`.")
NEGF = _map("negf", 1, _FLOATS, "Negation.")
ABSF = _map("absf", 1, _FLOATS, "Magnitude.")
ROUND = _map(
    "round",
    1,
    _FLOATS,
    "To a whole number.",
    {"rounding": choice("nearest_away", "nearest_even", "zero")},
)
EXP = _map("exp", 1, _FLOATS, "C's `exp`; `approx` is `exp2` of a rounded product.", _ROUGH)
TANH = _map("tanh", 1, _FLOATS, "C's `tanh`; `approx` has 11 good bits.", _ROUGH)
CEIL, FLOOR, LOG, LOG2, LOG1P, ERF, ERFC, SIN, COS, TAN, SINH, COSH = (
    _map(name, 1, _FLOATS, f"C's `{name}`.")
    for name in (
        *("ceil", "floor", "log", "log2", "log1p", "erf", "erfc"),
        *("sin", "cos", "tan", "sinh", "cosh"),
    )
)

# Integers

ADDI = _map("addi", 2, _INTEGERS, "Wrapping sum.")
SUBI = _map("subi", 2, _INTEGERS, "Wrapping difference.")
MULI = _map("muli", 2, _INTEGERS, "Wrapping product.")
MULHII = _map("mulhii", 2, _INTEGERS, "The high half of the unsigned product.")
DIVI = _map(
    "divi",
    2,
    _INTEGERS,
    "Quotient. `x / 0` is 0, and `MIN / -1` is `MIN`.",
    {**_SIGN, "rounding": choice("zero", "positive_inf", "negative_inf")},
)
REMI = _map("remi", 2, _INTEGERS, "Remainder, with the sign of `lhs`. `x % 0` is `x`.", _SIGN)
NEGI = _map("negi", 1, _INTEGERS, "Wrapping negation.")
ABSI = _map("absi", 1, _INTEGERS, "Magnitude of a signed integer; `MIN` stays.")
SHLI = _map("shli", 2, _INTEGERS, "Left shift, by `rhs` modulo the width.")
SHRI = _map("shri", 2, _INTEGERS, "Right shift, by `rhs` modulo the width.", _SIGN)
MAXI = _map("maxi", 2, _BITS, "The larger. Ops always read `i1` as unsigned.", _SIGN)
MINI = _map("mini", 2, _BITS, "The smaller.", _SIGN)
ANDI = _map("andi", 2, _BITS, "Bitwise and.")
ORI = _map("ori", 2, _BITS, "Bitwise or.")
XORI = _map("xori", 2, _BITS, "Bitwise exclusive or.")

# Comparisons and conversions

CMPI = _map(
    "cmpi", 2, rules.comparison(rules.is_bits), "Compares.", {"predicate": _PREDICATE, **_SIGN}
)
CMPF = _map(
    "cmpf",
    2,
    rules.comparison(rules.is_arithmetic_float),
    "Compares. A NaN gives true if `unordered`, else false.",
    {"predicate": _PREDICATE, "unordered": FLAG},
)
SELECT = OpDef(
    "select", ("condition", "if_true", "if_false"), rules.select, "Chooses.", elementwise=True
)
FTOF = _map(
    "ftof",
    1,
    rules.conversion(rules.is_float, rules.is_float),
    "Float to float.",
    {"rounding": choice(*_ROUNDINGS, "nearest_away")},
)
ITOF = _map(
    "itof",
    1,
    rules.conversion(rules.is_any_integer, rules.is_float),
    "Integer to float.",
    {**_SIGN, "rounding": choice(*_ROUNDINGS)},
)
FTOI = _map(
    "ftoi",
    1,
    rules.conversion(rules.is_float, rules.is_integer),
    "Float to integer. It saturates, and NaN gives 0.",
    {**_SIGN, "rounding": choice("zero", "nearest_even", "positive_inf", "negative_inf")},
)
EXTI = _map(
    "exti", 1, rules.conversion(rules.is_any_integer, rules.is_any_integer, "<"), "Widens.", _SIGN
)
TRUNCI = _map(
    "trunci",
    1,
    rules.conversion(rules.is_any_integer, rules.is_any_integer, ">"),
    "Keeps the low bits.",
)
BITCAST = _map(
    "bitcast", 1, rules.conversion(rules.is_number, rules.is_number, "="), "Keeps the bits."
)
INT_TO_PTR = _map(
    "int_to_ptr",
    1,
    rules.conversion(lambda e: e is I64, rules.is_pointer),
    "Makes a pointer. It is taken not to overlap one whose `alias_group` is another number.",
    {"alias_group": Attr(int, None)},
)
PTR_TO_INT = _map(
    "ptr_to_int", 1, rules.conversion(rules.is_pointer, lambda e: e is I64), "The address."
)

# Defined by users

CUSTOM = OpDef(
    "custom",
    ("*operands",),
    rules.custom,
    "An op of `tilery.define_op`, with `types` such as `f32, u32 -> f32`. Its code is the `ptx`"
    " that computes `$0` from `$1`, `$2` and so on, or the function `libdevice`.",
    {"name": Attr(str), "types": Attr(str), "ptx": Attr(str, ""), "libdevice": Attr(str, "")},
    elementwise=True,
)

# Across elements

REDUCE = OpDef(
    "reduce",
    ("source",),
    rules.reduce,
    "Removes `axis`, combining along it with the op `combiner`, or with the module's `function`,"
    " which is pure and associative, and takes the earlier element first.",
    _COMBINED,
)
SCAN = OpDef(
    "scan",
    ("source",),
    rules.scan,
    "The inclusive running result along `axis`. If `reverse`, the last element is the earliest.",
    {**_COMBINED, "reverse": FLAG},
)
MMAF = OpDef(
    "mmaf",
    ("lhs", "rhs", "acc"),
    rules.mma(rules.is_float),
    "`lhs @ rhs + acc`. With `fast_acc`, fp8 products may be summed in fewer bits than `acc`.",
    {"fast_acc": FLAG},
)
MMAF_SCALED = OpDef(
    "mmaf_scaled",
    ("lhs", "rhs", "acc", "lhs_scales", "rhs_scales"),
    rules.mmaf_scaled,
    "`lhs @ rhs + acc` for fp8 or fp4, where each run of elements along K is times a scale. Nothing"
    " overflows unless a run's scaled sum, or the total, does.",
)
MMAI = OpDef(
    "mmai",
    ("lhs", "rhs", "acc"),
    rules.mma(rules.is_integer),
    "`lhs @ rhs + acc`, wrapping.",
    {"unsigned_lhs": FLAG, "unsigned_rhs": FLAG},
)

# Memory

MAKE_TENSOR_VIEW = OpDef(
    "make_tensor_view",
    ("base", "*extents_then_strides"),
    rules.make_tensor_view,
    "Strided memory, in elements. A negative extent counts as 0. A view goes straight to its"
    " accesses, never through `scf`. `one_to_one` promises that no two elements share an address.",
    {"one_to_one": FLAG},
)
LOAD_VIEW = OpDef(
    "load_view",
    ("view", "*indices"),
    rules.load_view,
    "The tile at these tile indices, whatever they are: elements outside the view are `padding`.",
    {"padding": choice("zero", "neg_zero", "nan", "pos_inf", "neg_inf"), **_ORDERED},
    Effect.READ,
)
STORE_VIEW = OpDef(
    "store_view",
    ("view", "value", "*indices"),
    rules.store_view,
    "Writes the tile at these tile indices. Elements outside the view are dropped.",
    _ORDERED,
    Effect.WRITE,
    has_result=False,
)
OFFSET = _map(
    "offset",
    2,
    rules.offset,
    "Pointer `lhs` plus `rhs` elements of `scale` bytes, computed in 64 bits.",
    {"scale": Attr(int), **_SIGN},
)
LOAD_PTR = OpDef(
    "load_ptr",
    ("pointers", "mask", "fill"),
    rules.load_ptr,
    "Gathers. Where the mask is false it reads nothing and yields `fill`.",
    _ORDERED,
    Effect.READ,
)
STORE_PTR = OpDef(
    "store_ptr",
    ("pointers", "mask", "value"),
    rules.store_ptr,
    "Scatters where the mask is true. Of several writes to one address, any one wins.",
    _ORDERED,
    Effect.WRITE,
    has_result=False,
)
ATOMIC_RMW = OpDef(
    "atomic_rmw",
    ("pointers", "mask", "value"),
    rules.atomic,
    "Updates each element atomically. It yields the old value, or 0 where the mask is false."
    " With `fences_aliases`, its ordering covers other mappings of the same memory.",
    {
        "mode": choice(
            *("add", "addf", "and", "or", "xor", "max", "min", "umax", "umin", "xchg"),
            *("maxf", "minf"),
            required=True,
        ),
        **_ORDERED,
        "fences_aliases": FLAG,
    },
    Effect.READ | Effect.WRITE,
)
ATOMIC_CAS = OpDef(
    "atomic_cas",
    ("pointers", "mask", "expected", "value"),
    rules.atomic,
    "Compares bits and swaps. It yields the old value, or `expected` where the mask is false.",
    _ORDERED,
    Effect.READ | Effect.WRITE,
)

# Reports

ASSERT = OpDef(
    "assert",
    ("condition",),
    rules.assertion,
    "Fails the launch if any element is false; the kernel runs on. `index_check` marks one that"
    " the compiler added for an access; `must_prove`, one that may not stay in the kernel.",
    {"message": Attr(str), "index_check": FLAG, "must_prove": FLAG},
    Effect.REPORT,
    has_result=False,
)
LAUNCH_DEPENDENTS = OpDef(
    "launch_dependents",
    (),
    rules.nothing,
    "Lets the next kernel of the stream start, up to its wait for this one. It orders no memory.",
    effect=Effect.REPORT,
    has_result=False,
)
FORMAT = OpDef(
    "format",
    ("value",),
    rules.printed,
    "A value for `print`, and the C conversion for its elements without a length, such as `%5.2f`.",
    {"conversion": Attr(str), **_SIGN},
)
PRINT = OpDef(
    "print",
    ("*values",),
    rules.print_values,
    "Prints `text`, with the next value for each `{}`; `{{` and `}}` are braces. A tile prints as"
    " nested lists, `[[1, 2], [3, 4]]`.",
    {"text": Attr(str)},
    Effect.REPORT,
    has_result=False,
)
