"""Compiles the launcher once, and wraps it as a Python function for each kernel."""

import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from mlir import ir
from mlir.execution_engine import ExecutionEngine

from tilery.dialect.context import session
from tilery.fast_launch.program import environment, program_text
from tilery.fast_launch.recipes import recipe_for
from tilery.runtime import dlpack
from tilery.runtime.dispatch import remember
from tilery.runtime.shortcuts import Shortcut

_METH_FASTCALL = 0x80


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache
def _definition() -> _MethodDefinition:
    address = ctypes.c_void_p()
    with session():
        engine = ExecutionEngine(ir.Module.parse(program_text()), opt_level=1)
        engine.invoke("address", ctypes.pointer(address))
    definition = _MethodDefinition(b"launch", address, _METH_FASTCALL, None)
    dlpack.keep_forever((engine, definition, environment))
    os.register_at_fork(after_in_child=lambda: setattr(environment, "is_forked", 1))
    return definition


def _learn_torch() -> None:
    """Reads tensors through PyTorch's DLPack exchange table, if this version has one."""
    torch = sys.modules.get("torch")
    capsule = getattr(getattr(torch, "Tensor", None), "__dlpack_c_exchange_api__", None)
    if torch is None or type(capsule).__name__ != "PyCapsule":
        return
    api = dlpack.ExchangeApi.from_address(dlpack.capsule_pointer(capsule, b"dlpack_exchange_api"))
    if api.major == dlpack.VERSION[0] and api.describe and api.current_stream:
        environment.describe, environment.current_stream = api.describe, api.current_stream
        environment.is_neg = id(torch.Tensor.is_neg)
        environment.tensor_type = id(torch.Tensor)
        environment.parameter_type = id(torch.nn.Parameter)


class NativeLauncher:
    """`launch(args, keywords)` gives a `Launch`; or else a key for `learn`, or None."""

    def __init__(self) -> None:
        self._table: dict[Any, tuple[Any, ...]] = {}
        pointer, obj = ctypes.c_void_p, ctypes.py_object
        wrap = ctypes.PYFUNCTYPE(obj, pointer, obj, pointer)(
            ("PyCFunction_NewEx", ctypes.pythonapi)
        )
        self.launch: Callable[[Any, Any], Any] = wrap(
            ctypes.addressof(_definition()), self._table, None
        )

    def learn(self, key: Any, shortcut: Shortcut, values: Sequence[Any]) -> None:
        """Takes note of a launch that the Python path has just made."""
        if key is None:
            _learn_torch()
        elif key not in self._table and (recipe := recipe_for(shortcut, values)):
            remember(
                self._table, key, (recipe, shortcut.launch, shortcut.prepare, shortcut.reorder)
            )
