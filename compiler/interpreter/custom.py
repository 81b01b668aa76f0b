"""Runs the elementwise ops that users define, by their NumPy meaning."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tilery.compiler.interpreter.arrays import Array, dtype_of, integer_values
from tilery.dialect.contract.errors import CompileError, Diagnostic
from tilery.dialect.custom_ops import DEFINED, Definition


def run_custom(attributes: Mapping[str, Any], arrays: tuple[Array, ...]) -> Array:
    """The function sees read-only arrays of one shape, with the signedness that it declared."""
    definition = Definition.of(attributes)
    op = DEFINED.get(definition.name)
    if op is None or op.definition != definition:
        message = f"`{definition.name}` has no NumPy meaning here, so cannot run on the CPU"
        advice = "call `tilery.define_op` for it, with the same types and code as in the IR"
        raise CompileError(Diagnostic("E0905", message, help=advice))
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    operands = (
        integer_values(array, kind, True) if kind.kind == "unsigned" else array
        for array, kind in zip(arrays, definition.operands)
    )
    result = np.broadcast_to(op.numpy(*(np.broadcast_to(each, shape) for each in operands)), shape)
    if definition.result.kind == "unsigned":
        result = result.astype(definition.result.numpy)
    return result.astype(dtype_of(definition.result))
