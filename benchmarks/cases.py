"""A benchmark case: a problem, its reference answer, and the implementations that compete on it."""

import functools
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
    between: tuple[float, float] | None = None
    """Makes the draw uniform, from the first to below the second."""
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
            return tensor.random_(*self.between or (int(self.scale),))
        if self.between:
            return tensor.uniform_(*self.between)
        if tensor.itemsize == 1:  # PyTorch cannot draw 8-bit floats
            return tensor.copy_(torch.randn(self.shape, device=DEVICE) * self.scale)
        return tensor.normal_(std=self.scale)


def weights(*shape: int, inputs: int = 0) -> Operand:
    """Scaled so that a sum over `inputs`, or else over the last axis, has deviation 1."""
    return Operand("bf16", shape, scale=1 / math.sqrt(inputs or shape[-1]))


def fixed(dtype: str, shape: tuple[int, ...], make: Callable[[], Any]) -> Operand:
    """An operand that has the same values in every set."""
    return Operand(dtype, shape, values=functools.cache(lambda: torch.as_tensor(make())))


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
    reset: Callable[[Tensors, Tensors], Any] | None = None
    """Fills the outputs from the inputs, for a call that works in place. It is not timed."""
    finish: Callable[[Tensors, Tensors], Any] | None = None
    """Takes the results and inputs, and gives results in the reference's form. It is not timed."""

    @property
    def label(self) -> str:
        return f"{self.column} {self.config}".strip()


@dataclass(frozen=True)
class Pace:
    """How long the timing of a case takes."""

    sample_microseconds: float = 4000
    final_rounds: int = 11
    rest_seconds: float = 0.02
    """Before each sample of a matrix case, which would otherwise run into the power limit."""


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
    """Replaces the comparison of results with expected ones, where that does not suit."""
    derive: Callable[..., Sequence[Any]] | None = None
    """Makes more inputs from the drawn ones, such as packed weights. The reference gets none."""
    group: str = ""
    """The part of its suite that the case belongs to, if the parts have means of their own."""
    pace: Pace = Pace()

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
