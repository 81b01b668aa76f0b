"""The cases of search.rs."""

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.cases import Case, Operand, fixed, name_of
from benchmarks.contenders import eager, entry, ours, tiles
from benchmarks.suites.plain.common import boundaries, kernel, peers

WIDTH = 128


def embedding_bag(bags: int, ids: int, rows: int) -> Case:
    def function(table: Tensor, ids: Tensor, starts: Tensor) -> Tensor:
        return F.embedding_bag(ids, table, starts, mode="sum", include_last_offset=True)

    table = Operand("f32", (rows, WIDTH))
    starts = fixed("i32", (bags + 1,), lambda: boundaries(bags, ids))
    return Case(
        name_of("embedding_bag", table, (bags, ids // bags, WIDTH)),
        [Operand("f32", (bags, WIDTH))],
        [table, Operand("i32", (ids,), scale=rows), starts],
        function,
        [
            *ours(entry(kernel("search.embedding_bag")), tiles("BM", (8,), (16,), (32,))),
            eager(function),
            *peers("embedding_bag", "BM num_warps", (8, 1), (16, 4)),
        ],
        unread_bytes=(rows - ids) * WIDTH * 4,
    )


def nearest(points: int, centroids: int) -> Case:
    def function(x: Tensor, means: Tensor, norms: Tensor) -> Tensor:
        return torch.cat(
            [torch.addmm(norms, part, means.T, alpha=-2).argmin(1) for part in x.chunk(8)]
        )

    def whole(count: int) -> Operand:
        """Small whole numbers, whose distances are exact, so that there is one right answer."""
        shape = (count, WIDTH)
        return fixed("f16", shape, lambda: torch.empty(shape, dtype=torch.int8).random_(-8, 9))

    x, means = whole(points), whole(centroids)
    norms = fixed("f32", (centroids,), lambda: means.random().float().square().sum(1))
    sizes = tiles("BM BN", (128, 128), (128, 64), (256, 64))
    return Case(
        name_of("nearest", x, (points, centroids, WIDTH)),
        [Operand("i32", (points,))],
        [x, means, norms],
        function,
        [
            *ours(entry(kernel("search.nearest")), sizes),
            *peers("nearest", "BM BN num_warps", (128, 128, 8), (128, 64, 4)),
        ],
        flops=2 * points * centroids * WIDTH,
    )
