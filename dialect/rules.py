"""The type rules of the tile ops. Layouts play no part here; `verifier` checks those."""

from collections.abc import Callable, Sequence

from tilery.dialect import elements as el
from tilery.dialect import printf
from tilery.dialect.custom_ops import Definition
from tilery.dialect.definition import Attributes, Rule
from tilery.dialect.elements import BOOL, F32, I32, POINTER, PRINTED, VIEW, Element
from tilery.dialect.types import RuleError, TileType, is_power_of_two, scalar

MAX_TILE_ELEMENTS = 1 << 24
MAX_STORAGE_BYTES = 1 << 30
"""Of a global or an `alloca`, so that offsets into it fit in `i32`."""
MAX_ALIGNMENT = 256
"""What every allocation of the driver has."""

Types = Sequence[TileType]
Result = TileType | None
Accepts = Callable[[Element], bool]

ACCUMULATORS = {
    el.F16: (el.F16, el.F32),
    el.F8E4M3FN: (el.F16, el.F32),
    el.F8E5M2: (el.F16, el.F32),
    el.BF16: (el.F32,),
    el.TF32: (el.F32,),
    el.F32: (el.F32,),
    el.F64: (el.F64,),
    el.I8: (I32,),
}


def require(condition: object, message: str) -> None:
    if not condition:
        raise RuleError(message)


def is_float(element: Element) -> bool:
    return element.is_float


def is_arithmetic_float(element: Element) -> bool:
    """The narrower floats, and tf32, only convert, move and feed `mmaf`."""
    return element in (el.F16, el.BF16, el.F32, el.F64)


def is_integer(element: Element) -> bool:
    return element.is_integer and element is not el.I4


def is_bits(element: Element) -> bool:
    return is_integer(element) or element is BOOL


def is_any_integer(element: Element) -> bool:
    return element.is_integer or element is BOOL


def is_number(element: Element) -> bool:
    return element.kind != "handle"


def is_storable(element: Element) -> bool:
    return is_number(element) and element.bits != 4


def is_data(element: Element) -> bool:
    return is_number(element) or element is POINTER


def is_pointer(element: Element) -> bool:
    return element is POINTER


def check_shape(shape: tuple[int, ...]) -> None:
    for extent in shape:
        require(extent > 0 and extent & extent - 1 == 0, f"extent {extent} is not a power of two")
    size = TileType(shape, I32).size
    require(size <= MAX_TILE_ELEMENTS, f"a tile holds at most 2^24 elements, not {size}")


def asked(result: Result, accepts: Accepts = is_data) -> TileType:
    if result is None:
        raise RuleError("the result type must be given")
    check_shape(result.shape)
    require(accepts(result.element), f"the result cannot be {result}")
    return result


def expect(found: TileType, shape: tuple[int, ...], element: Element) -> None:
    if found.shape != shape or found.element is not element:
        raise RuleError(f"expected {TileType(shape, element)}, found {found}")


def _alike(types: Types, accepts: Accepts) -> TileType:
    first = types[0]
    if not accepts(first.element):
        raise RuleError(f"the op does not take {first}")
    for other in types[1:]:
        expect(other, first.shape, first.element)
    return first


def _axis(attributes: Attributes, source: TileType) -> int:
    axis: int = attributes["axis"]
    require(0 <= axis < len(source.shape), f"{source} has no axis {axis}")
    return axis


def uniform(accepts: Accepts) -> Rule:
    """Operands and result all have one type."""

    def rule(types: Types, attributes: Attributes, _: Result) -> TileType:
        result = _alike(types, accepts)
        require(not attributes.get("ftz") or result.element is el.F32, "`ftz` needs f32")
        return result

    return rule


def comparison(accepts: Accepts) -> Rule:
    return lambda types, _, __: _alike(types, accepts).with_element(BOOL)


def conversion(source: Accepts, target: Accepts, widths: str = "<=>") -> Rule:
    """`widths` lists how the source's width may compare with the result's."""

    def rule(types: Types, _: Attributes, result: Result) -> TileType:
        before, after = _alike(types, source).element, asked(result, target).element
        relation = "<" if before.bits < after.bits else "=" if before.bits == after.bits else ">"
        require(relation in widths, f"the op cannot turn {before} into {after}")
        return types[0].with_element(after)

    return rule


def yields(element: Element) -> Rule:
    return lambda _, __, ___: scalar(element)


def nothing(_: Types, __: Attributes, ___: Result) -> None:
    return None


def storage(_: Types, attributes: Attributes, __: Result) -> TileType:
    size, alignment, bits = attributes["size"], attributes["alignment"], attributes.get("bits")
    require(0 < size <= MAX_STORAGE_BYTES, "the size must be from 1 byte to 1 GiB")
    is_aligned = is_power_of_two(alignment) and alignment <= MAX_ALIGNMENT
    require(is_aligned, f"the alignment must be a power of two, up to {MAX_ALIGNMENT}")
    if bits is not None:
        words = len(bits) if isinstance(bits, tuple) else 1
        require(size % 8 == 0 and size >= 8 * words, "`size` must be whole words that hold `bits`")
    return scalar(POINTER)


def grid_query(_: Types, attributes: Attributes, __: Result) -> TileType:
    require(0 <= attributes["axis"] < 3, "the grid has axes 0, 1 and 2")
    return scalar(I32)


def constant(_: Types, attributes: Attributes, result: Result) -> TileType:
    tile, value = asked(result, is_number), attributes["value"]
    fits = isinstance(value, float) == tile.element.is_float and tile.element.fit(value) == value
    require(fits or (value != value and tile.element.is_float), f"{value} is not a {tile.element}")
    return tile


def custom(types: Types, attributes: Attributes, _: Result) -> TileType:
    definition = Definition.of(attributes)
    require(not (fault := definition.fault()), f"`{definition.name}`: {fault}")
    wanted = len(definition.operands)
    require(len(types) == wanted, f"`{definition.name}` takes {wanted} operands, not {len(types)}")
    for found, element in zip(types, definition.operands):
        expect(found, types[0].shape, element.signless)
    return types[0].with_element(definition.result)


def iota(_: Types, __: Attributes, result: Result) -> TileType:
    tile = asked(result, is_integer)
    require(len(tile.shape) == 1, "`iota` has rank 1")
    return tile


def select(types: Types, _: Attributes, __: Result) -> TileType:
    result = _alike(types[1:], is_data)
    expect(types[0], result.shape, BOOL)
    return result


def reshape(types: Types, _: Attributes, result: Result) -> TileType:
    source, shape = _alike(types, is_data), asked(result).shape
    require(source.with_shape(shape).size == source.size, f"cannot reshape {source} to {result}")
    return source.with_shape(shape)


def broadcast(types: Types, _: Attributes, result: Result) -> TileType:
    source, shape = _alike(types, is_data), asked(result).shape
    stretches = all(before in (1, after) for before, after in zip(source.shape, shape))
    fits = stretches and len(source.shape) in (0, len(shape))
    require(fits, f"cannot broadcast {source} to {result}")
    return source.with_shape(shape)


def permute(types: Types, attributes: Attributes, _: Result) -> TileType:
    source, order = _alike(types, is_data), attributes["permutation"]
    require(sorted(order) == list(range(len(source.shape))), f"{order} does not permute {source}")
    return source.with_shape(tuple(source.shape[axis] for axis in order))


def cat(types: Types, attributes: Attributes, _: Result) -> TileType:
    half = _alike(types, is_data)
    axis = _axis(attributes, half)
    return asked(half.with_shape(tuple(n * (1 + (k == axis)) for k, n in enumerate(half.shape))))


def extract(types: Types, _: Attributes, result: Result) -> TileType:
    source, shape = _alike(types[:1], is_data), asked(result).shape
    fits = len(shape) == len(source.shape) and all(a <= b for a, b in zip(shape, source.shape))
    require(fits, f"{result} is not a slice of {source}")
    _indices(types[1:], len(shape))
    return source.with_shape(shape)


def take(types: Types, attributes: Attributes, _: Result) -> TileType:
    source, positions = _alike(types[:1], is_number), types[1]
    axis, shape = _axis(attributes, source), source.shape
    expect(positions, (*shape[:axis], *positions.shape[axis : axis + 1], *shape[axis + 1 :]), I32)
    require(len(positions.shape) == len(shape), "the positions differ in rank")
    return source.with_shape(positions.shape)


def pack(types: Types, _: Attributes, __: Result) -> TileType:
    source = _alike(types, is_number)
    bits = source.size * source.element.bits
    whole = len(source.shape) == 1 and source.element is not BOOL and bits % 8 == 0
    require(whole, f"cannot pack {source} into bytes")
    return asked(TileType((bits // 8,), el.I8))


def unpack(types: Types, attributes: Attributes, result: Result) -> TileType:
    tile = asked(result, is_number)
    packed = pack([tile], attributes, None)
    expect(types[0], packed.shape, packed.element)
    return tile


def scan(types: Types, attributes: Attributes, _: Result) -> TileType:
    source, combiner = _alike(types, is_number), attributes["combiner"]
    _axis(attributes, source)
    require(bool(combiner) != bool(attributes["function"]), "give a `combiner` or a `function`")
    accepts = is_arithmetic_float if combiner.endswith("f") else is_bits
    require(not combiner or accepts(source.element), f"`{combiner}` does not take {source}")
    return source


def reduce(types: Types, attributes: Attributes, result: Result) -> TileType:
    source, axis = scan(types, attributes, result), attributes["axis"]
    return source.with_shape(source.shape[:axis] + source.shape[axis + 1 :])


def mma(accepts: Accepts) -> Rule:
    def rule(types: Types, _: Attributes, __: Result) -> TileType:
        lhs, rhs, acc = types
        require(len(lhs.shape) in (2, 3), "operands have rank 2, or 3 with a batch")
        require(len(rhs.shape) == len(lhs.shape), "operands differ in rank")
        *batch, rows, depth = lhs.shape
        expect(rhs, (*batch, depth, rhs.shape[-1]), lhs.element)
        allowed = accepts(lhs.element) and acc.element in ACCUMULATORS.get(lhs.element, ())
        require(allowed, f"{lhs.element} does not accumulate into {acc.element}")
        expect(acc, (*batch, rows, rhs.shape[-1]), acc.element)
        return acc

    return rule


def mmaf_scaled(types: Types, attributes: Attributes, result: Result) -> Result:
    lhs, rhs, acc, lhs_scales, rhs_scales = types
    is_narrow = lhs.element.is_float and lhs.element.bits <= 8 and rhs.element is lhs.element
    require(is_narrow, "the operands must be fp8 or fp4")
    for scales, scaled, axis in ((lhs_scales, lhs, -1), (rhs_scales, rhs, -2)):
        shape, given = list(scaled.shape), list(scales.shape)
        require(scales.element.is_float, "the scales must be floats")
        fits = len(given) == len(shape) > 1 and given[axis] <= shape[axis]
        fits = fits and scales.size // given[axis] == scaled.size // shape[axis]
        fits = fits and given[:-2] == shape[:-2]
        require(fits, f"scales of the shape {given} do not fit {shape}")
    require(lhs_scales.shape[-1] == rhs_scales.shape[-2], "the scales differ in number")
    return mma(is_float)([lhs.with_element(F32), rhs.with_element(F32), acc], attributes, result)


def _indices(types: Types, count: int) -> None:
    require(len(types) == count, f"expected {count} indices, found {len(types)}")
    for index in types:
        expect(index, (), I32)


def mapped_index(types: Types, _: Attributes, __: Result) -> TileType:
    _indices(types, 3)
    return scalar(I32)


def make_tensor_view(types: Types, _: Attributes, __: Result) -> TileType:
    expect(types[0], (), POINTER)
    _indices(types[1:], (len(types) - 1) // 2 * 2)
    return scalar(VIEW)


def load_view(types: Types, attributes: Attributes, result: Result) -> TileType:
    tile, padding = asked(result, is_storable), attributes["padding"]
    expect(types[0], (), VIEW)
    _indices(types[1:], len(tile.shape))
    form = tile.element.format
    holds = form is not None and (form.has_infinity or not padding.endswith("inf"))
    require(padding == "zero" or holds, f"{tile.element} cannot hold the padding `{padding}`")
    return tile


def store_view(types: Types, _: Attributes, __: Result) -> None:
    expect(types[0], (), VIEW)
    _indices(types[2:], len(_alike(types[1:2], is_storable).shape))


def offset(types: Types, _: Attributes, __: Result) -> TileType:
    expect(types[0], _alike(types[1:], is_integer).shape, POINTER)
    return types[0]


def _pointer_access(types: Types) -> TileType:
    """Operands are the pointers, the mask, and one or more tiles of data."""
    data = _alike(types[2:], is_storable)
    expect(types[0], data.shape, POINTER)
    expect(types[1], data.shape, BOOL)
    return data


def load_ptr(types: Types, _: Attributes, __: Result) -> TileType:
    return _pointer_access(types)


def store_ptr(types: Types, _: Attributes, __: Result) -> None:
    _pointer_access(types)


def atomic(types: Types, attributes: Attributes, _: Result) -> TileType:
    data, mode = _pointer_access(types), attributes.get("mode", "cas")
    allowed: tuple[Element, ...] = (I32, el.I64)
    if mode in ("addf", "maxf", "minf"):
        allowed = (el.F16, el.BF16, el.F32, el.F64)
    elif mode in ("xchg", "cas"):
        allowed += (el.F32, el.F64)
    require(data.element in allowed, f"atomic `{mode}` does not take {data.element}")
    return data


def assertion(types: Types, _: Attributes, __: Result) -> None:
    expect(types[0], types[0].shape, BOOL)


def printed(types: Types, attributes: Attributes, __: Result) -> TileType:
    element, conversion = _alike(types, is_data).element, attributes["conversion"]
    require(printf.suits(conversion, element), f"`{conversion}` cannot print {element}")
    return scalar(PRINTED)


def print_values(types: Types, attributes: Attributes, __: Result) -> None:
    places = len(printf.literal_parts(attributes["text"])) - 1
    require(places == len(types), f"the text has {places} places for {len(types)} values")
    for value in types:
        expect(value, (), PRINTED)
