"""The ways in which a matrix of small integers reaches a multiply."""

from fuzz.arrays import SMALL
from fuzz.builder import STORABLE, listed, shape_of
from fuzz.sources import index, load, load_pointers, raw_view
from tilery.dialect import elements as el

_ORDER = "new_token_unordered(), ordering::Weak, scope::TileBlock"


def _extents(b, shape, indices):
    return [b.extent(n, i.count) for n, i in zip(shape, indices)]


def _table(b, length, below):
    """A tensor of indices."""
    return b.array(el.I32, [length], below=max(below, 1)).name


def _looked_up(b, position):
    """An index that is itself loaded, as a page's number is."""
    entry = f"{_table(b, position.count, 3)}.load_tile({shape_of([1])}, [{position}])"
    return b.let(el.I32, None, f"tile_to_scalar({entry}.reshape({shape_of([])}))", count=3)


def _lines(b, length, position, extent):
    """Coordinates along one axis: a run, or ones that are loaded. Some may lie past the end."""
    if b.chance(0.5):
        run = b.let(el.I32, (length,), f"{b.iota((length,))} + {position} * {length}")
        return b.let(el.I32, (length,), f"{run} / 3 + {run} % 5") if b.chance(0.3) else run
    table = _table(b, length * position.count, extent + b.pick(0, 2))
    return b.let(el.I32, (length,), f"{table}.load_tile({shape_of([length])}, [{position}])")


def _plain(b, element, shape, indices):
    return load(b, element, shape, indices, small=True)


def _paged(b, element, shape, indices):
    row, column = indices
    if shape[0] == 1 or b.chance(0.5):
        return _plain(b, element, shape, [_looked_up(b, row), column])
    half = (shape[0] // 2, shape[1])
    top, bottom = (_plain(b, element, half, [_looked_up(b, row), column]) for _ in range(2))
    return b.moved(top, shape, f"cat({top}, {bottom}, 0)", bottom)


def _gathered(b, element, shape, indices):
    extents, axis = _extents(b, shape, indices), b.pick(0, 0, 0, 1)
    tensor, view = b.array(element, extents, small=True).name, b.fresh("w")
    lines = _lines(b, shape[axis], indices[axis], extents[axis])
    kind = f"GatherScatterView<{element}, {{{list(shape)}}}, {axis}>"
    made = f"make_gather_scatter_view({tensor}, {shape_of(shape)}, padding::Zero)"
    b.emit(f"let {view}: {kind} = {made};")
    text = f"load_gather_scatter_view_tko(&{view}, {lines}, {indices[1 - axis]}, {_ORDER}).0"
    return b.let(element, shape, text, bound=SMALL)


def _strided(b, element, shape, indices):
    tensor, view = b.array(element, _extents(b, shape, indices), small=True).name, b.fresh("w")
    steps = [b.pick(1, 8, shape[0]), b.pick(1, 16, *shape[1:] * 3)]
    if b.chance(0.4):
        indices = [b.let(el.I32, None, f"{indices[0]} * 3 - {index(b)}"), indices[1]]
    kind = f"StridedView<{element}, {{{list(shape)}}}, {{{steps}}}, {{[0, 1]}}>"
    made = f"make_strided_view({tensor}, {shape_of(shape)}, padding::Zero)"
    b.emit(f"let {view}: {kind} = {made};")
    text = f"load_strided_view_tko(&{view}, {listed(indices)}, {_ORDER}).0"
    return b.let(element, shape, text, bound=SMALL)


def _rows_in_memory(b, element, shape, indices):
    """An array that is passed as a pointer, the extents of the matrix in it, and its pitch."""
    rows, columns = _extents(b, shape, indices)
    pitch = columns + (-columns % 16 if b.regular or b.chance(0.6) else b.pick(0, 1, 4))
    fields = {"layout": "dense"} if b.regular else {}
    array = b.array(element, [(rows + 1) * pitch], pointer=True, small=True, **fields)
    return array, (rows, columns), pitch


def _raw(b, element, shape, indices):
    array, extents, pitch = _rows_in_memory(b, element, shape, indices)
    base = array.base
    if b.chance(0.4):
        base += f".offset({index(b)} % 2 * {b.parameter(el.I32, pitch)})"
    view = raw_view(b, element, base, extents, (pitch, 1))
    text = f"{view}.load_tile({shape_of(shape)}, {listed(indices)})"
    return b.let(element, shape, text, bound=SMALL)


def _pointers(b, element, shape, indices):
    array, extents, pitch = _rows_in_memory(b, element, shape, indices)
    run = b.let(el.I32, shape[1:], f"{b.iota(shape[1:])} + {indices[1]} * {shape[1]}")
    lines = _lines(b, shape[0], indices[0], extents[0]), run
    places, masks = [], []
    for axis, (along, stride) in enumerate(zip(lines, (pitch, 1))):
        upright = tuple(n if k == axis else 1 for k, n in enumerate(shape))
        limit = b.broadcast(b.parameter(el.I32, extents[axis]), along.shape)
        inside = b.let(el.BOOL, along.shape, f"lt_tile({along}, {limit})")
        given = b.parameter(el.I32, stride) if b.chance(0.2 if axis else 0.8) else stride
        offsets = b.let(el.I32, along.shape, f"{along} * {given}")
        places.append(b.broadcast(b.reshape(offsets, upright), shape))
        masks.append(b.broadcast(b.reshape(inside, upright), shape))
    mask = b.let(el.BOOL, shape, "{} & {}".format(*masks))
    return load_pointers(b, array, b.let(el.I32, shape, "{} + {}".format(*places)), mask)


_WAYS = {_plain: 10, _paged: 1.5, _gathered: 2, _strided: 1.5, _raw: 2, _pointers: 2}


def _from_bytes(b, shape, indices):
    rows, columns = shape
    data = b.reshape(load(b, el.U8, (rows, columns // 2), indices, False), (rows * columns // 2,))
    return b.reshape(b.let(el.I4, (rows * columns,), f"unpack({data})"), shape)


def _from_words(b, shape, indices):
    """Fields of words, which follow one another along either axis."""
    count, axis = b.pick(4, 8), b.pick(0, 1)
    packed = tuple(n // count if k == axis else n for k, n in enumerate(shape))
    apart, spread = ((*packed[: axis + 1], n, *packed[axis + 1 :]) for n in (1, count))
    words = b.broadcast(b.reshape(load(b, el.I32, packed, indices, False), apart), spread)
    shifted = f"({words} >> ({b.positions(spread, axis + 1)} * {32 // count}))"
    text = f"({shifted} & {b.pick(3, 7, 15, 15, 255)}) - {b.pick(0, 2, 8, 128)}"
    return b.reshape(b.let(el.I32, spread, text), shape)


def _dequantised(b, element, shape, indices):
    """Packed integers, widened, scaled by rows or by columns, and clamped to stay small."""
    known = len(b.values)
    weights = b.convert(b.pick(_from_bytes, _from_words)(b, shape, indices), element)
    line = b.pick((shape[0], 1), (1, shape[1]))
    scales = b.broadcast(load(b, element, line, indices, small=True), shape)
    low, high = (b.constant(element, shape, n) for n in (-SMALL, SMALL))
    text = f"min_tile(max_tile({weights} * {scales}, {low}), {high})"
    b.values[known:] = [b.let(element, shape, text, bound=SMALL, signed_zeros=False)]
    return b.values[-1]


def operand(b, element, shape, indices):
    """A loaded matrix, which may be transposed or converted on the way."""
    stored = element if element in STORABLE and b.chance(0.85) else b.pick(el.F32, el.I8)
    stored = element if element is el.U8 else stored
    flipped, leading = b.chance(0.3), len(shape) == 2 and b.chance(0.2)
    order = [*range(len(shape) - 2), *((-1, -2) if flipped else (-2, -1))]
    form = (1,) * leading + tuple(shape[k] for k in order)
    places = [index(b) for _ in range(leading)] + [indices[k] for k in order]
    way = b.weighted(_WAYS) if len(form) == 2 and not b.ordinary else _plain
    known = len(b.values)
    if element in (el.F16, el.BF16) and len(form) == 2 and min(form) >= 8 and b.chance(0.15):
        way, stored = _dequantised, element
    loaded = way(b, stored, form, places)
    b.values[known:] = [loaded]
    value = b.reshape(loaded, form[leading:])
    if flipped:
        text = "{}.transpose()" if len(shape) == 2 else "permute({}, const_array![0, 2, 1])"
        value = b.moved(value, shape, text.format(value))
    return b.convert(value, element)
