"""From a call to a launch: the way that checks everything, and the shortcut for repeats."""

import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from threading import get_ident
from typing import Any, NamedTuple, Protocol, TypeVar

from tilery.dialect.contract.errors import KernelError
from tilery.runtime.arguments import CPU, Partition, Pointer, Wrapped
from tilery.runtime.binding import Bound, passed_values, written_arrays
from tilery.runtime.captures import (
    Capture,
    Recording,
    fault_record_for,
    open_captures,
)
from tilery.runtime.devices import Device, get_device
from tilery.runtime.faults import FaultRecord
from tilery.runtime.functions import Function
from tilery.runtime.keys import address_facts, integer_facts, is_immutable
from tilery.runtime.libraries import TORCH, current_stream
from tilery.runtime.plans import Plan
from tilery.runtime.request import AnyParameter, Request, parse_request
from tilery.runtime.shortcuts import Shortcut
from tilery.runtime.storage import moves, using
from tilery.runtime.streams import Launch, Stream
from tilery.runtime.tensor import Tensor

MAX_PLANS = 1024
"""For one kernel. A server's distinct shapes fit, and a plan takes a few kilobytes."""
MAX_ALIASINGS = 8
"""Plans for one key, which differ in the arguments that overlap. They are tried in turn."""

K = TypeVar("K")
V = TypeVar("V")

torch_types: set[type] = set()
"""PyTorch's tensor classes, once one has been seen. Other subclasses may override anything."""


def remember(table: dict[K, V], key: K, value: V, limit: int = MAX_PLANS) -> V:
    """Adds an entry, and drops the oldest one if the table is full."""
    if len(table) >= limit:
        with suppress(RuntimeError, KeyError, StopIteration):  # another thread changed the table
            del table[next(iter(table))]
    table[key] = value
    return value


class HostLaunch(NamedTuple):
    """A launch on the CPU, checked and ready to run."""

    run: Callable[[], None]
    writes: tuple[str, ...] | None
    """As in a manifest."""


class Code(Protocol):
    """Where a dispatcher gets code for a request. Either may raise `LaunchError`."""

    def for_gpu(self, request: Request, gpu: Device) -> Function:
        """Compiled and loaded."""

    def for_cpu(self, request: Request) -> HostLaunch:
        """Compiled, and checked against the request."""


class Dispatcher:
    """Launches one kernel, and remembers how."""

    def __init__(
        self, name: str, parameters: Sequence[AnyParameter], generics: Iterable[str], code: Code
    ) -> None:
        self.name, self.parameters, self.generics = name, parameters, tuple(generics)
        self._code = code
        self._by_name = {parameter.name: parameter for parameter in parameters}
        self._plans: dict[Any, tuple[Plan, ...]] = {}
        self._shortcuts: dict[Any, tuple[Shortcut, ...]] = {}

    def parse(self, args: Sequence[Any], keywords: dict[str, Any]) -> Request:
        """Raises `LaunchError` unless the arguments match the parameters."""
        return parse_request(self.name, self.parameters, self.generics, args, keywords)

    def launch(
        self, args: Sequence[Any], keywords: dict[str, Any]
    ) -> tuple[Launch, Shortcut | None, Sequence[Any]]:
        """Launches. If this was a repeat, it also gives the shortcut and the values it took."""
        moves_before = moves.value
        key, values = _key_and_values(args, keywords)
        try:
            shortcuts = self._shortcuts.get(key, ())
        except TypeError:  # a list or a dict among the keywords
            key, shortcuts = None, ()
        if not open_captures.value:
            for shortcut in shortcuts:
                if shortcut.take(args, values):
                    if moves.value != moves_before:
                        shortcut.reorder(args)
                    return shortcut.launch, shortcut, values
        request = self.parse(args, keywords)
        launch, plan = self.submit(request)
        # A move would have made the key out of date.
        if plan and key and moves.value == moves_before and self._may_repeat(args, keywords):
            others = [each for each in shortcuts if each.plan.aliasing != plan.aliasing]
            shortcut = Shortcut(plan, launch, request, args)
            remember(self._shortcuts, key, (shortcut, *others)[:MAX_ALIASINGS])
        return launch, None, ()

    def _may_repeat(self, args: Sequence[Any], keywords: dict[str, Any]) -> bool:
        partitions = (arg.key for arg in args if isinstance(arg, Wrapped))
        is_by_position = len(args) == len(self.parameters)
        return is_by_position and is_immutable((*keywords.values(), *partitions))

    def submit(self, request: Request) -> tuple[Launch, Plan | None]:
        """Launches, and gives the plan if a repeat could take it with no ordering."""
        ordinal = request.ordinal()
        stream = request.choose_stream(ordinal)
        if ordinal == CPU:
            return self._run_on_cpu(request, stream), None
        if TORCH in request.libraries:
            torch = sys.modules[TORCH]
            torch_types.update((torch.Tensor, torch.nn.Parameter))
        gpu = get_device(ordinal)
        gpu.cuda.refuse_if_forked()
        gpu.collect()
        plan = self._plan(request, gpu)
        storages = request.storages() if plan else []
        was_ordered = all(storage.handle == stream.handle for storage in storages)
        with using(stream, storages) as recording:
            record = fault_record_for(stream, recording)
            if not recording:
                stream.raise_if_failed([record])
            if plan:
                plan.launch(passed_values(self.parameters, request), stream.handle, record.address)
                _note_writes(request, plan.written, record, recording)
                if recording:
                    recording.functions.add(plan.function)
        if request.stream is None and not recording:
            for library in request.libraries[1:]:
                current_stream(library, ordinal).wait(stream)
        # With no array, the device is the thread's current one, which no key holds.
        is_repeatable = was_ordered and request.arrays and not recording
        return Launch(stream, record), plan if is_repeatable else None

    def _plan(self, request: Request, gpu: Device) -> Plan | None:
        """None if the grid is empty."""
        key = (
            gpu,
            request.grid,
            repr(request.generics),
            *(tensor.key for tensor in request.tensors.values()),
            *(argument[1:] for argument in request.arrays.values()),
            *((_facts_of(number), element) for number, element in request.scalars.values()),
        )
        plans = self._plans.get(key, ())
        for plan in plans:
            if all(
                request.are_apart(self._by_name[a], self._by_name[b]) == apart
                for (a, b), apart in plan.aliasing.items()
            ):
                return plan
        function = self._code.for_gpu(request, gpu)
        bound = Bound(function.manifest.signature, request)
        if bound.is_empty:
            return None
        plan = Plan(function, bound)
        remember(self._plans, key, (plan, *plans)[:MAX_ALIASINGS])
        return plan

    def _run_on_cpu(self, request: Request, stream: Stream) -> Launch:
        record = stream.fault_record()
        stream.raise_if_failed([record])
        run, writes = self._code.for_cpu(request)
        written = written_arrays(self.parameters, request, writes)

        def step() -> None:
            try:
                run()
            except KernelError as error:
                # It can wait for a read, as on a GPU, only if every read goes through us.
                if not request.is_all_ours:
                    raise
                record.report(error)

        with using(stream, request.storages()) as recording:
            _note_writes(request, written, record, recording)
            if isinstance(recording, Capture):
                recording.host_steps.append(step)
            else:
                step()
        return Launch(stream, record)


def _key_and_values(args: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, list[Any]]:
    """What a shortcut is found by, or None; and an address or a number for each argument."""
    key: list[Any] = [get_ident(), len(keywords), *keywords, *keywords.values()]
    values = []
    torch_device = CPU
    for arg in args:
        kind = type(arg)
        if kind is Partition or kind is Pointer:
            key.append(arg.key)
            arg = arg.array
            kind = type(arg)
        if kind is Tensor:
            key += (arg.key, arg.storage.handle)
            arg = arg.address
        elif kind in torch_types:
            try:
                torch_device, address = arg.get_device(), arg.data_ptr()
                facts = address_facts(address)
                key += (arg.dtype, arg.shape, arg.stride(), arg.is_neg(), torch_device, facts)
            except RuntimeError:  # sparse, or the like
                return None, []
            arg = address
        elif kind is int:
            key.append(integer_facts(arg))
        elif kind is float:
            key.append(kind)
        elif kind is bool:
            key += (kind, arg)
        else:
            return None, []
        values.append(arg)
    if torch_device != CPU:
        key.append(sys.modules[TORCH]._C._cuda_getCurrentRawStream(torch_device))
    return tuple(key), values


def _note_writes(
    request: Request, names: list[str], record: FaultRecord, recording: Recording | None
) -> None:
    """What is written depends on this launch, and on those that its arguments came from."""
    records = frozenset([record]).union(*(each.fault_records for each in request.storages()))
    for storage in set(request.storages(names)):
        if isinstance(recording, Capture):
            recording.written.add(storage)
        else:
            storage.note_write(records)


def _facts_of(number: float) -> tuple[Any, ...]:
    """All of a scalar that can decide which code runs."""
    return (float,) if isinstance(number, float) else (type(number), integer_facts(number))
