"""Kernels of twelve kinds, written from the language's reference alone and not fitted to the
compiler. They are in the `.rs` files beside this one.
"""

from benchmarks.cases import Case
from benchmarks.suites.plain import attention, products, search


def cases() -> list[Case]:
    return [
        products.lora(adapters=16, each=512, width=4096, rank=16),
        products.linear_cross_entropy(4096, 32000, 2048),
        products.strided_convolution(batch=16, length=3000, channels=1280),
        products.w8a8(4096, 4096, 8192),
        products.grouped(groups=16, m=16384, n=2048, k=2048),
        products.persistent(8192, 4096, 4096),
        products.sparse_times_dense(8192, 4096, 8192),
        attention.latent_decode(batch=64, heads=128, length=2048),
        attention.block_sparse(heads=32, length=8192, seen=8),
        attention.capped_alibi(heads=32, length=4096),
        search.embedding_bag(bags=16384, ids=655360, rows=1000000),
        search.nearest(points=131072, centroids=4096),
    ]
