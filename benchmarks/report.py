"""`python -m benchmarks.report [RESULTS.json...]` refreshes docs/performance.md and its chart.

The files given, as written by `--out`, first replace the same cases in benchmarks/results/.
"""

import argparse
import json
import re
import statistics
from pathlib import Path
from typing import Any

from benchmarks.chart import bar_chart
from benchmarks.measurements import GPU_SUITES, PEERS, Result, comparisons, groups, speedups
from benchmarks.tables import markdown, table

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "results"
PAGE = ROOT / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")

FIGURES = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)", re.DOTALL)

HEADINGS = {
    "memory": "Memory-bound kernels",
    "small": "Small tiles",
    "matrix": "GEMM and attention",
    "fused": "Other matrix kernels",
    "sampling": "Sorting and indexing (against PyTorch only)",
    "plain": "Kernels written plainly",
    "workloads": "Workloads",
    "resized": "Workloads at other sizes",
    "wide": "Wide sweep",
    "shapes": "Random shapes and long rows",
    "compile": "Compile time",
    "growth": "Compile time by length",
    "launch": "Launch cost",
    "aot": "Launching from C and Rust",
    "build": "Build time",
    "interpreter": "CPU interpreter",
}
COLUMNS = {
    "tilery": "Tilery",
    "torch": "PyTorch",
    "compile": "torch.compile",
    "triton": "Triton",
    "copy": "copy",
}


def stored() -> dict[str, Any]:
    """Each suite's `machine` and `figures`."""
    paths = {suite: RESULTS / f"{suite}.json" for suite in HEADINGS}
    return {suite: json.loads(path.read_text()) for suite, path in paths.items() if path.exists()}


def store(document: dict[str, Any]) -> None:
    earlier = stored()
    for suite, figures in document["suites"].items():
        if suite in GPU_SUITES:
            same_machine = suite in earlier and earlier[suite]["machine"] == document["machine"]
            kept = earlier[suite]["figures"] if same_machine else {}
            figures = kept | {result["case"]: result for result in figures}
        rounded = json.loads(json.dumps(figures), parse_float=lambda x: float(f"{float(x):.5g}"))
        rows = ",\n".join(f"{json.dumps(key)}: {json.dumps(rounded[key])}" for key in rounded)
        RESULTS.mkdir(exist_ok=True)
        (RESULTS / f"{suite}.json").write_text(
            f'{{"machine": {json.dumps(document["machine"])}, "figures": {{\n{rows}\n}}}}\n'
        )


def _results(record: dict[str, Any]) -> list[Result]:
    return [Result.from_json(result) for result in record["figures"].values()]


def _row(result: Result, columns: list[str]) -> dict[str, float | str]:
    row: dict[str, float | str] = {"speedup": "failed"}
    if ours := result.best("tilery"):
        tile = "x".join(re.findall(r"\bB\w*=(\d+)", ours.config))
        row = {"speedup": result.speedup() or "-", "rate": result.rate(ours), "tile": tile or "-"}
    timed = {COLUMNS[column]: result.best(column) for column in columns}
    return row | {title: best.microseconds if best else "-" for title, best in timed.items()}


def _gpu_figures(results: list[Result]) -> str:
    columns = [column for column in COLUMNS if any(result.best(column) for result in results)]
    text = table("Case, µs", {result.case: _row(result, columns) for result in results})
    if not (ratios := speedups(results).values()):
        return text
    return (
        f"Over {len(ratios)} cases the geometric mean of the speedup is "
        f"**{statistics.geometric_mean(ratios):.2f}**, from {min(ratios):.2f} to {max(ratios):.2f}."
        f"\n\n{text}"
    )


def _spelling_row(result: Result, column: str) -> dict[str, float | str]:
    if not (ours := result.best(column)):
        return {"speedup": "failed"}
    row: dict[str, float | str] = {
        "speedup": result.speedup(column) or "-",
        "tile": "x".join(re.findall(r"=(\d+)", ours.config)) or "-",
        "Tilery": ours.microseconds,
    }
    if peer := result.best(*PEERS):
        name = peer.config if peer.column == "torch" and peer.config else COLUMNS[peer.column]
        row |= {"peer": peer.microseconds, "fastest peer": name}
    if copy := result.best("copy"):
        row["copy"] = copy.microseconds
    return row


def _grouped_figures(results: list[Result]) -> str:
    """The means of each group and of all, then a row for each spelling of each case."""
    means: dict[str, dict[str, float | str]] = {}
    for name, ratios in comparisons("All", results).items():
        worst = min(ratios, key=ratios.__getitem__)
        means[name] = {
            "rows": str(len(ratios)),
            "geometric mean": statistics.geometric_mean(ratios.values()),
            "median": statistics.median(ratios.values()),
            "worst": ratios[worst],
            "worst row": worst,
        }
    rows = {
        result.row_name(column): _spelling_row(result, column)
        for result in results
        for column in result.our_columns()
    }
    return markdown({"Speedup": means, "Case and spelling, µs": rows})


def _section(suite: str, record: dict[str, Any]) -> str:
    machine = record["machine"]
    hardware = f"{machine['cores']} cores ({machine['architecture']})"
    if "gpu" in machine:
        hardware = f"an {machine['gpu']} with {hardware}"
    software = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    if suite in GPU_SUITES:
        results = _results(record)
        figures = _grouped_figures(results) if groups(results) else _gpu_figures(results)
    else:
        figures = markdown(record["figures"])
    source = f"`python -m benchmarks {suite}` on {hardware}; {software}."
    return f"## {HEADINGS[suite]}\n\n{source}\n\n{figures}\n\n"


def chart(records: dict[str, Any]) -> str | None:
    sections = {}
    for suite in GPU_SUITES:
        if suite in records and (bars := speedups(_results(records[suite]))):
            if suite in ("workloads", "resized", "wide", "shapes"):  # too many for a bar each
                mean = statistics.geometric_mean(bars.values())
                bars = {f"geometric mean of {len(bars)} cases": mean, "worst": min(bars.values())}
            sections[HEADINGS[suite]] = bars
    title = "Tilery's speed over that of the fastest of PyTorch, torch.compile and tuned Triton"
    return bar_chart(title, sections) if sections else None


def page(records: dict[str, Any]) -> str:
    picture = f"![Speedup over the fastest peer]({CHART.name})\n\n" if chart(records) else ""
    figures = "\n" + picture + "".join(_section(*each) for each in records.items())
    return FIGURES.sub(lambda _: figures, PAGE.read_text(encoding="utf-8"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, metavar="RESULTS.json")
    for path in parser.parse_args().files:
        store(json.loads(path.read_text()))
    records = stored()
    PAGE.write_text(page(records), encoding="utf-8")
    if picture := chart(records):
        CHART.write_text(picture, encoding="utf-8")


if __name__ == "__main__":
    main()
