"""Checks what IRDL cannot: shapes, attributes, layouts, and how views and combiners are used."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce

from mlir import ir

from tilery.dialect import builder, rules, tile
from tilery.dialect.contract.errors import CompileError, Diagnostic, Label
from tilery.dialect.definition import OpDef, decode, definition
from tilery.dialect.elements import I32, PRINTED, VIEW
from tilery.dialect.kernel import Kernel, kernels_in
from tilery.dialect.parameter_rules import verify_access
from tilery.dialect.traversal import constant_value, find_all, ops_in, values_of, view_parts, walk
from tilery.dialect.types import Layout, RuleError, SharedLayout, scalar, type_of

_STRUCTURE = {"scf.for", "scf.if", "scf.while", "scf.yield", "scf.condition", "func.return"}


def error_at(op: ir.Operation, code: str, message: str, help: str | None = None) -> CompileError:
    """An error that points at the source of an op."""
    span = builder.span_of(op)
    return CompileError(Diagnostic(code, message, Label(span) if span else None, help=help))


def invalid(op: ir.Operation, problem: str) -> CompileError:
    return error_at(op, "E0900", f"invalid `{op.name}`: {problem}")


@contextmanager
def blaming(op: ir.Operation) -> Iterator[None]:
    """Turns a broken rule into an error at the op."""
    try:
        yield
    except RuleError as error:
        raise invalid(op, str(error)) from None


def verify(module: ir.Module) -> None:
    """Raises `CompileError` unless each op is valid. `tilery.compiler.verifier` checks more."""
    try:
        module.operation.verify()
    except ir.MLIRError as error:
        raise CompileError(Diagnostic("E0900", str(error))) from None
    op = module.operation
    try:
        for op in ops_in(module.body):
            has_body = op.name == "func.func" and len(op.regions[0].blocks) == 1
            rules.require(has_body, "a module holds only functions of one block")
        for kernel in kernels_in(module):
            op = kernel.op
            _verify_signature(kernel)
        for function in ops_in(module.body):
            for op in walk(builder.body_of(function)):
                _verify_op(op, module)
        for kernel in kernels_in(module):
            inputs = kernel.inputs()
            for op in find_all(kernel.body, tile.LOAD_VIEW, tile.STORE_VIEW):
                verify_access(op, kernel, inputs)
    except RuleError as error:
        raise invalid(op, str(error)) from None


def _verify_signature(kernel: Kernel) -> None:
    try:
        declared = [scalar(element) for _, element in kernel.signature.inputs()]
    except (ValueError, KeyError, TypeError) as error:
        raise RuleError(f"unreadable signature: {error}") from None
    found = [type_of(argument) for argument in kernel.body.arguments]
    rules.require(found == declared, "the arguments are not the scalars that the signature lists")


def _verify_op(op: ir.Operation, module: ir.Module) -> None:
    row = definition(op)
    if row is None:
        _verify_structure(op)
        return
    attributes = {name: decode(op.attributes[name]) for name in op.attributes}
    found = type_of(op.result) if row.has_result else None
    expected = row.infer([type_of(operand) for operand in op.operands], attributes, found)
    if found is not None and expected is not None:
        rules.expect(found, expected.shape, expected.element)
    _verify_view_rank(op, row)
    _verify_layouts(op, row)
    if symbol := attributes.get("function"):
        element = scalar(type_of(op.result).element)
        symbols = ir.SymbolTable(module.operation)
        rules.require(symbol in symbols, f"there is no function `{symbol}`")
        body = builder.body_of(symbols[symbol])
        values = [*body.arguments, *ops_in(body)[-1].operands]
        rules.require(list(map(type_of, values)) == [element] * 3, f"`{symbol}` has the wrong type")
        for inner in walk(body):
            inner_row = definition(inner)
            pure = inner_row is None or inner_row.elementwise or inner_row is tile.CONSTANT
            rules.require(pure, f"`{symbol}` may not use `{inner.name}`")


def _verify_layouts(op: ir.Operation, row: OpDef) -> None:
    tiles = [kind for kind in map(type_of, values_of(op)) if kind.shape]
    for kind in tiles:
        if kind.layout is not None:
            rules.require(_covers(kind.layout, kind.size), f"the layout does not fit {kind}")
    # Every other op may move elements between threads, or involves a buffer.
    if row.elementwise or row in (tile.RESHAPE, tile.SCAN) or "pointers" in row.operands:
        tied = tiles[1:] if row.operands[0] == "ring" else tiles
        rules.require(len({kind.layout for kind in tied}) <= 1, "its tiles differ in layout")


def _covers(layout: Layout | SharedLayout, size: int) -> bool:
    """Whether the layout reaches every element, and only replicas reach one twice."""
    bits = [1 << i for i in range(size.bit_length() - 1)]
    if isinstance(layout, Layout):
        threads = [basis for basis in layout.lanes + layout.warps if basis]
        is_rising = list(layout.registers) == sorted(layout.registers)
        return (
            len(layout.lanes) == 5 and is_rising and sorted([*layout.registers, *threads]) == bits
        )
    independent: list[int] = []
    for basis in layout.offsets:
        independent.append(reduce(lambda rest, other: min(rest, rest ^ other), independent, basis))
    # A view may be a part of a larger buffer.
    whole = 1 << len(independent)
    return size <= whole and all(0 < basis < whole for basis in independent)


def _verify_view_rank(op: ir.Operation, row: OpDef) -> None:
    if row in (tile.LOAD_VIEW, tile.STORE_VIEW):
        rank = len(type_of(op.result if row.has_result else op.operands[1]).shape)
        rules.require(len(view_parts(op.operands[0])[1]) == rank, "view and tile differ in rank")


def _verify_structure(op: ir.Operation) -> None:
    rules.require(op.name in _STRUCTURE, "it is not part of the tile dialect")
    for value in values_of(op):
        element = type_of(value).element
        rules.require(element not in (VIEW, PRINTED), f"a {element} cannot pass through it")
    if op.name == "scf.for":
        rules.expect(type_of(op.operands[0]), (), I32)
        step = constant_value(op.operands[2])
        rules.require(step is None or step > 0, "the step must be positive")
