import re
from pathlib import Path

import numpy as np

import tilery
from tilery.compiler import notes

EXAMPLES = Path(__file__).parents[2] / "examples"

kernels = tilery.load(Path(__file__).with_name("resizing.rs"))
yardstick = tilery.load(EXAMPLES / "yardstick.rs")


def integers(shape, dtype=np.int32, seed=0):
    return np.random.default_rng(seed).integers(1, 9, shape).astype(dtype)


def softmax(x):
    weights = np.exp(x.astype(np.float64) - x.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def explained(kernel, *args, **generics):
    """What the two rewrites say about a kernel."""
    with notes.collecting() as collected:
        kernel.job(*args, arch="sm_90a", **generics).text("block")
    return "\n".join(note.text for note in collected if note.topic in ("pack", "strip"))


def wide_accesses(ptx):
    """How many 128-bit loads and stores of global memory there are."""
    return tuple(len(re.findall(rf"{op}\.global\S*\.v4\.b32", ptx)) for op in ("ld", "st"))
