"""Statements that compute a tile from others: elementwise, shape changes, reductions and scans."""

from fuzz.builder import (
    FLOATS,
    INTEGERS,
    MAX_RANK,
    NUMBERS,
    STORABLE,
    exact_up_to,
    literal,
    with_extent,
)
from fuzz.sources import index, integer, line, tile
from tilery.dialect import elements as el

_ROUNDINGS = ("NearestEven", "Zero", "PositiveInf", "NegativeInf")
_PREDICATES = ("Equal", "NotEqual", "LessThan", "LessThanOrEqual", "GreaterThan")
_INTEGER_FORMS = (
    *(f"{{}} {operator} {{}}" for operator in ("+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>")),
    *(f"{name}({{}}, {{}})" for name in ("max_tile", "min_tile", "mulhii")),
    *(f"divi({{}}, {{}}, rounding::{mode})" for mode in ("Zero", "PositiveInf")),
    "{} + {}",
    "!{}",
)
_SIGNED_FORMS = ("absi({})", "-{}", "divi({}, {}, rounding::NegativeInf)")


def _operands(b, first, form):
    return [first, *(tile(b, [first.element], first.shape) for _ in range(form.count("{}") - 1))]


def integer_arithmetic(b):
    first = tile(b, (*INTEGERS, el.BOOL))
    forms = _INTEGER_FORMS + _SIGNED_FORMS * (first.element.kind == "signed")
    form = b.pick(
        *(("{} & {}", "{} | {}", "{} ^ {}", "!{}") if first.element is el.BOOL else forms)
    )
    b.let(first.element, first.shape, form.format(*_operands(b, first, form)))


def float_arithmetic(b):
    first = tile(b, FLOATS)
    flush = f"ftz::{'Enabled' if first.element is el.F32 and b.chance(0.2) else 'Disabled'}"
    how = f"rounding::{b.pick(*_ROUNDINGS) if b.chance(0.3) else _ROUNDINGS[0]}, {flush}"
    form = b.pick(
        *(f"{{}} {operator} {{}}" for operator in "++--**/"),
        *(f"{name}({{}}, {{}}, {how})" for name in ("addf", "subf", "mulf", "mulf", "divf")),
        *(f"{name}({{}}, {{}}, nan::Enabled, {flush})" for name in ("maxf", "minf")),
        *("max_tile({}, {})", "min_tile({}, {})", "-{}", "absf({})", "ceil({})", "floor({})"),
        *("{} * {} + {}", "{} - {} * {}"),
        f"fma({{}}, {{}}, {{}}, {how})",
        f"sqrt({{}}, {how})",
        "{} % {}" if first.size <= 256 else "{} - {}",
    )
    operands = _operands(b, first, form)
    if "/" in form or "divf" in form:
        operands[1] = line(b, first.element, first.shape) if b.chance(0.3) else operands[1]
        operands[1] = b.with_signed_zeros(operands[1])
    b.let(first.element, first.shape, form.format(*operands), *operands)


def exact_product(b):
    """A product and a sum of small values, whose result has a known bound."""
    first = tile(b, FLOATS)
    x, y, z = (b.small(value, first.element, 8) for value in _operands(b, first, "{}{}{}"))
    text = b.pick("{} * {} + {}", "{} * {} - {}", "{2} - {0} * {1}").format(x, y, z)
    b.let(x.element, x.shape, text, x, y, z, bound=x.bound * y.bound + z.bound)


def cancellation(b):
    """Exactly zero or NaN, unless a product is fused or the sums are reordered."""
    x, y = _operands(b, tile(b, FLOATS), "{}{}")
    form = b.pick("{0} * {1} - {0} * {1}", "({0} + {1}) - {0} - {1}", "{0} * {1} + {0} * -{1}")
    b.let(x.element, x.shape, form.format(x, y), x, y)


def comparison(b):
    x, y = _operands(b, tile(b, NUMBERS), "{}{}")
    text = f"{b.pick('eq', 'ne', 'lt', 'le', 'gt', 'ge')}_tile({x}, {y})"
    if x.element.is_float and b.chance(0.4):
        order = b.pick("Ordered", "Unordered")
        text = f"cmpf({x}, {y}, predicate::{b.pick(*_PREDICATES)}, cmp_ordering::{order})"
    b.let(el.BOOL, x.shape, text)


def selection(b):
    x, y = _operands(b, tile(b), "{}{}")
    b.moved(x, x.shape, f"select({tile(b, [el.BOOL], x.shape)}, {x}, {y})", y)


def conversion(b):
    x = tile(b, (*STORABLE, el.TF32, el.F4E2M1FN))
    to = b.pick(*STORABLE, el.TF32, el.F4E2M1FN)
    if x.element in NUMBERS and to in NUMBERS and to is not x.element and b.chance(0.3):
        kinds = ["f" if element.is_float else "i" for element in (x.element, to)]
        if "f" in kinds:
            b.let(to, x.shape, f"{'to'.join(kinds)}({x}, rounding::{b.pick(*_ROUNDINGS)})", x)
            return
    if b.chance(0.05):
        b.convert(b.convert(x, el.F8E8M0FNU), el.F32)
    else:
        b.convert(x, to)


def reinterpretation(b):
    x, to = tile(b, NUMBERS), b.pick(*NUMBERS, el.F8E4M3FN, el.F8E8M0FNU, el.F4E2M1FN, el.I4)
    if x.element.is_float:
        # The bits of a NaN differ between devices.
        x, one = b.with_signed_zeros(x), b.constant(x.element, x.shape, 1)
        x = b.let(x.element, x.shape, f"select(eq_tile({x}, {x}), {x}, {one})")
    count = x.size * x.element.bits // to.bits
    if to.bits == x.element.bits:
        result = b.let(to, x.shape, f"bitcast({x})")
    elif 1 <= count <= 2 * b.budget:
        packed = b.let(el.U8, (x.size * x.element.bytes,), f"pack({b.reshape(x, (x.size,))})")
        result = packed if to is el.U8 else b.let(to, (count,), f"unpack({packed})")
    else:
        return
    if to in (el.I4, el.F8E8M0FNU):
        b.values.remove(result)
        wider, function = (el.I8, "exti") if to is el.I4 else (el.F32, "convert_tile")
        b.let(wider, result.shape, f"{function}({result})")


def reshape(b):
    x = tile(b)
    b.reshape(x, b.shape(x.size))


def permute(b):
    x = tile(b)
    x = x if len(x.shape) > 1 else b.reshape(x, b.shape(x.size, b.pick(2, 2, 3)))
    order = b.rng.sample(range(len(x.shape)), len(x.shape))
    if len(x.shape) == 2:
        b.moved(x, x.shape[::-1], f"{x}.transpose()")
    else:
        b.moved(x, tuple(x.shape[k] for k in order), f"permute({x}, const_array!{order})")


def broadcast(b):
    x = tile(b)
    if x.size < b.budget and len(x.shape) < MAX_RANK:
        axis = b.rng.randint(0, len(x.shape))
        x = b.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
        extent = 1 << b.rng.randint(1, (b.budget // x.size).bit_length() - 1)
        b.broadcast(x, with_extent(x.shape, axis, extent))


def concatenate(b):
    x, y = _operands(b, tile(b), "{}{}")
    axis = b.rng.randrange(len(x.shape))
    b.moved(x, with_extent(x.shape, axis, 2 * x.shape[axis]), f"cat({x}, {y}, {axis})", y)


def extract(b):
    x = tile(b)
    shape = tuple(max(n >> b.pick(0, 0, 1, 2, 5), 1) for n in x.shape)
    slices = [
        f"{b.pick(index, integer)(b)} & {n // m - 1}" if b.chance(0.4) else b.rng.randrange(n // m)
        for n, m in zip(x.shape, shape)
    ]
    indices = ", ".join(format(b.let(el.I32, (), f"scalar_to_tile({k})")) for k in slices)
    b.moved(x, shape, f"extract({x}, [{indices}])")


def _summable(b, x, count):
    """The tile, made small enough that any `count` of its elements have an exact sum."""
    if not x.element.is_float:
        return x
    element = x.element if 2 * count <= exact_up_to(x.element) else el.F32
    return b.small(x, element, exact_up_to(element) // count)


def _closure(b, element):
    """An identity and an associative function. The last two do not commute."""
    forms = [(0, "p ^ q"), (0, "p + q"), (1, "p * q"), (0, "p | q"), (0, "p + q + p * q")]
    forms += [(0, "if q != 0 { q } else { p }"), (0, "if p != 0 { p } else { q }")] * 2
    identity, body = b.pick(*forms)
    return f"{literal(element, identity)}, |p, q| {body}"


def reduction(b):
    x = tile(b, NUMBERS)
    axis, name = b.rng.randrange(len(x.shape)), b.pick("sum", "sum", "max", "min", "prod", "")
    count, shape = x.shape[axis], x.shape[:axis] + x.shape[axis + 1 :]
    if name == "" and not x.element.is_float:
        result = b.let(x.element, shape, f"reduce({x}, {axis}, {_closure(b, x.element)})")
    elif name in ("max", "min"):
        result = b.moved(x, shape, f"reduce_{name}({x}, {axis})")
    elif name == "prod":
        odd = f"{b.convert(x, el.I32)} % 2 | 1" if x.element.is_float else f"{x} | 1"
        x = b.convert(b.let(el.I32 if x.element.is_float else x.element, x.shape, odd), x.element)
        result = b.let(x.element, shape, f"reduce_prod({x}, {axis})")
    else:
        x = _summable(b, x, count)
        bound = x.bound * count if x.element.is_float else None
        text = f"reduce_sum({x}, {axis})"
        result = b.let(x.element, shape, text, bound=bound, signed_zeros=bound is None)
    if not shape and b.chance(0.6):
        b.let(el.I32, None, f"tile_to_scalar({b.convert(result, el.I32)})")
    elif b.chance(0.5) or not shape:
        kept = b.reshape(result, with_extent(x.shape, axis, 1))
        if b.chance(0.7):
            back = b.broadcast(kept, x.shape)
            divides = b.chance(0.4)
            back = b.with_signed_zeros(back) if divides else back
            b.let(x.element, x.shape, f"{x} {'/' if divides else '-'} {back}", x, back)


def scan(b):
    x = tile(b, NUMBERS)
    axis = b.rng.randrange(len(x.shape))
    x, direction = _summable(b, x, x.shape[axis]), b.pick("Forward", "Reverse")
    start = f"({x}, {axis}, reverse::{direction}"
    if x.element.is_float:
        bound = x.bound * x.shape[axis]
        b.let(x.element, x.shape, f"scan_sum{start}, 0.0)", bound=bound, signed_zeros=False)
    elif b.chance(0.5):
        b.let(x.element, x.shape, f"scan_sum{start}, 0)")
    else:
        b.let(x.element, x.shape, f"scan{start}, {_closure(b, x.element)})")


OPERATIONS = {
    integer_arithmetic: 6,
    float_arithmetic: 6,
    exact_product: 1,
    cancellation: 0.5,
    comparison: 1,
    selection: 2,
    conversion: 3,
    reinterpretation: 1,
    reshape: 2,
    permute: 4,
    broadcast: 2,
    concatenate: 1,
    extract: 2,
    reduction: 6,
    scan: 2,
}
