"""Matrix kernels other than the yardstick, each beside the best that PyTorch offers."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention

from benchmarks import cases as base
from benchmarks import tiles
from benchmarks.cases import Case, Operand, name_of
from benchmarks.contenders import compiled, eager, entry, ours, pytorch
from benchmarks.suites.matrix import attention_reference, cudnn_attention, over_heads


def _matrices(m: int, n: int, k: int) -> tuple[Operand, Operand, Operand]:
    """A, B and their product, whose elements are about 1 so that activations matter."""
    return Operand("bf16", (m, k)), Operand("bf16", (k, n), scale=k**-0.5), Operand("bf16", (m, n))


def bias_gelu(m: int, n: int, k: int) -> Case:
    def function(a: Tensor, b: Tensor, bias: Tensor) -> Tensor:
        return F.gelu(torch.addmm(bias, a, b), approximate="tanh")

    def epilogue(a: Tensor, b: Tensor, bias: Tensor) -> Tensor:
        return torch._addmm_activation(bias, a, b, use_gelu=True)

    a, b, c = _matrices(m, n, k)
    contenders = [
        *ours(entry("matmul.gemm_bias_gelu"), tiles.GEMM),
        *pytorch(function),
        eager(epilogue, "cuBLASLt epilogue"),
    ]
    name, inputs = name_of("gemm_bias_gelu", a, (m, n, k)), [a, b, Operand("bf16", (n,))]
    return Case(name, [c], inputs, function, contenders, flops=2 * m * n * k)


def transposed(m: int, n: int, k: int) -> Case:
    a, b, c = Operand("bf16", (m, k)), Operand("bf16", (n, k)), Operand("bf16", (m, n))
    contenders = [*ours(entry("matmul.gemm_transposed"), tiles.GEMM), eager(F.linear, "cuBLAS")]
    name = name_of("gemm_transposed", a, (m, n, k))
    return Case(name, [c], [a, b], F.linear, contenders, flops=2 * m * n * k)


def batched(batch: int, m: int, n: int, k: int) -> Case:
    a, b, c = (Operand("bf16", (batch, *shape)) for shape in ((m, k), (k, n), (m, n)))
    contenders = [*ours(entry("matmul.gemm_batched"), tiles.GEMM), eager(torch.bmm, "cuBLAS")]
    name = name_of("gemm_batched", a, (batch, m, n, k))
    return Case(name, [c], [a, b], torch.bmm, contenders, flops=2 * batch * m * n * k)


def fp8(m: int, n: int, k: int, fast: bool) -> Case:
    """Like against like: both sides promote their sums to `f32`, or with `fast` neither does."""
    scale, kernel = k**-0.5, "gemm_fp8_fast" if fast else "gemm_fp8"

    @functools.cache
    def scales() -> tuple[Tensor, ...]:
        return tuple(torch.tensor(value, device=base.DEVICE) for value in (scale, 1.0))

    def function(a: Tensor, b: Tensor) -> Tensor:
        return torch._scaled_mm(a, b.T, *scales(), out_dtype=torch.bfloat16, use_fast_accum=fast)

    a, b, c = Operand("f8e4m3fn", (m, k)), Operand("f8e4m3fn", (n, k)), Operand("bf16", (m, n))
    contenders = [
        *ours(entry(f"matmul.{kernel}", scale), tiles.FP8_GEMM),
        eager(function, "cuBLASLt, fast accumulation" if fast else "cuBLASLt"),
    ]
    name = name_of(kernel, a, (m, n, k))
    return Case(name, [c], [a, b], lambda a, b: a @ b.T * scale, contenders, flops=2 * m * n * k)


def gated_mlp(m: int, n: int, k: int) -> Case:
    def function(x: Tensor, gate: Tensor, up: Tensor) -> Tensor:
        return F.silu(x @ gate) * (x @ up)

    x, weights, y = _matrices(m, n, k)
    contenders = [*ours(entry("matmul.gated_mlp"), tiles.GATED_MLP), *pytorch(function)]
    name = name_of("gated_mlp", x, (m, n, k))
    return Case(name, [y], [x, weights, weights], function, contenders, flops=4 * m * n * k)


def grouped_query(batch: int, heads: int, length: int, size: int, group: int) -> Case:
    q = Operand("bf16", (batch, heads, length, size))
    kv = Operand("bf16", (batch, heads // group, length, size))
    contenders = [
        *ours(over_heads("attention.grouped_query"), tiles.ATTENTION),
        cudnn_attention(is_causal=True, enable_gqa=True),
    ]
    name = name_of("grouped_query", q, note=f"group{group}")
    reference = functools.partial(attention_reference, causal=True)
    flops = 2 * batch * heads * length * length * size
    return Case(name, [q], [q, kv, kv], reference, contenders, flops=flops)


def sliding_window(batch: int, heads: int, length: int, size: int, window: int) -> Case:
    def mask() -> tuple[BlockMask]:
        def seen(_batch: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return (key <= query) & (key > query - window)

        return (create_block_mask(seen, None, None, length, length, device=base.DEVICE),)

    def flex(q: Tensor, k: Tensor, v: Tensor, mask: BlockMask) -> Tensor:
        return flex_attention(q, k, v, block_mask=mask)

    def flash(*qkv: Tensor) -> Tensor:
        out, *_ = torch.ops.aten._flash_attention_forward(
            *(x.transpose(1, 2) for x in qkv), None, None, length, length, 0.0, True, False,
            window_size_left=window - 1, window_size_right=0,
        )  # fmt: skip
        return out.transpose(1, 2)

    x = Operand("bf16", (batch, heads, length, size))
    contenders = [
        *ours(over_heads("attention.sliding_window", window), tiles.ATTENTION),
        eager(flash, "FlashAttention"),
        compiled(flex, mask),
    ]
    name = name_of("sliding_window", x, note=f"window{window}")
    reference = functools.partial(attention_reference, causal=True, window=window)
    pairs = sum(min(row + 1, window) for row in range(length))
    return Case(name, [x], [x] * 3, reference, contenders, flops=4 * batch * heads * pairs * size)


def cases() -> list[Case]:
    return [
        bias_gelu(4096, 4096, 4096),
        transposed(4096, 4096, 4096),
        batched(32, 1024, 1024, 1024),
        fp8(4096, 4096, 4096, fast=False),
        fp8(4096, 4096, 4096, fast=True),
        gated_mlp(4096, 8192, 4096),
        grouped_query(4, 32, 4096, 128, group=4),
        sliding_window(4, 32, 4096, 128, window=1024),
    ]
