"""Where a random kernel's values come from: scalars, loads, gathers and earlier values."""

import math

from fuzz.arrays import SMALL
from fuzz.builder import (
    INTEGERS,
    NUMBERS,
    STORABLE,
    ZERO,
    Value,
    listed,
    literal,
    shape_of,
    type_of,
)
from tilery.dialect import elements as el


def index(b):
    """A scalar from 0 to a small, known count."""
    if b.chance(0.6):
        return b.existing(lambda value: value.count is not None and value.count <= 12)
    count = b.rng.randint(1, 4)
    number = b.rng.randrange(count)
    if b.chance(0.5):
        return Value(str(number), el.I32, None, count=number + 1)
    if b.chance(0.5):
        return b.parameter(el.I32, number, count=count)
    return b.let(el.I32, None, f"({integer(b)} & 255) % {count}", count=count)


def integer(b):
    """Any scalar `i32`."""
    first = b.existing(lambda value: value.shape is None and value.element is el.I32)
    tensors = [a for a in b.arguments if hasattr(a, "shape") and not (a.pointer or a.mapping)]
    if b.chance(0.5):
        return first
    if b.chance(0.2):
        return b.parameter(el.I32, b.number(el.I32))
    if tensors and b.chance(0.2):
        tensor = b.pick(*tensors)
        return b.let(el.I32, None, f"{tensor.name}.shape()[{b.rng.randrange(len(tensor.shape))}]")
    if b.chance(0.1):
        return b.let(el.I32, None, f"get_num_tile_blocks().{b.rng.randrange(3)}")
    second = integer(b) if b.chance(0.4) else b.number(el.I32) or 1
    if b.chance(0.25):
        return b.let(el.I32, None, f"{b.pick('min', 'max', 'ceil_div')}({first}, {second})")
    operator = b.pick("+", "+", "-", "*", "*", "/", "%", "&", "^", ">>", "<<")
    return b.let(el.I32, None, f"{first} {operator} {second}")


def condition(b):
    """An expression of type `bool`."""
    if b.chance(0.15):
        return f"({condition(b)}) {b.pick('&&', '||')} ({condition(b)})"
    left = index(b) if b.chance(0.7) else integer(b)
    right = b.pick(0, 1, 2) if b.chance(0.6) else index(b)
    return f"{left} {b.pick('<', '>=', '==', '!=', '>', '<=')} {right}"


def tile(b, elements=STORABLE, shape=None):
    """A tile of one of these element types: an earlier one, adapted if need be, or a new one."""

    def has_shape(value):
        return bool(value.shape) and (value.shape == shape if shape else value.size <= b.budget)

    def adapts(value):
        if not (shape and value.shape):
            return False
        stretches = all(n in (1, m) for n, m in zip(value.shape, shape))
        return value.size == math.prod(shape) or (len(value.shape) == len(shape) and stretches)

    for probability, accepts in (
        (0.6 if shape else 0.9, lambda value: has_shape(value) and value.element in elements),
        (0.5, has_shape),
        (0.4, adapts),
    ):
        if b.chance(probability) and (value := b.existing(accepts)):
            if shape:
                value = (b.reshape if value.size == math.prod(shape) else b.broadcast)(value, shape)
            return value if value.element in elements else b.convert(value, b.pick(*elements))
    element, shape = b.pick(*elements), shape or b.shape()
    if element not in STORABLE:
        return b.convert(load(b, el.F32, shape), element)
    return b.pick(load, load, load, load, load, gather, splat, line, ramp)(b, element, shape)


def splat(b, element, shape):
    if b.chance(0.5) or element not in (*NUMBERS, el.BOOL):
        return b.constant(element, shape, b.number(element))
    if element is not el.BOOL and b.chance(0.5):
        return b.broadcast(b.let(element, None, f"{integer(b)} as {element}"), shape)
    return b.broadcast(b.parameter(element, b.number(element)), shape)


def line(b, element, shape):
    """A load that is broadcast along some axes."""
    return b.broadcast(load(b, element, tuple(b.pick(1, n) for n in shape)), shape)


def ramp(b, element, shape):
    if element in INTEGERS and math.prod(shape) <= element.limits[1] and b.chance(0.5):
        return b.iota(shape, element)
    return b.convert(offsets(b, shape), element)


def load(b, element, shape, indices=None, small=None):
    """Loads from a new tensor, which has a tile for each value that the indices take."""
    small = b.chance(0.4) if small is None else small
    in_range = indices is not None
    indices = indices or [index(b) if axis < 3 else ZERO for axis in range(len(shape))]
    checked = b.chance(0.6)
    short = (b.may_fail or not checked) and b.chance(0.03 if in_range else 0.15)
    counts = [max(i.count - (short and b.chance(0.5)), 0) for i in indices]
    if not checked and not in_range and b.chance(0.1):
        indices[b.rng.randrange(len(shape))] = integer(b)
    extents = [b.extent(n, count) for n, count in zip(shape, counts)]
    order = list(range(len(shape)))
    if checked and b.chance(0.15):
        b.rng.shuffle(order)
    extents = [extents[order.index(axis)] for axis in range(len(shape))]
    declared = tuple(n if n and b.chance(b.static) else -1 for n in extents)
    tensor = b.array(element, extents, small=small, declared=declared).name
    if not checked:
        text = f"{tensor}.load_tile({shape_of(shape)}, {listed(indices)})"
    else:
        view = f"{tensor}.partition({shape_of(shape)})"
        if order != sorted(order):
            view = f"{tensor}.partition_permuted({shape_of(shape)}, const_array!{order})"
        elif element in NUMBERS and element.is_float and not small and b.chance(0.3):
            padding = b.pick("NegZero", "Nan", "PosInf", "NegInf")
            view = (
                f"make_partition_view({tensor}, {shape_of(shape)}, padding::{padding}, "
                f"dim_map::Identity, get_tensor_token({tensor}))"
            )
        text = f"{view}.load({listed(indices)})"
    return b.let(element, shape, text, bound=SMALL if small else None)


def offsets(b, shape):
    """An `i32` tile, mostly near the range from 0 to a few times its size."""
    size = math.prod(shape)
    if b.chance(0.2) and (data := b.existing(lambda value: value.shape == shape)):
        return b.convert(data, el.I32)
    result = b.iota(shape)
    if len(shape) > 1 and b.chance(0.5):
        rows, columns = b.positions(shape, 0), b.positions(shape, len(shape) - 1)
        pitch = shape[-1] + b.pick(0, 0, 1, 4, 16)
        pitch = b.parameter(el.I32, pitch) if b.chance(0.5) else pitch
        result = b.let(el.I32, shape, f"{rows} * {pitch} + {columns}")
    for _ in range(b.pick(0, 1, 1, 2)):
        step = b.pick(1, 2, 3, 4, 8)
        forms = (
            *(f"{{}} {operator} {step}" for operator in "+-*/^"),
            f"{{}} % {b.pick(6, 16, 24, size)}",
            f"{size - 1} - {{}}",
            "{} + {scalar}",
            *[f"{{}} + {{index}} * {size}"] * 5,
        )
        form = b.pick(*forms)
        scalars = {"scalar": integer, "index": index}
        needed = {name: make(b) for name, make in scalars.items() if name in form}
        result = b.let(el.I32, shape, form.format(result, **needed))
    return result


def pointers_into(b, array, places, base=None):
    """An expression for the pointers to these elements of the array."""
    base = f"{base or array.base}.reshape({shape_of([1] * len(places.shape))})"
    return f"{base}.broadcast({shape_of(places.shape)}).offset_tile({places})"


def mask_within(b, places, length):
    limit = b.parameter(el.I32, length) if b.chance(0.7) else Value(str(length), el.I32, None)
    zero, limit = b.constant(el.I32, places.shape, 0), b.let(el.I32, None, f"{limit}")
    end = b.broadcast(limit, places.shape)
    return b.let(el.BOOL, places.shape, f"ge_tile({places}, {zero}) & lt_tile({places}, {end})")


def load_pointers(b, array, places, mask=None, base=None):
    element, shape = array.element, places.shape
    fill = f"Some({literal(element, b.pick(0, 1, 2))})" if mask and b.chance(0.6) else "None"
    ordering = b.pick(*["Weak, None"] * 8, "Relaxed, Some(scope::Device)")
    text = (
        f"load_ptr_tko({pointers_into(b, array, places, base)}, ordering::{ordering}, "
        f"{f'Some({mask})' if mask else 'None'}, {fill}, None, Latency::<0>)"
    )
    pair = b.fresh("p")
    b.emit(f"let {pair}: ({type_of(element, shape)}, Token) = {text};")
    return b.let(element, shape, f"{pair}.0", bound=SMALL if array.small else None)


def raw_view(b, element, base, extents, strides):
    """The name of a new view of raw memory. Some of its numbers come as arguments."""

    def spelled(kind, numbers):
        static = [n if b.chance(0.9 if n == 1 else 0.3) else -1 for n in numbers]
        given = (b.parameter(el.I32, n) for n, known in zip(numbers, static) if known < 0)
        return static, f"{kind}::<{{{static}}}> {{ dims: &{listed(given)} }}"

    (declared, shape), (_, steps) = spelled("Shape", extents), spelled("Array", strides)
    name, made = b.fresh("w"), f"make_tensor_view({base}, {shape}, {steps}, new_token_unordered())"
    b.emit(f"let {name}: Tensor<{element}, {{{declared}}}> = {made};")
    return name


def gather(b, element, shape):
    places, length = offsets(b, shape), b.extent(math.prod(shape), b.rng.randint(1, 4))
    array = b.array(element, [length], pointer=True, small=b.chance(0.4))
    return load_pointers(b, array, places, mask_within(b, places, length))
