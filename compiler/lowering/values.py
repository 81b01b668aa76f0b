"""Lowers the ops that make values, and those that work element by element."""

import re

from mlir import ir

from tilery.compiler.lowering.arithmetic import lower_elementwise
from tilery.compiler.lowering.emitter import register_type
from tilery.compiler.lowering.instructions import LAUNCH_DEPENDENTS, MUL_WIDE_U32
from tilery.compiler.lowering.registers import cast, llvm
from tilery.compiler.lowering.state import RULES, Lowering, Registers, rule
from tilery.dialect import block_ops, tile
from tilery.dialect.composites import global_bytes
from tilery.dialect.contract.expressions import from_json
from tilery.dialect.contract.manifest import STATIC_OFFSET_SUFFIX
from tilery.dialect.definition import OPS, attributes_of
from tilery.dialect.elements import I32
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all
from tilery.dialect.types import type_of


def ptx_name(name: str) -> str:
    """Any text as a PTX identifier. No two get the same one."""
    spelled = re.sub(r"[^A-Za-z0-9_]|^[0-9]", lambda found: f"${ord(found[0]):x}$", name)
    return f"{spelled}$" if spelled in ("_", "WARP_SZ", "vprintf") else spelled


@rule(*(name for name, row in OPS.items() if row.elementwise and name not in RULES))
def lower_map(low: Lowering, op: ir.Operation) -> Registers:
    """Any elementwise op with no rule of its own. Places with equal operands share a register."""
    lanes = list(zip(*(low.values[operand] for operand in op.operands)))
    distinct = dict.fromkeys(lanes)
    row, attributes, columns = OPS[op.name], attributes_of(op), list(zip(*distinct))
    source, result = type_of(op.operands[-1]).element, type_of(op.result).element
    registers = lower_elementwise(low.emit, row, attributes, source, result, columns)
    by_operands = dict(zip(distinct, registers))
    return [by_operands[lane] for lane in lanes]


@rule(tile.MULI, tile.MULHII)
def lower_product(low: Lowering, op: ir.Operation) -> Registers:
    """Both halves of a product, as hashes want, come from one multiply. `ptxas` would use two."""
    factors = low.full_products.get(frozenset(op.operands))
    if factors is None:
        return lower_map(low, op)
    emit, shift = low.emit, 32 * tile.MULHII.matches(op)
    pairs = zip(*(low.values[operand] for operand in factors))
    products = (emit.ptx(MUL_WIDE_U32, ["i64"], a=a, b=b)[0] for a, b in pairs)
    return [cast(emit, "trunc", llvm(emit, "lshr", wide, shift), "i32") for wide in products]


@rule(tile.ASSUME, tile.RESHAPE)
def lower_identity(low: Lowering, op: ir.Operation) -> Registers:
    (source,) = op.operands
    return low.values[source]


@rule(tile.MAKE_TENSOR_VIEW, tile.FORMAT)
def lower_handle(_: Lowering, __: ir.Operation) -> None:
    """The ops that use a handle read its operands themselves."""


@rule(tile.CONSTANT)
def lower_constant(low: Lowering, op: ir.Operation) -> Registers:
    register = low.constant(attributes_of(op)["value"], type_of(op.result).element)
    return [register] * len(low.indices(op.result))


@rule(tile.IOTA)
def lower_iota(low: Lowering, op: ir.Operation) -> Registers:
    layout, element = low.layout(op.result), type_of(op.result).element
    first = low.thread.linear(layout.lanes + layout.warps)
    indices = [(first + index).value for index in low.indices(op.result)]
    resize = "zext" if element.bits > 32 else "trunc"
    return [cast(low.emit, resize, index, register_type(element)) for index in indices]


_SPECIAL_REGISTERS = {
    block_ops.CTA_ID: "ctaid.x",
    block_ops.CTA_COUNT: "nctaid.x",
    block_ops.CLUSTER_RANK: "cluster.ctarank",
    block_ops.CLUSTER_SIZE: "cluster.nctaid.x",
}


@rule(*_SPECIAL_REGISTERS)
def lower_special_register(low: Lowering, op: ir.Operation) -> Registers:
    return [low.special(_SPECIAL_REGISTERS[OPS[op.name]]).value]


@rule(tile.GET_TILE_BLOCK_ID, tile.GET_NUM_TILE_BLOCKS)
def lower_grid_query(low: Lowering, op: ir.Operation) -> Registers:
    """Only on a bare target do these outlive `map-blocks`."""
    register = "clusterid" if low.decided.fixed_cluster > 1 else "ctaid"
    if tile.GET_NUM_TILE_BLOCKS.defines(op.result):
        register = f"n{register}"
    return [low.special(f"{register}.{'xyz'[attributes_of(op)['axis']]}").value]


@rule(block_ops.LAUNCH_VALUE)
def lower_launch_value(low: Lowering, op: ir.Operation) -> Registers:
    return [low.argument(from_json(attributes_of(op)["expression"]), I32)]


@rule(tile.LAUNCH_DEPENDENTS)
def lower_launch_dependents(low: Lowering, _: ir.Operation) -> None:
    if low.emit.target.has_dependent_launch:
        low.emit.ptx(LAUNCH_DEPENDENTS)


@rule(tile.GET_GLOBAL)
def lower_get_global(low: Lowering, op: ir.Operation) -> Registers:
    emit, attributes = low.emit, attributes_of(op)
    symbol, words = _variable_name(attributes["symbol"]), attributes["size"] // 8
    kind, initial = f"!llvm.array<{words} x i64>", "#llvm.zero"
    if attributes["bits"]:
        initial = f'dense<"0x{global_bytes(attributes).hex()}"> : tensor<{words}xi64>'
    pointer = emit.global_pointer(symbol, "external", initial, kind, attributes["alignment"])
    address = emit.op("llvm.ptrtoint", "i64", pointer)
    if emit.target.is_bare:
        return [address]
    # The host may point every variant of a kernel at one copy: see `Manifest.statics`.
    offset = emit.global_pointer(symbol + STATIC_OFFSET_SUFFIX, "external", "0 : i64", "i64", 8)
    return [llvm(emit, "add", address, emit.op("llvm.load", "i64", offset))]


def statics_of(kernel: Kernel) -> tuple[str, ...]:
    """The names in PTX of the variables that the kernel uses."""
    names = (attributes_of(op)["symbol"] for op in find_all(kernel.body, tile.GET_GLOBAL))
    return tuple(sorted({_variable_name(name) for name in names}))


def _variable_name(symbol: str) -> str:
    return f"global${ptx_name(symbol)}"
