"""What the command does to a process that is its own, and would not do to a caller's."""

import atexit
import gc
import os
import sys
from types import ModuleType

from tilery.dialect.contract.errors import CompileError, Diagnostic


def tune_for_a_short_life() -> None:
    """Imports and teardown take longer than compiling a small kernel does."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    sys.meta_path.insert(0, _NoNumpyForMlir())
    # On meeting a dialect's first op, the bindings import a class for each of its ops, unless
    # they find a module of ours. The lowering uses none of those of the largest dialects.
    for dialect in ("gpu", "llvm", "nvvm"):
        sys.modules[f"tilery.dialect.{dialect}"] = ModuleType(dialect)


def prepare_streams() -> None:
    """No text may fail to print, whatever the locale, and a closed stream is an empty one."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
        getattr(sys, name).reconfigure(errors="backslashreplace")


class _NoNumpyForMlir:
    """`mlir.ir` imports NumPy if it can, only for attribute builders that Tilery does not use."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        # A submodule becomes an attribute of its package once it has finished loading.
        if name == "numpy" and "mlir.ir" in sys.modules and "ir" not in vars(sys.modules["mlir"]):
            raise ModuleNotFoundError(name)


def continue_in_a_child() -> int | None:
    """Returns None in the child, and its exit status in the parent.

    LLVM aborts the process on some IR that passes the verifier, and this makes that an error.
    """
    if not (child := os.fork()):
        return None
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        message = f"MLIR or LLVM gave up on this IR (signal {-status})"
        raise CompileError(Diagnostic("E0903", message))
    return status
