"""Attention: paged, over packed sequences, backward, with odd head sizes, and linear."""

import functools
import itertools
import random
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from triton import cdiv, next_power_of_2

import tilery
from benchmarks.cases import Call, Case, Contender, Operand, Tensors, fixed
from benchmarks.contenders import eager, entry, ours, tiles
from benchmarks.measurements import EXAMPLE
from benchmarks.suites.workloads import triton_kernels
from benchmarks.suites.workloads.common import LAUNCH, Run, kernel, peers

PAGE, HEAD = 16, 128
SCALE = HEAD**-0.5
BACKENDS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention-2": SDPBackend.FLASH_ATTENTION}


def _scores(q: Tensor, k: Tensor, causal: bool = True) -> Tensor:
    scores = q @ k.T * q.shape[1] ** -0.5
    if causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
    return scores


def _attend(q: Tensor, k: Tensor, v: Tensor, causal: bool = True) -> Tensor:
    """Of [heads, length, size], a head at a time. Query heads may share those of `k` and `v`."""
    group = len(q) // len(k)
    return torch.stack(
        [_scores(q[h], k[h // group], causal).softmax(1) @ v[h // group] for h in range(len(q))]
    )


def _causal_sdpa(backend: SDPBackend, *inputs: Tensor, **keywords: Any) -> Tensor:
    with sdpa_kernel(backend):
        return F.scaled_dot_product_attention(
            *(each[None] for each in inputs), is_causal=True, **keywords
        )


def paged(name: str, batch: int, longest: int, splits: Sequence[int], kv_heads: int = 8) -> Case:
    group, pages, rows = 4, longest // PAGE, batch * kv_heads
    draw = random.Random(0)
    lengths = [longest, *(draw.randint(longest // 16, longest) for _ in range(batch - 1))]

    def reference(q: Tensor, k: Tensor, v: Tensor, table: Tensor, _: Tensor) -> Tensor:
        def sequence(queries: Tensor, its_pages: Tensor, length: int) -> Tensor:
            keys, values = (
                cache.view(-1, PAGE, kv_heads, HEAD)[its_pages]
                .flatten(0, 1)[:length]
                .swapaxes(0, 1)
                for cache in (k, v)
            )
            return (queries @ keys.mT * SCALE).softmax(2) @ values

        return torch.cat(list(map(sequence, q.split(kv_heads), table, lengths)))

    def partials(o: Tensor, parts: Tensor, sums: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Where each of `count` splits writes. A lone split writes the output."""
        sums = sums[: rows * count].view(rows, count, group)
        return (
            parts[: rows * count].unflatten(0, (rows, count)) if count > 1 else o[:, None]
        ), sums

    def launcher(decode: str, merge: str, **how: int) -> Any:
        def launch(
            run: Run, o: Tensor, parts: Tensor, sums: Tensor, *inputs: Tensor, BN: int, S: int
        ):
            written = partials(o, parts, sums, S)
            run(decode, *written, *inputs, SCALE, G=16, BN=BN, **how)
            if S > 1:
                run(merge, o, *written, S=S)

        return launch

    def decode(o: Tensor, parts: Tensor, sums: Tensor, *inputs: Tensor, S: int, **config: int):
        written = partials(o, parts, sums, S)
        triton_kernels.paged[rows, S](
            *written, *inputs, SCALE, pages, kv_heads, G=group, D=HEAD, **config
        )
        if S > 1:
            triton_kernels.combine[rows, group](o, *written, S, group, HEAD)

    spelled = functools.partial(launcher, kernel("paged.decode"), kernel("paged.combine"))
    sizes = tiles("BN S", *itertools.product((64, 128), splits))
    settings = [(*each, s) for each in ((64, 4, 3), (128, 4, 3), (64, 4, 5)) for s in splits]
    q, cache = (
        Operand("bf16", (rows, group, HEAD)),
        Operand("bf16", (batch * longest, kv_heads * HEAD)),
    )
    table = Operand("i32", (batch, pages), values=lambda: torch.randperm(batch * pages))
    most = rows * max(splits)
    return Case(
        f"paged-{name}",
        [q],
        [q, cache, cache, table, fixed("i32", (batch,), lambda: lengths)],
        reference,
        [
            *ours(spelled(HOW=0), tiles("BN S", *((PAGE, s) for s in splits)), "page"),
            *ours(spelled(HOW=0), sizes, "cat"),
            *ours(spelled(HOW=1), sizes, "view"),
            *ours(spelled(HOW=2), sizes, "pointers"),
            *ours(launcher("serving.paged_decode", "serving.merge_splits"), sizes, EXAMPLE),
            *peers(decode, f"BN {LAUNCH} S", *settings),
        ],
        scratch=[Operand("f32", (most, group, HEAD)), Operand("f32", (most, group))],
        unread_bytes=2 * cache.nbytes * (batch * longest - sum(lengths)) // (batch * longest),
    )


def varlen(lengths: Sequence[int], heads: int, kv_heads: int) -> Case:
    tokens, longest = sum(lengths), max(lengths)

    def by_head(*inputs: Tensor) -> list[Tensor]:
        return [each.view(tokens, -1, HEAD) for each in inputs]

    def sequences(*inputs: Tensor) -> Any:
        """Each one's q, k and v, as [heads, length, size]."""
        return zip(*(each.swapaxes(0, 1).split(lengths, 1) for each in by_head(*inputs[:3])))

    def packed(results: Tensors, *_: Any) -> Tensor:
        return torch.cat(results, -2).swapaxes(-3, -2).flatten(-2)

    def grid(rows: int) -> tuple[int, ...]:
        return cdiv(longest, rows), heads, len(lengths)

    def launch(run: Run, o: Tensor, *inputs: Tensor, **tile: int) -> None:
        name = kernel("varlen.prefill")
        run(name, tilery.pointer(o), *inputs, SCALE, grid=grid(tile["BM"]), D=HEAD, **tile)

    def example(run: Run, *tensors: Tensor, **tile: int) -> None:
        run("serving.varlen_prefill", *tensors, SCALE, grid=grid(tile["BM"]), D=HEAD, **tile)

    def prefill(*tensors: Tensor, **config: int) -> None:
        triton_kernels.varlen[grid(config["BM"])](
            *tensors, SCALE, heads, kv_heads, D=HEAD, **config
        )

    def flash(q: Tensor, k: Tensor, v: Tensor, starts: Tensor) -> Tensor:
        bounds = starts, starts, longest, longest
        return torch.ops.aten._flash_attention_forward(
            *by_head(q, k, v), *bounds, 0.0, True, False
        )[0]

    def each_sequence(*inputs: Tensor) -> list[Tensor]:
        return [
            _causal_sdpa(BACKENDS["cuDNN"], *each, enable_gqa=True) for each in sequences(*inputs)
        ]

    q, k = (Operand("bf16", (tokens, count * HEAD)) for count in (heads, kv_heads))
    starts = fixed("i32", (len(lengths) + 1,), lambda: [0, *itertools.accumulate(lengths)])
    sizes = tiles("BM BN", (128, 128), (128, 64), (64, 64))
    return Case(
        f"varlen-t{tokens}_h{heads}_kv{kv_heads}",
        [q],
        [q, k, k, starts],
        lambda *inputs: packed([_attend(*each) for each in sequences(*inputs)]),
        [
            *ours(functools.partial(launch, STRIDED=False), sizes, "tensor_view"),
            *ours(functools.partial(launch, STRIDED=True), sizes, "strided_view"),
            *ours(example, sizes, EXAMPLE),
            *peers(prefill, f"BM BN {LAUNCH}", (128, 128, 8, 3), (128, 64, 8, 3), (64, 64, 4, 3)),
            eager(flash, "FlashAttention-2"),
            eager(each_sequence, "cuDNN, a call a sequence", finish=packed),
        ],
        flops=2 * heads * HEAD * sum(length**2 for length in lengths),
    )


def backward(heads: int, length: int, size: int) -> Case:
    scale = size**-0.5

    def reference(*inputs: Tensor) -> list[Tensor]:
        def one_head(q: Tensor, k: Tensor, v: Tensor, grad: Tensor) -> Tensors:
            leaves = [each[None].requires_grad_() for each in (q, k, v)]
            return torch.autograd.grad(_attend(*leaves), leaves, grad[None])

        return [torch.cat(each) for each in zip(*map(one_head, *inputs))]

    def forward(*inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The output, and the logarithm of each softmax's sum."""
        q, k, v, _ = (each.float() for each in inputs)
        sums = torch.stack([_scores(*each).logsumexp(1) for each in zip(q, k)])
        return _attend(q, k, v).bfloat16(), sums

    def launch(run: Run, *tensors: Tensor, BM: int, BN: int, QM: int = 0, QN: int = 0) -> None:
        """With no tile for dq, it is summed by atomics."""
        dq, dk, dv, delta, dq_sums, q, k, v, grad, o, lse = tensors
        inputs = q, k, v, grad, lse, delta, scale
        run(kernel("backward.delta"), delta, o, grad, BM=32)
        if QM:
            run(kernel("backward.dkdv"), dk, dv, dq_sums, *inputs, BM=BM, BN=BN, FUSED=False)
            run(kernel("backward.dq"), dq, *inputs, BM=QM, BN=QN)
        else:
            run(kernel("backward.dkdv"), dk, dv, dq_sums.zero_(), *inputs, BM=BM, BN=BN, FUSED=True)
            dq.copy_(dq_sums)

    def autograd(backend: SDPBackend, _: Tensors, inputs: Tensors) -> Call:
        leaves = [each[None].detach().requires_grad_() for each in inputs[:3]]
        with sdpa_kernel(backend):
            o = F.scaled_dot_product_attention(*leaves, is_causal=True)
        return lambda: torch.autograd.grad(o, leaves, inputs[3][None], retain_graph=True)

    q = Operand("bf16", (heads, length, size))
    sizes = (64, 128, 128, 128), (64, 64, 128, 64), (32, 128, 128, 64), (128, 128, 128, 128)
    return Case(
        f"backward-h{heads}_{length}_d{size}",
        [q] * 3,
        [q] * 4,
        reference,
        [
            *ours(launch, tiles("BM BN QM QN", *sizes), "two_kernels"),
            *ours(launch, tiles("BM BN", (64, 128), (64, 64)), "atomic_dq"),
            *(
                Contender("torch", name, functools.partial(autograd, each))
                for name, each in BACKENDS.items()
            ),
        ],
        scratch=[Operand("f32", (heads, length)), Operand("f32", q.shape)],
        flops=5 * heads * length**2 * size,
        derive=forward,
    )


def odd_heads(heads: int, length: int, size: int) -> Case:
    scale, first = size**-0.5, 64

    def two_parts(run: Run, o: Tensor, *inputs: Tensor, **tile: int) -> None:
        parts = o[..., :first], o[..., first:]
        run(kernel("heads.two_parts"), *parts, *inputs, scale, D=first, R=size - first, **tile)

    q = Operand("bf16", (heads, length, size))
    padded = entry(kernel("heads.padded"), scale, D=next_power_of_2(size))
    split_sizes = [(128, 128), (128, 64), (64, 128)] if size < 2 * first else []
    return Case(
        f"heads-d{size}",
        [q],
        [q] * 3,
        _attend,
        [
            *ours(padded, tiles("BM BN", (128, 128), (128, 64), (64, 64)), "padded"),
            *ours(two_parts, tiles("BM BN", *split_sizes), "two_parts"),
            *(
                eager(functools.partial(_causal_sdpa, each), name)
                for name, each in BACKENDS.items()
            ),
        ],
        flops=2 * heads * length**2 * size,
    )


def linear(heads: int, length: int) -> Case:
    def reference(*inputs: Tensor) -> Tensor:
        def one_head(q: Tensor, k: Tensor, v: Tensor, gates: Tensor) -> Tensor:
            decay = gates.cumsum(0)
            return (q @ k.T * (decay[:, None] - decay).clamp(max=0).exp()).tril() @ v

        return torch.stack(list(map(one_head, *inputs)))

    def chunked(*tensors: Tensor, **config: int) -> None:
        triton_kernels.chunked[heads, HEAD // config["BV"]](*tensors, length, D=HEAD, **config)

    q = Operand("bf16", (heads, length, HEAD), scale=0.3)
    sizes = tiles("C BV", (64, 64), (64, 128), (128, 128), (128, 64))
    return Case(
        f"linear-h{heads}_t{length}_d{HEAD}",
        [q],
        [q, q, q, Operand("f32", (heads, length), between=(-0.05, 0))],
        reference,
        [
            *ours(entry(kernel("linear.chunked"), LENGTH=4096), sizes),
            *peers(chunked, f"C BV {LAUNCH}", (64, 64, 4, 2), (64, 128, 8, 3), (128, 128, 8, 2)),
        ],
        flops=4 * heads * length * HEAD**2,
    )
