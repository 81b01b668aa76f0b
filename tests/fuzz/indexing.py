"""Statements in which data decides where elements go: takes, sorts, gathers and updates."""

from fuzz.builder import INTEGERS, NUMBERS, ZERO, listed, shape_of, with_extent
from fuzz.effects import atomic
from fuzz.sources import index, integer, mask_within, offsets, tile
from tilery.dialect import elements as el

_LARGEST_SORTED = 512
_WEAK = "ordering::Weak, None, None, None"


def take(b):
    x = tile(b)
    axis = b.rng.randrange(len(x.shape))
    shape = with_extent(x.shape, axis, b.pick(1, 2, x.shape[axis], x.shape[axis]))
    places = b.let(el.I32, shape, f"{offsets(b, shape)} & {x.shape[axis] - 1}")
    b.moved(x, shape, f"take_along({x}, {places}, {axis})")


def insert(b):
    x = tile(b)
    shape = tuple(max(n >> b.pick(0, 0, 1, 2), 1) for n in x.shape)
    part = tile(b, [x.element], shape)
    slices = [f"{b.pick(index, integer)(b)} & {n // m - 1}" for n, m in zip(x.shape, shape)]
    place = listed(b.let(el.I32, (), f"scalar_to_tile({each})") for each in slices)
    b.moved(x, x.shape, f"insert({part}, {x}, {place})", part)


def rank(b):
    """Only of integers, since the bits of a NaN would decide its place."""
    x = tile(b, INTEGERS)
    if x.size > _LARGEST_SORTED or len(x.shape) > 3:
        return
    axis, kind = b.rng.randrange(len(x.shape)), b.pick("sort", "argmax", "argmin", "top_k")
    if kind == "sort":
        b.moved(x, x.shape, f"sort({x}, {axis})")
    elif kind == "top_k":
        count = min(x.shape[axis], b.pick(1, 2, 8))
        b.let(el.I32, with_extent(x.shape, axis, count), f"top_k({x}, {count}, {axis}).1")
    elif len(x.shape) > 1:
        b.let(el.I32, x.shape[:axis] + x.shape[axis + 1 :], f"{kind}({x}, {axis})")


def scan_pairs(b):
    """A linear recurrence: its combiner takes two tiles, and does not commute."""
    x = tile(b, (el.I32, el.U32, el.I64))
    y, axis, pair = tile(b, [x.element], x.shape), b.rng.randrange(len(x.shape)), b.fresh("p")
    how = f"reverse::{b.pick('Forward', 'Reverse')}, (1, 0), |p, q| (p.0 * q.0, p.1 * q.0 + q.1)"
    b.emit(f"let {pair} = scan(({x} | 1, {y}), {axis}, {how});")
    b.let(x.element, x.shape, f"{pair}.1")


def gather_elements(b):
    element, shape = b.pick(*NUMBERS), b.shape()
    extents = [b.rng.randint(1, 40) for _ in range(b.pick(1, 2))]
    tensor = b.array(element, extents).name
    places = [offsets(b, shape), b.pick(index(b), offsets(b, shape))][: len(extents)]
    where = format(places[0]) if len(places) == 1 else "({}, {})".format(*places)
    b.let(element, shape, f"{tensor}.gather({where})")


def load_from_a_slice(b):
    element, shape = b.pick(*NUMBERS), b.shape(rank=2)
    axis, start, skip = b.pick(0, 1), index(b), b.pick(1, 8, 16)
    length = b.extent(shape[axis], 2)
    extents = with_extent([b.extent(n, 1) for n in shape], axis, length + start.count * skip)
    part = f"{b.array(element, extents).name}.slice({axis}, {start} * {skip}, {length})"
    place = with_extent((ZERO, ZERO), axis, index(b))
    b.let(element, shape, f"{part}.load_tile({shape_of(shape)}, {listed(place)})")


def through_own_memory(b):
    """A tile goes to an `alloca`, and comes back in another order."""
    x = tile(b, NUMBERS)
    name, ones = b.fresh("p"), shape_of([1] * len(x.shape))
    b.emit(f"let {name} = alloca::<{x.element}>({x.size}, 16, allocation::Local);")
    spread = f"{name}.reshape({ones}).broadcast({shape_of(x.shape)})"
    places = b.iota(x.shape)
    others = b.let(el.I32, x.shape, f"{places} ^ {b.rng.randrange(x.size)}")
    # On one line, so that shrinking cannot leave a load of memory that nothing has written.
    store = f"store_ptr_tko({spread}.offset_tile({places}), {x}, {_WEAK}, Latency::<0>);"
    load = f"load_ptr_tko({spread}.offset_tile({others}), {_WEAK}, None, Latency::<0>).0"
    b.moved(x, x.shape, f"{{ {store} {load} }}")


def add_tiles(b):
    """Every block adds a tile to one of a few, in any order."""
    element = b.pick(el.F32, el.F32, el.F16, el.BF16, el.I32)
    x = b.small(tile(b, [element], b.shape(rank=2)), element, 1)
    place = [index(b), index(b)]
    extents = [b.extent(n, each.count) for n, each in zip(x.shape, place)]
    tensor = b.array(element, extents, written=True, small=True, signed_zeros=False).name
    view = f"&mut {tensor}.partition_full_mut({shape_of(x.shape)})"
    mode = f"atomic::{'AddF' if element.is_float else 'Add'}, ordering::Relaxed, scope::Device"
    # Deeper in, a block might add so often that a 16-bit sum would round.
    if b.depth <= 1:
        b.emit(f"atomic_red_view_tko({view}, {x}, {listed(place)}, {mode});")


def count_keys(b):
    """A histogram of loaded keys, of the size that is gathered in shared memory."""
    shape, bins = b.shape(b.budget), b.pick(7, 256, 1500)
    keys = b.array(el.I32, [b.budget * b.blocks], below=bins + b.pick(0, 9)).name
    row = b.let(el.I32, (b.budget,), f"{keys}.load_tile({shape_of([b.budget])}, [{b.block}])")
    places = b.let(el.I32, shape, f"{b.reshape(row, shape)} - {b.pick(0, 0, 3)}")
    element = b.pick(el.I32, el.U32, el.I64)
    counts = b.array(element, [bins], pointer=True, written=True)
    value, mode = tile(b, [element], shape), b.pick("Add", "Add", "Or", "Max")
    atomic(b, counts, places, value, mode, mask_within(b, places, bins))


INDEXING = {
    **{take: 1.5, insert: 1, rank: 1, scan_pairs: 0.7, gather_elements: 1},
    **{load_from_a_slice: 0.7, through_own_memory: 0.7, add_tiles: 1, count_keys: 1},
}
