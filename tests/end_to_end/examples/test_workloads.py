"""Every spelling of the benchmarks' workloads is right at a small size, on the interpreter."""

import importlib
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

with mock.patch.object(sys, "path", [str(Path(__file__).parents[3]), *sys.path]):
    timing = importlib.import_module("benchmarks.timing")
    workloads = importlib.import_module("benchmarks.suites.workloads")

SMALL = {case.name: case for case in workloads.small_cases()}


def spellings(case):
    """The first tile of each."""
    ours = (each for each in reversed(case.contenders) if timing.is_ours(each.column))
    return {each.column: each for each in ours}


@pytest.mark.parametrize("name", SMALL)
def test_matches_the_reference(name, monkeypatch):
    monkeypatch.setattr("benchmarks.cases.DEVICE", "cpu")
    monkeypatch.setattr("torch.cuda.synchronize", lambda: None)
    case = replace(SMALL[name], contenders=list(spellings(SMALL[name]).values()))
    trial = timing.Trial(case, {}, lambda *_: None)
    timing.rehearse(trial)
    assert not trial.failures


def test_the_small_cases_have_every_spelling():
    def kinds(cases):
        return {(case.name.split("-")[0], column) for case in cases for column in spellings(case)}

    assert kinds(SMALL.values()) == kinds(workloads.cases())
