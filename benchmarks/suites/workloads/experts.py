"""A mixture of experts: the routing of tokens, and their products with the experts' weights."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import tilery
from benchmarks.cases import Case, Operand, Tensors, weights
from benchmarks.contenders import eager, entry, ours, tiles
from benchmarks.measurements import EXAMPLE
from benchmarks.suites.workloads import triton_kernels
from benchmarks.suites.workloads.common import LAUNCH, Run, kernel, peers

DECODING_TILES = [(16, 64, 128), (16, 128, 128)]
PREFILL_TILES = [(128, 256, 64), (128, 128, 64), (64, 256, 64)]


def _by_expert(chosen: Tensor, rows: int) -> tuple[Tensor, ...]:
    """The slots in order of expert, each expert's padded to a multiple of `rows` with a slot past
    the last; the expert of each run of `rows`; and the padded length.
    """
    choices = chosen.cpu()
    groups = [(choices == expert).nonzero().flatten() for expert in choices.unique()]
    slots = torch.cat([F.pad(each, (0, -len(each) % rows), value=len(choices)) for each in groups])
    tables = slots, choices[slots[::rows]], torch.tensor([len(slots)])
    return tuple(each.to(chosen) for each in tables)


def moe(tokens: int, experts: int, top_k: int, n: int, k: int) -> Case:
    """A slot is one of a token's `top_k` choices."""
    slots = tokens * top_k
    sizes = DECODING_TILES if tokens < 256 else PREFILL_TILES
    group_rows = sizes[0][0]

    def reference(a: Tensor, w: Tensor, gates: Tensor, chosen: Tensor) -> Tensor:
        c = a.new_empty(slots, n)
        for expert, mine in enumerate(chosen.argsort().split(chosen.bincount().tolist())):
            c[mine] = a[mine // top_k] @ w[expert].T * gates[mine, None]
        return c

    def derive(a: Tensor, w: Tensor, gates: Tensor, chosen: Tensor) -> tuple[Any, Tensor]:
        """The tables for each height of tile, and the rows of `a` in the order of one."""
        tables = {rows: _by_expert(chosen, rows) for rows in {size[0] for size in sizes}}
        return tables, a[(tables[group_rows][0] // top_k).clamp(max=tokens - 1)]

    def arguments(operands: Any, BM: int, BN: int, **_: int) -> tuple[Tensor, Any, Any]:
        """The output, inputs and grid of a kernel that gathers its rows."""
        c, _, a, w, gates, _, tables, _ = operands
        return c, (a, w, gates, *tables[BM], top_k), (n // BN, len(tables[BM][1]))

    def launch(run: Run, *operands: Any, **tile: int) -> None:
        c, inputs, grid = arguments(operands, **tile)
        run(kernel("moe.fused"), tilery.pointer(c), *inputs, grid=grid, **tile)

    def example(run: Run, *operands: Any, **tile: int) -> None:
        c, inputs, grid = arguments(operands, **tile)
        run("serving.fused_moe", c, *inputs, grid=grid, **tile)

    def fused(*operands: Any, **config: int) -> None:
        c, inputs, grid = arguments(operands, **config)
        triton_kernels.moe[grid](c, *inputs, slots, n, k, **config)

    def pregrouped(run: Run, *operands: Any, **tile: int) -> Tensors:
        _, c, _, w, _, _, tables, a = operands
        run(kernel("moe.grouped"), c[: len(a)], a, w, tables[group_rows][1], **tile)
        return [c]

    def ungroup(results: Tensors, inputs: Any) -> Tensor:
        _, _, gates, _, tables, _ = inputs
        (c,) = results
        return (c[tables[group_rows][0].argsort()[:slots]] * gates[:, None]).to(c.dtype)

    chosen = Operand(
        "i32", (slots,), values=lambda: torch.rand(tokens, experts).topk(top_k).indices
    )
    gates = Operand("f32", (slots,), between=(0, 1))
    shapes = tiles("BM BN BK", *sizes)
    settings = [(*size, 8 if size[0] * size[1] > 16384 else 4, 4) for size in sizes]
    return Case(
        f"moe-t{tokens}_e{experts}_top{top_k}_n{n}_k{k}",
        [Operand("bf16", (slots, n))],
        [Operand("bf16", (tokens, k)), weights(experts, n, k), gates, chosen],
        reference,
        [
            *ours(functools.partial(launch, VIEW=False), shapes, "pointers"),
            *ours(functools.partial(launch, VIEW=True), shapes, "view"),
            *ours(pregrouped, shapes[:2], "pregrouped", finish=ungroup),
            *ours(example, shapes, EXAMPLE),
            *peers(fused, f"BM BN BK {LAUNCH}", *settings),
        ],
        scratch=[Operand("bf16", (slots + experts * group_rows, n))],
        flops=2 * slots * n * k,
        derive=derive,
    )


def route(tokens: int, experts: int = 256, top_k: int = 8) -> Case:
    def function(logits: Tensor) -> tuple[Tensor, Tensor]:
        top = logits.topk(top_k)
        return top.values.softmax(1), top.indices

    def repeated_argmax(*tensors: Tensor, **config: int) -> None:
        triton_kernels.route[(tokens // config["BM"],)](*tensors, K=top_k, N=experts, **config)

    # No two logits of a row are equal, so that there is one right answer.
    draws = Operand("f32", (tokens, experts))
    logits = Operand("f32", draws.shape, values=lambda: draws.random().argsort() / 32)
    return Case(
        f"route-t{tokens}_e{experts}_top{top_k}",
        [Operand(dtype, (tokens, top_k)) for dtype in ("f32", "i32")],
        [logits],
        function,
        [
            *ours(entry(kernel("sampling.route"), K=top_k), tiles("BM", (1,), (4,), (16,))),
            *peers(repeated_argmax, "BM num_warps", (1, 1), (4, 4), (16, 4)),
            eager(function),
        ],
    )
