"""Tilery's own MLIR context, with the tile dialect registered through IRDL."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import _ods_common, irdl

from tilery.dialect import caches
from tilery.dialect.definition import OPS, OpDef
from tilery.dialect.elements import OWN_TYPES

turn = threading.RLock()
"""Held by the thread that is in a session, and around a fork."""


PRIVATE_SESSIONS = 64
"""A context never frees a type, an attribute or a location, so private sessions move to a new one
after so many. Making one takes about as long as compiling a small kernel."""


class _Contexts:
    """The context that callers' IR lives in, and the one for work that leaves no IR behind."""

    def __init__(self) -> None:
        self.current: ir.Context | None = None
        self._shared: ir.Context | None = None
        self._private: ir.Context | None = None
        self._private_uses = 0

    def choose(self, is_private: bool) -> ir.Context:
        if self._shared is None:
            self._shared = self._private = _new_context()
        self._private_uses += is_private
        if self._private_uses > PRIVATE_SESSIONS:
            self._private, self._private_uses = _new_context(), 1
        return self._private if is_private else self._shared


_contexts = _Contexts()


@contextmanager
def session(is_private: bool = False) -> Iterator[ir.Context]:
    """Makes Tilery's context current. All work on IR happens inside; threads take turns.

    No IR may enter or leave a session that `is_private`. One inside another shares its context.
    """
    with turn:
        outer = _contexts.current
        context = _contexts.current = outer or _contexts.choose(is_private)
        caches.serve(context)
        try:
            with context, ir.Location.unknown():
                yield context
        finally:
            _contexts.current = outer


def _new_context() -> ir.Context:
    from tilery.dialect import block_ops, tile  # noqa: F401  (they fill the op table)

    # Unless the bindings find a module named after the dialect, they retry the import on every
    # access to one of its ops, at 12 microseconds a time.
    bindings = _ods_common._cext.globals
    if "tilery.dialect" not in (searched := bindings.dialect_search_modules):
        bindings.dialect_search_modules = ["tilery.dialect", *searched]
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
