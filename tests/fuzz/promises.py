"""`assume_*`. A promise is true wherever it runs, and is often false where it does not."""

import math

from fuzz.builder import NUMBERS, ZERO, shape_of
from fuzz.effects import output
from fuzz.loops import counted_loop
from fuzz.sources import index, integer, load, load_pointers, mask_within, raw_view, tile
from tilery.dialect import elements as el

_WILD = (30_000_001, -1, -4097, 2**31 - 1, 5)
"""None is from 0 to 3, and none is even."""
_COUNT = 4


def bounded(b, value, count):
    lower, upper = f"assume_bounds_lower::<_, 0>({value})", f"assume_bounds_upper::<_, {count - 1}>"
    forms = [f"assume_bounds::<_, 0, {count - 1}>({value})"] * 3
    text = b.pick(*forms, f"{upper}({lower})", f"{upper}({value})", lower)
    return b.let(el.I32, None, text, count=count)


def _gather_from(b, start, divisor, shape):
    """A run of elements from a start that is promised to be a multiple."""
    element, size = b.pick(*NUMBERS), math.prod(shape)
    array = b.array(element, [size + 64], pointer=True, layout="dense")
    if b.chance(0.5):
        start = b.let(el.I32, None, f"assume_div_by::<_, {divisor}>({start})")
        places = b.let(el.I32, shape, f"{b.iota(shape)} + {start}")
        mask = mask_within(b, places, size + 64) if b.chance(0.5) else None
        return load_pointers(b, array, places, mask)
    moved = f"pointer_to_tile({array.name}).offset({start})"
    base = f"assume_div_by::<_, {divisor * element.bytes}>({moved})"
    return load_pointers(b, array, b.iota(shape), base=base)


def true_promise(b):
    kind, known = b.pick("scalar", "multiple", "tile", "ignored"), index(b)
    if kind == "scalar":
        bounded(b, known, known.count)
    elif kind == "multiple":
        divisor = b.pick(2, 4, 16)
        start = b.let(el.I32, None, f"({known} & 3) * {b.parameter(el.I32, divisor)}")
        _gather_from(b, start, divisor, b.shape())
    elif kind == "tile":
        x = tile(b, (el.I32, el.I64, el.U32, el.I8))
        promised = f"assume_bounds::<_, 0, 24>(assume_div_by::<_, 8>({x} & 24))"
        b.let(x.element, x.shape, f"{promised} {b.pick('/ 8', '% 16', '>> 3', '% 32')}")
    else:
        x = b.broadcast(b.let(el.I32, None, f"{integer(b)} * 4"), (4,))
        form = b.pick("assume_same_elements_1d::<_, 2>", "assume_div_by_every_along::<_, 4, 2, 0>")
        b.let(el.I32, x.shape, f"{form}({x})")


def _guard(b, wild):
    """The head of a block, and its first line, past which no wild number gets."""
    is_tame = f"{wild} >= 0 && {wild} < {_COUNT}"
    trips = b.let(el.I32, None, f"if {is_tame} {{ {b.pick(1, 2)} }} else {{ 0 }}")
    name = b.fresh("k")
    return b.pick(
        (f"if {is_tame}", ""),
        (f"if {trips} > 0", ""),
        *[(f"for _ in 0..{trips}", "")] * 3,
        (f"for {name}_next in 0..2", f"if {name}_next >= {trips} {{ break; }}"),
        (f"for {name}_next in 0..2", f"if {name}_next >= {trips} {{ continue; }}"),
    )


def _load_at(b, element, shape, position):
    """From a tensor whose size the compiler knows, so that a promise lets it drop the mask."""
    extents = (shape[0] * _COUNT, *shape[1:])
    tensor = b.array(element, extents, declared=extents).name
    place = ", ".join([format(position), *["0"] * (len(shape) - 1)])
    return b.let(element, shape, f"{tensor}.load_tile({shape_of(shape)}, [{place}])")


def _product_from(b, wild):
    """A loop of multiplies over a raw view, whose alignment and length are promised."""
    shape, array = (32, 32), b.array(el.F16, [4096], pointer=True, small=True, layout="dense")
    base = f"assume_div_by::<_, 16>({array.base}.offset({wild} - 2))"
    view = raw_view(b, el.F16, base, (32, 96), (96, 1))
    total = b.let(el.F32, shape, f"{b.constant(el.F32, shape, 0)}", mutable=True)
    with counted_loop(b, 3) as step:
        part = f"{view}.load_tile({shape_of(shape)}, [0, {bounded(b, step, 3)}])"
        b.emit(f"{total} = mma({part}, {part}, {total});")
    b.values.remove(total)
    output(b, b.let(el.F32, shape, f"{total}", signed_zeros=False))


def guarded_promise(b):
    """A promise about a number that is wild in some blocks or in all, where they do not get."""
    number = b.parameter(el.I32, b.pick(*_WILD))
    chosen = b.pick("{}", "{}", f"if {b.block} % 2 == 0 {{{{ 2 }}}} else {{{{ {{}} }}}}")
    wild = b.let(el.I32, None, chosen.format(number))
    element, shape = b.pick(*NUMBERS), b.shape(rank=b.pick(1, 2))
    total = b.let(element, shape, f"{b.constant(element, shape, 1)}", mutable=True)
    head, opening = _guard(b, wild)
    with b.block_of(f"for _ in 0..{index(b)} + 1" if b.chance(0.6) else "if true"):
        with b.block_of(head):
            b.emit(opening)
            if b.chance(0.3):
                part = b.convert(_gather_from(b, wild, 2, shape), element)
            elif b.chance(0.7):
                part = _load_at(b, element, shape, bounded(b, wild, _COUNT))
            else:
                rest = [ZERO] * (len(shape) - 1)
                part = load(b, element, shape, [bounded(b, wild, _COUNT), *rest])
            b.emit(f"{total} = {total} + {part};")
            if b.chance(0.3):
                b.statements(1, outputs=True)
            elif b.chance(0.3):
                _product_from(b, wild)
        if b.chance(0.5):
            output(b, total)
    b.let(element, shape, f"{total}")
    # What was promised must not be believed out here.
    if b.chance(0.5):
        _load_at(b, element, shape, wild)
    else:
        b.broadcast(b.let(el.I32, None, f"min({wild}, 3) + {wild} / 4 + {wild} % 2"), (1,))


PROMISES = {true_promise: 1.5, guarded_promise: 1.5}
