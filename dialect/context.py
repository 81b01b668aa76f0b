"""Tilery's own MLIR context, with the tile dialect registered through IRDL."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from mlir import ir
from mlir.dialects import _ods_common, irdl

from tilery.dialect.definition import OPS, OpDef
from tilery.dialect.elements import OWN_TYPES

turn = threading.RLock()
"""Held by the thread that is in a session, and around a fork."""


@contextmanager
def session() -> Iterator[ir.Context]:
    """Makes Tilery's context current. All work on IR happens inside; threads take turns."""
    with turn, _context() as context, ir.Location.unknown():
        yield context


@cache
def _context() -> ir.Context:
    from tilery.dialect import block_ops, tile  # noqa: F401  (they fill the op table)

    # Unless the bindings find a module named after the dialect, they retry the import on every
    # access to one of its ops, at 12 microseconds a time.
    bindings = _ods_common._cext.globals
    bindings.dialect_search_modules = ["tilery.dialect", *bindings.dialect_search_modules]
    context = ir.Context(load_on_create_dialects=[])
    # A pass may not load a dialect. This loads them now, without their large Python modules.
    for dialect in ("arith", "cf", "func", "gpu", "irdl", "llvm", "nvvm", "scf"):
        context.get_dialect_descriptor(dialect)
    # A thread pool would not survive a fork.
    context.enable_multithreading(False)
    irdl.load_dialects(ir.Module.parse(irdl_source(), context))
    return context


def irdl_source() -> str:
    """The dialect's definition in IRDL, derived from the op table."""
    types = [f"irdl.type @{element.name}" for element in OWN_TYPES]
    attributes = [
        f"irdl.attribute @{name} {{ %bases = irdl.any irdl.parameters(bases: %bases) }}"
        for name in ("layout", "shared")
    ]
    items = [*types, *attributes, *map(_declare, OPS.values())]
    return "irdl.dialect @tile {\n  " + "\n  ".join(items) + "\n}\n"


def _declare(op: OpDef) -> str:
    # One constraint for each value: sharing one would force their types to be equal.
    names = [name.removeprefix("*") for name in op.operands]
    lines = [f"%{name} = irdl.any" for name in names]
    uses = [
        f"{name}: {'variadic ' * spelled.startswith('*')}%{name}"
        for name, spelled in zip(names, op.operands)
    ]
    if uses:
        lines.append(f"irdl.operands({', '.join(uses)})")
    if op.has_result:
        lines.append("%result = irdl.any irdl.results(result: %result)")
    return f"irdl.operation @{op.name} {{ {' '.join(lines) or '%none = irdl.any'} }}"
