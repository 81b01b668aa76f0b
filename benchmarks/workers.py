"""Runs cases in forked processes: all compile at once, then they take turns at the GPU.

A case is timed by the process that compiled it. A kernel that hangs or destroys its CUDA context
costs only that process: the contender is struck out and the process's cases start again elsewhere.
The parent never touches CUDA, so it can fork.
"""

import contextlib
import gc
import multiprocessing
import os
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from typing import Any

import torch

from benchmarks import timing
from benchmarks.cases import Case
from benchmarks.measurements import Measurement

CRASHES_PER_COLUMN = 2
"""After this many in one case, the column's other settings are not tried."""
MOST_BYTES_AT_ONCE = 8 << 30
"""Of the operands of cases that compile together. Checking one takes about five times as much."""


@dataclass
class Job:
    index: int
    case: Case
    failures: dict[str, str] = field(default_factory=dict)
    crashes: Counter[str] = field(default_factory=Counter)
    measurements: list[Measurement] = field(default_factory=list)
    gpu: str = ""
    finished: bool = False

    def strike_out(self, label: str | None, reason: str) -> None:
        if label is None:
            self.failures["case"] = reason
            self.finished = True
            return
        self.failures[label] = reason
        column = next(each.column for each in self.case.contenders if each.label == label)
        self.crashes[column] += 1
        if self.crashes[column] == CRASHES_PER_COLUMN:
            for each in self.case.contenders:
                if each.column == column:
                    self.failures.setdefault(each.label, "dropped after other settings crashed")


def _serve(cases: Sequence[Case], pipe: Connection, parents_end: Connection) -> None:
    try:
        parents_end.close()  # so that this process ends when the parent does
        torch.set_num_threads(1)
        torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
        while True:
            step, index, failures = pipe.recv()
            trial = timing.Trial(cases[index], failures, lambda *turn: pipe.send(("turn", *turn)))
            measurements = step(trial)
            gc.collect()
            torch.cuda.empty_cache()
            pipe.send(("done", failures, measurements, torch.cuda.get_device_name()))
    except Exception as error:
        with contextlib.suppress(OSError):
            pipe.send(("lost", f"{type(error).__name__}: {error}"))
    finally:
        os._exit(1)


class Worker:
    def __init__(self, cases: Sequence[Case]) -> None:
        self.pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(
            target=_serve, args=(cases, theirs, self.pipe)
        )
        self.process.start()
        theirs.close()
        self.job: Job | None = None
        self.prepared: list[Job] = []
        self.alive = True

    def start(self, step: Any, job: Job) -> None:
        self.job = job
        self._watch(None, timing.COMPILE_SECONDS)
        with contextlib.suppress(OSError):  # `poll` finds out that the process is gone
            self.pipe.send((step, job.index, job.failures))

    def poll(self) -> None:
        """Handles what the process has sent. Afterwards `job` is None if it is over."""
        while (job := self.job) and self.pipe.poll():
            try:
                message = self.pipe.recv()
            except (EOFError, OSError):
                message = ("lost", "the process died")
            match message:
                case ("turn", label, seconds):
                    self._watch(label, seconds)
                case ("lost", reason):
                    self._lose(job, reason)
                case ("done", failures, measurements, gpu):
                    job.failures, job.gpu, self.job = failures, gpu, None
                    if measurements is None:
                        self.prepared.append(job)
                    else:
                        job.measurements, job.finished = measurements, True
        if self.job and time.monotonic() > self.deadline:
            self._lose(self.job, "timed out")

    def stop(self) -> None:
        self.process.kill()
        self.alive, self.job = False, None

    def _watch(self, label: str | None, seconds: float) -> None:
        self.label, self.deadline = label, time.monotonic() + seconds

    def _lose(self, job: Job, reason: str) -> None:
        job.strike_out(self.label, reason)
        self.stop()
        self.process.join()


def run(cases: Sequence[Case], processes: int, compile_seconds: float) -> Iterator[Job]:
    """Yields each case as it finishes. One not compiled within `compile_seconds` is given up."""
    jobs = [Job(index, case) for index, case in enumerate(cases)]
    gc.freeze()  # keeps the collector off the objects that the imports made
    while jobs:
        workers: list[Worker] = []
        try:
            started = time.monotonic()
            _rehearse(cases, jobs, workers, processes, started + compile_seconds)
            print(f"compiled in {time.monotonic() - started:.0f} s", flush=True)
            owners = {job.index: worker for worker in workers for job in worker.prepared}
            for job in jobs:
                if not (worker := owners.get(job.index)) and not job.finished:
                    job.strike_out(None, f"not compiled within {compile_seconds:g} s")
                if worker and worker.alive:
                    worker.start(timing.measure, job)
                    while worker.job:
                        _poll([worker])
                if job.finished:
                    yield job
        finally:
            for worker in workers:
                worker.stop()
        jobs = [job for job in jobs if not job.finished]


def _rehearse(
    cases: Sequence[Case], jobs: list[Job], workers: list[Worker], processes: int, deadline: float
) -> None:
    waiting = deque(jobs)

    def may_start() -> bool:
        running = [worker.job.case.nbytes for worker in workers if worker.job]
        return bool(waiting) and sum(running) < MOST_BYTES_AT_ONCE

    while True:
        if time.monotonic() > deadline:
            waiting.clear()  # what is under way may finish
        for worker in workers:
            if not worker.job and may_start():
                worker.start(timing.rehearse, waiting.popleft())
        while len(workers) < processes and may_start():
            workers.append(Worker(cases))
            workers[-1].start(timing.rehearse, waiting.popleft())
        busy = {worker: worker.job for worker in workers if worker.job}
        if not busy:
            return
        _poll(list(busy))
        for worker, current in busy.items():
            if not worker.alive:
                workers.remove(worker)
                waiting.extend(job for job in (*worker.prepared, current) if not job.finished)


def _poll(workers: list[Worker]) -> None:
    wait([worker.pipe for worker in workers], timeout=0.5)
    for worker in workers:
        worker.poll()
