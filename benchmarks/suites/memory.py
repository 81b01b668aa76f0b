"""The yardstick kernels whose limit is memory bandwidth."""

import torch
import torch.nn.functional as F

from benchmarks import triton_peers
from benchmarks.cases import Case, Contender, Operand, name_of
from benchmarks.contenders import eager, entry, ours, pytorch, triton

EPS = 1e-6


def add(size: int, tile: int, warps: tuple[int, ...]) -> Case:
    x = Operand("f32", (size,))
    tuned = [triton(triton_peers.add, TILE=tile, num_warps=count) for count in warps]
    contenders = [*ours(entry("yardstick.add"), [{"B": tile}]), eager(torch.add), *tuned]
    return Case(name_of("add", x, note=f"tile{tile}"), [x], [x, x], torch.add, contenders)


def transpose(rows: int, columns: int) -> Case:
    def function(x: torch.Tensor) -> torch.Tensor:
        return x.T.contiguous()

    x, y = Operand("f32", (rows, columns)), Operand("f32", (columns, rows))
    tiles = [{"BM": m, "BN": n} for m, n in ((64, 64), (128, 64), (64, 128), (32, 32))]
    contenders = [
        *ours(entry("yardstick.transpose"), tiles),
        *pytorch(function),
        triton(triton_peers.transpose, TM=64, TN=64, num_warps=4),
        triton(triton_peers.transpose, TM=64, TN=64, num_warps=8),
        triton(triton_peers.transpose, TM=128, TN=64, num_warps=8),
    ]
    return Case(name_of("transpose", x), [y], [x], function, contenders)


def softmax(x: Operand, heights: tuple[int, ...], *tuned: tuple[int, int]) -> Case:
    """`tuned` holds Triton's tiles and warp counts."""

    def function(x: torch.Tensor) -> torch.Tensor:
        return torch.softmax(x, -1)

    covering = 1 << (x.shape[1] - 1).bit_length()
    contenders = [
        *ours(entry("yardstick.softmax"), [{"BM": m, "BN": covering} for m in heights]),
        *pytorch(function),
        *(triton(triton_peers.softmax, TILE=tile, num_warps=warps) for tile, warps in tuned),
    ]
    return Case(name_of("softmax", x), [x], [x], function, contenders)


def rms_norm(rows: int, columns: int) -> Case:
    def function(x: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
        return F.rms_norm(x, gain.shape, gain, EPS)

    x, gain = Operand("bf16", (rows, columns)), Operand("bf16", (columns,))
    contenders: list[Contender] = [
        *ours(entry("yardstick.rms_norm", EPS), [{"BM": m, "BN": columns} for m in (1, 2)]),
        *pytorch(function),
        *(triton(triton_peers.rms_norm, eps=EPS, TILE=columns, num_warps=n) for n in (8, 4)),
    ]
    return Case(name_of("rms_norm", x), [x], [x, gain], function, contenders)


def cases() -> list[Case]:
    return [
        add(2**28, 1024, warps=(8, 4)),
        transpose(8192, 8192),
        softmax(Operand("f32", (16384, 4096)), (1, 2), (4096, 16), (4096, 8)),
        softmax(Operand("bf16", (16384, 4096)), (1, 2), (4096, 8), (4096, 4)),
        softmax(Operand("bf16", (4096, 32768)), (1,), (16384, 16), (16384, 32), (32768, 16)),
        rms_norm(16384, 4096),
    ]
