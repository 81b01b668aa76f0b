"""Runs the GPU suites, and reports each case as it finishes."""

import argparse
import importlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

from benchmarks import contenders, workers
from benchmarks.cases import Case
from benchmarks.measurements import Result, is_ours, lines, summary


def select(suite: str, arguments: argparse.Namespace) -> list[Case]:
    cases = importlib.import_module(f"benchmarks.suites.{suite}").cases()
    return [
        _with_contenders(case, arguments.peers, arguments.options)
        for case in cases
        if not arguments.cases or any(part in case.name for part in arguments.cases)
    ]


def _with_contenders(case: Case, peers: Sequence[str], variants: list[dict[str, int]]) -> Case:
    ours = [each for each in case.contenders if is_ours(each.column)]
    ours += [contenders.with_options(each, options) for options in variants for each in ours]
    ceiling = [] if case.flops else [contenders.copy_ceiling(case.nbytes)]
    others = [each for each in (*case.contenders, *ceiling) if each.column in peers]
    return replace(case, contenders=ours + others)


def run(suites: Sequence[str], arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Yields a record for each case."""
    chosen = [(suite, case) for suite in suites for case in select(suite, arguments)]
    if not chosen:
        raise SystemExit(f"no case matches {' or '.join(arguments.cases)}")
    if arguments.list:
        print(*(f"{suite} {case.name}" for suite, case in chosen), sep="\n")
        return
    if any(each.column == "compile" for _, case in chosen for each in case.contenders):
        import torch._inductor.compile_fx  # once here, rather than in every worker

        torch._dynamo.config.recompile_limit = 256  # one function serves many cases
    started = time.monotonic()
    finished = []
    print("case, speed as a share of the fastest peer's, microseconds, rate, tiles | peers")
    cases = [case for _, case in chosen]
    for job in workers.run(cases, arguments.jobs, arguments.compile_limit):
        suite, case = chosen[job.index]
        result = Result(
            suite, case.name, case.nbytes, case.flops, job.measurements, job.failures, case.group
        )
        finished.append(result)
        print(*lines(result, arguments.sweep), sep="\n", flush=True)
        yield {"gpu": job.gpu, "result": asdict(result)}
    for suite in suites:
        if members := [result for result in finished if result.suite == suite]:
            print(*summary(suite, members), sep="\n")
    print(f"took {time.monotonic() - started:.0f} s")
