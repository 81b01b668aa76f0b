"""`autotune`: tries settings on the caller's own arguments, and remembers the fastest."""

import itertools
import json
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from tilery import cache
from tilery.compiled import CompiledKernel
from tilery.dialect.contract.errors import (
    ArgumentError,
    CompileError,
    KernelError,
    LaunchError,
    TileryError,
)
from tilery.kernels import Kernel
from tilery.launcher import Launcher
from tilery.runtime.arguments import ALL_MEMORY, CPU
from tilery.runtime.captures import active_capture
from tilery.runtime.copies import Snapshot
from tilery.runtime.devices import Device, get_device
from tilery.runtime.dispatch import Dispatcher, HostLaunch, remember
from tilery.runtime.functions import Function
from tilery.runtime.generics import canonical
from tilery.runtime.graphs import Graph, capture
from tilery.runtime.keys import address_facts
from tilery.runtime.request import AnyParameter, Request, launch_error, reach_of, read_grid
from tilery.runtime.streams import Launch, Stream
from tilery.workers import Progress, compile_all

Setting = dict[str, Any]
GridRule = Callable[[Setting], Any]

MAX_SETTINGS = 4096
"""More would take hours, and is far more likely a mistake."""
ROUNDS = 5
"""Timings of each setting. The median of five shrugs off two disturbed ones."""
BATCH_MILLISECONDS = 1.0
"""A timing this long hides the microsecond steps of the GPU's clock."""
MAX_BATCH = 32
"""Launches in one timing. More would cost more to record than they add in precision."""


class Autotuner(Launcher):
    """Callable like its kernel. A problem is the device, the grid, and the arrays' layouts."""

    def __init__(self, kernel: Kernel, choices: dict[str, Iterable[Any]]) -> None:
        kernel.declaration.raise_errors()
        self.kernel = kernel
        self._generics = {generic.name: generic for generic in kernel.declaration.generics}
        self._choices = {name: self._read_choices(name, choices[name]) for name in choices}
        product = itertools.islice(itertools.product(*self._choices.values()), MAX_SETTINGS + 1)
        self.settings = [dict(zip(self._choices, values)) for values in product]
        if len(self.settings) > MAX_SETTINGS:
            raise launch_error(kernel.name, f"`autotune` takes at most {MAX_SETTINGS} settings")
        self.timings: list[tuple[Setting, float | TileryError]] = []
        """From the latest sweep: each setting's milliseconds, or why it was skipped."""
        self._chosen: dict[str, Setting] = {}
        parameters = kernel.declaration.parameters
        super().__init__(Dispatcher(kernel.name, parameters, self._generics, self))

    def __reduce__(self) -> tuple[Any, ...]:
        return Autotuner, (self.kernel, self._choices)

    def _read_choices(self, name: str, values: Iterable[Any]) -> list[Any]:
        try:
            if not _is_list(values) or not (listed := list(values)):
                raise ValueError("expected a list of values to try")
            if name in self._generics:
                return [canonical(self._generics[name], value) for value in listed]
        except (TypeError, ValueError) as error:
            raise launch_error(self.kernel.name, f"`{name}`: {error}") from None
        return [self.kernel.with_options(**{name: value}).options.get(name) for value in listed]

    def __call__(self, /, *args: Any, **keywords: Any) -> Launch:
        """`grid` may be a function of the setting, which it gets as a dict."""
        if not callable(keywords.get("grid")):
            return super().__call__(*args, **keywords)
        request, rule = self._parse(args, keywords)
        kernel, request = self._apply(self._choose(request, rule), request, rule)
        return kernel.dispatcher.submit(request)[0]

    def best(self, /, *args: Any, **keywords: Any) -> Setting:
        """The setting that a call with these arguments uses."""
        return dict(self._choose(*self._parse(args, keywords)))

    def _parse(self, args: Sequence[Any], keywords: Setting) -> tuple[Request, GridRule | None]:
        rule = keywords.pop("grid") if callable(keywords.get("grid")) else None
        return self.dispatcher.parse(args, keywords), rule

    def for_gpu(self, request: Request, gpu: Device) -> Function:
        kernel, request = self._apply(self._choose(request), request)
        return kernel.for_gpu(request, gpu)

    def for_cpu(self, request: Request) -> HostLaunch:
        kernel, request = self._apply(self._choose(request), request)
        return kernel.for_cpu(request)

    def _apply(
        self, setting: Setting, request: Request, rule: GridRule | None = None
    ) -> tuple[Kernel, Request]:
        generics = {name: value for name, value in setting.items() if name in self._generics}
        options = {name: value for name, value in setting.items() if name not in generics}
        grid = read_grid(request, rule(dict(setting))) if rule else request.grid
        request = replace(request, generics=request.generics | generics, grid=grid)
        return self.kernel.with_options(**options), request

    def _choose(self, request: Request, rule: GridRule | None = None) -> Setting:
        for name in request.generics.keys() & self._choices.keys():
            raise request.error(f"`{name}` is being tuned, so cannot be given")
        ordinal = request.ordinal()
        layouts = [
            (a.array.dtype, a.array.shape, a.array.strides, address_facts(a.array.address), *a[1:])
            for a in request.arrays.values()
        ]
        device = "cpu" if ordinal == CPU else get_device(ordinal).name
        problem = repr((device, request.grid, sorted(request.generics.items()), layouts))
        if problem in self._chosen:
            return self._chosen[problem]
        kernel = self.kernel
        if "passes" in kernel.options | self._choices:  # No key on disk can stand for a function.
            return remember(self._chosen, problem, self.settings[self._sweep(request, rule)])
        sweep = json.dumps([kernel.options, self._choices])
        key = ("tuning", kernel.sources, kernel.declaration.path, sweep, problem)
        index = cache.cached_record(int, key, lambda: self._sweep(request, rule))
        return remember(self._chosen, problem, self.settings[index])

    def _sweep(self, request: Request, rule: GridRule | None) -> int:
        """The place in `settings` of the fastest."""
        stream = request.choose_stream(request.ordinal())
        if active_capture() or stream.is_capturing:
            raise request.error("cannot be tuned inside a capture; call it once before")
        trials = [self._apply(setting, request, rule) for setting in self.settings]
        outcomes: dict[int, float | TileryError] = {}
        graphs: dict[int, tuple[Graph, int]] = {}
        # An earlier kernel's failure must not be blamed on a setting.
        Launch(stream, stream.fault_record()).sync()
        # Each setting is compiled, recorded and timed.
        with Progress(f"tuning {self.kernel.name}", 3 * len(trials)) as progress:
            prepared = _prepare(trials, stream, progress)
            names = _written(request, prepared)
            written = [p for p in self.dispatcher.parameters if p.name in names]
            with _preserving(request, written, stream) as restore:
                for index, (candidate, (_, trial)) in enumerate(zip(prepared, trials)):
                    try:
                        if isinstance(candidate, TileryError):
                            raise candidate
                        graphs[index] = _record_batch(candidate.launcher, trial, stream, restore)
                    except (CompileError, KernelError, LaunchError) as error:
                        outcomes[index] = error
                    progress.advance()
                progress.advance(len(outcomes))
                times = _race(graphs, stream, restore, progress)
        outcomes |= times
        self.timings = [(setting, outcomes[i]) for i, setting in enumerate(self.settings)]
        if not times:
            first = outcomes[0]
            assert isinstance(first, TileryError)
            first.add_note(f"none of the {len(trials)} settings works; this is {self.settings[0]}")
            raise first
        return min(times, key=times.__getitem__)


class _Candidate(NamedTuple):
    """A setting's code. It has statics of its own, so that no trial touches the real kernel's."""

    launcher: Launcher
    writes: tuple[str, ...] | None


def _written(request: Request, prepared: list[_Candidate | TileryError]) -> set[str]:
    """The arguments that any trial may write."""
    written: set[str] = set()
    for candidate in prepared:
        if isinstance(candidate, TileryError):
            continue
        if candidate.writes is None:
            raise request.error(
                "cannot be tuned: it writes through an address that does not come from a"
                " parameter, so its trials could not be undone; choose with `with_options`"
            )
        written.update(candidate.writes)
    return written


@contextmanager
def _preserving(
    request: Request, written: Iterable[AnyParameter], stream: Stream
) -> Iterator[Callable[[], None]]:
    """Yields a function that undoes the trials' writes, and calls it at the end."""
    snapshots = {}
    for parameter in written:
        tensor, is_pointer = request.tensors[parameter.name], parameter.kind == "pointer"
        start, end = reach_of(tensor, is_pointer and tensor.allocation != ALL_MEMORY)
        if not tensor.readonly and (start, end) not in snapshots:
            snapshots[start, end] = Snapshot(tensor.storage, start, end - start, stream)

    def restore() -> None:
        for snapshot in snapshots.values():
            snapshot.restore()

    try:
        yield restore
    finally:
        restore()


def _is_list(values: Any) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str)


def _prepare(
    trials: list[tuple[Kernel, Request]], stream: Stream, progress: Progress
) -> list[_Candidate | TileryError]:
    """Each trial's code, or why it has none."""
    prepared: dict[int, _Candidate | TileryError] = {}
    jobs = {}
    for index, (kernel, request) in enumerate(trials):
        try:
            if stream.gpu:
                jobs[index] = kernel.job_for(request, stream.gpu.arch)
                continue
            twin = Kernel(kernel.sources, kernel.declaration, kernel.options)
            prepared[index] = _Candidate(twin, twin.for_cpu(request).writes)
        except (CompileError, LaunchError) as error:
            prepared[index] = error
        progress.advance()
    for index, outcome in zip(jobs, compile_all(list(jobs.values()), progress.advance)):
        if isinstance(outcome, CompiledKernel):
            prepared[index] = _Candidate(outcome, outcome.launch_manifest.writes)
        else:
            prepared[index] = outcome
    return [prepared[index] for index in range(len(trials))]


def _record_batch(
    launcher: Launcher, request: Request, stream: Stream, restore: Callable[[], None]
) -> tuple[Graph, int]:
    """A graph of launches, so that the host's time is not measured, and how many it holds."""

    def record(count: int) -> Graph:
        with capture() as graph:
            for _ in range(count):
                launcher.dispatcher.submit(request)
        return graph

    single = record(1)
    milliseconds = _time(single, stream, restore)
    count = min(MAX_BATCH, int(BATCH_MILLISECONDS / max(milliseconds, 1e-6)))
    if count < 2 or not stream.gpu:
        return single, 1
    try:
        _time(batch := record(count), stream, restore)
    except KernelError:  # it fails on its own output, which the caller may never give it
        return single, 1
    return batch, count


def _time(graph: Graph, stream: Stream, restore: Callable[[], None]) -> float:
    restore()
    start = stream.record()
    launch = graph.replay(stream)
    end = stream.record()
    launch.sync()
    return start.elapsed_time(end)


def _race(
    graphs: dict[int, tuple[Graph, int]],
    stream: Stream,
    restore: Callable[[], None],
    progress: Progress,
) -> dict[int, float]:
    """Median milliseconds a launch. Settings take turns, since a GPU slows as it heats."""
    samples: dict[int, list[float]] = {index: [] for index in graphs}
    rounds = ROUNDS if stream.gpu else 1
    for _ in range(rounds):
        for index, (graph, count) in graphs.items():
            samples[index].append(_time(graph, stream, restore) / count)
            progress.advance(1 / rounds)
    return {index: statistics.median(times) for index, times in samples.items()}


def autotune(kernel: Kernel | CompiledKernel, /, **choices: Iterable[Any]) -> Autotuner:
    """A callable that uses the fastest combination of these generics and options."""
    if isinstance(kernel, CompiledKernel) and kernel.job.sources[0].is_ir:
        kernel = Kernel.of(kernel.job)
    if not isinstance(kernel, Kernel):
        raise ArgumentError.expected("an entry, such as `tilery.load(path).name`", kernel)
    return Autotuner(kernel, choices)
