"""Readable IR of every example, at both stages, parses back to the same PTX."""

import importlib
import re
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pytest

import tilery
from tilery import dialect
from tilery.dialect.parsing import parse_module
from tilery.dialect.printer import print_module

with mock.patch.object(sys, "path", [str(Path(__file__).parents[2] / "examples"), *sys.path]):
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


def instructions(ptx):
    """The PTX less its line table, which points into whichever file was compiled."""
    code = re.split(r"^\t\.(?:file|section)\s", ptx, flags=re.M)[0]
    return [line for line in code.split("\n") if not re.match(r"\t\.loc\s|\$L__tmp|$", line)]


@pytest.mark.parametrize("name", CHECKS)
def test_an_example_parses_back(name):
    compiled = first_launch(CHECKS[name], "sm_80" if len(name) % 3 == 0 else "sm_90a")
    for stage in ("tile", "block"):
        text = compiled.ir(stage)
        assert '\\"' not in text
        with dialect.session():
            assert print_module(parse_module(text)) == text
        assert instructions(tilery.compile_ir(text).ptx) == instructions(compiled.ptx)
