"""Readable IR of every example, at both stages, parses back to the same PTX."""

import importlib
import sys
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from unittest import mock

import pytest

import tilery
from tilery import dialect
from tilery.compilation import without_line_info
from tilery.dialect.parsing import parse_module
from tilery.dialect.printer import print_module

EXAMPLES = Path(__file__).parents[2] / "examples"

with mock.patch.object(sys, "path", [str(EXAMPLES), *sys.path]):
    CHECKS = importlib.import_module("check_all").all_checks()


class Launched(Exception):
    """Stops a check at its first launch."""


def first_launch(check, arch):
    compiled = []

    def run(kernel, *arguments, **keywords):
        compiled.append(kernel.compile(*arguments, arch=arch, **keywords))
        raise Launched

    with suppress(Launched):
        check(run)
    return compiled[0]


def assert_parses_back(compiled):
    """The line table is left out, since it points into whichever file was compiled."""
    for stage in ("tile", "block"):
        text = compiled.ir(stage)
        assert '\\"' not in text
        with dialect.session():
            assert print_module(parse_module(text)) == text
        assert without_line_info(tilery.compile_ir(text).ptx) == without_line_info(compiled.ptx)


@pytest.mark.parametrize(("name", "arch"), list(zip(CHECKS, cycle(["sm_90a", "sm_90a", "sm_80"]))))
def test_a_checked_example(name, arch):
    assert_parses_back(first_launch(CHECKS[name], arch))


@pytest.mark.parametrize(
    ("file", "generics"),
    [
        ("add.rs", {"E": "f32", "B": 128}),
        ("interop/dlpack_round_trip.rs", {"BM": 16, "BN": 32}),
        ("interop/torch_op.rs", {"B": 256}),
    ],
)
def test_the_other_examples(file, generics):
    for kernel in tilery.load(EXAMPLES / file):
        assert_parses_back(kernel.compile(arch="sm_90a", **generics))


def test_the_second_kernel_of_split_attention():
    kernel = tilery.load(EXAMPLES / "serving.rs").merge_splits
    assert_parses_back(kernel.compile(arch="sm_90a", E="bf16", S=4, D=64))
