"""Runs a Python script, and writes down every call that it makes to a kernel.

    python record.py CALLS.json SCRIPT [ARGUMENT ...]

A launch counts, and so does `compile` or `job`. Calls are kept as the user wrote them, not as they
were specialised, so that each commit that replays them draws its own conclusions.
"""

import json
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tilery
from tilery.runtime.arguments import Partition, Pointer, Spec
from tilery.runtime.dtypes import numpy_dtype
from tilery.runtime.interop import as_tensor


def describe(value: Any, arrays: list[dict[str, Any]]) -> Any:
    """An argument as JSON-able data. Adds the arrays in it to `arrays`."""
    if isinstance(value, Pointer):
        return {"pointer": describe(value.array, arrays)}
    if isinstance(value, Partition):
        return {"partition": describe(value.array, arrays), "key": value.key}
    if isinstance(value, bool | int | float):
        return value
    if hasattr(value, "is_integer"):  # a NumPy scalar
        return value.item()
    array = value if isinstance(value, Spec) else as_tensor(value)
    layout = {"dtype": array.dtype, "shape": array.shape, "strides": array.strides}
    if isinstance(value, Spec):
        return {"spec": layout | {"align": array.address}}
    numpy_type = numpy_dtype(array.element).name
    arrays.append(layout | {"dtype": numpy_type, "address": array.address, "region": array.region})
    return {"array": arrays[-1]}


def relocate(arrays: list[dict[str, Any]]) -> None:
    """Gives addresses that are the same in every run, and keep alignments and overlaps."""
    groups: list[list[dict[str, Any]]] = []
    end = 0
    for array in sorted(arrays, key=lambda array: array["region"]):
        start, length = array["region"]
        if start >= end:
            groups.append([])
        groups[-1].append(array)
        end = max(end, start + length)
    for group in groups:
        first = min(index for index, array in enumerate(arrays) if any(array is a for a in group))
        start = group[0]["region"][0]
        shift = (first + 1 << 40) + start % 16 - start
        for array in group:
            array["address"] += shift
            del array["region"]


def describe_call(kernel: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    arrays: list[dict[str, Any]] = []
    names = [parameter.name for parameter in kernel.declaration.parameters]
    given = dict(zip(names, args)) | {name: keywords[name] for name in names if name in keywords}
    arguments = [describe(given[name], arrays) for name in names if name in given]
    relocate(arrays)
    return {
        "sources": [(Path(source.path).name, source.text) for source in kernel.sources],
        "entry": kernel.declaration.path,
        "options": kernel.options,
        "arguments": arguments,
        "keywords": {k: v for k, v in keywords.items() if k not in (*names, "stream", "arch")},
    }


def main(output: str, script: str, *arguments: str) -> None:
    calls: list[dict[str, Any]] = []

    def recording(method: Callable[..., Any]) -> Callable[..., Any]:
        def record(kernel: Any, /, *args: Any, **keywords: Any) -> Any:
            result = method(kernel, *args, **keywords)
            calls.append(describe_call(kernel, args, keywords))
            return result

        return record

    for name in ("__call__", "job"):
        setattr(tilery.Kernel, name, recording(getattr(tilery.Kernel, name)))
    sys.argv, sys.path[0] = [script, *arguments], str(Path(script).parent)
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as ending:
        if ending.code:
            raise
    Path(output).write_text(json.dumps(calls, default=str), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
