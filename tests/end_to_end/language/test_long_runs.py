"""A long flat run of early exits or of `else if`s is not deep nesting."""

import numpy as np
import pytest

import tilery
from end_to_end.language.sources import emit_all, entry

PARAMETERS = "z: &mut Tensor<i32, {[1]}>"


def returns(count):
    steps = (
        f"if n == {k} {{ return sum; }} let step = n ^ {k}; sum += step;" for k in range(count)
    )
    return "let mut sum = 0;" + "".join(steps) + "sum - step"


def returned(n, count):
    total = sum(n ^ k for k in range(min(n, count)))
    return total if n < count else total - (n ^ count - 1)


def choices(count):
    arms = (f"if n <= {k} {{ {'return' * (k % 5 == 0)} {k * k} }} else " for k in range(count))
    return "let chosen = " + "".join(arms) + "{ -1 }; chosen + 1"


def chosen(n, count):
    return n * n + (n % 5 > 0) if n < count else 0


def loop_exits(count):
    ways = ("continue", "break", "return -sum")
    steps = (f"if n + i == {k} {{ {ways[k % 3]}; }} sum += {k};" for k in range(count))
    return "let mut sum = 0; for i in 0..2 {" + "".join(steps) + "} sum"


def left_loop(n, count):
    total = 0
    for stop in (n, n + 1):
        total += sum(range(min(stop, count)))
        if stop < count and stop % 3:
            return total if stop % 3 == 1 else -total
    return total


RUNS = [(returns, returned), (choices, chosen), (loop_exits, left_loop)]


def source(run, count):
    return entry(
        "z.store(f(program_id(0)));", f"fn f(n: i32) -> i32 {{ {run(count)} }}", PARAMETERS
    )


@pytest.mark.parametrize(("run", "reference"), RUNS)
def test_every_way_out(backend, run, reference):
    z = np.zeros(22, np.int32)
    backend.run(tilery.loads(source(run, 20)).kernel, z)
    assert z.tolist() == [reference(n, 20) for n in range(22)]


@pytest.mark.parametrize("run", [returns, choices])
def test_nesting_does_not_grow_with_length(run):
    lines = emit_all(source(run, 300)).splitlines()
    assert max(len(line) - len(line.lstrip()) for line in lines) < 40
