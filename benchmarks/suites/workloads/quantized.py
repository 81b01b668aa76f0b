"""Products with 4-bit weights, and of 8-bit floats scaled by blocks."""

import torch
from torch import Tensor
from triton import cdiv

from benchmarks.cases import Case, Operand, Tensors
from benchmarks.contenders import eager, entry, ours, tiles
from benchmarks.suites.workloads import triton_kernels
from benchmarks.suites.workloads.common import LAUNCH, Run, kernel, peers

GROUP = 128
"""How many elements along K share a scale."""


def _levels(words: Tensor) -> Tensor:
    """GPTQ's words of [K / 8, N] as [N, K], each from 0 to 15."""
    shifts = torch.arange(0, 32, 4).to(words)
    return (words.T[:, :, None] >> shifts & 15).to(torch.uint8).flatten(1).contiguous()


def _dense(levels: Tensor, scales: Tensor) -> Tensor:
    return (levels.to(scales.dtype) - 8) * scales.T.repeat_interleave(GROUP, 1)


def w4a16(m: int, n: int, k: int) -> Case:
    def derive(a: Tensor, words: Tensor, scales: Tensor) -> Tensors:
        """The weights as signed nibbles, as bf16 and in PyTorch's packing, and its scales."""
        levels = _levels(words)
        even, odd = levels[:, ::2], levels[:, 1::2]
        packed = torch._convert_weight_to_int4pack(even << 4 | odd, 8) if a.is_cuda else None
        with_zeros = torch.stack([scales, torch.zeros_like(scales)], -1)
        return (even | odd << 4) ^ 0x88, _dense(levels, scales), packed, with_zeros

    def from_bytes(swap: bool):
        def launch(
            run: Run, c: Tensor, a: Tensor, _: Tensor, scales: Tensor, *derived: Tensor, **tile
        ):
            run(kernel("w4a16.bytes"), c, a, derived[0], scales, SWAP=swap, **tile)

        return launch

    def from_words(run: Run, *tensors: Tensor, **tile: int) -> None:
        run(kernel("w4a16.gptq"), *tensors[:4], **tile)

    def gptq(*tensors: Tensor, **config: int) -> None:
        grid = cdiv(m, config["BM"]), n // config["BN"]
        triton_kernels.gptq[grid](*tensors[:4], m, n, k, **config)

    def cublas(
        a: Tensor, words: Tensor, scales: Tensor, nibbles: Tensor, dense: Tensor, *_: Tensor
    ):
        return a @ dense.T

    def int4pack(a: Tensor, *others: Tensor) -> Tensor:
        *_, packed, with_zeros = others
        return torch._weight_int4pack_mm(a, packed, GROUP, with_zeros)

    sizes = [(128, 128), (256, 128), (128, 256)] if m > 64 else [(max(m, 16), 32), (max(m, 16), 64)]
    settings = [(*size, 8 if m > 64 else 4, 2 if size[0] == 256 else 3) for size in sizes]
    words = Operand("i32", (k // 8, n), between=(-(2**31), 2**31))
    scales = Operand("bf16", (k // GROUP, n), between=(0.01, 0.02))
    return Case(
        f"w4a16-m{m}",
        [Operand("bf16", (m, n))],
        [Operand("bf16", (m, k)), words, scales],
        lambda a, words, scales: a @ _dense(_levels(words), scales).T,
        [
            *ours(from_bytes(swap=False), tiles("BM BN", *sizes), "unpack"),
            *ours(from_bytes(swap=True), tiles("BM BN", *sizes), "swapped"),
            *ours(from_words, tiles("BM BN", *sizes), "gptq"),
            *peers(gptq, f"BM BN {LAUNCH}", *settings),
            eager(cublas, "cuBLAS on bf16 weights"),
            eager(int4pack, "`_weight_int4pack_mm`"),
        ],
        flops=2 * m * n * k,
        derive=derive,
    )


def fp8(m: int, n: int, k: int) -> Case:
    def reference(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor) -> Tensor:
        b_scales = b_scales.repeat_interleave(GROUP, 0).repeat_interleave(GROUP, 1)
        return (a * a_scales.repeat_interleave(GROUP, 1)) @ (b * b_scales).T

    def block_scaled(*tensors: Tensor, **config: int) -> None:
        triton_kernels.fp8[cdiv(m, config["BM"]), n // config["BN"]](*tensors, m, n, k, **config)

    def scaled_mm(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor) -> Tensor:
        return torch._scaled_mm(a, b.T, a_scales, b_scales.T, out_dtype=torch.bfloat16)

    if m > 64:
        sizes = tiles("BM BN", (128, 128), (64, 128), (256, 128))
        settings = [(128, 128, 8, 4), (64, 128, 4, 3), (64, 128, 4, 4)]
    else:
        sizes = tiles("BM BN", (64, 32), (64, 64))
        settings = [(64, 32, 4, 5), (64, 64, 4, 5)]
    return Case(
        f"fp8-m{m}_n{n}_k{k}",
        [Operand("bf16", (m, n))],
        [
            Operand("f8e4m3fn", (m, k)),
            Operand("f8e4m3fn", (n, k)),
            Operand("f32", (m, k // GROUP), "transposed", between=(0.5, 1.5)),
            Operand("f32", (n // GROUP, k // GROUP), between=(0.5, 1.5)),
        ],
        reference,
        [
            *ours(entry(kernel("fp8.block_scaled"), BUILTIN=False), sizes, "by_hand"),
            *ours(entry(kernel("fp8.block_scaled"), BUILTIN=True), sizes[:1], "mmaf_scaled"),
            *peers(block_scaled, f"BM BN {LAUNCH}", *settings),
            eager(scaled_mm, "`_scaled_mm`"),
        ],
        flops=2 * m * n * k,
    )
