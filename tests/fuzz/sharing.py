"""Memory that is reached in more than one way: `static`s, and raw views that overlap."""

from fuzz.builder import NUMBERS, shape_of
from fuzz.effects import atomic, scratch
from fuzz.loops import counted_loop
from fuzz.sources import index, mask_within, raw_view, tile
from tilery.dialect import elements as el

_RELAXED = "ordering::Relaxed, scope::Device"
_TICKETS = 64


def _static(b, element, number):
    name = b.fresh("G")
    b.items.append(f"static {name}: Global<{element}, {{[]}}> = Global::new({number});")
    return name


def tickets(b):
    """Blocks draw numbers in any order, and each is drawn once."""
    counter, one = _static(b, el.I32, b.pick(0, 3)), "scalar_to_tile(1i32)"
    ticket = b.let(el.I32, (), f"{counter}.atomic_add({one}, {_RELAXED}).0")
    known = b.values.index(ticket)
    place = b.reshape(ticket, (1,))
    drawn = b.array(el.I32, [_TICKETS], pointer=True, written=True)
    atomic(b, drawn, place, b.constant(el.I32, (1,), 1), "Add", mask_within(b, place, _TICKETS))
    del b.values[known:]


def private_static(b):
    """One block reads and writes it, in program order."""
    element = b.pick(el.I32, el.I32, el.U32, el.I64)
    cell = _static(b, element, b.rng.randrange(100))
    seen = b.let(element, (1,), f"{b.constant(element, (1,), 0)}", mutable=True)
    with b.block_of(f"if {b.block} == {b.rng.randrange(b.blocks)}"), counted_loop(b, 2):
        for _ in range(b.pick(2, 3, 4)):
            value = b.reshape(tile(b, [element], (1,)), ())
            order = b.pick(_RELAXED, "ordering::Acquire, scope::Device")
            read = b.pick(f"{cell}.load({order})", f"{cell}.atomic_add({value}, {_RELAXED})", "")
            if read:
                b.emit(f"{seen} = {seen} * 3 + {read}.0.reshape({shape_of([1])});")
            else:
                b.emit(f"{cell}.store({value}, {_RELAXED});")
    b.let(element, (1,), f"{seen}")


def _own_memory(b):
    """An element type, a rank-0 pointer to this block's part of some array, and its length."""
    if b.chance(0.5):
        array, room = scratch(b)
        return array.element, f"{array.base}.offset({b.block} * {room})", room
    element, room = b.pick(el.I32, *NUMBERS), min(b.budget, 1 << b.rng.randint(3, 11))
    shape, extents = (*[1] * (len(b.grid) - 1), room), (*b.grid[:-1], b.grid[-1] * room)
    tensor = b.array(element, extents, tile=shape, written=True, layout="dense").name
    place = "0"
    for axis, count in enumerate(b.grid):
        place = f"({place}) * {count} + pid.{axis}"
    return element, f"pointer_to_tile(cast_mut({tensor}.as_ptr())).offset(({place}) * {room})", room


def overlapping_rows(b):
    """Updates the rows of a raw view one by one, where each may cover part of those before."""
    element, base, room = _own_memory(b)
    if element not in NUMBERS or room < 8:
        return
    shape, rows = (1, room >> b.pick(1, 2)), b.pick(2, 3, 4)
    widest = (room - shape[1]) // (rows - 1)
    pitch = b.pick(0, 1, widest, b.rng.randint(0, widest), min(widest, 33))
    view = raw_view(b, element, base, (rows, shape[1]), (pitch, 1))
    with counted_loop(b, rows) as step:
        row = step if b.chance(0.7) else f"{index(b)} % {rows}"
        old = b.let(element, shape, f"{view}.load_tile({shape_of(shape)}, [{row}, 0])")
        more = b.with_signed_zeros(tile(b, [element], shape))
        b.emit(f"{view}.partition_full_mut({shape_of(shape)}).store({old} + {more}, [{step}, 0]);")
    if b.chance(0.5):
        b.let(element, (2, shape[1]), f"{view}.load_tile({shape_of((2, shape[1]))}, [0, 0])")


SHARING = {tickets: 0.3, private_static: 0.5, overlapping_rows: 1.5}
