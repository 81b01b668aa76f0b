"""Builds the code of one thread, in `scf`, `llvm` and `nvvm`.

Pure ops are memoised, so asking twice for the same value costs nothing. That lets each lowering
rule spell out what it needs and share it with the others without any plumbing.
"""

import hashlib
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, TypeVar

from mlir import ir

from tilery.compiler.lowering.instructions import Instruction
from tilery.compiler.target import Target
from tilery.dialect import elements as el
from tilery.dialect.caches import cache_in_context
from tilery.dialect.elements import Element

T = TypeVar("T")
Values = Sequence[ir.Value]
Statement = tuple[Instruction, dict[str, Any]]

_FIELD = re.compile(r"(@?)<(\{?)([a-z_]+)\}?>")
_CONSTRAINTS = {
    "i1": "b",
    **dict.fromkeys(("i16", "f16", "bf16"), "h"),
    **dict.fromkeys(("i32", "vector<2xf16>", "vector<2xbf16>"), "r"),
    **dict.fromkeys(("i64", "!llvm.ptr"), "l"),
    "f32": "f",
    "f64": "d",
}


@cache_in_context
def mlir_type(name: str) -> ir.Type:
    return ir.Type.parse(name)


@cache_in_context
def type_name(register: ir.Type) -> str:
    return str(register)


@cache_in_context
def attribute(text: str) -> ir.Attribute:
    return ir.Attribute.parse(text)


def register_type(element: Element) -> str:
    """The type of the register that holds one element."""
    if element is el.POINTER:
        return "i64"
    if element is el.TF32:
        return "f32"
    return "i8" if element.bits in (4, 8) else element.mlir


def digest(text: str) -> str:
    """Stands for the text in the name of a symbol."""
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class Emitter:
    """Types are given by name (`"f32"`), and attributes as MLIR text (`predicate="2 : i64"`)."""

    def __init__(self, target: Target, gpu_module: ir.Block, entry: ir.Block) -> None:
        self.target = target
        self.gpu_module = gpu_module
        """Where globals and declarations go."""
        self.location = ir.Location.current
        self._entry = entry
        self._point = ir.InsertionPoint(entry)
        self._memo: dict[Hashable, Any] = {}
        self._constants: dict[tuple[str, str], ir.Value] = {}
        self._numbers: dict[ir.Value, float] = {}
        self._start = self.create("nvvm.read.ptx.sreg.tid.x", ["i32"], [])
        self.thread_id = self._start.result

    def create(
        self, name: str, results: Sequence[str], operands: Values, **attributes: str
    ) -> ir.Operation:
        """An op with effects, or with other than one result."""
        parsed = {key: attribute(text) for key, text in attributes.items()}
        return self._create(name, [mlir_type(result) for result in results], operands, parsed)

    def op(self, name: str, result: str, *operands: ir.Value, **attributes: str) -> ir.Value:
        """A pure op."""
        key = (name, result, operands, *attributes.values())
        value = self._memo.get(key)
        if value is None:
            value = self._memo[key] = self.create(name, [result], operands, **attributes).result
        return value

    def constant(self, number: float, result: str) -> ir.Value:
        """Integers wrap to the type's width."""
        key = (repr(number), result)
        if key not in self._constants:
            kind = mlir_type(result)
            if result.startswith("i"):
                number = el.BY_MLIR[result].wrap(int(number))
                value = ir.IntegerAttr.get(kind, number)
            else:
                value = ir.FloatAttr.get(kind, number)
            start = ir.InsertionPoint.at_block_begin(self._entry)
            op = ir.Operation.create("llvm.mlir.constant", [kind], [], {"value": value}, ip=start)
            self._constants[key] = op.result
            self._numbers[op.result] = number
        return self._constants[key]

    def local(self, size: int) -> ir.Value:
        """A pointer to `size` bytes of this thread's own, allocated once however often it runs."""
        layout = {"elem_type": attribute(f"!llvm.array<{size} x i8>"), "alignment": attribute("8")}
        one = self.constant(1, "i32")
        op = self._create("llvm.alloca", [mlir_type("!llvm.ptr")], [one], layout)
        op.move_after(one.owner)
        return op.result

    def number(self, value: ir.Value) -> float | None:
        """What a register made by `constant` holds (signed, for integers); None for any other."""
        return self._numbers.get(value)

    def recall(self, key: Hashable) -> Any:
        """What `shared` has kept under the key; None if nothing."""
        return self._memo.get(key)

    def shared(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Memoises a whole pure computation for as long as its results stay in scope."""
        if key not in self._memo:
            self._memo[key] = compute()
        found: T = self._memo[key]
        return found

    def ptx(
        self,
        instruction: Instruction,
        results: Sequence[str] = (),
        tied: Values = (),
        **fields: Any,
    ) -> list[ir.Value]:
        """Inline PTX. The results are new registers of the given types, or `tied` ones updated."""
        build = partial(self.inline, [(instruction, fields)], results, tied)
        if not instruction.pure:
            return build()
        parts = (tuple(field) if isinstance(field, list) else field for field in fields.values())
        return self.shared((instruction, tuple(results), tuple(tied), *parts), build)

    def variable(self) -> ir.Value:
        """The address of an i32 that starts at 0. LLVM keeps it in a register."""
        address = self.local(4)
        self.create("llvm.store", [], [self.constant(0, "i32"), address]).move_before(self._start)
        return address

    def declare(self, symbol: str, text: str) -> None:
        """Adds a global or a function declaration, given as MLIR text, unless it is there."""
        if symbol not in ir.SymbolTable(self.gpu_module.owner.operation):
            self.gpu_module.append(ir.Operation.parse(text))

    def global_pointer(
        self, name: str, linkage: str, initial: str, kind: str, alignment: int, space: int = 1
    ) -> ir.Value:
        """To a variable in global memory or another address space, declared on first use."""
        symbol, place = f'@"{name}"', f"{{addr_space = {space} : i32, alignment = {alignment}}}"
        self.declare(name, f"llvm.mlir.global {linkage} {symbol}({initial}) {place} : {kind}")
        return self.op("llvm.mlir.addressof", f"!llvm.ptr<{space}>", global_name=symbol)

    @contextmanager
    def when(self, condition: ir.Value) -> Iterator[None]:
        op = self._create("scf.if", [], [condition], {}, regions=2)
        with self._new_block(op.regions[0]):
            yield
            self.create("scf.yield", [], [])

    def branch(
        self,
        condition: ir.Value,
        results: Sequence[ir.Type],
        then: Callable[[], Values],
        otherwise: Callable[[], Values],
    ) -> list[ir.Value]:
        op = self._create("scf.if", results, [condition], {}, regions=2)
        for region, arm in zip(op.regions, (then, otherwise)):
            with self._new_block(region):
                self.create("scf.yield", [], arm())
        return list(op.results)

    def loop(
        self,
        start: ir.Value,
        stop: ir.Value,
        step: ir.Value,
        initial: Values,
        body: Callable[[ir.Value, list[ir.Value]], Values],
        rolled: bool = False,
    ) -> list[ir.Value]:
        """An `scf.for`. If `rolled`, neither LLVM nor `ptxas` may peel or unroll it."""
        types = [value.type for value in initial]
        op = self._create("scf.for", types, [start, stop, step, *initial], {}, regions=1)
        if rolled:
            annotation = "#llvm.loop_annotation<unroll = <disable = true>>"
            op.attributes["loop_annotation"] = attribute(annotation)
        with self._new_block(op.regions[0], start.type, *types) as (index, *carried):
            self.create("scf.yield", [], body(index, carried))
        return list(op.results)

    def repeat(
        self,
        initial: Values,
        results: Sequence[ir.Type],
        before: Callable[[list[ir.Value]], Values],
        after: Callable[[list[ir.Value]], Values],
    ) -> list[ir.Value]:
        """An `scf.while`. `before` returns the condition, and then the values to pass on."""
        op = self._create("scf.while", results, initial, {}, regions=2)
        with self._new_block(op.regions[0], *(value.type for value in initial)) as carried:
            self.create("scf.condition", [], before(carried))
        with self._new_block(op.regions[1], *results) as passed:
            self.create("scf.yield", [], after(passed))
        return list(op.results)

    @contextmanager
    def _new_block(self, region: ir.Region, *types: ir.Type) -> Iterator[list[ir.Value]]:
        """Builds in it, given its arguments. What is memoised there is forgotten on leaving."""
        block = region.blocks.append(*types, arg_locs=[self.location] * len(types))
        point, known = self._point, len(self._memo)
        self._point = ir.InsertionPoint(block)
        yield list(block.arguments)
        self._point = point
        for _ in range(len(self._memo) - known):
            self._memo.popitem()

    def _create(
        self,
        name: str,
        results: Sequence[ir.Type],
        operands: Values,
        attributes: dict[str, ir.Attribute],
        regions: int = 0,
    ) -> ir.Operation:
        return ir.Operation.create(
            name, results, operands, attributes, None, regions, self.location, self._point
        )

    def inline(
        self, statements: Sequence[Statement], results: Sequence[str] = (), tied: Values = ()
    ) -> list[ir.Value]:
        """Several instructions that share their results, and that nothing may come between."""
        outputs = [*results, *(type_name(value.type) for value in tied)]
        inputs: list[ir.Value] = []
        is_pure = all(instruction.pure for instruction, _ in statements)

        def fill(fields: dict[str, Any], match: re.Match[str]) -> str:
            guard, braces, name = match.groups()
            if name == "out":
                return _register_list(0, len(outputs), bool(braces))
            field = fields[name]
            registers = [field] if isinstance(field, ir.Value) else field
            if not isinstance(registers, list):
                return "" if field is None else str(field)
            first = len(outputs) + len(inputs)
            inputs.extend(registers)
            return guard + _register_list(first, len(registers), bool(braces))

        text = "\n\t".join(
            _FIELD.sub(partial(fill, fields), instruction.text).lstrip()
            for instruction, fields in statements
        )
        constraints = [
            *(f"={_CONSTRAINTS[output]}" for output in results),
            # With no `&`, an input that is the same value would share the register that changes.
            *(f"=&{_CONSTRAINTS[output]}" for output in outputs[len(results) :]),
            *(_CONSTRAINTS[type_name(value.type)] for value in inputs),
            *(str(len(results) + i) for i in range(len(tied))),
            *([] if is_pure else ["~{memory}"]),
        ]
        attributes = {
            "asm_string": ir.StringAttr.get(text),
            "constraints": ir.StringAttr.get(",".join(constraints)),
            **({} if is_pure else {"has_side_effects": ir.UnitAttr.get()}),
        }
        packed = [f"!llvm.struct<({', '.join(outputs)})>"] if len(outputs) > 1 else outputs
        types = [mlir_type(name) for name in packed]
        op = self._create("llvm.inline_asm", types, [*inputs, *tied], attributes)
        if len(outputs) < 2:
            return list(op.results)
        return [
            self.create(
                "llvm.extractvalue", [output], [op.result], position=f"array<i64: {i}>"
            ).result
            for i, output in enumerate(outputs)
        ]


@cache
def _register_list(first: int, count: int, braces: bool) -> str:
    names = ", ".join(f"${first + i}" for i in range(count))
    return names if count == 1 and not braces else f"{{{names}}}"
