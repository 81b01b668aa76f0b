"""A benchmark case: a problem, its reference answer, and the implementations that compete on it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch

DEVICE = "cuda"

DTYPES = {
    "i8": torch.int8,
    "u8": torch.uint8,
    "i32": torch.int32,
    "i64": torch.int64,
    "f8e4m3fn": torch.float8_e4m3fn,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}

Layout = Literal["contiguous", "transposed", "misaligned"]
Tensors = Sequence[torch.Tensor]
Call = Callable[[], Tensors]


@dataclass(frozen=True)
class Operand:
    """Floats are normal with deviation `scale`; integers are uniform below `scale`.

    A transposed operand has its last two axes swapped in memory, and a misaligned one starts one
    element into its buffer.
    """

    dtype: str
    shape: tuple[int, ...]
    layout: Layout = "contiguous"
    scale: float = 1.0
    values: Callable[[], torch.Tensor] | None = None
    """Replaces the random draw, for an input with structure."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * DTYPES[self.dtype].itemsize

    def empty(self) -> torch.Tensor:
        offset = int(self.layout == "misaligned")
        size = math.prod(self.shape) + offset
        flat = torch.empty(size, dtype=DTYPES[self.dtype], device=DEVICE)[offset:]
        if self.layout == "transposed":
            *batch, rows, columns = self.shape
            return flat.view(*batch, columns, rows).mT
        return flat.view(self.shape)

    def random(self) -> torch.Tensor:
        tensor = self.empty()
        if self.values:
            return tensor.copy_(self.values().reshape(self.shape))
        if not tensor.is_floating_point():
            return tensor.random_(int(self.scale))
        if tensor.itemsize == 1:  # PyTorch cannot draw 8-bit floats
            return tensor.copy_(torch.randn(self.shape, device=DEVICE) * self.scale)
        return tensor.normal_(std=self.scale)


@dataclass(frozen=True)
class Contender:
    """One implementation at one setting. The best of each `column` is reported.

    `bind(outputs, inputs)` gives a call that enqueues the work and returns its results.
    `compile_only`, if given, replaces the first call while other processes share the GPU.
    """

    column: str
    config: str
    bind: Callable[[Tensors, Tensors], Call]
    compile_only: Callable[[Tensors], None] | None = None

    @property
    def label(self) -> str:
        return f"{self.column} {self.config}".strip()


@dataclass(frozen=True)
class Case:
    name: str
    outputs: Sequence[Operand]
    inputs: Sequence[Operand]
    reference: Callable[..., Any]
    """Takes the inputs in higher precision and returns the expected result or results."""
    contenders: Sequence[Contender]
    scratch: Sequence[Operand] = ()
    """Buffers between launches. They follow the outputs and count as no traffic."""
    flops: int = 0
    """Zero if memory is the limit, in which case a copy of as many bytes is timed too."""
    unread_bytes: int = 0
    """How much of the inputs a call does not touch."""
    verify: Callable[[Tensors, Tensors], float] | None = None
    """Replaces the comparison of results with expected ones, where results are random."""

    @property
    def nbytes(self) -> int:
        """The least traffic: each input and output once."""
        return sum(each.nbytes for each in (*self.outputs, *self.inputs)) - self.unread_bytes


def name_of(operation: str, main: Operand, shape: Iterable[int] = (), note: str = "") -> str:
    """For example `softmax-bf16-16384x4096-transposed`."""
    layout = "" if main.layout == "contiguous" else main.layout
    extents = "x".join(map(str, shape or main.shape))
    return "-".join(filter(None, (operation, main.dtype, extents, layout, note)))


def as_tuple(results: Any) -> Tensors:
    return (results,) if isinstance(results, torch.Tensor) else tuple(results)
