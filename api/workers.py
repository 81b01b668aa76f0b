"""Compiles many jobs at once. Passes hold the GIL, so the work goes to other processes.

They are started afresh, not forked, since a fork cannot use CUDA or locks that threads hold; and
not by `multiprocessing`, which would run the user's main script again.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from tilery.compilation import Job
from tilery.compiled import CompiledKernel
from tilery.dialect.contract.errors import CompileError

Outcome = CompiledKernel | CompileError

JOBS_TO_REPAY_A_PROCESS = 3
"""Starting a process and importing MLIR takes about as long as so many small compiles."""
MAX_PROCESSES = 16
"""Each holds about 170 MB."""
_BAR_WIDTH = 24


class Progress:
    """A bar on standard error, if that is a terminal."""

    def __init__(self, title: str, total: int) -> None:
        self._title, self._total, self._done = title, total, 0.0
        self._lock = threading.Lock()

    def __enter__(self) -> "Progress":
        self.advance(0)
        return self

    def __exit__(self, *_: object) -> None:
        self._show("")

    def advance(self, steps: float = 1) -> None:
        """Any thread may call it."""
        with self._lock:
            self._done += steps
            bar = "#" * round(_BAR_WIDTH * self._done / self._total)
            self._show(f"{self._title} [{bar:{_BAR_WIDTH}}] {self._done / self._total:.0%}")

    def _show(self, line: str) -> None:
        if sys.stderr.isatty():
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)


def usable_cores() -> int:
    """How many this process may run on."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def compile_one(job: Job) -> Outcome:
    """Compiles and assembles. An error is returned, so that it can cross a pipe."""
    try:
        compiled = CompiledKernel(job)
        compiled.cubin  # noqa: B018  (assembling can fail too)
    except CompileError as error:
        return error
    return compiled


def compile_all(jobs: Sequence[Job], on_done: Callable[[], None]) -> list[Outcome]:
    """In the jobs' order. `on_done` is called as each ends, on any thread."""
    outcomes: dict[int, Outcome] = {}
    waiting = deque(enumerate(jobs))

    def drain(compile_job: Callable[[Job], Outcome]) -> None:
        while waiting:
            try:
                index, job = waiting.popleft()
            except IndexError:  # another thread took the last one
                return
            outcomes[index] = compile_job(job)
            on_done()

    def drain_in_process() -> None:
        with suppress(OSError, EOFError, pickle.UnpicklingError), _worker() as compile_job:
            drain(compile_job)

    helpers = min(usable_cores() - 1, MAX_PROCESSES, len(jobs) // JOBS_TO_REPAY_A_PROCESS - 1)
    with ThreadPoolExecutor(max(helpers, 1)) as pool:
        for _ in range(helpers):
            pool.submit(drain_in_process)
        try:
            drain(compile_one)
        finally:
            waiting.clear()
    # A worker that died leaves its job to this process, where the cause will show.
    return [outcomes.get(index) or compile_one(job) for index, job in enumerate(jobs)]


@contextmanager
def _worker() -> Iterator[Callable[[Job], Outcome]]:
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    ) as process:

        def compile_job(job: Job) -> Outcome:
            assert process.stdin and process.stdout
            pickle.dump(job, process.stdin)
            process.stdin.flush()
            outcome: Outcome = pickle.load(process.stdout)
            return outcome

        try:
            yield compile_job
        finally:
            process.kill()


def _serve() -> None:
    with suppress(EOFError):
        while True:
            pickle.dump(compile_one(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
