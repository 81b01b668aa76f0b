"""The cases of products.rs."""

import itertools
import random
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.cases import Case, Operand, fixed, name_of, weights
from benchmarks.contenders import eager, entry, ours, tiles
from benchmarks.suites.plain.common import boundaries, kernel, peers

Run = Callable[..., None]

PRODUCT_TILES = tiles("BM BN BK", (128, 256, 64), (128, 128, 64), (256, 128, 64))
TRITON_SETTINGS = "BM BN BK num_warps num_stages"
MULTIPROCESSORS = 132
"""An H100's: how many blocks a persistent kernel is given."""


def lora(adapters: int, each: int, width: int, rank: int) -> Case:
    def function(x: Tensor, base: Tensor, down: Tensor, up: Tensor, tokens: Tensor) -> Tensor:
        updates = x[tokens] @ down.mT @ up.mT
        return base.index_add(0, tokens.flatten(), updates.flatten(0, 1))

    def launch(run: Run, y: Tensor, low: Tensor, *inputs: Tensor, BM: int, BN: int, BK: int):
        x, base, down, up, tokens = inputs
        grid, common = (-(-each // BM), adapters), {"BM": BM, "R": rank}
        run(kernel("products.shrink"), low, x, down, tokens, grid=grid, BK=BK, **common)
        grid = (-(-width // BN), *grid)
        run(kernel("products.expand"), y, base, low, up, tokens, grid=grid, BN=BN, **common)

    x = Operand("bf16", (adapters * each, width))
    tokens = fixed("i32", (adapters, each), lambda: torch.randperm(adapters * each))
    sizes = [(64, 128, 256), (32, 256, 256), (16, 256, 512)]
    return Case(
        name_of("lora", x, note=f"r{rank}"),
        [x],
        [x, x, weights(adapters, rank, width), weights(adapters, width, rank), tokens],
        function,
        [*ours(launch, tiles("BM BN BK", *sizes)), *peers("lora", "BM BN BK", *sizes)],
        scratch=[Operand("bf16", (adapters * each, rank))],
    )


def linear_cross_entropy(tokens: int, vocabulary: int, width: int, shares: int = 4) -> Case:
    def function(x: Tensor, w: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(x @ w.T, labels, reduction="none")

    def launch(run: Run, losses: Tensor, sums: Tensor, picked: Tensor, *inputs: Tensor, **tile):
        run(kernel("products.partial_losses"), sums, picked, *inputs, **tile)
        run(kernel("products.merge_losses"), losses, sums, picked, BM=128)

    x = Operand("bf16", (tokens, width))
    return Case(
        name_of("linear_cross_entropy", x, (tokens, vocabulary, width)),
        [Operand("bf16", (tokens,))],
        [x, weights(vocabulary, width), Operand("i64", (tokens,), scale=vocabulary)],
        function,
        [*ours(launch, PRODUCT_TILES), *peers("cublas_then_cross_entropy", "num_warps", (16,))],
        scratch=[Operand("f32", (tokens, shares))] * 2,
        flops=2 * tokens * vocabulary * width,
    )


def strided_convolution(batch: int, length: int, channels: int) -> Case:
    taps, stride = 3, 2

    def function(x: Tensor, w: Tensor) -> Tensor:
        # As images of one row, so that cuDNN keeps the channels last.
        x, w = (each[:, None].permute(0, 3, 1, 2) for each in (x, w))
        return F.conv2d(x, w, stride=(1, stride), padding=(0, taps // 2))[:, :, 0].mT

    x = Operand("bf16", (batch, length, channels))
    launch = entry(kernel("products.strided_convolution"), stride)
    return Case(
        name_of("strided_convolution", x),
        [Operand("bf16", (batch, length // stride, channels))],
        [x, weights(channels, taps, channels, inputs=taps * channels)],
        function,
        [*ours(launch, PRODUCT_TILES), eager(function)],
        flops=2 * batch * (length // stride) * taps * channels**2,
    )


def w8a8(m: int, n: int, k: int) -> Case:
    def function(x: Tensor, w: Tensor, by_token: Tensor, by_channel: Tensor) -> Tensor:
        return (x.float() @ w.float().T) * by_token[:, None] * by_channel

    def signed(*shape: int) -> Operand:
        return fixed("i8", shape, lambda: torch.empty(shape, dtype=torch.int8).random_(-128, 128))

    x, sizes = signed(m, k), [(128, 256, 128), (128, 128, 128), (256, 128, 128)]
    return Case(
        name_of("w8a8", x, (m, n, k)),
        [Operand("bf16", (m, n))],
        [x, signed(n, k), Operand("f32", (m,)), Operand("f32", (n,))],
        function,
        [
            *ours(entry(kernel("products.w8a8")), tiles("BM BN BK", *sizes)),
            *peers("w8a8", TRITON_SETTINGS, (128, 256, 128, 8, 3), (128, 128, 128, 4, 3)),
        ],
        flops=2 * m * n * k,
    )


def grouped(groups: int, m: int, n: int, k: int) -> Case:
    starts = boundaries(groups, m)

    def function(x: Tensor, w: Tensor, _: Tensor) -> Tensor:
        spans = itertools.pairwise(starts)
        return torch.cat([x[start:end] @ w[i].T for i, (start, end) in enumerate(spans)])

    x = Operand("bf16", (m, k))
    return Case(
        name_of("grouped", x, (groups, m, n, k)),
        [Operand("bf16", (m, n))],
        [x, weights(groups, n, k), fixed("i32", (groups,), lambda: starts[1:])],
        function,
        [
            *ours(entry(kernel("products.grouped"), grid=(MULTIPROCESSORS,)), PRODUCT_TILES),
            eager(lambda x, w, ends: torch._grouped_mm(x, w.mT, ends), "_grouped_mm"),
        ],
        flops=2 * m * n * k,
    )


def persistent(m: int, n: int, k: int) -> Case:
    x, launch = (
        Operand("bf16", (m, k)),
        entry(kernel("products.persistent"), grid=(MULTIPROCESSORS,)),
    )
    return Case(
        name_of("persistent", x, (m, n, k)),
        [Operand("bf16", (m, n))],
        [x, weights(n, k)],
        F.linear,
        [*ours(launch, PRODUCT_TILES), eager(F.linear)],
        flops=2 * m * n * k,
    )


def sparse_times_dense(m: int, n: int, k: int, side: int = 64, density: float = 0.2) -> Case:
    rows, width = m // side, k // side
    starts = boundaries(rows, round(density * rows * width))
    counts = [end - start for start, end in itertools.pairwise(starts)]
    draw = random.Random(0)
    columns = [column for count in counts for column in sorted(draw.sample(range(width), count))]

    def function(blocks: Tensor, starts: Tensor, columns: Tensor, x: Tensor) -> Tensor:
        dense = blocks.new_zeros(rows, width, side, side)
        dense[torch.repeat_interleave(starts.diff()), columns] = blocks
        return dense.transpose(1, 2).reshape(m, k) @ x

    x, launch = Operand("bf16", (k, n)), entry(kernel("products.sparse_times_dense"))
    return Case(
        name_of("sparse_times_dense", x, (m, n, k)),
        [Operand("bf16", (m, n))],
        [
            weights(len(columns), side, side),
            fixed("i32", (rows + 1,), lambda: starts),
            fixed("i32", (len(columns),), lambda: columns),
            x,
        ],
        function,
        [
            *ours(launch, tiles("BN", (128,), (256,), (512,))),
            *peers("sparse_times_dense", "BN num_warps num_stages", (128, 4, 5), (256, 4, 3)),
        ],
        flops=2 * len(columns) * side * side * n,
    )
