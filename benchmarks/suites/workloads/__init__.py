"""Kernels that serving and training stacks need, written from the documentation alone.

Several are written in more than one way, and every spelling counts. The kernels, in `kernels/`,
stand for what users write: do not change them to suit the compiler.
"""

from dataclasses import replace

from benchmarks.cases import Case, Pace
from benchmarks.suites.workloads import attention, experts, products, quantized, rows

PACE = Pace(sample_microseconds=2000, final_rounds=7, rest_seconds=0.01)
"""Half the usual, since the suite has over 300 contenders."""

SPLIT_TILES = {
    "deep": [(64, 64, 128, 32), (128, 128, 64, 128), (64, 128, 64, 64)],
    "skinny": [(64, 128, 64, 4), (64, 64, 128, 2), (64, 256, 64, 8)],
}
WIDE_TILES = [(128, 256, 64), (128, 128, 64)]
GEMMS = {
    (128, 128, 65536): ([(64, 32, 256), (64, 64, 128)], SPLIT_TILES["deep"]),
    (64, 4096, 14336): ([(64, 32, 256), (64, 64, 128)], SPLIT_TILES["skinny"]),
    (5000, 3000, 1000): ([*WIDE_TILES, (256, 128, 64)], []),
    (1100, 4096, 14336): ([*WIDE_TILES, (64, 256, 64), (64, 128, 128)], []),
    (384, 6144, 4096): ([*WIDE_TILES, (64, 128, 128), (128, 64, 128)], []),
    (4096, 50257, 768): (WIDE_TILES, []),
    (5001, 3001, 1001): ([*WIDE_TILES, (128, 128, 32)], []),
}
"""By M, N and K: the tiles of the plain kernel, and those of the kernels that split K."""


def cases() -> list[Case]:
    # Those that take longest to compile come first, so that the processes finish together.
    serving = [
        products.spellings(4096),
        attention.paged("b64_ragged4k", batch=64, longest=4096, splits=(1, 4)),
        attention.backward(heads=64, length=4096, size=128),
        attention.backward(heads=64, length=4096, size=64),
        attention.backward(heads=64, length=3001, size=128),
        attention.varlen([4096, 3001, 517, 2048, 1203, 77, 3500, 1942], heads=32, kv_heads=8),
        attention.paged("b1_32k", batch=1, longest=32768, splits=(32,)),
        experts.moe(tokens=4096, experts=8, top_k=2, n=4096, k=4096),
        experts.moe(tokens=4096, experts=128, top_k=8, n=1536, k=2048),
        experts.moe(tokens=64, experts=128, top_k=8, n=1536, k=2048),
        rows.sort(1024, 4096),
        rows.sort(4096, 256),
        attention.linear(heads=128, length=4096),
        *(quantized.w4a16(m, 8192, 8192) for m in (4096, 64, 16, 1)),
        *(
            attention.odd_heads(heads, 4096, size)
            for heads, size in ((64, 80), (64, 96), (32, 256))
        ),
        rows.top_p(64, 128256),
        *(quantized.fp8(m, 4096, 7168) for m in (4096, 64)),
        products.convolution(images=32, side=56, channels=128),
        products.convolution(images=8, side=64, channels=512),
        products.converted("int8_weights", 4096),
        *(experts.route(tokens) for tokens in (8192, 64)),
        *(rows.add_rms_norm(*shape) for shape in ((8192, 5120), (8192, 7168), (32, 7168))),
        rows.recurrence(8192, 2048),
    ]
    plain = [
        *(products.gemm(*shape, *sizes) for shape, sizes in GEMMS.items()),
        *(products.converted(kind, 4096) for kind in ("tf32", "f32", "f64")),
    ]
    groups = {"Serving and training kernels": serving, "Plain products": plain}
    return [replace(case, group=name, pace=PACE) for name in groups for case in groups[name]]


def small_cases() -> list[Case]:
    """Every spelling at sizes that the interpreter, or a sanitizer, gets through quickly."""
    return [
        products.spellings(256),
        attention.paged("b2_ragged512", batch=2, longest=512, splits=(1, 4), kv_heads=2),
        attention.backward(heads=1, length=256, size=64),
        attention.backward(heads=1, length=247, size=128),
        attention.varlen([150, 7, 131], heads=2, kv_heads=1),
        experts.moe(tokens=256, experts=4, top_k=2, n=256, k=256),
        experts.moe(tokens=40, experts=4, top_k=2, n=256, k=256),
        *(rows.sort(4, n) for n in (4096, 256)),
        attention.linear(heads=1, length=256),
        *(quantized.w4a16(m, 256, 256) for m in (128, 1)),
        *(attention.odd_heads(1, 256, size) for size in (80, 256)),
        rows.top_p(2, 5008),
        *(quantized.fp8(m, 256, 512) for m in (128, 64)),
        products.convolution(images=1, side=24, channels=128),
        experts.route(32),
        rows.add_rms_norm(4, 5120),
        rows.recurrence(4, 2048),
        products.gemm(128, 128, 4096, *GEMMS[128, 128, 65536]),
        products.gemm(264, 264, 264, *GEMMS[5000, 3000, 1000]),
        products.gemm(265, 265, 265, *GEMMS[5001, 3001, 1001]),
        *(products.converted(kind, 256) for kind in products.CONVERSIONS),
    ]
