"""The serving and training workloads at other sizes, with the same tiles and peers.

Heuristics have been tuned on `add_after` and the thin 4-bit products here, and on no other row.
"""

from dataclasses import replace

from benchmarks.cases import Case
from benchmarks.suites.workloads import PACE, attention, experts, products, quantized, rows


def cases() -> list[Case]:
    serving = [
        products.spellings(5120),
        attention.paged("b24_ragged8k", batch=24, longest=8192, splits=(1, 4)),
        attention.backward(heads=96, length=2048, size=128),
        attention.backward(heads=48, length=6144, size=64),
        attention.backward(heads=24, length=7001, size=128),
        attention.varlen([6000, 311, 1024, 2777, 45, 900, 1500, 2300, 640], heads=28, kv_heads=4),
        attention.paged("b1_64k", batch=1, longest=65536, splits=(32,)),
        experts.moe(tokens=2048, experts=16, top_k=2, n=6400, k=4096),
        experts.moe(tokens=8192, experts=64, top_k=6, n=2816, k=2048),
        experts.moe(tokens=16, experts=64, top_k=6, n=2816, k=2048),
        rows.sort(2048, 2048),
        rows.sort(8192, 512),
        attention.linear(heads=96, length=3072),
        *(quantized.w4a16(m, 14336, 4096) for m in (2048, 32)),
        *(quantized.w4a16(m, 4096, 14336) for m in (8, 1)),
        attention.odd_heads(heads=128, length=2048, size=80),
        attention.odd_heads(heads=32, length=8192, size=96),
        attention.odd_heads(heads=16, length=6144, size=256),
        rows.top_p(32, 151936),
        *(quantized.fp8(m, 7168, 2048) for m in (2048, 32)),
        products.convolution(images=64, side=28, channels=256),
        products.convolution(images=2, side=128, channels=256),
        products.converted("int8_weights", 6144),
        experts.route(2048, experts=128),
        experts.route(16, experts=64, top_k=4),
        rows.add_rms_norm(16384, 3584, width=4096),
        *(rows.add_rms_norm(*shape) for shape in ((4096, 8192), (8, 5120))),
        rows.recurrence(2048, 8192),
    ]
    return [replace(case, group="Serving and training kernels", pace=PACE) for case in serving]
