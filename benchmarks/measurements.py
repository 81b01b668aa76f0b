"""Measurements as plain data, and the lines that report them as they come."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

GPU_SUITES = (
    "memory",
    "small",
    "matrix",
    "fused",
    "sampling",
    "plain",
    "workloads",
    "resized",
    "wide",
    "shapes",
)
PEERS = ("torch", "compile", "triton")
WORST_SHOWN = 8
EXAMPLE = "example"
"""The spelling of a kernel from the examples folder, beside a workload's. It counts in no mean."""


def is_ours(column: str) -> bool:
    """Tilery's columns are `tilery` or `tilery/SPELLING`, with any `[options]` after."""
    return column.startswith("tilery")


@dataclass(frozen=True)
class Measurement:
    column: str
    config: str
    microseconds: float
    spread: float
    """The slowest sample over the fastest, less one."""
    final: bool
    """False if the contender dropped out after the first few samples."""
    error: float
    allocated_bytes: int
    """Device memory taken by one warm call."""


@dataclass(frozen=True)
class Result:
    suite: str
    case: str
    nbytes: int
    flops: int
    measurements: Sequence[Measurement] = ()
    failures: dict[str, str] = field(default_factory=dict)
    group: str = ""

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Result":
        measurements = [Measurement(**each) for each in record["measurements"]]
        return cls(**{**record, "measurements": measurements})

    def best(self, *columns: str) -> Measurement | None:
        entered = [each for each in self.measurements if each.final and each.column in columns]
        return min(entered, key=lambda each: each.microseconds, default=None)

    def speedup(self, column: str = "tilery", over: Sequence[str] = PEERS) -> float | None:
        ours, peer = self.best(column), self.best(*over)
        return peer.microseconds / ours.microseconds if ours and peer else None

    def our_columns(self) -> list[str]:
        """Those that failed too."""
        columns = [each.column for each in self.measurements]
        columns += [label.split()[0] for label in self.failures]
        return list(filter(is_ours, dict.fromkeys(columns))) or ["tilery"]

    def row_name(self, column: str) -> str:
        return f"{self.case} {column.partition('/')[2]}".strip()

    def rate(self, measurement: Measurement) -> str:
        if self.flops:
            return f"{self.flops / measurement.microseconds / 1e6:.0f} TFLOP/s"
        return f"{self.nbytes / measurement.microseconds / 1e3:.0f} GB/s"


def speedups(results: Iterable[Result]) -> dict[str, float]:
    """Of each row that counts in a mean, by its name."""
    return {
        result.row_name(column): ratio
        for result in results
        for column in result.our_columns()
        if "[" not in column and column != f"tilery/{EXAMPLE}" and (ratio := result.speedup(column))
    }


def groups(results: Sequence[Result]) -> dict[str, list[Result]]:
    names = dict.fromkeys(result.group for result in results if result.group)
    return {name: [result for result in results if result.group == name] for name in names}


def comparisons(whole: str, results: Sequence[Result]) -> dict[str, dict[str, float]]:
    """The rows' speedups under each heading that has a mean: the whole, and each of its groups.

    A group whose cases all try the same tiles has one for each tile alone, and a group that memory
    bounds has one for its speed over a copy's.
    """
    found = {whole: speedups(results)}
    for name, members in groups(results).items():
        if len(members) < len(results):  # or it would repeat the whole
            found[name] = speedups(members)
        tried = [_speedups_by_tile(each) for each in members]
        if all(each.keys() == tried[0].keys() for each in tried):
            for tile in tried[0]:
                found[f"{name}, {tile} alone"] = {m.case: t[tile] for m, t in zip(members, tried)}
        copies = {m.case: ratio for m in members if (ratio := m.speedup(over=["copy"]))}
        if len(copies) == len(members):
            found[f"{name}, over a copy"] = copies
    return {name: ratios for name, ratios in found.items() if ratios}


def _speedups_by_tile(result: Result) -> dict[str, float]:
    peer = result.best(*PEERS)
    ours = (each for each in result.measurements if each.column == "tilery")
    return {each.config: peer.microseconds / each.microseconds for each in ours if peer}


def lines(result: Result, sweep: bool) -> list[str]:
    """The case's row in microseconds, then rows for spellings, options, the sweep and failures."""
    others = [best for column in (*PEERS, "copy") if (best := result.best(column))]
    peers = " ".join(f"{each.column} {each.microseconds:.1f}" for each in others)
    rows = [f"{result.case:<42} {_ours(result, 'tilery')} | {peers}"]
    ours = [each for each in result.measurements if is_ours(each.column)]
    for column in result.our_columns():
        if column != "tilery":
            rows.append(f"  {column:<40} {_ours(result, column)}")
        swept = [each for each in ours if each.column == column]
        if sweep and len(swept) > 1:
            rows.append("    " + "  ".join(f"{m.config} {m.microseconds:.1f}" for m in swept))
    rows += [
        f"  ! {each.column} {each.config} allocated {each.allocated_bytes} bytes"
        for each in ours
        if each.allocated_bytes > 0
    ]
    labels_by_reason: dict[str, list[str]] = {}
    for label, reason in result.failures.items():
        labels_by_reason.setdefault(" ".join(reason.split())[:200], []).append(label)
    return rows + [f"  ! {'; '.join(labels)}: {why}" for why, labels in labels_by_reason.items()]


def _ours(result: Result, column: str) -> str:
    if not (best := result.best(column)):
        return "-"
    speedup = result.speedup(column)
    ratio = f"{speedup:5.3f}x" if speedup else "     -"
    return f"{ratio} {best.microseconds:7.1f} {result.rate(best):>12} {best.config}"


def summary(suite: str, results: Sequence[Result]) -> list[str]:
    """A line for each mean."""
    found = []
    for name, ratios in comparisons(suite, results).items():
        ranked = sorted(ratios, key=ratios.__getitem__)[:WORST_SHOWN]
        worst = ", ".join(f"{row} {ratios[row]:.2f}" for row in ranked if ratios[row] < 0.97)
        found.append(
            f"{name}: geometric mean {statistics.geometric_mean(ratios.values()):.3f}x over "
            f"{len(ratios)} rows; under 0.97: {worst or 'none'}"
        )
    return found or [f"{suite}: no case has both Tilery and a peer"]
