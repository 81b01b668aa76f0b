"""Packing and stripping never change what a kernel does: the interpreter runs it both ways."""

import random

import numpy as np
import pytest

import tilery
from support.resizable_programs import Program
from tilery import dialect
from tilery.compiler.interpreter import Interpreter
from tilery.compiler.passes.resize.pack import pack_blocks
from tilery.compiler.passes.resize.strip import strip_large_tiles
from tilery.compiler.passes.simplify import simplify
from tilery.dialect.traversal import walk

SMALL = [(1, 2), (1, 4), (2, 2), (4, 1), (2, 8)]
LARGE = [(1, 128), (2, 64), (4, 32), (16, 16), (64, 2)]


def outcome(program, kernel):
    buffers, values = program.arguments()
    try:
        regions = [(buffer.ctypes.data, buffer.nbytes) for buffer in buffers]
        Interpreter(kernel).run(values, program.grid, regions)
    except tilery.KernelError as error:
        assert str(error).endswith("failed")
        return None
    return [buffer.tolist() for buffer in buffers]


def rewrite_and_compare(seed, shapes, rewrite, **settings):
    """Returns the kernel's settings and its largest tile afterwards."""
    program = Program(seed, shapes)
    with dialect.session():
        module, kernel = program.build()
        expected = outcome(program, kernel)
        if seed % 2:
            simplify(kernel)
        for name, value in settings.items():
            kernel.set(name, value)
        rewrite(kernel)
        dialect.verify(module)
        assert outcome(program, kernel) == expected, f"seed {seed}"
        sizes = [dialect.type_of(value).size for op in walk(kernel.body) for value in op.results]
        return kernel.get("packed"), kernel.get("split"), max(sizes)


@pytest.mark.parametrize("first", [0, 50])
def test_packing_keeps_results(first):
    packed = []
    for seed in range(first, first + 50):
        factors = tuple(random.Random(seed).choices((1, 2, 4), k=2))
        settings = {"pack": factors} if seed % 3 else {}
        packed.append(rewrite_and_compare(seed, SMALL, pack_blocks, **settings)[0])
    assert sum(map(bool, packed)) >= 35


@pytest.mark.parametrize("first", [0, 50, 100])
def test_stripping_keeps_results(first):
    seeds = np.arange(first, first + 50)
    chunks = 8 << seeds % 3
    _, parts, sizes = zip(
        *(
            rewrite_and_compare(seed, LARGE, strip_large_tiles, chunk=chunk)
            for seed, chunk in zip(seeds.tolist(), chunks.tolist())
        )
    )
    assert sum(map(bool, parts)) >= 5
    assert (np.array(sizes) < 128).sum() >= 25
