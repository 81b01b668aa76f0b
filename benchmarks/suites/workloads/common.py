"""What the suite's cases share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.cases import Contender
from benchmarks.contenders import tiles, triton

Run = Callable[..., None]

LAUNCH = "num_warps num_stages"
"""The names of the settings that follow a Triton peer's tile."""


def kernel(name: str) -> str:
    """The name by which `run` finds the entry `file.entry` of `kernels/`."""
    return str(Path(__file__).parent / "kernels" / name)


def peers(launch: Callable[..., Any], names: str, *sizes: Sequence[int]) -> list[Contender]:
    return [triton(launch, **each) for each in tiles(names, *sizes)]
