"""`@frozen` behaves as `@dataclass(frozen=True)` does."""

import copy
from dataclasses import FrozenInstanceError, dataclass, field, replace

import pytest

from tilery.dialect.contract.frozen import frozen


@pytest.mark.parametrize("decorate", [frozen, dataclass(frozen=True)])
def test_it_matches_a_frozen_dataclass(decorate):
    @decorate
    class Point:
        x: int
        y: int = 2
        names: tuple = field(default_factory=lambda: ("new",), repr=False)

        def __post_init__(self):
            object.__setattr__(self, "x", abs(self.x))

    point = Point(-1)
    assert repr(point).endswith("Point(x=1, y=2)") and point.names == ("new",)
    assert {point, Point(1, y=2), copy.deepcopy(point)} == {Point(1, 2, ("new",))}
    assert replace(point, names=()) == Point(1, 2, ()) != point != (1, 2, ("new",))
    with pytest.raises(TypeError, match=r"Point.__init__\(\) missing"):
        Point()
    with pytest.raises(FrozenInstanceError):
        point.x = 0
    with pytest.raises(FrozenInstanceError):
        del point.x
