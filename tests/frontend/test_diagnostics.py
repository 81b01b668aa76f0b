"""Each file in diagnostics/ marks its faulty lines with `//~ ERROR E0301`, beside a snapshot of
what is printed. `TILERY_BLESS=1 pytest tests/frontend` rewrites snapshots; marks must still hold.
"""

import os
import re
from pathlib import Path

import pytest

from end_to_end.language.sources import errors_in
from tilery import CompileError

ROOT = Path(__file__).parents[2]
CASES = sorted(Path(__file__).with_name("diagnostics").glob("*.rs"))
MARK = re.compile(r"ERROR (E\d{4})")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_errors_are_as_marked(case):
    text = case.read_text(encoding="utf-8")
    marks = [
        (number, code)
        for number, line in enumerate(text.split("\n"), 1)
        for code in MARK.findall(line)
    ]
    errors = errors_in(re.sub(r" *//~.*", "", text), path=case.name)
    printed = f"{CompileError(errors)}\n"
    assert sorted((error.primary.span.line, error.code) for error in errors) == marks, printed
    snapshot = case.with_suffix(".stderr")
    if os.environ.get("TILERY_BLESS"):
        snapshot.write_text(printed, encoding="utf-8")
    assert printed == snapshot.read_text(encoding="utf-8")


def codes_in(paths, pattern):
    return {code for path in paths for code in re.findall(pattern, path.read_text("utf-8"))}


def test_every_code_of_the_front_end_has_a_case():
    rust = [path for path in (ROOT / "frontend").rglob("*.py") if "tile_ir" not in path.parts]
    elsewhere = {"E0006", "E0007", "E0105"}  # They need `--portable`, or files of their own.
    assert codes_in(rust, r'"(E\d{4})"') - elsewhere == codes_in(CASES, MARK)


def test_every_code_is_documented():
    folders = ("api", "compiler", "dialect", "frontend", "runtime")
    sources = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    documented = codes_in([ROOT / "docs" / "diagnostics.md"], r"(?m)^\| (E\d{4}) ")
    assert codes_in(sources, r'"(E\d{4})"') <= documented
