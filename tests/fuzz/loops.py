"""A loop of a few trips, in each of the ways that people write one."""

from contextlib import contextmanager

from fuzz.builder import Value
from fuzz.sources import index
from tilery.dialect import elements as el

_LOWEST, _HIGHEST = el.I32.limits


def _given(b, number):
    """A literal, or an argument that the compiler cannot see into."""
    return format(b.parameter(el.I32, number)) if b.chance(0.6) else f"({number}i32)"


def _end(b, trips):
    """An expression that is at most `trips`, and may be 0 or less."""
    if b.chance(0.08):
        return _given(b, b.pick(0, 0, -1, _LOWEST + 1))
    end = _given(b, trips)
    return f"min({end}, {index(b)} + {b.pick(0, 1, 2)})" if b.chance(0.3) else end


# A spelling gives the lines before the loop, its head, its first lines and its last lines.
# The shrinker keeps lines that mention `_next`, since a loop may not end without them.


def _range(b, step, trips):
    form = b.pick(*["0..{}"] * 6, "1..{}", "(0..{}).step_by(2)", "(1..{}).step_by(3)")
    return [], f"for {step} in {form.format(_end(b, trips))}", [], []


def _by_elements(b, step, trips):
    size = b.pick(16, 64, 24)
    head = f"for {step}_at in (0..max({_end(b, trips)}, -9) * {size}).step_by({size})"
    return [], head, [f"let {step} = {step}_at / {size};"], []


def _while(b, step, trips):
    before, head = [f"let mut {step}_next: i32 = 0;"], f"while {step}_next < {_end(b, trips)}"
    opening, advance = f"let {step} = {step}_next;", f"{step}_next += 1;"
    if b.chance(0.5):
        return before, head, [opening], [advance]
    return before, head, [f"{opening} {advance}"], []


def _endless(b, step, trips):
    before, _, first, last = _while(b, step, trips)
    return before, "loop", [f"if {step}_next >= {_end(b, trips)} {{ break; }}", *first], last


def _strided_while(b, step, trips):
    """It counts elements, up or down, and its condition may be turned round."""
    size, end, counter = b.pick(1, 3, 16), f"max({_end(b, trips)}, -9)", f"{step}_next"
    sign, relation = b.pick((1, "{} < {}"), (1, "{1} > {0}"), (1, "{} <= {} - 1"), (-1, "{} > {}"))
    head = "while " + relation.format(counter, f"{end} * {sign * size}")
    first, last = f"let {step} = {counter} / {sign * size};", f"{counter} += {sign * size};"
    return [f"let mut {counter}: i32 = 0;"], head, [first], [last]


def _leaving_while(b, step, trips):
    """It has other ways out than its bound, on which the counter may change."""
    before, head, first, last = _while(b, step, trips)
    counter = f"{step}_next"

    def leaving():
        change = b.pick("", "", f"{counter} += 1;", f"{counter} += 3;", f"{counter} = -1;")
        return f"if {counter} {b.pick('>=', '==')} {index(b)} {{ {change} break; }}"

    for _ in range(b.pick(1, 1, 2)):
        where = b.pick("first", "first", "last", "head")
        if where == "head":
            head += f" && {counter} != {index(b)} + 1"
        else:
            first, last = (
                ([leaving(), *first], last) if where == "first" else (first, [leaving(), *last])
            )
    return before, head, first, last


def _broken(b, step, trips):
    """Its range may have over 2^31 trips."""
    start, end = b.pick((0, trips), (0, trips + 2), (0, _HIGHEST), (-5, _HIGHEST))
    stride = f".step_by({_given(b, 1)} as usize)" * b.chance(0.3)
    head = f"for {step}_next in ({_given(b, start)}..{_given(b, end)}){stride}"
    opening, limit = f"let {step} = {step}_next + {-start};", _end(b, trips)
    if trips and b.chance(0.3):
        return [], head, [opening], [f"if {step}_next + {1 - start} >= {limit} {{ break; }}"]
    return [], head, [f"if {step}_next + {-start} >= {limit} {{ break; }}", opening], []


def _carried(b, step, trips):
    before, _, first, last = _while(b, step, trips)
    return before, f"for _ in 0..{_end(b, trips)}", first, last


def _far(b, step, trips):
    """Its index would overflow one step past the end, and its length may exceed `i32`."""
    stride = b.pick(1, 7, 1 << 20, min((2**32 - 2) // max(trips, 1), _HIGHEST))
    start = _HIGHEST - max(0, trips * stride - b.pick(0, stride - 1))
    first, size = _given(b, start), _given(b, stride)
    head = f"for {step}_at in ({first}..{_given(b, _HIGHEST)}).step_by({size} as usize)"
    number = f"((({step}_at - {first}) as u32) / ({size} as u32)) as i32"
    return [], head, [f"let {step} = {number};"], []


_SPELLINGS = {
    **{_range: 12, _by_elements: 2, _carried: 2, _far: 2, _broken: 4},
    **{_while: 3, _endless: 1, _strided_while: 2, _leaving_while: 4},
}


@contextmanager
def counted_loop(b, trips, last_trip=None):
    """Yields the number of the trip, which is below `trips`. Some trips may be left out.

    With `last_trip`, it is a plain loop that ends there at the latest, as a causal one does.
    """
    step = Value(b.fresh("k"), el.I32, None, count=max(trips, 1))
    spelling = _range if b.ordinary else b.weighted(_SPELLINGS)
    before, head, first, last = spelling(b, step.name, trips)
    if last_trip:
        head = f"for {step.name} in 0..min({_given(b, trips)}, {last_trip} + 1)"
        before = first = last = []
    for line in before:
        b.emit(line)
    with b.block_of(head):
        for line in first:
            b.emit(line)
        b.values.append(step)
        outer, b.jumps = b.jumps, ("break", "return") + ("continue", "continue") * (not last)
        yield step
        b.jumps = outer
        for line in last:
            b.emit(line)
    if before and b.chance(0.3):
        b.broadcast(b.let(el.I32, None, f"{step}_next"), (1,))
