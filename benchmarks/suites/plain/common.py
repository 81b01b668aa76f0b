"""What the suite's cases share."""

import itertools
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.cases import Contender
from benchmarks.contenders import tiles, triton


def kernel(name: str) -> str:
    """The name by which `run` finds the entry `file.entry` of this folder."""
    return str(Path(__file__).parent / name)


def peers(name: str, names: str, *sizes: Sequence[int]) -> list[Contender]:
    """A launcher of `triton_peers` at each setting. Triton is imported only if one runs."""

    def launch(*args: Any, **settings: Any) -> None:
        from benchmarks.suites.plain import triton_peers

        getattr(triton_peers, name)(*args, **settings)

    launch.__name__ = name
    return [triton(launch, **each) for each in tiles(names, *sizes)]


def boundaries(parts: int, total: int) -> list[int]:
    """From 0 to `total`. The parts' lengths are uniform from a quarter to 7/4 of their mean."""
    draw = random.Random(0)
    ends = list(itertools.accumulate(draw.uniform(1, 7) for _ in range(parts)))
    return [0, *(round(total * end / ends[-1]) for end in ends)]
