"""Matrix products: alone, in a loop over K, and chained in a loop as attention's are."""

import math

from fuzz.arrays import SMALL
from fuzz.builder import ZERO, shape_of
from fuzz.effects import output, read_matrix, write_matrix
from fuzz.loops import counted_loop
from fuzz.operands import operand
from fuzz.promises import bounded
from fuzz.sources import condition, index, load, pointers_into, tile
from tilery.dialect import elements as el

_TYPES = (
    *[(el.F16, el.F32), (el.BF16, el.F32)] * 4,
    *((el.F16, el.F16), (el.TF32, el.F32), (el.F32, el.F32), (el.F64, el.F64)),
    *((el.F8E4M3FN, el.F32), (el.F8E5M2, el.F32), (el.F8E4M3FN, el.F16)),
    *((el.I8, el.I32), (el.U8, el.I32)),
)


_MOST_TRIPS = 5


def _sizes(b, element):
    """M, N and K. Types that may be multiplied an element at a time get smaller ones."""
    if element in (el.F32, el.F64) or b.chance(0.25):
        return [b.pick(1, 2, 4, 8, 16, 16, 32) for _ in "mnk"]
    rows = b.pick(16, 32, 64, 64, 64, 128, 128, 256 if b.chance(0.3) else 64)
    columns = b.pick(8, 16, 32, 32, 64, 64, 128, 256 if rows <= 128 and b.chance(0.3) else 16)
    return rows, columns, b.pick(16, 32, 32, 64, 64, 128 if rows + columns <= 192 else 16)


def _multiply(left, right, accumulator):
    if len(left.shape) == 2 or left.element.is_float:
        return f"{'mma' if len(left.shape) == 2 else 'mmaf'}({left}, {right}, {accumulator})"
    sign = f"signedness::{left.element.kind.title()}"
    return f"mmai({left}, {right}, {accumulator}, {sign}, {sign})"


def _start(b, element, shape):
    if b.chance(0.7):
        return b.constant(element, shape, 0)
    return b.small(tile(b, [element], shape), element, 8)


def variable(b, start):
    """A variable that other statements may read, but must not assign."""
    value = b.let(start.element, start.shape, f"{start}", mutable=True, signed_zeros=False)
    value.mutable = False
    return value


def _interlude(b, probability):
    """Whatever else a loop of products might do."""
    if b.chance(probability):
        b.statements(b.pick(1, 1, 2), outputs=True)


def _finish(b, variable, bound):
    b.values.remove(variable)
    result = b.let(variable.element, variable.shape, f"{variable}", variable, bound=bound)
    if result.size > b.budget:
        if b.chance(0.3):
            bias = tile(b, [result.element], result.shape)
            result = b.let(result.element, result.shape, f"max_tile({result}, {bias})", result)
        if b.chance(0.2):
            axis = b.pick(0, -1) % len(result.shape)
            shape = result.shape[:axis] + result.shape[axis + 1 :]
            b.moved(result, shape, f"reduce_max({result}, {axis})")
        output(b, b.convert(result, b.pick(result.element, result.element, el.F16, el.BF16)))


def _batch(b, m, n):
    return (b.pick(1, 2, 4),) if m * n <= 1024 and b.chance(0.15) else ()


def product(b):
    element, result = b.pick(*_TYPES)
    m, n, k = (min(size, 64) for size in _sizes(b, element))
    batch = _batch(b, m, n)
    left, right = (
        b.small(tile(b, [element], shape), element, 3)
        if b.chance(0.5)
        else operand(b, element, shape, [index(b) for _ in shape])
        for shape in ((*batch, m, k), (*batch, k, n))
    )
    start = _start(b, result, (*batch, m, n))
    total = b.let(result, start.shape, _multiply(left, right, start), signed_zeros=False)
    _finish(b, total, 9 * k + 8)


def _steps(b):
    return counted_loop(b, b.pick(0, 1, 2, 2, 3, 3, 4, _MOST_TRIPS, _MOST_TRIPS))


def _backward(b, step):
    return b.let(el.I32, None, f"{step.count - 1} - {step}", count=step.count)


def _block_index(b, axis):
    return b.ids[axis] if axis < len(b.ids) and b.chance(0.85) else ZERO


def flips(b, step):
    """A condition on the trip's number, of a kind that a loop may be split on."""
    moving = b.pick("{}", "{}", "{} * 2", "({} << 1)", "{} * 3 - 1", "4 - {}").format(step)
    return f"{moving} {b.pick('>=', '>=', '<', '==', '>')} {index(b)}"


def _scales(b, shape, step):
    """Small integers that are loaded on each trip: for each row, each column or all."""
    form = b.pick((shape[0], 1), (1, shape[1]), (1, 1))
    places = [step, ZERO] if b.chance(0.5) else [_block_index(b, 0), step]
    return b.broadcast(load(b, el.F32, form, places, small=True), shape)


def _accumulate(b, total, left, right, step):
    """The statement that adds a product to the total. It adds at most `SMALL` times that."""
    if b.chance(0.7):
        return f"{total} = {_multiply(left, right, total)};"
    part = _multiply(left, right, b.constant(total.element, total.shape, 0))
    if total.element is el.F32 and len(total.shape) == 2 and b.chance(0.7):
        part = f"{part} * {_scales(b, total.shape, step)}"
    return f"{total} = {total} + {part};"


def product_loop(b):
    element, result = b.pick(*_TYPES)
    m, n, k = _sizes(b, element)
    k = min(k, 64) if result is el.F16 else k
    batch = _batch(b, m, n)
    outer, row, column = [_block_index(b, 2) for _ in batch], _block_index(b, 0), _block_index(b, 1)
    count = b.pick(1, 1, 1, 1, 2, 2, 3) if m * n <= 4096 else 1
    totals = [variable(b, _start(b, result, (*batch, m, n))) for _ in range(count)]
    targets = totals + totals[:1] * (result is not el.F16 and count < 3 and b.chance(0.15))
    fixed = operand(b, element, (*batch, m, k), [*outer, row, ZERO]) if b.chance(0.15) else None
    with _steps(b) as step:
        _interlude(b, 0.12)
        along = b.pick(*[lambda b: step] * 8, index, lambda b: _backward(b, step))(b)
        along = bounded(b, along, along.count) if b.chance(0.08) else along
        left = fixed or operand(b, element, (*batch, m, k), [*outer, row, along])

        def add_to(total):
            right = operand(b, element, (*batch, k, n), [*outer, along, column])
            return _accumulate(b, total, left, right, step)

        for total in targets:
            if b.chance(0.85):
                b.emit(add_to(total))
                continue
            guard = b.pick(condition, lambda b: flips(b, step))(b)
            loaded_outside = b.chance(0.5) and add_to(total)
            with b.block_of(f"if {guard}"):
                b.emit(loaded_outside or add_to(total))
            if b.chance(0.3):
                b.lines.pop()
                with b.block_of("} else"):
                    b.emit(add_to(total))
        _interlude(b, 0.12)
    bound = SMALL**2 * k * _MOST_TRIPS + 8
    for total in totals:
        _finish(b, total, bound if result is el.F16 else 2 * SMALL * bound)


def _matrix(b, element, shape, place):
    """A plain load, which may lie transposed."""
    if b.chance(0.7):
        return load(b, element, shape, place, small=True)
    turned = load(b, element, shape[::-1], place[::-1], small=True)
    return b.moved(turned, shape, f"{turned}.transpose()")


def tiled_product(b):
    """All that the kernel does, so that its blocks can be joined and its sum shared.

    Returns its columns.
    """
    b.regular, b.ordinary = b.chance(0.8), b.chance(0.7)
    element, result = b.pick(*_TYPES)
    m, n, k = (256, 256, 32) if element.bits == 16 and b.chance(0.05) else _sizes(b, element)
    is_added_after = b.chance(0.25)
    if is_added_after and element.bits == 16 and b.chance(0.7):
        m, n, k = 128, 256, 32  # Too wide to fit beside the sum, so it is made in parts.
    k = min(k, 64) if result is el.F16 else k
    row, column = b.ids[:: b.pick(1, -1)]
    total = variable(b, b.constant(result, (m, n), b.pick(0, 0, 1)))
    with _steps(b) as step:
        left, right = (
            _matrix(b, element, (m, k), [row, step]),
            _matrix(b, element, (k, n), [step, column]),
        )
        if is_added_after:
            b.emit(f"{total} += {_multiply(left, right, b.constant(result, (m, n), 0))};")
        else:
            b.emit(f"{total} = {_multiply(left, right, total)};")
    for _ in range(b.pick(0, 0, 1, 2)):
        shape, place = b.pick(
            ((m, n), [row, column]), ((1, n), [ZERO, column]), ((m, 1), [row, ZERO])
        )
        b.emit(f"{total} = {total} + {b.broadcast(_matrix(b, result, shape, place), (m, n))};")
    if b.chance(0.3):
        _finish(b, total, SMALL**2 * k * _MOST_TRIPS + 8)
        return n
    extents = [b.extent(m, row.count), b.extent(n, column.count)]
    declared = tuple(each if b.chance(b.static) else -1 for each in extents)
    tensor = b.array(result, extents, declared=declared, written=True, signed_zeros=False).name
    b.emit(f"{tensor}.partition_full_mut({shape_of((m, n))}).store({total}, [{row}, {column}]);")
    del b.values[b.values.index(total) - 1 :]
    return n


def running_sum(b):
    """Row sums of products, which cancel exactly, added to numbers that round."""
    m, n, k, f32 = b.pick(16, 64, 128), b.pick(16, 64), b.pick(16, 64), el.F32
    start = b.broadcast(b.parameter(f32, b.pick(1e-5, 0.1, 1)), (m,))
    total, decay = variable(b, start), b.parameter(f32, b.pick(1, 2, 0.3, math.inf))
    with _steps(b) as step:
        left = operand(b, el.F16, (m, k), [_block_index(b, 0), step])
        right = operand(b, el.F16, (k, n), [step, ZERO])
        sums = f"reduce_sum({_multiply(left, right, b.constant(f32, (m, n), 0))}, 1)"
        added = b.let(f32, (m,), sums, signed_zeros=False)
        b.emit(f"{total} = {b.pick(f'{total} * {decay}', total)} + {added};")
    _finish(b, total, None)


def running_product(b):
    """Stores the sum so far on every trip, to one tile of a mapped partition."""
    (m, n), k, row = b.pick((64, 64), (64, 64), (128, 32), (16, 16)), b.pick(16, 64), b.ids[0]
    b.regular = b.ordinary = b.chance(0.7)
    fields = {
        "layout": "dense",
        "mapping": ((1, 1), b.blocks),
        "written": True,
        "signed_zeros": False,
    }
    tensor = b.array(el.F32, [m * b.blocks, n], tile=(m, n), **fields).name
    total, place = variable(b, b.constant(el.F32, (m, n), 0)), b.fresh("i")
    by_hand = f"let {place} = {tensor}.index({row}, num_programs(0), 1);" * b.chance(0.6)
    b.emit(by_hand)
    with b.block_of("if true" if by_hand else f"for {place} in {tensor}.iter_indices()"):
        with _steps(b) as step:
            left = operand(b, el.F16, (m, k), [row, step])
            b.emit(_accumulate(b, total, left, operand(b, el.F16, (k, n), [step, ZERO]), step))
            b.emit(f"{tensor}.store({total}, {place});")
        if b.chance(0.2):
            b.emit(f"{tensor}.store({total} + 1.0, {place});")


def chained_loop(b):
    """Attention's loop, kept exact: its weights are clamped, and it decays by a sign or a half."""
    element, f32 = b.pick(el.F16, el.BF16, el.BF16, el.F8E4M3FN), el.F32
    m, n, d = b.pick(16, 64, 64, 128, 128), b.pick(16, 32, 64), b.pick(16, 32, 64, 128, 128)
    row = _block_index(b, 0)
    query = operand(b, element, (m, d), [row, ZERO])
    top, total = (variable(b, b.constant(f32, (m,), start)) for start in (-100, 0))
    accumulator = variable(b, b.constant(f32, (m, d), 0))

    def across(column, width):
        return b.broadcast(b.reshape(column, (m, 1)), (m, width))

    with _steps(b) as step:
        _interlude(b, 0.08)
        keys = operand(b, element, (d, n), [ZERO, step])
        zero = b.constant(f32, (m, n), 0)
        scores = variable(b, b.let(f32, (m, n), f"mma({query}, {keys}, {zero})"))
        if b.chance(0.6):
            with b.block_of(f"if {flips(b, step)}"):
                rows, columns = b.positions((m, n), 0), b.positions((m, n), 1)
                seen = f"le_tile({columns} + {step} * {n}, {rows} + {row} * {m})"
                b.emit(f"{scores} = select({seen}, {scores}, {b.constant(f32, (m, n), -50)});")
        peak = b.let(f32, (m,), f"reduce_max({scores}, 1)")
        new_top = b.let(f32, (m,), f"max_tile({top}, {peak})")
        floor = b.constant(f32, (m, n), -7)
        weights = b.let(f32, (m, n), f"max_tile({scores} - {across(new_top, n)}, {floor})")
        signs = ", ".join(format(b.constant(f32, (m,), sign)) for sign in (1, -1))
        decay = b.let(f32, (m,), f"select(eq_tile({top}, {new_top}), {signs})")
        if element.bits == 16 and b.chance(0.6):
            fall = f"max_tile({top} - {new_top}, {b.constant(f32, (m,), -1)})"
            decay = b.let(f32, (m,), f"exp2({fall}, ftz::Enabled)")
        added = b.let(f32, (m,), f"reduce_sum({weights}, 1)")
        b.emit(f"{total} = {total} * {decay} + {added};")
        b.emit(f"{top} = {new_top};")
        narrow, values = b.convert(weights, element), operand(b, element, (n, d), [step, ZERO])
        b.emit(f"{accumulator} = mma({narrow}, {values}, {accumulator} * {across(decay, d)});")
        for value in b.values[b.values.index(zero) :]:
            value.signed_zeros = not value.element.is_float
        _interlude(b, 0.12)
    b.emit(f"{accumulator} = {accumulator} + {across(total, d)};")
    for value in (top, total):
        b.values.remove(value)
    _finish(b, accumulator, None)


def scaled_product(b):
    m, n, k = b.pick(8, 16, 64), b.pick(8, 16, 64), b.pick(32, 64, 128)
    run, narrow = b.pick(8, 16, 32, 32), b.chance(0.3)
    element = b.pick(el.F8E4M3FN, el.F8E5M2, el.F4E2M1FN)
    left, right = (operand(b, element, s, [index(b), index(b)]) for s in ((m, k), (k, n)))
    scales = []
    for shape in ((m, k // run), (k // run, n)):
        kind, one, two = (el.F8E4M3FN, 56, 64) if narrow else (el.F8E8M0FNU, 127, 128)
        codes = b.let(el.U8, shape, f"({tile(b, [el.U8], shape)} & 1) * {two - one} + {one}")
        scales.append(format(b.let(kind, shape, f"bitcast({codes})")))
        b.values.pop()
    start = _start(b, el.F32, (m, n))
    text = f"mmaf_scaled({left}, {right}, {start}, {', '.join(scales)})"
    _finish(b, b.let(el.F32, (m, n), text, signed_zeros=False), 16 * k + 8)


def walking_pointers(b):
    """The operands are tiles of pointers that each trip moves on, as Triton's are."""
    m, n, k = b.pick(16, 64, 128), b.pick(16, 64), b.pick(16, 32, 64)
    total, walks = variable(b, b.constant(el.F32, (m, n), 0)), []
    for shape, pitch, stride in (((m, k), k * _MOST_TRIPS, k), ((k, n), n, k * n)):
        array = b.array(el.F16, [math.prod(shape) * _MOST_TRIPS], pointer=True, small=True)
        pitch, stride = (b.parameter(el.I32, x) if b.chance(0.5) else x for x in (pitch, stride))
        places = f"{b.positions(shape, 0)} * {pitch} + {b.positions(shape, 1)}"
        name = b.fresh("p")
        b.emit(f"let mut {name} = {pointers_into(b, array, b.let(el.I32, shape, places))};")
        walks.append((name, shape, stride))
    with _steps(b):
        rest = "ordering::Weak, None, None, None, None, Latency::<0>"
        left, right = (
            b.let(el.F16, shape, f"load_ptr_tko({name}, {rest}).0") for name, shape, _ in walks
        )
        b.emit(f"{total} = {_multiply(left, right, total)};")
        for name, _, stride in walks:
            advance = f"{name} = {name}.offset({stride});"
            b.emit(f"if {condition(b)} {{ {advance} }}" if b.chance(0.1) else advance)
        _interlude(b, 0.1)
    _finish(b, total, SMALL**2 * k * _MOST_TRIPS)


def scaled_loop(b):
    """fp8 with `f32` scales for each trip."""
    m, n, k = b.pick(16, 64, 128), b.pick(16, 64, 128), b.pick(32, 128)
    total, row = variable(b, b.constant(el.F32, (m, n), 0)), _block_index(b, 0)
    with _steps(b) as step:
        left = operand(b, el.F8E4M3FN, (m, k), [row, step])
        right = operand(b, el.F8E4M3FN, (k, n), [step, ZERO])
        by_row = load(b, el.F32, (m, 1), [row, step], small=True)
        by_column = load(b, el.F32, (1, b.pick(1, n)), [step, ZERO], small=True)
        scales = f"{by_row}, {b.broadcast(by_column, (1, n))}"
        b.emit(f"{total} = mmaf_scaled({left}, {right}, {total}, {scales});")
    _finish(b, total, SMALL**4 * k * _MOST_TRIPS)


def product_in_place(b):
    """A loop of products whose operands the kernel itself writes."""
    size = b.pick(16, 32, 64)
    total = variable(b, b.constant(el.F32, (size, size), 0))
    if b.chance(0.5):
        write_matrix(b)
    with _steps(b):
        left, right = read_matrix(b, (size, size)), read_matrix(b, (size, size))
        b.emit(f"{total} = mma({left}, {right}, {total});")
        if b.chance(0.6):
            write_matrix(b)
    if b.chance(0.5):
        write_matrix(b)
    _finish(b, total, SMALL**2 * size * _MOST_TRIPS)


PRODUCTS = {
    product: 5,
    product_loop: 16,
    running_sum: 1.5,
    scaled_loop: 1,
    walking_pointers: 2,
    chained_loop: 5,
    scaled_product: 1,
    product_in_place: 2,
}
