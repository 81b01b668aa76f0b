"""Products: of odd shapes, of other element types, in many spellings, and as a convolution."""

import functools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from triton import cdiv

import tilery
from benchmarks import checks
from benchmarks.cases import Case, Operand, Tensors, weights
from benchmarks.contenders import eager, entry, ours, tiles
from benchmarks.suites.workloads.common import Run, kernel

Sizes = Sequence[tuple[int, ...]]

TENSOR_CORE_TILES = [(128, 256, 64), (128, 256, 32), (128, 128, 32)]
CONVERSIONS = {
    "tf32": ("f32", "tf32", "f32", TENSOR_CORE_TILES),
    "f32": ("f32", "f32", "f32", [(128, 128, 16), (128, 128, 32), (64, 128, 16)]),
    "f64": ("f64", "f64", "f64", [(128, 128, 16), (128, 64, 16), (64, 64, 32)]),
    "int8_weights": ("bf16", "bf16", "f32", TENSOR_CORE_TILES),
}
"""The types in memory, of the multiply's operands and of its sums, and the tiles."""


def gemm(m: int, n: int, k: int, sizes: Sizes, split_sizes: Sizes) -> Case:
    """`split_sizes` end with the number of parts into which they cut K."""

    def function(a: Tensor, b: Tensor) -> Tensor:
        return a @ b.T

    def plain(run: Run, c: Tensor, _: Tensor, *inputs: Tensor, **tile: int) -> None:
        run(kernel("gemm.plain"), c, *inputs, **tile)

    def two_pass(run: Run, c: Tensor, parts: Tensor, *inputs: Tensor, S: int, **tile: int) -> None:
        run(kernel("gemm.split"), parts[:S], *inputs, **tile)
        run(kernel("gemm.add_parts"), c.view(-1), parts[:S].flatten(1), S=S, B=max(4096 // S, 64))

    def atomic(run: Run, c: Tensor, parts: Tensor, *inputs: Tensor, S: int, **tile: int) -> None:
        grid = S, cdiv(m, tile["BM"]), cdiv(n, tile["BN"])
        run(kernel("gemm.split_atomic"), parts[0].zero_(), *inputs, grid=grid, **tile)
        c.copy_(parts[0])

    splits = tiles("BM BN BK S", *split_sizes)
    return Case(
        f"gemm-{m}x{n}x{k}",
        [Operand("bf16", (m, n))],
        [Operand("bf16", (m, k)), Operand("bf16", (n, k))],
        function,
        [
            *ours(plain, tiles("BM BN BK", *sizes), "plain"),
            *ours(two_pass, splits, "two_pass"),
            *ours(atomic, splits[:2], "atomic"),
            eager(function, "cuBLAS"),
        ],
        scratch=[Operand("f32", (max((each["S"] for each in splits), default=0), m, n))],
        flops=2 * m * n * k,
    )


def converted(kind: str, n: int) -> Case:
    stored, operands, sums, sizes = CONVERSIONS[kind]

    def launch(run: Run, c: Tensor, a: Tensor, b: Tensor, _: Tensor, **tile: int) -> None:
        run(kernel("spellings.converted"), c, a, b, AS=operands, SUM=sums, **tile)

    def cublas(a: Tensor, _: Tensor, converted: Tensor) -> Tensor:
        torch.backends.cuda.matmul.allow_tf32 = kind == "tf32"
        try:
            return a @ converted
        finally:
            torch.backends.cuda.matmul.allow_tf32 = False

    a = Operand(stored, (n, n))
    return Case(
        f"element-{kind}",
        [a],
        [a, Operand("i8", (n, n), between=(-127, 128)) if kind == "int8_weights" else a],
        lambda a, b: a @ b.to(a.dtype),
        [*ours(launch, tiles("BM BN BK", *sizes)), eager(cublas, "cuBLAS")],
        flops=2 * n**3,
        verify=functools.partial(checks.compare, precision=2) if kind == "tf32" else None,
        derive=lambda a, b: [b.to(a.dtype)],
    )


def spellings(n: int) -> Case:
    def safe(how: int):
        return entry(kernel("spellings.safe"), 0.0, n, HOW=how)

    def shared_output(run: Run, *tensors: Tensor, BM: int, BN: int) -> None:
        grid = cdiv(n, BM), cdiv(n, BN)
        run(kernel("spellings.shared_output"), *tensors, grid=grid, BM=BM, BN=BN)

    def raw(run: Run, *tensors: Tensor, **tile: int) -> None:
        grid = cdiv(n, tile["BM"]), cdiv(n, tile["BN"])
        run(kernel("spellings.raw"), *map(tilery.pointer, tensors), n, n, n, 1, grid=grid, **tile)

    def make_finite(outputs: Tensors, inputs: Tensors) -> None:
        outputs[0].copy_(inputs[0])

    launches = {
        "plain": safe(0),
        "while": safe(1),
        "break": safe(2),
        "shared_output": shared_output,
        "raw_views": functools.partial(raw, HOW=4),
        "pointers": functools.partial(raw, HOW=5),
        "stride_arguments": functools.partial(raw, HOW=6),
        "add_after": safe(7),
    }
    a, sizes = Operand("bf16", (n, n)), tiles("BM BN", (128, 256), (128, 128))
    return Case(
        f"spelling-{n}",
        [a],
        [a, a],
        torch.matmul,
        [
            *(each for name, launch in launches.items() for each in ours(launch, sizes, name)),
            *ours(safe(8), sizes, "into_output", reset=make_finite),
            *ours(safe(0), tiles("BM BN", (256, 256), (512, 256)), "large_tile"),
            eager(torch.matmul, "cuBLAS"),
        ],
        flops=2 * n**3,
    )


def convolution(images: int, side: int, channels: int) -> Case:
    def function(x: Tensor, w: Tensor) -> Tensor:
        x, w = (each.permute(0, 3, 1, 2) for each in (x, w))
        return F.conv2d(x, w, padding=1).permute(0, 2, 3, 1)

    def cudnn(x: Tensor, w: Tensor) -> Tensor:
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            return function(x, w)

    def gathered(run: Run, y: Tensor, x: Tensor, w: Tensor, **tile: int) -> None:
        pixels = y.view(-1, channels), x.view(-1, channels)
        run(kernel("conv.gathered"), *pixels, w.flatten(1), side, side, **tile)

    def patches(run: Run, y: Tensor, x: Tensor, w: Tensor, **tile: int) -> None:
        grid = images, cdiv(side, tile["TH"]) * cdiv(side, tile["TW"]), cdiv(channels, tile["BN"])
        run(kernel("conv.patches"), y, x, w.flatten(1), grid=grid, **tile)

    x = Operand("bf16", (images, side, side, channels))
    row_tiles = tiles("BM BN BK", (128, 128, 64), (256, 128, 64), (128, 256, 64))
    patch_tiles = tiles("TH TW BN BK", (8, 8, 128, 64), (16, 8, 128, 64), (16, 8, 256, 64))
    return Case(
        f"conv-n{images}_{side}x{side}_c{channels}",
        [x],
        [x, weights(channels, 3, 3, channels, inputs=9 * channels)],
        function,
        [
            *ours(gathered, row_tiles, "gathered"),
            *ours(patches, patch_tiles, "patches"),
            # cuDNN times its algorithms at the first call, which must wait for a quiet GPU.
            eager(cudnn, "cuDNN", compile_only=lambda _: None),
        ],
        flops=2 * images * side**2 * 9 * channels**2,
    )
