"""The cases of attention.rs."""

import torch
from torch import Tensor

from benchmarks.cases import Case, Operand, fixed, name_of
from benchmarks.contenders import eager, entry, ours, tiles
from benchmarks.suites.plain.common import kernel, peers

HEAD = 128
SCALE = HEAD**-0.5
CAP = 30.0
TILES = tiles("BM BN", (128, 128), (128, 64), (64, 128))
TRITON_SETTINGS = "BM BN num_warps num_stages"


def latent_decode(batch: int, heads: int, length: int, width: int = 512, rotary: int = 64) -> Case:
    scale = (width + rotary) ** -0.5

    def function(q: Tensor, q_rotary: Tensor, cache: Tensor, cache_rotary: Tensor) -> Tensor:
        scores = torch.baddbmm(q_rotary @ cache_rotary.mT, q, cache.mT, beta=scale, alpha=scale)
        return scores.softmax(2) @ cache

    inputs = [Operand("bf16", (batch, n, d)) for n in (heads, length) for d in (width, rotary)]
    launch = entry(kernel("attention.latent_decode"), scale)
    return Case(
        name_of("latent_decode", inputs[0], (batch, heads, length)),
        inputs[:1],
        inputs,
        function,
        [
            *ours(launch, tiles("BM BN", (64, 64), (64, 32), (32, 64))),
            eager(function),
            *peers("latent_decode", TRITON_SETTINGS, (64, 64, 8, 2), (64, 32, 8, 3)),
        ],
        flops=2 * batch * heads * length * (2 * width + rotary),
    )


def block_sparse(heads: int, length: int, seen: int, side: int = 128) -> Case:
    runs = length // side

    def function(q: Tensor, k: Tensor, v: Tensor, chosen: Tensor) -> Tensor:
        q, k, v = (each.unflatten(1, (runs, side)) for each in (q, k, v))
        head = torch.arange(heads, device=q.device)[:, None, None]
        k, v = (each[head, chosen].flatten(2, 3) for each in (k, v))
        return ((q @ k.mT * SCALE).softmax(3) @ v).flatten(1, 2)

    def choose() -> Tensor:
        return torch.rand(heads, runs, runs).topk(seen).indices.sort().values

    q = Operand("bf16", (heads, length, HEAD))
    return Case(
        name_of("block_sparse_attention", q),
        [q],
        [q, q, q, fixed("i32", (heads, runs, seen), choose)],
        function,
        [
            *ours(entry(kernel("attention.block_sparse"), SCALE, S=side), TILES),
            *peers("block_sparse", TRITON_SETTINGS, (128, 128, 8, 3), (64, 64, 4, 3)),
        ],
        flops=4 * heads * length * seen * side * HEAD,
    )


def capped_alibi(heads: int, length: int) -> Case:
    def function(*inputs: Tensor) -> Tensor:
        places = torch.arange(length, device=inputs[0].device)
        distance = places[:, None] - places

        def one_head(q: Tensor, k: Tensor, v: Tensor, slope: Tensor) -> Tensor:
            scores = torch.tanh(q @ k.T * (SCALE / CAP)) * CAP - distance * slope
            return scores.masked_fill(distance < 0, -torch.inf).softmax(1) @ v

        return torch.stack([one_head(*each) for each in zip(*inputs, strict=True)])

    q = Operand("bf16", (heads, length, HEAD))
    slopes = fixed("f32", (heads,), lambda: 2 ** (-8 * torch.arange(1, heads + 1) / heads))
    settings = [(128, 128, 8, 3, CAP), (64, 64, 4, 3, CAP)]
    return Case(
        name_of("capped_alibi_attention", q),
        [q],
        [q, q, q, slopes],
        function,
        [
            *ours(entry(kernel("attention.capped_alibi"), SCALE, CAP), TILES),
            *peers("capped_alibi", f"{TRITON_SETTINGS} CAP", *settings),
        ],
        flops=2 * heads * length**2 * HEAD,
    )
