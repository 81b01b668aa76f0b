"""Statements that write memory. A block writes only its own part, but for commutative atomics."""

import math

from fuzz.arrays import SMALL
from fuzz.builder import FLOATS, INTEGERS, NUMBERS, STORABLE, listed, shape_of, type_of
from fuzz.sources import (
    condition,
    index,
    integer,
    load_pointers,
    mask_within,
    offsets,
    pointers_into,
    tile,
)
from tilery.dialect import elements as el

TOLERANCE_IN_ULPS = 8
"""For transcendental and approximate functions, in units of the result type's last place."""

_SIDE = 64
_FUNCTIONS = (
    *(f"{name}({{}})" for name in ("exp", "log", "log2", "tanh", "sin", "cos", "sinh")),
    *("tan({})", "cosh({})", "atan2({}, {})"),
    *("exp2({}, ftz::Disabled)", "rsqrt({}, ftz::Disabled)", "true_div({}, {})", "pow({}, {})"),
)


def output(b, value, **fields):
    """Makes the value part of the result."""
    if value.element not in STORABLE:
        value = b.convert(value, el.F32)
    fields |= {"written": True, "signed_zeros": value.signed_zeros}
    b.pick(*[_store_own_tile] * 6, _store_by_index, _scatter)(b, value, fields)


def _repeats(b, value):
    """What to store in one place: the value, at times after others in other layouts."""
    if len(value.shape) == 2 and b.chance(0.12):
        turned = f"{value}.reshape({shape_of(value.shape[::-1])}).transpose()"
        return [*[turned] * b.pick(1, 2), value]
    return [value]


def _store_own_tile(b, value, fields):
    if not len(b.grid) <= len(value.shape) <= 3:
        padded = (1,) * (len(b.grid) - len(value.shape)) + value.shape
        fits = len(padded) <= 3 and b.chance(0.7)
        value = b.reshape(value, padded if fits else b.shape(value.size, 3))
    shape, parts = value.shape, b.pick(1, 1, 1, 1, 1, 2)
    whole = (*shape[:-1], shape[-1] * parts)
    extents = [b.extent(n, count) for n, count in zip(whole, (*b.grid, 1, 1))]
    tensor = b.array(value.element, extents, tile=whole, **fields).name
    if parts > 1:
        # Part 1 may lie wholly outside the tensor, where the store is dropped.
        part = listed([0] * (len(shape) - 1) + [f"{index(b)} % 2"])
        b.emit(f"{tensor}.partition_mut({shape_of(shape)}).store({value}, {part});")
    else:
        for each in _repeats(b, value):
            b.emit(f"{tensor}.store({each});")
    if "ulps" not in fields and b.chance(0.1):
        b.let(value.element, whole, f"{tensor}.load()", value)


def _store_by_index(b, value, fields):
    value = value if value.shape else b.reshape(value, (1,))
    indices = [b.block, *(index(b) if k < 2 else None for k in range(1, len(value.shape)))]
    b.rng.shuffle(indices)
    extents = [b.extent(n, i.count if i else 1) for n, i in zip(value.shape, indices)]
    declared = tuple(n if b.chance(b.static) else -1 for n in extents)
    tensor = b.array(value.element, extents, declared=declared, **fields).name
    place = listed(i or 0 for i in indices)
    for each in _repeats(b, value):
        b.emit(f"{tensor}.partition_full_mut({shape_of(value.shape)}).store({each}, {place});")
    if "ulps" not in fields and b.chance(0.3):
        b.let(
            value.element,
            value.shape,
            f"{tensor}.load_tile({shape_of(value.shape)}, {place})",
            value,
        )


def _own_places(b, shape, room):
    """Distinct elements among the `room` that belong to this block."""
    size = math.prod(shape)
    places = b.iota(shape)
    if len(shape) == 2 and b.chance(0.4):
        places = b.let(el.I32, shape, f"{b.iota(shape[::-1])}.transpose()")
    twist = b.pick("{}", "{}", f"{{}} ^ {b.rng.randrange(room)}", f"({{}} * 5 + 3) % {room}")
    twist = twist if size <= room else "{}"
    return b.let(el.I32, shape, f"({twist.format(places)}) + {b.block} * {room}")


def _store_pointers(b, array, places, value, mask=None):
    ordering = b.pick(*["Weak, None"] * 8, "Release, Some(scope::Device)")
    b.emit(
        f"store_ptr_tko({pointers_into(b, array, places)}, {value}, ordering::{ordering}, "
        f"{f'Some({mask})' if mask else 'None'}, None, Latency::<0>);"
    )


def _scatter(b, value, fields):
    value = value if value.shape else b.reshape(value, (1,))
    length = b.extent(value.size, b.blocks)
    array = b.array(value.element, [length], pointer=True, **fields)
    places = _own_places(b, value.shape, value.size)
    _store_pointers(b, array, places, value, mask_within(b, places, length))


def approximation(b):
    """Its result goes straight out, since nothing exact can be made of it."""
    x, form = tile(b, FLOATS), b.pick(*_FUNCTIONS)
    if x.size <= 512:
        operands = [b.with_signed_zeros(value) for value in (x, tile(b, [x.element], x.shape))]
        known = len(b.values)
        output(b, b.let(x.element, x.shape, form.format(*operands)), ulps=TOLERANCE_IN_ULPS)
        del b.values[known:]


def atomic(b, array, places, value, mode, mask, expected=None):
    pointers = pointers_into(b, array, places)
    how = f"ordering::{b.pick('Relaxed', 'Relaxed', 'AcqRel')}, scope::Device"
    rest = f"{how}, {f'Some({mask})' if mask else 'None'}, None"
    call = f"atomic_rmw_tko({pointers}, {value}, atomic::{mode}, {rest})"
    if expected:
        call = f"atomic_cas_tko({pointers}, {expected}, {value}, {rest})"
    pair = b.fresh("p")
    b.emit(f"let {pair}: ({type_of(value.element, value.shape)}, Token) = {call};")
    return f"{pair}.0"


def _commutative_mode(b, element):
    if element.is_float:
        return ("AddF", "MaxF", "AddF", "MinF")[len(b.lines) % 4]
    return b.pick("Add", "Add", "Add", "And", "Or", "Xor", "Max", "Min", "Umax", "Umin")


def histogram(b):
    """Every block updates the same few elements, in any order."""
    value, bins = tile(b, (el.I32, el.I32, el.U32, el.I64, el.F32, el.F64)), b.rng.randint(1, 70)
    if value.element.is_float:
        value = b.small(value, value.element, 2)
    fields = {"pointer": True, "written": True, "small": True, "signed_zeros": False}
    array, places = b.array(value.element, [bins], **fields), offsets(b, value.shape)
    atomic(
        b, array, places, value, _commutative_mode(b, value.element), mask_within(b, places, bins)
    )


def scratch(b):
    """A pointer to the kernel's scratch memory, and how many elements each block has of it."""
    if b.scratch is None:
        element = b.pick(el.I32, el.I32, el.U64, el.F16, el.F64, *NUMBERS[::3])
        size = min(b.budget, 1 << b.rng.randint(0, 10))
        b.scratch = b.array(element, [size * b.blocks], pointer=True, written=True)
    return b.alias(b.scratch), b.scratch.shape[0] // b.blocks


def use_scratch(b):
    """Reads, writes or updates memory that other statements reach in other layouts."""
    for _ in range(b.pick(1, 2, 2, 3)):
        array, room = scratch(b)
        element, shape = array.element, b.shape(max(room >> b.pick(0, 0, 1, 3), 1))
        places = _own_places(b, shape, room)
        mask = tile(b, [el.BOOL], shape) if b.chance(0.25) else None
        if b.chance(0.45):
            load_pointers(b, array, places, mask)
            continue
        value = b.with_signed_zeros(tile(b, [element], shape))
        # The GPU's atomic f32 sum flushes subnormals.
        has_atomics = element.bits >= 32 if element.is_integer else element is not el.F32
        if not has_atomics or b.chance(0.6):
            _store_pointers(b, array, places, value, mask)
            continue
        mode = "Xchg" if element.bits >= 32 and b.chance(0.3) else _commutative_mode(b, element)
        expected = tile(b, [element], shape) if element.is_integer and b.chance(0.2) else None
        b.let(element, shape, atomic(b, array, places, value, mode, mask, expected))


def _place_in_matrix(b, shape):
    """A view of the tensor of small integers in which each block has a square, and an index."""
    if b.matrix is None:
        extents = [b.extent(_SIDE, b.blocks), b.extent(_SIDE, 1)]
        b.matrix = b.array(el.F16, extents, written=True, small=True)
    rows, columns = (_SIDE // n for n in shape)
    place = f"[{b.block} * {rows} + {index(b)} % {rows}, {index(b)} % {columns}]"
    return b.alias(b.matrix).name, place


def _matrix_tile(b):
    return tuple(b.pick(*(n for n in (1, 8, 16, 32, 64) if n * n <= b.budget)) for _ in "rc")


def read_matrix(b, shape=None):
    shape = shape or _matrix_tile(b)
    tensor, place = _place_in_matrix(b, shape)
    return b.let(el.F16, shape, f"{tensor}.load_tile({shape_of(shape)}, {place})", bound=SMALL)


def write_matrix(b):
    shape = _matrix_tile(b)
    value = b.with_signed_zeros(b.small(tile(b, [el.F16], shape), el.F16, SMALL))
    tensor, place = _place_in_matrix(b, shape)
    view = (
        f"make_partition_view_mut({tensor}, {shape_of(shape)}, padding::None, "
        f"get_tensor_token({tensor}))"
    )
    b.emit(
        f"store_view_tko_mut(&mut {view}, {value}, {place}, ordering::Weak, scope::TileBlock, "
        "None, tma::Enabled);"
    )


def use_matrix(b):
    """Like `use_scratch`, through views."""
    for _ in range(b.pick(1, 2, 3)):
        b.pick(read_matrix, write_matrix)(b)


def report(b):
    if b.may_fail and b.chance(0.7):
        b.emit(f'cuda_tile_assert!({b.pick(condition, lambda b: tile(b, [el.BOOL]))(b)}, "no");')
        return
    value = tile(b, INTEGERS, b.shape(b.pick(1, 4, 64)))
    statement = f'cuda_tile_print!("{{}} {{}}\\n", {integer(b)}, {value});'
    # The lines of several blocks would mingle.
    b.emit(f"if {b.block} == {b.blocks - 1} {{ {statement} }}")


EFFECTS = {approximation: 1, histogram: 1, use_scratch: 2, use_matrix: 1, report: 0.5}
