"""The state of emitting one kernel, and one inlined function within it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from mlir import ir

from tilery.dialect import builder
from tilery.dialect.contract.errors import CompileError, Diagnostic
from tilery.dialect.types import RuleError
from tilery.frontend import limits, terms
from tilery.frontend import syntax as ast
from tilery.frontend.emission.flow import UNSET, Cell, Diverged, Flow
from tilery.frontend.emission.values import FALSE, TRUE, check_shape, constant, stretch, tile_type
from tilery.frontend.inference.facts import Chain, Instance, Local, in_context
from tilery.frontend.source import Place
from tilery.frontend.terms import Term, arguments, head

EMITTERS: dict[type[ast.Node], Callable[["Frame", Any], Any]] = {}
"""How to evaluate each kind of expression."""


def emitter(kind: type[ast.Node]) -> Callable[[Callable[["Frame", Any], Any]], Any]:
    return lambda function: EMITTERS.setdefault(kind, function)


@dataclass
class Emission:
    module: ir.Module
    checks_indices: bool
    flow: Flow = field(default_factory=Flow)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    depth: int = 0
    expressions: int = 0
    indirect_calls: int = 0


class Frame:
    exited: Cell
    """Whether a `return`, `break` or `continue` has been taken."""
    leaving: Cell
    """Whether the innermost loop must end."""
    returned: Cell
    """Whether, inside a loop, a `return` has been taken."""

    def __init__(
        self,
        emission: Emission,
        instance: Instance,
        chain: Chain,
        call_site: ir.Location | None = None,
        unsafe: bool = False,
    ) -> None:
        self.emission, self.flow, self.instance = emission, emission.flow, instance
        self.meanings, self.chain, self._call_site = instance.meanings, chain, call_site
        self.unsafe = unsafe
        """Whether an `unsafe` function or block lies above the call that this frame inlines."""
        self.cells: dict[Local, Cell] = {}
        self.result = self.flow.cell()
        self.result_type = instance.result
        self.loop_values: list[Cell] = []
        """What `break` yields, for each loop that is open."""

    def run(self, patterns: list[ast.Node], values: list[Any], body: ast.Node) -> Any:
        """Emits a body, and returns its value: `UNSET` if it never ends."""

        def emit() -> None:
            self.exited, self.leaving, self.returned = (self.flow.cell(FALSE) for _ in range(3))
            for pattern, value in zip(patterns, values):
                self.bind(pattern, value)
            self.flow.assign(self.result, self.evaluate(body))

        try:
            self.flow.scope(emit)
        except CompileError as error:
            self.report(error)
            raise limits.LimitError([]) from None
        except RuleError as error:
            # Only a stand-in value can have a shape that was never checked.
            if not self.emission.diagnostics:
                self.report(body.place.error("E0302", f"invalid tile: {error}"))
            raise limits.LimitError([]) from None
        return self.result.value

    def report(self, error: CompileError) -> None:
        known = self.emission.diagnostics
        for found in (in_context(each, self.chain) for each in error.diagnostics):
            if all(found.primary != earlier.primary for earlier in known):
                known.append(found)

    def evaluate(self, node: ast.Node) -> Any:
        emission = self.emission
        emission.depth += 1
        emission.expressions += 1
        limits.NESTING.enforce(emission.depth, node.place)
        limits.EXPRESSIONS.enforce(emission.expressions, node.place)
        try:
            value = EMITTERS[type(node)](self, node)
        finally:
            emission.depth -= 1
        if node not in self.instance.converted:
            return value
        wanted = tile_type(terms.resolve(self.instance.converted[node]))
        assert wanted is not None
        with self.at(node.place):
            check_shape(wanted[1], node.place)
            return stretch(value, wanted[1])

    def type_of(self, node: ast.Node) -> Any:
        return terms.resolve(self.instance.types[node])

    def at(self, place: Place) -> ir.Location:
        if self.instance.is_library and self._call_site is not None:
            return self._call_site
        here = builder.location(place.span)
        return here if self._call_site is None else ir.Location.callsite(here, [self._call_site])

    def bind(self, pattern: ast.Node, value: Any) -> None:
        if isinstance(pattern, ast.Binding):
            self.cells[self.meanings[pattern]] = self.flow.cell(value, pattern.name)
        elif isinstance(pattern, ast.Tuple | ast.Array):
            for item, part in zip(pattern.items, value):
                self.bind(item, part)
        elif isinstance(pattern, ast.Record):
            for name, item in pattern.fields:
                self.bind(item, value[self.meanings[pattern].index(name.text)])

    def cells_of(self, pattern: ast.Node) -> list[Cell]:
        """The variables of a pattern that has been bound."""
        if isinstance(pattern, ast.Binding):
            return [self.cells[self.meanings[pattern]]]
        fields = [item for _, item in pattern.fields] if isinstance(pattern, ast.Record) else []
        return [cell for item in getattr(pattern, "items", fields) for cell in self.cells_of(item)]

    def guard(self, place: Place) -> None:
        """Call after anything that may have taken an exit."""
        if self.exited.value is not FALSE:
            self.flow.guard(self.exited, (self.leaving, self.returned), place, self.at(place))

    def diverge(self) -> Diverged:
        self.flow.assign(self.exited, TRUE)
        return Diverged()


def blank(kind: Term) -> Any:
    """Some value of a resolved type, or `UNSET` if the type is not made of tiles alone."""
    if found := tile_type(kind):
        return constant(0, *found)
    if kind == terms.TOKEN:
        return ()
    inner = arguments(kind)
    parts = [blank(part) for part in (inner[:1] * inner[1] if head(kind) == "array" else inner)]
    return tuple(parts) if head(kind) in ("tuple", "array") and UNSET not in parts else UNSET
