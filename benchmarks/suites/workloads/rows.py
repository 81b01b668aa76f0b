"""Work along rows: sorting, sampling, normalising in place, and a linear recurrence."""

from dataclasses import replace

import torch.nn.functional as F
from torch import Tensor

from benchmarks.cases import Call, Case, Contender, Operand, Tensors
from benchmarks.checks import WrongResult
from benchmarks.contenders import eager, entry, ours, tiles
from benchmarks.suites.workloads import triton_kernels
from benchmarks.suites.workloads.common import Run, kernel, peers

TOP_P = 0.9
DRAW_MARGIN = 5e-4
"""A sampled token may be that of a draw this near: the cut-off is found only approximately."""
EPSILON = 1e-6


def sort(rows: int, n: int) -> Case:
    def function(x: Tensor) -> Tensor:
        return x.sort().values

    def bitonic(y: Tensor, x: Tensor, **config: int) -> None:
        triton_kernels.sort[(rows,)](y, x, n, **config)

    x = Operand("f32", (rows, n))
    contenders = [
        *ours(entry(kernel("sampling.sort")), [{}]),
        *peers(bitonic, "num_warps", (1 if n < 1024 else 8,), (4,)),
        eager(function),
    ]
    return Case(f"sort-r{rows}_n{n}", [x], [x], function, contenders)


def top_p(rows: int, vocabulary: int) -> Case:
    def function(probabilities: Tensor, draws: Tensor) -> Tensor:
        ranked = probabilities.sort(descending=True).values
        cut = ranked.gather(1, (ranked.cumsum(1) < TOP_P).sum(1, keepdim=True))
        running = (probabilities * (probabilities >= cut)).cumsum(1)
        return (running < draws[:, None] * running[:, -1:]).sum(1)

    def bounds(probabilities: Tensor, draws: Tensor) -> list[Tensor]:
        return [function(probabilities, draws + step) for step in (-DRAW_MARGIN, DRAW_MARGIN)]

    def verify(results: Tensors, expected: Tensors) -> float:
        if wrong := int((results[0] != results[0].clamp(*expected)).sum()):
            raise WrongResult(f"{wrong} of {rows} tokens differ")
        return 0.0

    def bisection(*tensors: Tensor, **config: int) -> None:
        triton_kernels.top_p[(rows,)](*tensors, TOP_P, vocabulary, **config)

    logits = Operand("f32", (rows, vocabulary), scale=4)
    probabilities = replace(logits, values=lambda: logits.random().softmax(1))
    return Case(
        f"top_p-b{rows}_v{vocabulary}",
        [Operand("i32", (rows,))],
        [probabilities, Operand("f32", (rows,), between=(0, 1))],
        bounds,
        [
            *ours(entry(kernel("sampling.top_p"), TOP_P), tiles("B", (4096,), (16384,), (32768,))),
            *peers(bisection, "B num_warps", (4096, 8), (16384, 16), (32768, 32)),
            eager(function),
        ],
        verify=verify,
    )


def add_rms_norm(tokens: int, hidden: int, width: int = 8192) -> Case:
    """The first two inputs are what the outputs start as."""

    def reference(x: Tensor, residual: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        return F.rms_norm(x + residual, [hidden], w, EPSILON), x + residual

    def reset(outputs: Tensors, inputs: Tensors) -> None:
        for output, first in zip(outputs, inputs):
            output.copy_(first)

    def launch(run: Run, x: Tensor, residual: Tensor, *inputs: Tensor) -> None:
        run(kernel("norm.add_rms_norm"), x, residual, inputs[-1], EPSILON, B=width)

    def fused(x: Tensor, residual: Tensor, *inputs: Tensor, **config: int) -> None:
        arguments = x, residual, inputs[-1], EPSILON, hidden, width
        triton_kernels.add_rms_norm[(tokens,)](*arguments, **config)

    def pytorch(outputs: Tensors, inputs: Tensors) -> Call:
        x, residual = outputs
        return lambda: (F.rms_norm(residual.add_(x), [hidden], inputs[-1], EPSILON), residual)

    x = Operand("bf16", (tokens, hidden))
    contenders = [
        *ours(launch, [{}]),
        *peers(fused, "num_warps", (4,), (8,), (16,)),
        Contender("torch", "", pytorch),
    ]
    return Case(
        f"norm-t{tokens}_h{hidden}",
        [x, x],
        [x, x, Operand("bf16", (hidden,))],
        reference,
        [replace(each, reset=reset) for each in contenders],
    )


def recurrence(rows: int, length: int) -> Case:
    def reference(a: Tensor, b: Tensor) -> Tensor:
        """h[t] = a[t] h[t - 1] + b[t], by doubling the span that each element sums up."""
        for span in (1 << bit for bit in range((length - 1).bit_length())):
            a, b = a * F.pad(a, (span, -span)), a * F.pad(b, (span, -span)) + b
        return b

    def scan(*tensors: Tensor, **config: int) -> None:
        triton_kernels.recurrence[(rows,)](*tensors, length, **config)

    b = Operand("f32", (rows, length))
    contenders = [
        *ours(entry(kernel("linear.recurrence"), L=length), tiles("BM", (1,), (2,))),
        *peers(scan, "num_warps", (4,), (8,)),
    ]
    inputs = [replace(b, between=(0, 1)), b]
    return Case(f"recurrence-r{rows}_l{length}", [b], inputs, reference, contenders)
