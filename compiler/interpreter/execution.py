"""Runs a kernel's blocks in batches. Where blocks take different paths, the batch splits."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilery.compiler.interpreter import accesses, elementwise, printing, tiles
from tilery.compiler.interpreter.arrays import Array, array_of, dtype_of, stretched
from tilery.compiler.interpreter.memory import Fault, Memory, Region
from tilery.compiler.interpreter.program import Body, Reader, Step
from tilery.compiler.ir.settings import Decisions
from tilery.dialect.composites import global_bytes
from tilery.dialect.contract.errors import KernelError
from tilery.dialect.kernel import Kernel
from tilery.dialect.types import TileType

_BATCH_ELEMENTS = 1 << 18
"""In the largest tile, over a whole batch: enough to hide Python, few enough to stay in cache."""
_BATCH_BLOCKS = 1 << 15
_ORDERED_OPS = ("atomic_rmw", "atomic_cas", "get_global", "alloca", "print")
_WITHOUT_STATE = {**tiles.FUNCTIONS, **printing.FUNCTIONS}


class Interpreter:
    """Build it inside a session. It keeps no MLIR objects, so it runs outside one."""

    def __init__(self, kernel: Kernel, statics: dict[str, Array] | None = None) -> None:
        """Kernels that are given the same `statics` share the globals that have one name."""
        reader = Reader(kernel)
        self.name = kernel.name
        self._body = reader.body(kernel.body)
        self._inputs = [element for _, element in kernel.signature.inputs()]
        self._pack = Decisions(kernel).blocks_per_id
        self._split: int = Decisions(kernel).split
        self._batch = _batch_size(reader.steps)
        owners = (step for step in reader.steps if step.name in ("get_global", "alloca"))
        self._globals = {_symbol(step): _storage(step) for step in owners}
        if statics is not None:
            for step in reader.steps:
                if symbol := step.name == "get_global" and step.attributes["symbol"]:
                    self._globals[symbol] = statics.setdefault(symbol, self._globals[symbol])

    def run(
        self,
        values: Sequence[float],
        grid: Sequence[int],
        regions: Iterable[Region],
        read_only: Sequence[Region] = (),
    ) -> None:
        """Runs every block of the logical `grid`, or raises `KernelError`.

        `values` follow `signature.inputs()`, with host addresses for pointers. `regions` holds
        all the memory that the kernel may write, and `read_only` what else it may read.
        """
        grid = (*grid, 1, 1, 1)[:3]
        addresses = {symbol: cell.ctypes.data for symbol, cell in self._globals.items()}
        own = ((cell.ctypes.data, len(cell)) for cell in self._globals.values())
        memory = Memory([*regions, *own], read_only)
        ids = [self._split, *(-(-extent // pack) for extent, pack in zip(grid, self._pack))]
        launch = _Launch(self.name, memory, grid, ids, addresses)
        with np.errstate(all="ignore"):
            arguments = [array_of(value, element) for value, element in zip(values, self._inputs)]
            count, batch = math.prod(ids), min(self._batch, _BATCH_BLOCKS)
            for first in range(0, count, batch):
                blocks = np.arange(first, min(first + batch, count))
                _Frame(launch, blocks).run(self._body, arguments)
        if launch.failure is not None:
            raise launch.failure


def _symbol(step: Step) -> str:
    """Blocks run one at a time, so each `alloca` is a global of its own."""
    return str(step.attributes.get("symbol", f"%{step.results[0]}"))


def _storage(step: Step) -> Array:
    size, alignment = step.attributes["size"], step.attributes["alignment"]
    spare = np.zeros(size + alignment, np.uint8)
    cell = spare[-spare.ctypes.data % alignment :][:size]
    if step.attributes.get("bits"):
        cell[:] = np.frombuffer(global_bytes(step.attributes), np.uint8)
    return cell


def _batch_size(steps: Sequence[Step]) -> int:
    """One, if blocks could tell in which order they run."""
    if any(s.name in _ORDERED_OPS or s.attributes.get("ordering", "weak") != "weak" for s in steps):
        return 1
    largest = max((kind.size for step in steps for kind in step.result_types), default=1)
    return max(1, _BATCH_ELEMENTS // largest)


@dataclass
class _Launch:
    kernel: str
    memory: Memory
    grid: Sequence[int]
    ids: Sequence[int]
    """How many parts a block has, then how many packed blocks there are along each axis."""
    globals: dict[str, int]
    failure: KernelError | None = None
    failed_block: float = math.inf

    def error(self, step: Step, message: str) -> KernelError:
        place = f" at {step.span}" if step.span else ""
        return KernelError(f"kernel `{self.kernel}` failed{place}: {message}")


@dataclass
class _Frame:
    """Some blocks that are all at the same step, and their values."""

    launch: _Launch
    blocks: Array
    """Their places in the grid, in rising order."""
    values: dict[int, Array] = field(default_factory=dict)

    def run(self, body: Body, arguments: Sequence[Array]) -> list[Array]:
        values = self.values
        values.update(zip(body.arguments, arguments))
        for step in body.steps:
            if step.may_write:
                # Loaded tiles may still be the memory that they came from.
                values.update({k: v.copy() for k, v in values.items() if not v.flags.writeable})
            operands = [values[operand] for operand in step.operands]
            if step.instance is not None:
                values[step.results[0]] = elementwise.FUNCTIONS[step.name](step.instance, *operands)
            else:
                values.update(zip(step.results, self._execute(step, operands)))
            for value in step.last_uses:
                del values[value]
        return [values[value] for value in body.yielded]

    def _execute(self, step: Step, operands: list[Array]) -> Sequence[Any]:
        if function := _WITHOUT_STATE.get(step.name):
            return [function(step, *operands)]
        if function := accesses.FUNCTIONS.get(step.name):
            try:
                return [function(self.launch.memory, step, *operands)]
            except Fault as fault:
                # A failed check is the likelier cause, and came first.
                raise self.launch.failure or self.launch.error(step, f"it {fault}") from None
        return _WITH_STATE[step.name](self, step, *operands)

    def _only(self, chosen: Array, step: Step) -> "_Frame":
        """A frame for some of the blocks, with what the step's bodies use."""
        captured = set().union(*(body.captured for body in step.bodies))
        values = {value: _select(self.values[value], chosen) for value in captured}
        return _Frame(self.launch, self.blocks[chosen], values)

    def _if(self, step: Step, condition: Array) -> list[Array]:
        if (taken := condition.all()) or not condition.any():
            has_arm = taken or len(step.bodies) > 1
            return self.run(step.bodies[0 if taken else 1], []) if has_arm else []
        results = _Results(step.result_types, len(self.blocks))
        for body, chosen in zip(step.bodies, (condition, ~condition)):
            results.put(chosen, self._only(chosen, step).run(body, []))
        return results.arrays

    def _for(self, step: Step, *operands: Array) -> list[Array]:
        # In 64 bits, so that the index cannot wrap on its way past the end.
        start, stop, stride = (bound.astype(np.int64) for bound in operands[:3])
        state = [start, np.where(stride > 0, stop, start), stride, *operands[3:]]

        def test(_: _Frame, state: list[Array]) -> tuple[Array, list[Array], list[Array]]:
            return state[0] < state[1], state, state[3:]

        def advance(frame: _Frame, state: list[Array]) -> list[Array]:
            index, stop, stride, *carried = state
            carried = frame.run(step.bodies[0], [index.astype(np.int32), *carried])
            return [index + stride, stop, stride, *carried]

        return self._loop(step, state, test, advance)

    def _while(self, step: Step, *initial: Array) -> list[Array]:
        before, after = step.bodies

        def test(frame: _Frame, state: list[Array]) -> tuple[Array, list[Array], list[Array]]:
            condition, *passed = frame.run(before, state)
            return condition, passed, passed

        return self._loop(step, list(initial), test, lambda frame, state: frame.run(after, state))

    def _loop(
        self,
        step: Step,
        state: list[Array],
        test: Callable[["_Frame", list[Array]], tuple[Array, list[Array], list[Array]]],
        advance: Callable[["_Frame", list[Array]], list[Array]],
    ) -> list[Array]:
        """`test` gives which blocks go on, the state for them, and the results for the others."""
        frame, places, results = self, np.arange(len(self.blocks)), None
        while True:
            goes_on, state, finals = test(frame, state)
            if not goes_on.any():
                break
            if not goes_on.all():
                results = results or _Results(step.result_types, len(self.blocks))
                results.put(places[~goes_on], [_select(final, ~goes_on) for final in finals])
                frame, places = frame._only(goes_on, step), places[goes_on]
                state = [_select(array, goes_on) for array in state]
            state = advance(frame, state)
        if results is None:
            return finals
        results.put(places, finals)
        return results.arrays

    def _combiner(self, step: Step) -> tiles.Combine:
        if not step.bodies:
            how = step.attributes
            return elementwise.combiner(how["combiner"], how, step.result_type.element)

        def call(earlier: Array, later: Array) -> Array:
            # The function takes scalars, so each pair of elements stands in for a block.
            frame = _Frame(self.launch, np.arange(earlier.size))
            (result,) = frame.run(step.bodies[0], [earlier.reshape(-1), later.reshape(-1)])
            return stretched(result, (), earlier.size).reshape(earlier.shape)

        return call

    def _combine(self, step: Step, source: Array) -> list[Array]:
        along_axis = tiles.reduce if step.name == "reduce" else tiles.scan
        return [along_axis(step, source, self._combiner(step))]

    def _block_id(self, step: Step) -> list[Array]:
        axis, ids = 0 if step.name == "get_part" else 1 + step.attributes["axis"], self.launch.ids
        along = self.blocks // math.prod(ids[:axis])
        if along[0] == along[-1] or ids[axis] == 1:
            along = along[:1]
        return [(along if along[-1] < ids[axis] else along % ids[axis]).astype(np.int32)]

    def _block_count(self, step: Step) -> list[Array]:
        return [np.array([self.launch.grid[step.attributes["axis"]]], np.int32)]

    def _global(self, step: Step) -> list[Array]:
        return [np.array([self.launch.globals[_symbol(step)]], np.int64)]

    def _assert(self, step: Step, condition: Array) -> list[Array]:
        """Keeps the first failure of the first block that has one, whatever the batches are."""
        if not condition.all():
            block = self.blocks[np.argmin(condition.reshape(len(condition), -1).all(axis=1))]
            if block < self.launch.failed_block:
                self.launch.failed_block = block
                self.launch.failure = self.launch.error(step, step.attributes["message"])
        return []


class _Results:
    """Gathers an op's results from the parts of a batch."""

    def __init__(self, types: Sequence[TileType], blocks: int) -> None:
        self.arrays = [np.empty((blocks, *kind.shape), dtype_of(kind.element)) for kind in types]

    def put(self, places: Array, parts: Sequence[Array]) -> None:
        for array, part in zip(self.arrays, parts):
            array[places] = part


def _select(array: Array, chosen: Array) -> Array:
    return array if len(array) == 1 else array[chosen]


_WITH_STATE: dict[str, Callable[..., list[Array]]] = {
    "scf.if": _Frame._if,
    "scf.for": _Frame._for,
    "scf.while": _Frame._while,
    "reduce": _Frame._combine,
    "scan": _Frame._combine,
    "get_tile_block_id": _Frame._block_id,
    "get_part": _Frame._block_id,
    "get_num_tile_blocks": _Frame._block_count,
    "get_global": _Frame._global,
    "alloca": _Frame._global,
    "launch_dependents": lambda frame, step: [],
    "assert": _Frame._assert,
}
