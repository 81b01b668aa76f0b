"""The tile passes must not change what a random kernel writes, nor whether it fails."""

import random

import numpy as np

from support.scalar_programs import SIZE, Generator, draw_inputs
from tilery.compiler import notes
from tilery.compiler.interpreter import Interpreter
from tilery.compiler.pass_manager import kernel_pass, run_passes
from tilery.compiler.passes.schedule.split_loops import split_loops
from tilery.compiler.passes.simplify import PASSES
from tilery.dialect import Kernel, session, verify
from tilery.dialect.contract import expressions
from tilery.dialect.contract.errors import CompileError, KernelError

memory = np.zeros(64 * SIZE, np.int32)


def outcome(kernel, interpreter, number, sixteens, extent, grid):
    """What the launch writes, or how it fails."""
    address = memory.ctypes.data
    values = [address, number, sixteens, 8192, extent]
    inputs = dict(zip((name for name, _ in kernel.signature.inputs()), values))
    inputs |= {("grid", axis): count for axis, count in enumerate(grid)}
    if not all(
        expressions.evaluate(c.condition, inputs.__getitem__) for c in kernel.signature.checks
    ):
        return "fails"
    memory[:] = np.arange(memory.size)
    try:
        interpreter.run(values, grid, [(address, memory.nbytes)])
    except KernelError:
        return "fails"
    return memory.tobytes()


def outcomes(kernel, launches):
    interpreter = Interpreter(kernel)
    return [outcome(kernel, interpreter, *launch) for launch in launches]


def compare(seed, generator, statements, launches, passes):
    """Returns how many checks moved to launch."""
    rng = random.Random(seed)
    launches = [draw_inputs(rng) for _ in range(launches)]
    module, kernel = generator.build(statements)
    expected = outcomes(kernel, launches)
    try:
        run_passes(module, passes, after=lambda *_: verify(module))
    except CompileError as error:
        assert {diagnostic.code for diagnostic in error.diagnostics} == {"E0701"}, seed
        assert set(expected) == {"fails"}, seed
        return 0
    kernel = Kernel(kernel.op)
    assert outcomes(kernel, launches) == expected, seed
    return len(kernel.signature.checks)


SEEDS = 50


def test_memory_is_the_same():
    with session():
        for seed in range(SEEDS):
            compare(seed, Generator(seed, memory=True), 20, 2, PASSES)


def test_split_loops_keep_memory_the_same():
    passes = [*PASSES, kernel_pass("split-loops", "block", split_loops)]
    with session(), notes.collecting() as found:
        for seed in range(SEEDS * 2):
            compare(seed, Generator(seed, memory=True, matrices=True), 3, 5, passes)
    assert sum(note.topic == "split" for note in found) > 15


def test_the_same_launches_fail():
    with session():
        moved = sum(compare(s, Generator(s, checks=True), 4, 10, PASSES) for s in range(SEEDS * 6))
    assert moved > 30
