"""Whole kernels of the kinds that the fastest schedules need, with little else in them."""

from fuzz.arrays import SMALL
from fuzz.builder import NUMBERS, ZERO, listed, shape_of
from fuzz.effects import output
from fuzz.loops import counted_loop
from fuzz.products import flips, variable
from fuzz.sources import index, load
from tilery.dialect import elements as el


def _across(b, column, width):
    return b.broadcast(b.reshape(column, (*column.shape, 1)), (*column.shape, width))


class _Heads:
    """Matrices whose rows may be narrower than their tiles, with one for each head."""

    def __init__(self, b, element):
        self.b, self.element, self.tile = b, element, b.pick(32, 64, 64, 128)
        self.width = b.pick(self.tile, self.tile, self.tile - 16, self.tile - 8)
        self.row, self.head = (*b.ids, ZERO)[:2]

    def _tensor(self, element, rows, position, **fields):
        extents = (self.head.count, self.b.extent(rows, position.count), self.width)
        declared = (-1, -1, self.b.pick(self.width, self.width, -1))
        tensor = self.b.array(element, extents, declared=declared, **fields).name
        return tensor, shape_of((1, rows, self.tile)), listed([self.head, position, 0])

    def load(self, rows, position):
        tensor, shape, place = self._tensor(self.element, rows, position, small=True)
        text = f"{tensor}.load_tile({shape}, {place}).reshape({shape_of((rows, self.tile))})"
        return self.b.let(self.element, (rows, self.tile), text, bound=SMALL)

    def store(self, value):
        fields = {"written": True, "signed_zeros": False}
        if len(self.b.grid) > 2 or self.b.chance(0.3):
            return output(self.b, value)
        tensor, shape, place = self._tensor(el.F32, value.shape[0], self.row, **fields)
        self.b.emit(
            f"{tensor}.partition_full_mut({shape}).store({value}.reshape({shape}), {place});"
        )


def _scores(b, left, right, step, row):
    """`left @ right.T`, masked on some trips, and clamped to lie from 0 to 3."""
    shape = left.shape[0], right.shape[0]
    text = f"mma({left}, {right}.transpose(), {b.constant(el.F32, shape, 0)})"
    scores = variable(b, b.let(el.F32, shape, text))
    if b.chance(0.6):
        with b.block_of(f"if {flips(b, step)}"):
            rows, columns = b.positions(shape, 0), b.positions(shape, 1)
            seen = f"le_tile({columns} + {step} * {shape[1]}, {rows} + {row} * {shape[0]})"
            b.emit(f"{scores} = select({seen}, {scores}, {b.constant(el.F32, shape, 0)});")
    text = f"min_tile(absf({scores}), {b.constant(el.F32, shape, 3)})"
    return b.let(el.F32, shape, text)


def attention(b):
    """One product feeds one or two more, as in attention and its gradient."""
    heads, m, n = _Heads(b, b.pick(el.F16, el.BF16)), b.pick(64, 128), b.pick(32, 64)
    if heads.tile <= 64 and b.chance(0.4):  # The arithmetic then outlasts the multiplies.
        m, n = 128, 2 * heads.tile
    query, first = heads.load(m, heads.row), len(b.values)
    sums = [variable(b, b.constant(el.F32, (m, heads.tile), 0)) for _ in range(b.pick(1, 1, 2))]
    total = variable(b, b.constant(el.F32, (m,), b.pick(0, 1)))
    with counted_loop(b, b.pick(0, 1, 2, 3, 4, 5), b.pick(None, heads.row)) as step:
        weights = _scores(b, query, heads.load(n, step), step, heads.row)
        if b.chance(0.6):
            from_total = b.pick("", "", f" + {total} * 0.0")
            top = b.let(el.F32, (m,), f"reduce_max({weights}, 1){from_total}")
            weights = b.let(el.F32, (m, n), f"{_across(b, top, n)} - {weights}")
        b.emit(f"{total} = {total}{b.pick('', ' * 0.5')} + reduce_sum({weights}, 1);")
        narrow = b.convert(weights, heads.element)
        for each in sums:
            peak = b.let(el.F32, (m,), f"reduce_max({weights}, 1) - 2.0")
            rescaled = f"{each} * {_across(b, peak, heads.tile)}" if b.chance(0.6) else each
            b.emit(f"{each} = mma({narrow}, {heads.load(n, step)}, {rescaled});")
    for each in sums:
        text = f"{each} + {_across(b, total, heads.tile)}"
        heads.store(b.let(el.F32, each.shape, text, signed_zeros=False))
    del b.values[first:]


def summed_products(b):
    """Every block adds its products to the same tiles, on each trip or after the last."""
    heads, m, first = _Heads(b, b.pick(el.F16, el.BF16)), b.pick(64, 128), len(b.values)
    shape, on_each_trip = (m, b.pick(32, 64, 128)), b.chance(0.5)

    def add(value, row):
        extents = b.extent(m, row.count), b.pick(shape[1], shape[1] - 8, shape[1] - 3)
        sums = b.array(el.F32, extents, written=True, small=True, signed_zeros=False).name
        view, how = b.fresh("w"), "atomic::AddF, ordering::Relaxed, scope::Device"
        b.emit(f"let mut {view} = {sums}.partition_full_mut({shape_of(shape)});")
        b.emit(f"atomic_red_view_tko(&mut {view}, {value}, {listed([row, 0])}, {how});")

    total = variable(b, b.constant(el.F32, shape, 0))
    with counted_loop(b, b.pick(0, 1, 2, 3, 5), b.pick(None, heads.row)) as step:
        left, right = heads.load(m, step), heads.load(shape[1], step)
        product = f"mma({left}, {right}.transpose(), {{}})".format
        afresh = f"{total} - {product(b.constant(el.F32, shape, 0))}"
        b.emit(f"{total} = {b.pick(product(total), afresh)};")
        if on_each_trip:
            add(total, step)
    add(total, b.pick(ZERO, heads.row))
    del b.values[first:]


def deep_product(b):
    """Its operands do not fit in shared memory whole."""
    element, (m, n, k) = b.pick(el.F16, el.BF16), b.pick((64, 64, 1024), (16, 32, 4096))
    left = load(b, element, (m, k), [b.ids[0], ZERO], small=True)
    right = load(b, element, (k, n), [ZERO, index(b)], small=True)
    text = f"mma({left}, {right}, {b.constant(el.F32, (m, n), 1)})"
    output(b, b.let(el.F32, (m, n), text, signed_zeros=False))


def long_row(b):
    """A row is reduced and then used again, which a cluster may share."""
    element, shape = b.pick(*NUMBERS), (b.pick(1, 1, 2), b.pick(512, 2048, 8192))
    x = load(b, element, shape, [b.block, ZERO], small=True)
    x = b.convert(x, el.F32) if element.is_float else x
    for _ in range(b.pick(1, 2)):
        name = b.pick("max", "min", "sum" if x.bound or not element.is_float else "max")
        reduced = b.let(x.element, shape[:1], f"reduce_{name}({x}, 1)", signed_zeros=False)
        if b.chance(0.3):
            output(b, reduced)
        x = b.let(x.element, shape, f"{x} - {_across(b, reduced, shape[1])}", signed_zeros=False)
    if b.chance(0.5):
        # A cluster holds what all rows load alike, and loops over them.
        offsets = b.convert(load(b, element, shape, [ZERO, ZERO], small=True), x.element)
        x = b.let(x.element, shape, f"{x} - {offsets}", signed_zeros=False)
    output(b, x)


KERNELS = {attention: 6, summed_products: 2, deep_product: 1, long_row: 3}
