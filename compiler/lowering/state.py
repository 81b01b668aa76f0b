"""What the walk over a kernel knows: each tile's registers, and what the launch must supply."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TypeAlias, TypeVar

from mlir import ir

from tilery.compiler.analysis import Facts
from tilery.compiler.ir.settings import Decisions
from tilery.compiler.ir.views import FILLS, operand
from tilery.compiler.layouts.algebra import Bases, replicated, span
from tilery.compiler.lowering import words
from tilery.compiler.lowering.conversions import constant_register
from tilery.compiler.lowering.emitter import Emitter, digest, mlir_type, register_type
from tilery.compiler.lowering.integers import Int
from tilery.compiler.lowering.registers import cast, paired, unpaired
from tilery.compiler.target import SWIZZLE_PERIOD, WARP_THREADS
from tilery.dialect import block_ops
from tilery.dialect.contract.expressions import Expr
from tilery.dialect.contract.manifest import Fault, TensorMap
from tilery.dialect.definition import OPS, OpDef
from tilery.dialect.elements import BOOL, I32, Element
from tilery.dialect.kernel import Kernel
from tilery.dialect.tile import MULHII, MULI
from tilery.dialect.traversal import find_all, ops_in
from tilery.dialect.types import Layout, SharedLayout, type_of
from tilery.dialect.verifier import error_at

Registers: TypeAlias = list[ir.Value]
Rule: TypeAlias = Callable[["Lowering", ir.Operation], Sequence[ir.Value] | None]
R = TypeVar("R", bound=Rule)

_PRODUCER_BARRIER = 15
"""The last of the sixteen; `roles` numbers its own from the first."""
SHARED_SYMBOL = "tilery$shared"

RULES: dict[str, Rule] = {}
"""How each op is lowered, by its full name. A rule returns its one result's registers, if any."""


def rule(*ops: OpDef | str) -> Callable[[R], R]:
    """Makes a function the way in which these ops are lowered."""

    def register(function: R) -> R:
        RULES.update({op if isinstance(op, str) else f"tile.{op.name}": function for op in ops})
        return function

    return register


class Lowering:
    """A tile maps to this thread's registers, in the order of their indices; a scalar to one
    register; and a shared buffer to one register with its address."""

    def __init__(self, kernel: Kernel, emit: Emitter, entry: ir.Block) -> None:
        self.kernel = kernel
        self.emit = emit
        self.decided = Decisions(kernel)
        self.warps = self.decided.compute_warps
        self.values: dict[ir.Value, Registers] = {}
        self.arguments: dict[Expr | TensorMap, tuple[str, ir.Value]] = {}
        self.faults: dict[Fault, int] = {}
        self.unreported: list[tuple[ir.Value, int]] = []
        """The checks that wait for a later one's report: whether each fails, and its number."""
        self.thread = Int(emit, emit.thread_id)
        """Counted from the first of the role."""
        self.role_barrier = 0
        """The hardware barrier at which the warps of the role meet."""
        self._entry = entry
        self._variables: dict[Hashable, ir.Value] = defaultdict(emit.variable)

    @contextmanager
    def as_producer(self) -> Iterator[None]:
        """Lowers code for the producer's warps, which come after those that compute."""
        outer = self.warps, self.thread, self.role_barrier
        self.thread -= WARP_THREADS * self.warps
        self.warps, self.role_barrier = self.decided.producer_warps, _PRODUCER_BARRIER
        yield
        self.warps, self.thread, self.role_barrier = outer

    @cached_property
    def ring_ops(self) -> dict[ir.Value, list[ir.Operation]]:
        """The fills, acquires and releases of each ring, in program order."""
        found, rows = defaultdict(list), (*FILLS, block_ops.RING_ACQUIRE, block_ops.RING_RELEASE)
        for op in find_all(self.kernel.body, *rows):
            found[operand(op, "ring")].append(op)
        return found

    @cached_property
    def facts(self) -> Facts:
        return Facts(self.kernel)

    @cached_property
    def full_products(self) -> dict[frozenset[ir.Value], list[ir.Value]]:
        """The pairs of i32 factors whose product is wanted in both halves, in one order."""
        products = find_all(self.kernel.body, MULI, MULHII)
        lows = {frozenset(op.operands) for op in products if OPS[op.name] is MULI}
        highs = (list(op.operands) for op in products if OPS[op.name] is MULHII)
        narrow = (both for both in highs if type_of(both[0]).element is I32)
        return {frozenset(both): both for both in narrow if frozenset(both) in lows}

    def lower_block(self, block: ir.Block) -> list[ir.Value]:
        """Lowers the block's ops, and returns the registers that its terminator passes on."""
        *body, end = ops_in(block)
        for op in body:
            self.emit.location = op.location
            if op.name not in RULES:
                raise error_at(op, "E0901", f"`{op.name}` cannot appear in the block stage")
            registers = RULES[op.name](self, op)
            if registers is not None and op.name in OPS:
                self.values[op.result] = list(registers)
        return self.flatten(end.operands)

    def flatten(self, values: Sequence[ir.Value]) -> Registers:
        """The registers that carry the values through control flow, 16-bit elements in pairs."""
        carried = []
        for value in values:
            own = self.values[value]
            if self._is_paired(value):
                own = paired(self.emit, own)
            carried += own
        return carried

    def bind(self, values: Sequence[ir.Value], registers: Sequence[ir.Value]) -> None:
        """The inverse of `flatten`."""
        remaining = iter(registers)
        for value in values:
            own = [next(remaining) for _ in self.carried_types(value)]
            if self._is_paired(value):
                own = unpaired(self.emit, own)
            self.values[value] = own

    def carried_types(self, value: ir.Value) -> list[ir.Type]:
        tile = type_of(value)
        if isinstance(tile.layout, SharedLayout):
            return [mlir_type("i32")]
        name, count = register_type(tile.element), len(self.indices(value))
        if self._is_paired(value):
            name, count = f"vector<2x{name}>", count // 2
        return [mlir_type(name)] * count

    def _is_paired(self, value: ir.Value) -> bool:
        return type_of(value).element.bits == 16 and self.layout(value).registers[:1] == (1,)

    def layout(self, value: ir.Value) -> Layout:
        layout = type_of(value).layout
        return layout if isinstance(layout, Layout) else replicated(1, self.warps)

    def indices(self, value: ir.Value) -> Bases:
        """What each register adds to the index of the thread's first element."""
        return span(self.layout(value).registers)

    def by_index(self, value: ir.Value) -> dict[int, ir.Value]:
        return dict(zip(self.indices(value), self.values[value]))

    def scalar(self, value: ir.Value) -> Int:
        return Int(self.emit, self.values[value][0])

    def number(self, number: int) -> Int:
        return Int(self.emit, self.emit.constant(number, "i32"))

    def special(self, name: str) -> Int:
        """One of the hardware's own registers, such as `ctaid.x`."""
        return Int(self.emit, self.emit.op(f"nvvm.read.ptx.sreg.{name}", "i32"))

    def constant(self, number: float, element: Element) -> ir.Value:
        return constant_register(self.emit, element.fit(number), element)

    @property
    def warp(self) -> Int:
        """Through a shuffle, which tells `ptxas` that it can live in a uniform register."""
        first = self.emit.constant(0, "i32")
        return Int(self.emit, words.shuffle(self.emit, (self.thread >> 5).value, "idx", first))

    def state(self, key: Hashable) -> Int:
        """An `i32` of each thread's own, which starts at 0 and keeps its value across trips."""
        return Int(self.emit, self.emit.create("llvm.load", ["i32"], [self._variables[key]]).result)

    def set_state(self, key: Hashable, number: Int) -> None:
        self.emit.create("llvm.store", [], [number.value, self._variables[key]])

    def thread_bit(self, position: int) -> ir.Value:
        return (self.thread & 1 << position).compare("ne", 0)

    def is_owner(self, layout: Layout) -> ir.Value | None:
        """True in the first of each set of replicas; None if there are no replicas."""
        mask = sum(1 << i for i, basis in enumerate(layout.lanes + layout.warps) if not basis)
        return (self.thread & mask).compare("eq", 0) if mask else None

    def shared_address(self, offset: int) -> Int:
        name, linkage, size = SHARED_SYMBOL, "external", 0
        if self.emit.target.is_bare:  # Its shared memory is static, and each kernel's own.
            name += f"${digest(self.kernel.name)}"
            linkage, size = "internal", self.decided.shared_bytes
        kind = f"!llvm.array<{size} x i8>"
        base = self.emit.global_pointer(name, linkage, "", kind, SWIZZLE_PERIOD, space=3)
        return Int(self.emit, self.emit.op("llvm.ptrtoint", "i32", base)) + offset

    def argument(self, value: Expr | TensorMap, element: Element | None = None) -> ir.Value:
        """The kernel parameter that brings this value; with no element type, a tensor map."""
        if value not in self.arguments:
            name = "tensor_map" if element is None else element.name
            added = self._entry.add_argument(mlir_type(_passed_as(element)), self.emit.location)
            self.arguments[value] = (name, added)
        passed = self.arguments[value][1]
        if element is None:
            return passed
        if element is BOOL:
            return Int(self.emit, passed).compare("ne", 0)
        return cast(self.emit, "bitcast", passed, register_type(element))


def _passed_as(element: Element | None) -> str:
    if element is None:
        return "!llvm.ptr"
    return register_type(element) if element.bytes >= 4 else f"i{element.bytes * 8}"
