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
