"""Writes a kernel a statement at a time, and knows which values every device must agree on.

Sums and matrix products may be taken in any order, so they only get small integers, on which
floats are exact. Even then the sign of a zero is open, and nothing may depend on it.
"""

import math
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from fuzz.arrays import LAYOUTS, Array, Scalar
from tilery.dialect import elements as el

INTEGERS = (el.I32, el.I32, el.I32, el.U32, el.I8, el.U8, el.I16, el.U16, el.I64, el.U64)
FLOATS = (el.F32, el.F32, el.F32, el.F16, el.BF16, el.F64)
NUMBERS = INTEGERS + FLOATS + FLOATS
STORABLE = (*NUMBERS, el.BOOL, el.F8E4M3FN, el.F8E5M2)
MAX_RANK = 6


@dataclass(eq=False)
class Value:
    name: str
    element: el.Element
    shape: tuple | None
    """`None` for a scalar."""
    bound: int | None = None
    """If set, every element is an integer of at most this magnitude."""
    signed_zeros: bool = True
    """Whether the signs of its zeros are determined."""
    count: int | None = None
    """If set, a scalar lies in `range(count)`."""
    mutable: bool = False
    used: bool = False

    def __format__(self, _):
        self.used = True
        return self.name

    @property
    def size(self):
        return math.prod(self.shape)


ZERO = Value("0", el.I32, None, count=1)


def exact_up_to(element):
    """The magnitude up to which the type holds every integer."""
    if element is el.F8E8M0FNU:
        return -1
    if element.is_float:
        return min(2 << element.format.mantissa_bits, int(element.format.largest), 1 << 24)
    return element.limits[1]


def with_extent(shape, axis, extent):
    return (*shape[:axis], extent, *shape[axis + 1 :])


def shape_of(shape):
    return f"const_shape!{list(shape)}"


def type_of(element, shape):
    return element.name if shape is None else f"Tile<{element}, {{{list(shape)}}}>"


def literal(element, number):
    if element is el.BOOL:
        return str(bool(number)).lower()
    return repr(float(element.fit(number))) if element.is_float else str(element.wrap(int(number)))


def listed(values):
    return "[" + ", ".join(map(format, values)) + "]"


class Builder:
    def __init__(self, rng, grid, budget, statements):
        self.rng, self.grid = rng, grid
        self.statements = partial(statements, self)
        """Adds this many statements of any kind."""
        self.budget = budget
        """The most elements in a tile, but for those of matrix products."""
        self.lines, self.arguments, self.values = [], [], []
        self.items = []
        """What stands before the kernel."""
        self.depth = self.names = 0
        self.jumps = ()
        """The ways to leave the innermost loop's body early."""
        self.may_fail = rng.random() < 0.08
        """Whether checked indices may be out of range."""
        self.regular = rng.random() < 0.3
        """Whether arrays keep to the aligned layouts that the fastest code needs."""
        self.ordinary = rng.random() < 0.3
        """Whether loops and operands keep to their commonest spellings."""
        self.static = rng.choice((0.1, 0.1, 0.1, 0.8))
        """How likely an extent is to be in the signature, which shows the compiler the padding."""
        self.scratch = self.matrix = None
        """The arrays that statements both read and write, once there are any."""
        self.emit("let pid = get_tile_block_id();")
        self.ids = [Value(f"pid.{k}", el.I32, None, count=n) for k, n in enumerate(grid)]
        self.values += self.ids
        self.blocks = math.prod(grid)
        steps = (f"pid.{k} * {math.prod(grid[:k])}" for k in range(len(grid)))
        self.block = self.let(el.I32, None, " + ".join(steps), count=self.blocks)

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, *options):
        return self.rng.choice(options)

    def weighted(self, weights):
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def fresh(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def emit(self, line):
        self.lines.append("    " * (self.depth + 1) + line)

    @contextmanager
    def block_of(self, head, tail="}"):
        self.emit(f"{head} {{")
        outer, self.values = self.values, list(self.values)
        self.depth += 1
        yield
        self.depth -= 1
        self.values = outer
        self.emit(tail)

    def let(self, element, shape, expression, *sources, **facts):
        """Facts not given are unknown, but undetermined zeros spread from the sources."""
        determined = all(source.signed_zeros for source in sources) or not element.is_float
        value = Value(self.fresh("v"), element, shape, **{"signed_zeros": determined} | facts)
        if (value.bound or 0) > exact_up_to(element):
            value.bound = None
        keyword = "let mut" if value.mutable else "let"
        self.emit(f"{keyword} {value.name}: {type_of(element, shape)} = {expression};")
        self.values.append(value)
        return value

    def moved(self, source, shape, expression, *others):
        """A tile made of the sources' elements."""
        bounds = [value.bound for value in (source, *others)]
        bound = None if None in bounds else max(bounds)
        return self.let(source.element, shape, expression, source, *others, bound=bound)

    # Arguments

    def array(self, element, shape, **fields):
        layouts = LAYOUTS + ("repeated",) * (not fields.get("written"))
        if self.regular or self.chance(0.4):
            layouts = ("aligned rows", "aligned rows", "aligned rows", "transposed")
        if fields.get("pointer"):
            layouts = ("dense", "dense", "offset")
        fields.setdefault("layout", self.pick(*layouts))
        seed = self.rng.getrandbits(32)
        self.arguments.append(Array(self.fresh("a"), element, tuple(shape), seed=seed, **fields))
        return self.arguments[-1]

    def alias(self, array):
        """The array, or else a further argument that is the same memory."""
        if self.chance(0.6):
            return array
        skip = self.pick(0, min(4, array.shape[0] - 1)) if array.pointer else 0
        self.arguments.append(replace(array, name=self.fresh("a"), original=array.name, skip=skip))
        return self.arguments[-1]

    def parameter(self, element, number, **facts):
        number = bool(number) if element is el.BOOL else element.fit(number)
        self.arguments.append(Scalar(self.fresh("n"), element, number))
        return Value(self.arguments[-1].name, element, None, **facts)

    def extent(self, tile, count):
        """An extent that takes `count` tiles to cover."""
        if count == 0 or self.chance(0.55 if self.regular else 0.35):
            return tile * count
        multiple = self.pick(1, 1, 1, min(4, tile), *[min(16, tile)] * (1 + 6 * self.regular))
        return tile * count - self.rng.randrange(0, tile, multiple)

    # Choosing

    def shape(self, size=None, rank=None):
        if size is None:
            top = self.budget.bit_length() - 1
            size = 1 << max(self.rng.randint(0, top), self.rng.randint(0, top))
        if rank is None:
            rank = self.pick(1, 1, 2, 2, 2, 2, 2, 3, 3, self.rng.randint(3, MAX_RANK))
        bits = size.bit_length() - 1
        cuts = [0, *sorted(self.rng.randint(0, bits) for _ in range(rank - 1)), bits]
        return tuple(1 << high - low for low, high in zip(cuts, cuts[1:]))  # noqa: RUF007

    def existing(self, accepts):
        """A value in scope, most likely one that is recent or not yet used."""
        found = [value for value in self.values if accepts(value)]
        weights = [(k + 1) ** 2 * (1 if value.used else 5) for k, value in enumerate(found)]
        return self.rng.choices(found, weights)[0] if found else None

    def number(self, element):
        if element.is_float:
            return self.pick(0, 1, -1, 2, 0.5, -3, 0.1, 100, self.rng.gauss(0, 3))
        edges = element.limits if self.chance(0.3) else (5, 31)
        return self.pick(0, 1, -1, 2, 3, 4, 7, 8, 16, 64, *edges, self.rng.randint(-100, 100))

    # Adapting

    def constant(self, element, shape, number):
        number = element.fit(number)
        text = f"constant({literal(element, number)}, {shape_of(shape)})"
        return self.let(element, shape, text, bound=abs(int(number)) if number % 1 == 0 else None)

    def convert(self, value, element):
        if value.element is element:
            return value
        if element is el.BOOL:
            value = self.convert(value, value.element if value.element in NUMBERS else el.F32)
            other = self.constant(value.element, value.shape, self.pick(0, 1, 2))
            return self.let(el.BOOL, value.shape, f"{self.pick('ge', 'lt')}_tile({value}, {other})")
        if value.element is el.BOOL:
            one, zero = (self.constant(element, value.shape, n) for n in (1, 0))
            return self.moved(one, value.shape, f"select({value}, {one}, {zero})", zero)
        wraps = element.kind == "unsigned" and value.element.kind == "signed"
        bound = None if wraps else value.bound
        return self.let(element, value.shape, f"convert_tile({value})", value, bound=bound)

    def reshape(self, value, shape):
        if value.shape == shape:
            return value
        return self.moved(value, shape, f"{value}.reshape({shape_of(shape)})")

    def broadcast(self, value, shape):
        if value.shape == shape:
            return value
        return self.moved(value, shape, f"{value}.broadcast({shape_of(shape)})")

    def iota(self, shape, element=el.I32):
        """Each element's row-major position."""
        size = math.prod(shape)
        return self.reshape(self.let(element, (size,), f"iota({shape_of([size])})"), shape)

    def positions(self, shape, axis):
        """Each element's index along the axis."""
        line = tuple(n if k == axis else 1 for k, n in enumerate(shape))
        return self.broadcast(self.iota(line), shape)

    def small(self, value, element, limit):
        """Integers of at most this magnitude, made from the value."""
        fits = value.bound is not None and value.bound <= limit
        if not fits or element.kind == "unsigned":
            whole, top = self.convert(value, el.I32), min(limit, 3)
            masks = element.kind == "unsigned"
            text = f"{whole} & {top}" if masks else f"{whole} % {top + 1}"
            value = self.let(el.I32, value.shape, text, bound=top)
        result = self.convert(value, element)
        result.bound = value.bound
        return result

    def with_signed_zeros(self, value):
        """The value, with any zero of undetermined sign made positive."""
        if value.signed_zeros:
            return value
        wide = self.convert(value, value.element if value.element in FLOATS else el.F32)
        zero = self.constant(wide.element, value.shape, 0)
        text = f"addf({wide}, {zero}, rounding::NearestEven, ftz::Disabled)"
        total = self.let(wide.element, value.shape, text, bound=value.bound)
        return self.convert(total, value.element)
