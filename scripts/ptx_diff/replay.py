"""Compiles recorded calls with the `tilery` that is on the path, which may be an old commit's.

Standard input is a JSON object: for each file to write, the call whose result goes there.
It imports only what every commit since 0.1.0 has.
"""

import json
import os
import re
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ml_dtypes  # noqa: F401 (it gives NumPy the names of its types)
import numpy as np

import tilery
from tilery.compilation import Source
from tilery.compiler.notes import collecting
from tilery.runtime.arguments import Partition

LINE_INFORMATION = re.compile(
    r"^\s*(\.loc|\.file|//|\$L__(tmp|func_begin|func_end)\d+:).*\n"
    r"|^\s*\.section\s+\.debug[^}]*}\n",
    re.MULTILINE,
)


def stand_in(dtype: str, shape: list[int], strides: list[int], address: int) -> np.ndarray:
    """An array with no memory behind it, since compiling reads only where its elements lie."""
    size = np.dtype(dtype).itemsize
    interface = {
        "version": 3,
        "typestr": f"<u{size}",
        "data": (address, False),
        "shape": tuple(shape),
        "strides": tuple(stride * size for stride in strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype)


def argument(data: Any) -> Any:
    match data:
        case {"array": array}:
            return stand_in(**array)
        case {"spec": spec}:
            return tilery.spec(**spec)
        case {"pointer": array}:
            return tilery.pointer(argument(array))
        case {"partition": array, "key": [tile, map_shape, *rest]}:
            return Partition(argument(array), tuple(tile), map_shape and tuple(map_shape), *rest)
    return data


def compile_call(call: dict[str, Any]) -> dict[str, list[str]]:
    """The lines of the PTX, of the decisions and of the manifest, or of the error."""
    try:
        kernels = tilery.Kernels([Source(*source) for source in call["sources"]])
        kernel = kernels[call["entry"]].with_options(**call["options"])
        arguments = map(argument, call["arguments"])
        with collecting() as notes:
            compiled = kernel.compile(*arguments, arch=call["arch"], **call["keywords"])
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}".splitlines()}
    decisions = {(n.span.line if n.span else 0, n.topic, n.text) for n in notes}
    manifest = compiled.manifest
    return {
        "decisions": [f"line {line}, {topic}: {text}" for line, topic, text in sorted(decisions)],
        "launch": [f"{name}: {manifest[name]}" for name in ("threads", "shared_bytes", "ctas")],
        "ptx": LINE_INFORMATION.sub("", compiled.ptx).splitlines(),
    }


def main() -> None:
    for path, call in json.load(sys.stdin).items():
        draft = Path(f"{path}.{os.getpid()}")
        draft.write_text(json.dumps(compile_call(call)), encoding="utf-8")
        draft.replace(path)


if __name__ == "__main__":
    main()
