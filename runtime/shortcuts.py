"""A repeat launch. Its key tells most of what it depends on, and its steps see to the rest.

The steps are Python functions that the native launcher calls too, so the two always agree. A
kernel that needs none pays for none.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tilery.runtime.arguments import Bounds, Wrapped, unwrapped
from tilery.runtime.libraries import capture_test, torch_allocation, version_raiser
from tilery.runtime.plans import Plan
from tilery.runtime.request import Request, lie_apart
from tilery.runtime.streams import Launch
from tilery.runtime.tensor import Tensor

Arguments: TypeAlias = Sequence[Any]
Step: TypeAlias = Callable[[Arguments], Any]
"""Takes a call's arguments, and returns True to decline the call."""


class Shortcut:
    """A plan, for arguments that need no ordering against other streams."""

    __slots__ = ("fault_record", "handle", "launch", "plan", "prepare")

    def __init__(self, plan: Plan, launch: Launch, request: Request, args: Arguments) -> None:
        self.plan, self.launch, self.handle = plan, launch, launch.stream.handle
        (self.fault_record,) = launch.fault_records
        steps: list[Step] = []
        if request.stream is not None or not request.libraries:
            steps.append(capture_test(plan.gpu))
        if plan.aliasing:
            steps.append(_aliasing_step(plan, request, args))
        self.prepare = _in_turn(steps + _writing_steps(plan, launch, args))
        """The step to take last before launching, if there is any."""

    def take(self, args: Arguments, values: Sequence[Any]) -> bool:
        """Launches, unless this call has to go the long way."""
        plan, handle, record = self.plan, self.handle, self.fault_record
        if plan.gpu.cuda.is_forked or record.word.value:
            return False
        if handle and plan.entry_points.may_be_capturing(handle):
            return False
        if self.prepare and self.prepare(args):
            return False
        plan.launch(values, handle, record.address)
        return True

    def reorder(self, args: Arguments) -> None:
        """Follows a launch during which another thread moved some storage to another stream."""
        for array in map(unwrapped, args):
            if isinstance(array, Tensor):
                array.storage.after_use(self.launch.stream)


def _in_turn(steps: list[Step]) -> Step | None:
    if len(steps) < 2:
        return steps[0] if steps else None
    first, rest = steps[0], _in_turn(steps[1:])
    assert rest
    return lambda args: first(args) or rest(args)


def _aliasing_step(plan: Plan, request: Request, args: Arguments) -> Step:
    """Declines unless the same pairs of arguments lie apart as when the code was chosen."""
    positions = {parameter.name: at for at, parameter in enumerate(plan.parameters)}
    names = list(dict.fromkeys(name for pair in plan.aliasing for name in pair))
    readers = [_reach_reader(plan, request, args, positions[name]) for name in names]
    pairs = [(names.index(a), names.index(b), apart) for (a, b), apart in plan.aliasing.items()]

    def step(args: Arguments) -> bool:
        reaches = [read(args) for read in readers]
        for first, second, apart in pairs:
            if lie_apart(reaches[first], reaches[second]) != apart:
                return True
        return False

    return step


def _reach_reader(
    plan: Plan, request: Request, args: Arguments, at: int
) -> Callable[[Arguments], Bounds]:
    """A quick `request.reach_of`, for arguments of the same kind and layout as this one."""
    parameter, is_ours = plan.parameters[at], isinstance(unwrapped(args[at]), Tensor)
    if parameter.kind == "pointer":
        if is_ours:
            return lambda args: args[at].array.storage.allocation
        return lambda args: torch_allocation(args[at].array)
    low, high = request.arrays[parameter.name].array.span
    is_wrapped = isinstance(args[at], Wrapped)

    def read(args: Arguments) -> Bounds:
        array = args[at].array if is_wrapped else args[at]
        address = array.address if is_ours else array.data_ptr()
        return address + low, address + high

    return read


def _writing_steps(plan: Plan, launch: Launch, args: Arguments) -> list[Step]:
    """Tell autograd, and later reads, of each argument that the kernel may write."""
    records = frozenset(launch.fault_records if plan.function.manifest.faults else ())

    def step_for(at: int) -> Step | None:
        array = unwrapped(args[at])
        if isinstance(array, Tensor):
            if records or array.storage.is_torch:
                return lambda args: unwrapped(args[at]).storage.note_write(records)
            return None
        raise_versions = version_raiser()
        if isinstance(args[at], Wrapped):
            return lambda args: raise_versions((args[at].array,))
        return lambda args: raise_versions((args[at],))

    written = (at for at, parameter in enumerate(plan.parameters) if parameter.name in plan.written)
    return [step for at in written if (step := step_for(at))]
