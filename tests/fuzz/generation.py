"""Makes a whole kernel from a seed: its control flow, its arguments and how to compile it."""

import random
from dataclasses import dataclass

from fuzz.builder import NUMBERS, Builder, Value
from fuzz.effects import EFFECTS, output
from fuzz.indexing import INDEXING
from fuzz.kernels import KERNELS
from fuzz.loops import counted_loop
from fuzz.operations import OPERATIONS
from fuzz.products import PRODUCTS, running_product, tiled_product
from fuzz.promises import PROMISES
from fuzz.sharing import SHARING
from fuzz.sources import condition, integer, tile
from tilery.dialect import elements as el

_MAX_DEPTH = 2


@dataclass(frozen=True)
class Case:
    seed: int
    items: list
    lines: list
    arguments: list
    grid: tuple
    arch: str
    options: dict

    @property
    def source(self):
        parameters = "".join(f"    {argument.declaration},\n" for argument in self.arguments)
        body = "\n".join(self.lines)
        items = "".join(f"{item}\n" for item in self.items)
        return f"{items}#[cutile::entry()]\nunsafe fn random(\n{parameters}) {{\n{body}\n}}\n"

    def __str__(self):
        notes = [f"seed {self.seed}, grid {self.grid}, {self.arch}, options {self.options}"]
        notes += [
            f"{a.name}: {list(a.shape)} {a.layout}"
            + f", the memory of {a.original}" * bool(a.original)
            if hasattr(a, "shape")
            else f"{a.name} = {a.value}"
            for a in self.arguments
        ]
        return "".join(f"// {note}\n" for note in notes) + self.source


def generate(seed, arch=None):
    rng = random.Random(seed)
    multiplies = rng.random() < 0.4
    grid = tuple(rng.choice((1, 2, 2, 3)) for _ in range(rng.choice((1, 1, 2, 2, 3))))
    options = {}
    if rng.random() < 0.5:
        options["warps"] = rng.choice((1, 2, 4, 4, 8, 8, 16, 32))
    if multiplies and rng.random() < 0.5:
        options["stages"] = rng.randint(1, 6)
    if multiplies and rng.random() < 0.1:
        options["resident_ctas"] = rng.randint(1, 2)
    budget = min(rng.choice((8, 64, 256, 512, 1024, 2048, 4096)), 512 * options.get("warps", 8))
    if budget <= 64 and not multiplies:
        grid = (rng.randint(1, 12), *grid[1:2])
    elif rng.random() < 0.25:
        options["chunk"] = max(budget >> rng.randint(1, 3), 32)
    if rng.random() < 0.15:
        options["pack"] = tuple(rng.choice((1, 1, 2, 4)) for _ in range(3))
    b = Builder(rng, grid, budget, _statements)
    if b.chance(0.08):
        b.regular, b.ordinary, b.static = b.chance(0.9), b.chance(0.7), 0.5
        options = options if b.chance(0.3) else {}
        _run_one(b, KERNELS)
    elif multiplies and len(grid) == 1 and b.chance(0.12):
        running_product(b)
    elif multiplies and len(grid) == 1 and b.chance(0.2):
        _mapped_output(b, lambda: _run_one(b, PRODUCTS))
    elif multiplies and len(grid) == 2 and b.chance(0.4):
        stated = tiled_product(b)
        if stated >= 32 and b.chance(0.6):
            options["columns"] = rng.randrange(16, 2 * stated + 1, 16)
    elif multiplies:
        _statements(b, rng.choice((0, 0, 0, 1, 2)))
        if b.chance(0.15):
            b.pick(loop, branch)(b, lambda: _run_one(b, PRODUCTS))
        else:
            for _ in range(rng.choice((1, 1, 1, 1, 1, 1, 1, 2))):
                _run_one(b, PRODUCTS)
        _statements(b, rng.choice((0, 0, 1, 3)))
    else:
        _statements(b, rng.randint(1, 8))
        if len(grid) == 1 and b.chance(0.1):
            _mapped_output(b, lambda: None)
    _output_unused(b, 0)
    if not any(getattr(argument, "written", False) for argument in b.arguments):
        output(b, tile(b))
    arch = arch or rng.choice(("sm_80", "sm_90a", "sm_90a"))
    if rng.random() < (0.5 if multiplies else 0.3):
        options["cluster"] = rng.choice((2, 2, 4))
    if multiplies and rng.random() < 0.3:
        options["pack"] = rng.choice(((2, 1), (1, 2), (2, 2)))
    if multiplies and rng.random() < 0.25:
        options["columns"] = rng.choice((16, 48, 80, 112, 144))
    if "columns" in options and rng.random() < 0.4:
        options["rows"] = options.pop("columns")
    if multiplies and rng.random() < 0.2:
        options["multicast"] = 1
    if len(unset := {"rows", "columns"} - options.keys()) == 1 and rng.random() < 0.4:
        options[unset.pop()] = rng.choice((64, 128, 256))
    return Case(seed, b.items, b.lines, b.arguments, grid, arch, options)


def _run_one(b, weights):
    b.weighted(weights)(b)


def _statements(b, count, outputs=False):
    first = len(b.values)
    for _ in range(count):
        control = {loop: 4, branch: 3} | PROMISES | SHARING if b.depth < _MAX_DEPTH else {}
        _run_one(b, OPERATIONS | EFFECTS | INDEXING | control | {jump: 3 if b.jumps else 0.3})
    if outputs:
        _output_unused(b, first)


def _output_unused(b, first):
    unused = [value for value in b.values[first:] if value.shape is not None and not value.used]
    for value in unused[-3:]:
        output(b, value)


def _variables(b):
    variables = [value for value in b.values if value.mutable and b.chance(0.5)]
    for _ in range(b.pick(1, 1, 2) - bool(variables)):
        if b.chance(0.15):
            variables.append(b.let(el.I32, None, f"{integer(b)}", mutable=True))
        else:
            start = b.with_signed_zeros(tile(b))
            variables.append(b.let(start.element, start.shape, f"{start}", mutable=True))
    return variables


def _body(b, variables, extra):
    first = len(b.values)
    if extra:
        extra()
    _statements(b, b.rng.randint(0, 1 if extra else 3))
    for variable in variables:
        if variable.shape is None:
            b.emit(f"{variable} = {variable} * 3 + {integer(b)};")
        elif b.chance(0.85):
            value = b.with_signed_zeros(tile(b, [variable.element], variable.shape))
            accumulates = variable.element in NUMBERS and b.chance(0.6)
            b.emit(f"{variable} {'+=' if accumulates else '='} {value};")
    _output_unused(b, first)


def _snapshot(b, variables):
    """What the variables hold after a loop or branch is a new value, worth an output."""
    for variable in variables:
        b.let(variable.element, variable.shape, f"{variable}")


def loop(b, extra=None):
    variables = _variables(b)
    with counted_loop(b, b.pick(0, 1, 2, 2, 3, 3, 4)):
        _body(b, variables, extra)
    _snapshot(b, variables)


def branch(b, extra=None):
    variables = _variables(b)
    with b.block_of(f"if {condition(b)}"):
        _body(b, variables, extra)
    if b.chance(0.5):
        b.lines.pop()
        with b.block_of("} else"):
            _body(b, variables, None)
    _snapshot(b, variables)


def jump(b):
    keyword = b.pick(*b.jumps or ["return"])
    b.emit(f"if {condition(b)} {{ {keyword}; }}")


def _mapped_output(b, extra):
    shape, counts = b.shape(rank=2), (b.rng.randint(1, 3), b.blocks)
    name, element = b.fresh("i"), b.pick(*NUMBERS)
    extents = [b.extent(n, count) for n, count in zip(shape, counts)]
    mapping = (b.pick(1, 2, 4), 1), b.blocks
    tensor = b.array(element, extents, tile=shape, mapping=mapping, written=True).name
    with b.block_of(f"for {name} in {tensor}.iter_indices()"):
        first, ids = len(b.values), b.ids
        b.ids = [
            Value(f"{name}.components().{k}", el.I32, None, count=n) for k, n in enumerate(counts)
        ]
        b.values += b.ids
        extra()
        _output_unused(b, first)
        b.ids = ids
        b.emit(f"{tensor}.store({b.with_signed_zeros(tile(b, [element], shape))}, {name});")
