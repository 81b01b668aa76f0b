"""How one case is checked and timed. docs/performance.md states the method."""

import contextlib
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import torch

import tilery
from benchmarks import checks
from benchmarks.cases import Call, Case, Contender, Tensors, as_tuple
from benchmarks.measurements import Measurement, is_ours

MOST_CALLS_PER_SAMPLE = 640
MOST_OPERAND_SETS = 64
L2_MULTIPLE = 5
SWEEP_ROUNDS = 3
RUNNER_UP_MARGIN = 1.03
HEAD_START_CYCLES = 200_000
"""The GPU spins this long before a sample, so that the graph is queued when its turn comes."""

COMPILE_SECONDS = 120
KERNEL_SECONDS = 8


@dataclass
class Trial:
    """Tracks which contenders of a case have failed, and tells a watchdog whose turn it is."""

    case: Case
    failures: dict[str, str]
    announce: Callable[[str | None, float], None]
    """Takes a contender's label, or None for the harness, and the seconds that it may take."""

    def standing(self) -> list[Contender]:
        return [each for each in self.case.contenders if each.label not in self.failures]

    @contextlib.contextmanager
    def turn(self, contender: Contender) -> Iterator[None]:
        self.announce(contender.label, COMPILE_SECONDS)
        try:
            yield
        except Exception as error:
            self.failures[contender.label] = f"{type(error).__name__}: {error}"
            self.announce(contender.label, KERNEL_SECONDS)
            torch.cuda.synchronize()  # raises if the context is lost, which ends this process
        self.announce(None, COMPILE_SECONDS)

    def wait(self, contender: Contender) -> None:
        self.announce(contender.label, KERNEL_SECONDS)
        torch.cuda.synchronize()
        if is_ours(contender.column):
            tilery.synchronize()
        self.announce(contender.label, COMPILE_SECONDS)

    def operands(self) -> tuple[Tensors, Tensors]:
        outputs = [each.empty() for each in (*self.case.outputs, *self.case.scratch)]
        inputs = [each.random() for each in self.case.inputs]
        return outputs, [*inputs, *(self.case.derive(*inputs) if self.case.derive else ())]

    def check(
        self, contender: Contender, results: Tensors, inputs: Tensors, expected: Tensors
    ) -> float:
        if not results:  # the copy ceiling computes nothing
            return 0.0
        if contender.finish:
            results = as_tuple(contender.finish(results, inputs))
        return (self.case.verify or checks.compare)(results[: len(expected)], expected)


def rehearse(trial: Trial) -> None:
    """Compiles every contender and checks a direct launch. Many processes do this at once."""
    outputs, inputs = trial.operands()
    expected = checks.expected_results(trial.case, inputs)
    for contender in trial.standing():
        with trial.turn(contender):
            if contender.compile_only:
                contender.compile_only(inputs)
                continue
            checks.poison(outputs)
            if contender.reset:
                contender.reset(outputs, inputs)
            results = contender.bind(outputs, inputs)()
            trial.wait(contender)
            trial.check(contender, results, inputs, expected)


@dataclass
class Runner:
    """A CUDA graph of back-to-back calls that rotate over the operand sets."""

    contender: Contender
    calls: Sequence[Call]
    repeats: int = 1
    error: float = 0.0
    allocated_bytes: int = 0
    samples: list[float] = field(default_factory=list)

    def capture(self) -> None:
        self.graph = torch.cuda.CUDAGraph()
        # Holding each set's results makes a peer that allocates them rotate its outputs too.
        self.results: list[Tensors] = [()] * len(self.calls)
        self.graph.capture_begin()
        try:
            for _ in range(self.repeats):
                for index, call in enumerate(self.calls):
                    self.results[index] = ()
                    self.results[index] = call()
        finally:
            self.graph.capture_end()

    def sample(self) -> float:
        """Microseconds per call."""
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(HEAD_START_CYCLES)
        start.record()
        self.graph.replay()
        end.record()
        end.synchronize()
        return 1000 * start.elapsed_time(end) / (self.repeats * len(self.calls))

    @property
    def median(self) -> float:
        return statistics.median(self.samples)


def measure(trial: Trial) -> list[Measurement]:
    """Times every contender that still stands. The GPU must be otherwise idle."""
    l2_bytes = torch.cuda.get_device_properties(0).L2_cache_size
    count = min(max(2, math.ceil(L2_MULTIPLE * l2_bytes / trial.case.nbytes)), MOST_OPERAND_SETS)
    sets = [trial.operands() for _ in range(count)]
    expected = checks.expected_results(trial.case, sets[-1][1])
    runners = []
    for contender in trial.standing():
        with trial.turn(contender):
            runners.append(_prepare(trial, contender, sets, expected))

    _interleave(trial, runners, SWEEP_ROUNDS)
    finalists = _finalists(runners)
    for runner in finalists:
        runner.samples.clear()
    _interleave(trial, finalists, trial.case.pace.final_rounds)
    return [
        Measurement(
            runner.contender.column,
            runner.contender.config,
            microseconds=runner.median,
            spread=max(runner.samples) / min(runner.samples) - 1,
            final=len(runner.samples) == trial.case.pace.final_rounds,
            error=runner.error,
            allocated_bytes=runner.allocated_bytes,
        )
        for runner in runners
    ]


def _prepare(
    trial: Trial, contender: Contender, sets: list[tuple[Tensors, Tensors]], expected: Tensors
) -> Runner:
    runner = Runner(contender, [contender.bind(*operands) for operands in sets])
    runner.calls[0]()
    trial.wait(contender)
    before = _bytes_taken()
    runner.calls[-1]()
    trial.wait(contender)
    runner.allocated_bytes = _bytes_taken() - before

    runner.capture()
    trial.announce(contender.label, KERNEL_SECONDS)
    checks.poison(runner.results[-1])
    if contender.reset:
        for operands in sets:
            contender.reset(*operands)
    runner.graph.replay()
    runner.error = trial.check(contender, runner.results[-1], sets[-1][1], expected)
    calls = min(trial.case.pace.sample_microseconds / runner.sample(), MOST_CALLS_PER_SAMPLE)
    trial.wait(contender)
    runner.repeats = max(1, round(calls / len(sets)))
    if runner.repeats > 1:
        runner.capture()
        runner.graph.replay()  # the first replay uploads the graph
        trial.wait(contender)
    return runner


def _bytes_taken() -> int:
    """Device memory in use by the driver's count, plus all that PyTorch has ever handed out."""
    free, total = torch.cuda.mem_get_info()
    return total - free + torch.cuda.memory_stats()["allocated_bytes.all.allocated"]


def _interleave(trial: Trial, runners: list[Runner], rounds: int) -> None:
    for turn in range(rounds):
        for index in range(len(runners)):
            runner = runners[(turn + index) % len(runners)]
            trial.announce(runner.contender.label, KERNEL_SECONDS)
            if trial.case.flops:
                time.sleep(trial.case.pace.rest_seconds)
            runner.samples.append(runner.sample())
    trial.announce(None, COMPILE_SECONDS)


def _finalists(runners: list[Runner]) -> list[Runner]:
    """The best of each column, and its runner-up if that is close."""
    columns: dict[str, list[Runner]] = {}
    for runner in sorted(runners, key=lambda runner: runner.median):
        ahead = columns.setdefault(runner.contender.column, [])
        if not ahead or (len(ahead) == 1 and runner.median < RUNNER_UP_MARGIN * ahead[0].median):
            ahead.append(runner)
    return [runner for column in columns.values() for runner in column]
