"""How the time to PTX grows with a kernel's length, in the families that strain the analyses.

Needs no GPU. Times are processor time, the least of a few runs, and leave out the assembler.
"""

import itertools
import os
import time
from collections.abc import Callable
from unittest import mock

import tilery
from benchmarks.tables import Tables, markdown

ARCH = "sm_90a"
RUNS = 3

KERNEL = """
#[cutile::entry()]
fn long(z: &mut Tensor<f32, {{[64]}}>, x: &Tensor<f32, {{[-1]}}>, n: i32, m: i32) {{
    let tiles = x.partition(shape![64]);
    let mut total = constant(0.0f32, shape![64]);
    let mut i = program_id(0);
    {body}
    z.store(total);
}}
// {serial}
"""

_serial_numbers = itertools.count()


def chained_scalars(length: int) -> str:
    steps = (f"i = min(i + {k}, n) % m;" for k in range(length))
    return "\n".join([*steps, "total = tiles.load([i]);"])


def checked_loads(length: int) -> str:
    return "\n".join(f"total = total + tiles.load([i * n + {k}]);" for k in range(length))


def nested_branches(length: int) -> str:
    levels = (f"if i + {k} < n {{ total = total + tiles.load([i + {k}]);" for k in range(length))
    return "\n".join(levels) + "}" * length


FAMILIES: dict[str, tuple[Callable[[int], str], int]] = {
    "chained `min` and `%`": (chained_scalars, 1000),
    "checked loads": (checked_loads, 500),
    "nested checked `if`s": (nested_branches, 90),
}
"""How to write the kernel's body, and the longer of its two lengths."""


def milliseconds_to_ptx(body: str) -> float:
    source = KERNEL.format(body=body, serial=next(_serial_numbers))  # so that no cache knows it
    start = time.process_time()
    tilery.loads(source).long.compile(arch=ARCH)
    return 1e3 * (time.process_time() - start)


def run() -> Tables:
    rows = {}
    with mock.patch.dict(os.environ, TILERY_CACHE="off"):
        for name, (write, length) in FAMILIES.items():
            short, long = (
                min(milliseconds_to_ptx(write(count)) for _ in range(RUNS))
                for count in (length // 10, length)
            )
            rows[f"{length:,} {name}"] = {
                "a tenth": short,
                "the whole": long,
                "ratio": long / short,
            }
    tables = {"Source to PTX, ms of processor time": rows}
    print(markdown(tables))
    return tables
