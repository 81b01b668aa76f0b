"""What the suite's cases share."""

import functools
import itertools
import math
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from benchmarks.cases import Contender, Operand
from benchmarks.contenders import Settings, triton


def kernel(name: str) -> str:
    """The name by which `run` finds the entry `file.entry` of this folder."""
    return str(Path(__file__).parent / name)


def tiles(names: str, *sizes: Sequence[int]) -> list[Settings]:
    return [dict(zip(names.split(), each, strict=True)) for each in sizes]


def peers(name: str, names: str, *sizes: Sequence[int]) -> list[Contender]:
    """A launcher of `triton_peers` at each setting. Triton is imported only if one runs."""

    def launch(*args: Any, **settings: Any) -> None:
        from benchmarks.suites.plain import triton_peers

        getattr(triton_peers, name)(*args, **settings)

    launch.__name__ = name
    return [triton(launch, **each) for each in tiles(names, *sizes)]


def weights(*shape: int, inputs: int = 0) -> Operand:
    """Scaled so that a sum over `inputs`, or else over the last axis, has deviation 1."""
    return Operand("bf16", shape, scale=1 / math.sqrt(inputs or shape[-1]))


def fixed(dtype: str, shape: tuple[int, ...], make: Callable[[], Any]) -> Operand:
    """An operand that has the same values in every set."""
    return Operand(dtype, shape, values=functools.cache(lambda: torch.as_tensor(make())))


def boundaries(parts: int, total: int) -> list[int]:
    """From 0 to `total`. The parts' lengths are uniform from a quarter to 7/4 of their mean."""
    draw = random.Random(0)
    ends = list(itertools.accumulate(draw.uniform(1, 7) for _ in range(parts)))
    return [0, *(round(total * end / ends[-1]) for end in ends)]
