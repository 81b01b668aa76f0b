"""The standard library's sort, top-k and argmax, and indexing by a tile, beside PyTorch's ops."""

import torch
from torch import Tensor

from benchmarks.cases import Case, Operand, name_of
from benchmarks.contenders import Settings, eager, entry, ours


def _tiles(x: Operand) -> list[Settings]:
    return [{"BM": 1, "BN": 1 << (x.shape[1] - 1).bit_length()}]


def sort(x: Operand) -> Case:
    def function(x: Tensor) -> tuple[Tensor, ...]:
        return tuple(x.sort(stable=True))

    contenders = [*ours(entry("sampling.sort_rows"), _tiles(x)), eager(function)]
    return Case(name_of("sort", x), [x, Operand("i32", x.shape)], [x], function, contenders)


def top_k(x: Operand, k: int) -> Case:
    contenders = [
        *ours(entry("sampling.top_k_of_rows", K=k), _tiles(x)),
        eager(lambda x: x.topk(k)),
    ]
    outputs = [Operand(dtype, (x.shape[0], k)) for dtype in (x.dtype, "i32")]
    name = name_of("top_k", x, note=f"k{k}")
    # `torch.topk` takes equal elements in any order, so only the values are compared.
    return Case(name, outputs, [x], lambda x: x.topk(k).values, contenders)


def argmax(x: Operand) -> Case:
    def function(x: Tensor) -> Tensor:
        return x.argmax(1)

    contenders = [*ours(entry("sampling.argmax_of_rows"), _tiles(x)), eager(function)]
    name = name_of("library_argmax", x)
    return Case(name, [Operand("i32", x.shape[:1])], [x], function, contenders)


def take(x: Operand) -> Case:
    def function(x: Tensor, indices: Tensor) -> Tensor:
        return torch.gather(x, 1, indices)

    contenders = [*ours(entry("sampling.take_from_rows"), _tiles(x)), eager(function)]
    indices = Operand("i64", x.shape, scale=x.shape[1])
    return Case(name_of("take_along", x), [x], [x, indices], function, contenders)


def cases() -> list[Case]:
    short, long = Operand("f32", (8192, 256)), Operand("f32", (1024, 4096))
    ragged = Operand("bf16", (4096, 1000))
    return [
        *map(sort, [short, long, ragged]),
        top_k(short, 8),
        top_k(long, 64),
        top_k(ragged, 32),
        *map(argmax, [short, long, ragged, Operand("bf16", (256, 128256))]),
        *map(take, [short, long, ragged]),
    ]
