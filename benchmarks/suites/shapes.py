"""Products of random shapes beside cuBLAS, and rows too long for one multiprocessor."""

import random
from dataclasses import replace

from benchmarks.cases import Case, Operand, Pace
from benchmarks.suites import fused, memory, wide

SEED = 2027
SHAPES = 40
PACE = Pace(final_rounds=5)
"""One of these products takes up to 50 ms."""


def random_shapes(seed: int) -> list[tuple[int, int, int]]:
    """M from 1 to 16,384; N and K from 512 to 32,768, in multiples of 8. All are uniform."""
    draw = random.Random(seed)

    def side() -> int:
        return draw.randrange(512, 32768 + 1, 8)

    return [(draw.randint(1, 16384), side(), side()) for _ in range(SHAPES)]


def cases() -> list[Case]:
    rows = [Operand(dtype, (1024, n)) for dtype in ("bf16", "f32") for n in (50257, 131072)]
    long_rows = [*(memory.softmax(x, (1,)) for x in rows), *map(wide.layer_norm, rows)]
    products = (fused.transposed(*shape) for shape in random_shapes(SEED))
    return [
        *(replace(case, group="Long rows") for case in long_rows),
        *(replace(case, group="Products", pace=PACE) for case in products),
    ]
