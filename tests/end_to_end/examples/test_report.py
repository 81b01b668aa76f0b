"""The performance page says what the stored results say."""

import importlib
import json
import sys
from dataclasses import asdict
from pathlib import Path
from unittest import mock

with mock.patch.object(sys, "path", [str(Path(__file__).parents[3]), *sys.path]):
    report = importlib.import_module("benchmarks.report")
    measurements = importlib.import_module("benchmarks.measurements")

MACHINE = {"cores": 16, "architecture": "x86_64", "gpu": "NVIDIA H100", "versions": {}}


def document(**microseconds_by_case):
    def timed(column, microseconds, final=True):
        return measurements.Measurement(column, "B=128", microseconds, 0.0, final, 0.0, 0)

    peers = [timed("torch", 30.0), timed("triton", 20.0), timed("triton", 1.0, final=False)]
    results = [
        measurements.Result("memory", case, 10**7, 0, [*peers, *([timed("tilery", us)] * (us > 0))])
        for case, us in microseconds_by_case.items()
    ]
    text = json.dumps({"machine": MACHINE, "suites": {"memory": list(map(asdict, results))}})
    return json.loads(text)


def test_the_page_is_current():
    records = report.stored()
    assert report.PAGE.read_text(encoding="utf-8") == report.page(records)
    assert report.chart(records) == (report.CHART.read_text() if report.CHART.exists() else None)


def test_a_later_run_replaces_only_its_own_cases_and_failures_show(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "RESULTS", tmp_path)
    report.store(document(kept=10.0, rerun=80.0, broken=5.0))
    report.store(document(rerun=40.0, broken=0))
    page = report.page(report.stored())
    assert "| kept | 2.00 | 1000 GB/s | 128 | 10.0 | 30.0 | 20.0 |" in page
    assert "| rerun | 0.50 |" in page
    assert "| broken | failed |" in page
    assert "Over 2 cases the geometric mean of the speedup is **1.00**" in page


def test_each_spelling_has_a_row_and_each_group_a_mean(tmp_path, monkeypatch):
    def result(case, group, failures=(), **microseconds_by_spelling):
        timed = [("torch", "cuBLAS", 20.0), ("triton", "B=64", 30.0)]
        for spelling, us in microseconds_by_spelling.items():
            timed += [
                (f"tilery/{spelling}", "B=16,S=2", 99.0),
                (f"tilery/{spelling}", "B=8,S=4", us),
            ]
        found = [measurements.Measurement(*each, 0.0, True, 0.0, 0) for each in timed]
        failed = dict.fromkeys(failures, "wrong")
        return asdict(measurements.Result("workloads", case, 1, 1, found, failed, group))

    monkeypatch.setattr(report, "RESULTS", tmp_path)
    results = [
        result("moe", "Serving", view=10.0, pointers=40.0, example=80.0),
        result("gemm", "Products", ["tilery/atomic B=8"], plain=2.5),
    ]
    report.store({"machine": MACHINE, "suites": {"workloads": results}})
    page = report.page(report.stored())
    assert "| All | 3 | 2.00 | 2.00 | 0.50 | moe pointers |" in page
    assert "| Serving | 2 | 1.00 | 1.25 | 0.50 | moe pointers |" in page
    assert "| Products | 1 | 8.00 | 8.00 | 8.00 | gemm plain |" in page
    assert "| moe view | 2.00 | 8x4 | 10.0 | 20.0 | cuBLAS |" in page
    assert "| moe example | 0.25 |" in page
    assert "| gemm atomic | failed |" in page


def test_a_group_has_a_mean_for_each_common_tile_and_over_a_copy():
    def result(case, group, *timed):
        found = [measurements.Measurement(*each, 0.0, True, 0.0, 0) for each in timed]
        return measurements.Result("shapes", case, 1, 1, found, {}, group)

    peer, copy = ("torch", "", 20.0), ("copy", "", 9.0)
    results = [
        result("wide", "Products", peer, ("tilery", "B=1", 10.0), ("tilery", "B=2", 40.0)),
        result("tall", "Products", peer, ("tilery", "B=1", 80.0), ("tilery", "B=2", 20.0)),
        result("short", "Rows", peer, copy, ("tilery", "B=1", 10.0)),
        result("long", "Rows", peer, copy, ("tilery", "B=2", 20.0)),
    ]
    assert measurements.comparisons("All", results) == {
        "All": {"wide": 2.0, "tall": 1.0, "short": 2.0, "long": 1.0},
        "Products": {"wide": 2.0, "tall": 1.0},
        "Products, B=1 alone": {"wide": 2.0, "tall": 0.25},
        "Products, B=2 alone": {"wide": 0.5, "tall": 1.0},
        "Rows": {"short": 2.0, "long": 1.0},
        "Rows, over a copy": {"short": 0.9, "long": 0.45},
    }
