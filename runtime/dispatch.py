"""From a call to a launch: the way that checks everything, and the shortcut for repeats."""

import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, TypeVar

from tilery.dialect.contract.errors import KernelError
from tilery.runtime import faults
from tilery.runtime.arguments import CPU, Partition, Pointer
from tilery.runtime.binding import Bound, passed_values
from tilery.runtime.devices import Device, get_device
from tilery.runtime.functions import Function
from tilery.runtime.graphs import active_capture, open_captures
from tilery.runtime.interop import choose_stream
from tilery.runtime.plans import Plan
from tilery.runtime.request import AnyParameter, Request, parse_request
from tilery.runtime.streams import Launch, Stream
from tilery.runtime.tensor import Tensor

MAX_PLANS = 1024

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


class Code(Protocol):
    """Where a dispatcher gets code for a request. Either may raise `LaunchError`."""

    def for_gpu(self, request: Request, gpu: Device) -> Function: ...

    def for_cpu(self, request: Request) -> Callable[[], None]:
        """The launch itself, checked and ready to run."""


class Shortcut(NamedTuple):
    """A plan, for arguments that need no ordering against other streams."""

    plan: Plan
    handle: int
    launch: Launch


class Dispatcher:
    def __init__(
        self, name: str, parameters: Sequence[AnyParameter], generics: Iterable[str], code: Code
    ) -> None:
        self.name, self.parameters, self.generics = name, parameters, tuple(generics)
        self._code = code
        self._plans: dict[Any, Plan] = {}
        self._shortcuts: dict[Any, Shortcut] = {}

    def parse(self, args: Sequence[Any], keywords: dict[str, Any]) -> Request:
        return parse_request(self.name, self.parameters, self.generics, args, keywords)

    def launch(
        self, args: Sequence[Any], keywords: dict[str, Any]
    ) -> tuple[Launch, Shortcut | None, Sequence[Any]]:
        """Launches. If this was a repeat, it also gives the shortcut and the values it took."""
        key: list[Any] = [*keywords, *keywords.values()]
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
                    key += (
                        arg.dtype,
                        arg.shape,
                        arg.stride(),
                        arg.is_neg(),
                        torch_device,
                        address & 15 if address else None,
                    )
                except RuntimeError:  # sparse, or the like
                    return self.submit(self.parse(args, keywords))[0], None, ()
                arg = address
            elif kind is int:
                key.append(arg & 15 if -(2**31) <= arg < 2**31 else arg & 15 | 16)
            elif kind is float:
                key.append(kind)
            elif kind is bool:
                key += (kind, arg)
            else:
                return self.submit(self.parse(args, keywords))[0], None, ()
            values.append(arg)
        if torch_device != CPU:
            key.append(sys.modules["torch"]._C._cuda_getCurrentRawStream(torch_device))
        whole_key: Any = (len(keywords), *key)
        try:
            shortcut = self._shortcuts.get(whole_key)
        except TypeError:  # a list or a dict among the keywords
            shortcut = whole_key = None
        if shortcut is None or open_captures.value:
            launch, shortcut = self.submit(self.parse(args, keywords))
            if shortcut and whole_key and len(args) == len(self.parameters):
                remember(self._shortcuts, whole_key, shortcut)
            return launch, None, ()
        shortcut.plan.launch(values, shortcut.handle)
        return shortcut.launch, shortcut, values

    def submit(self, request: Request) -> tuple[Launch, Shortcut | None]:
        """Launches, and gives a shortcut if a repeat could take one."""
        ordinal = request.ordinal()
        stream = choose_stream(request.stream, ordinal, request.uses_torch)
        launch = Launch(stream)
        if ordinal == CPU:
            self._run_on_cpu(request)
            return launch, None
        if request.uses_torch:
            torch = sys.modules["torch"]
            torch_types.update((torch.Tensor, torch.nn.Parameter))
        gpu = get_device(ordinal)
        gpu.collect()
        plan = self._plan(request, gpu)
        if plan is None:
            gpu.raise_fault()
            return launch, None
        is_ordered = self._order(request, stream)
        try:
            plan.launch(passed_values(self.parameters, request), stream.handle)
        finally:
            for tensor in request.tensors.values():
                tensor.storage.settle()
        # With no array, the device is the thread's current one, which no key holds.
        is_repeatable = is_ordered and request.arrays and not active_capture()
        return launch, Shortcut(plan, stream.handle, launch) if is_repeatable else None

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
        plan = self._plans.get(key)
        if plan is None:
            function = self._code.for_gpu(request, gpu)
            bound = Bound(function.manifest.signature, request)
            if not bound.is_empty:
                plan = remember(self._plans, key, Plan(function, bound))
        return plan

    @staticmethod
    def _order(request: Request, stream: Stream) -> bool:
        """Orders the launch after other uses of its arguments. True if there were none."""
        storages = [tensor.storage for tensor in request.tensors.values()]
        was_ordered = all(storage.handle == stream.handle for storage in storages)
        for storage in storages:
            storage.use_on(stream)
        return was_ordered

    def _run_on_cpu(self, request: Request) -> None:
        faults.raise_host_error()
        run = self._code.for_cpu(request)

        def step() -> None:
            try:
                run()
            except KernelError as error:
                # It can wait for a read, as on a GPU, only if every read goes through us.
                if not request.is_all_ours:
                    raise
                faults.defer_host_error(error)

        if graph := active_capture():
            graph.add_host_step(step)
        else:
            step()


def _facts_of(number: float) -> tuple[Any, ...]:
    """All of a scalar that can decide which code runs."""
    if isinstance(number, float):
        return (float,)
    return type(number), number & 15, -(2**31) <= number < 2**31
