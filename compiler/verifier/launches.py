"""Small launches of a kernel, in which its loops run from no trips to a few dozen."""

import random
from collections.abc import Iterator
from itertools import islice

from tilery.compiler.analysis.integers.premises import Premises
from tilery.dialect.contract.expressions import Input, evaluate

_SCALES = (1, 16, 64, 256)
"""What sizes are multiples of, so that each usual tile size gets both few trips and many."""
_LAUNCHES = 3 * len(_SCALES)
_MOST_DRAWN = 10 * _LAUNCHES
"""It ends the search where checks let few launches through."""


def sample_launches(premises: Premises) -> Iterator["SampleLaunch"]:
    """Always the same ones, and only such as pass the kernel's launch checks."""
    drawn = (SampleLaunch(premises, seed) for seed in range(_MOST_DRAWN))
    return islice((launch for launch in drawn if launch.passes_checks), _LAUNCHES)


class SampleLaunch:
    """The inputs of a launch, and one thread block of it. They keep the signature's promises."""

    def __init__(self, premises: Premises, seed: int) -> None:
        self.seed, self.scale = seed, _SCALES[seed % len(_SCALES)]
        self._premises, self._random = premises, random.Random(seed)
        self._inputs: dict[Input, int] = {}
        # Checks mostly ask that sizes match, so in most launches they all do.
        self._common = seed // len(_SCALES) % 3 + 1 if seed % 3 else None

    @property
    def passes_checks(self) -> bool:
        return all(evaluate(condition, self.read) for condition in self._premises.conditions)

    def read(self, name: Input) -> int:
        name = self._premises.representative(name)
        if name not in self._inputs:
            low, high, divisor = self._premises.bounds(name)
            drawn = max(low, min(high, self._draw(name)))
            self._inputs[name] = -(-drawn // divisor) * divisor
        return self._inputs[name]

    def below(self, count: int) -> int:
        """A block's id, which is the same each time it is asked for."""
        return self.seed % max(count, 1)

    def _draw(self, name: Input) -> int:
        if name[0] == "grid":
            tiles = self._premises.covered_axes(name[1])
            return min([self._random.randint(1, 3), *(-(-self.read(x) // n) for x, n in tiles)])
        if name[0] == "processors":
            return self._random.randint(1, 2)
        if name[0] == "value" and self._common is None:
            return self._random.randint(0, 3)
        return self.scale * (self._common or self._random.randint(0, 3))
