"""Paged decode, attention over packed sequences and a mixture of experts, checked against NumPy."""

from itertools import pairwise

import numpy as np
from checking import BF16, Run, assert_close, exact, integers, load_beside, main, random, unwritten

kernels = load_beside(__file__)

PAGE, HEAD = 16, 64
SCALE = HEAD**-0.5


def attend(q: np.ndarray, k: np.ndarray, v: np.ndarray, seen: np.ndarray | bool) -> np.ndarray:
    weights = np.exp(q @ k.T * SCALE) * seen
    return weights @ v / weights.sum(1, keepdims=True)


def head_of(x: np.ndarray, head: int) -> np.ndarray:
    return x[:, head * HEAD : (head + 1) * HEAD]


def check_paged_decode(run: Run) -> None:
    lengths, heads, group, splits = np.int32([70, 9]), 2, 4, 3
    table = np.int32([[7, 2, 9, 0, 4], [5, 0, 0, 0, 0]])
    k, v = random(2, 10 * PAGE, heads * HEAD, dtype=BF16)
    q, o = random(2 * heads, group, HEAD, dtype=BF16), unwritten(2 * heads, group, HEAD, dtype=BF16)
    parts, lse = unwritten(2 * heads, splits, group, HEAD), unwritten(2 * heads, splits, group)
    run(kernels.paged_decode, parts, lse, q, k, v, table, lengths, SCALE, G=16, BN=32)
    run(kernels.merge_splits, o, parts, lse, S=4)
    for number, query in enumerate(exact(q)[0]):
        sequence, head = divmod(number, heads)
        rows = (table[sequence, :, None] * PAGE + np.arange(PAGE)).ravel()[: lengths[sequence]]
        keys, values = (head_of(cache[rows], head) for cache in exact(k, v))
        assert_close(o[number], attend(query, keys, values, True))


def check_varlen_prefill(run: Run) -> None:
    starts, heads = np.int32([0, 70, 77, 130]), 2
    q, o = random(130, heads * HEAD, dtype=BF16), unwritten(130, heads * HEAD, dtype=BF16)
    k, v = random(2, 130, HEAD, dtype=BF16)
    run(kernels.varlen_prefill, o, q, k, v, starts, SCALE, BM=64, BN=64, D=HEAD, grid=(2, heads, 3))
    for start, stop in pairwise(starts):
        queries, keys, values = (x[start:stop] for x in exact(q, k, v))
        for head in range(heads):
            wanted = attend(head_of(queries, head), keys, values, np.tri(stop - start))
            assert_close(head_of(o[start:stop], head), wanted)


def check_fused_moe(run: Run) -> None:
    tokens, top_k, n, k, rows = 50, 2, 96, 128, 64
    a, w = random(tokens, k, dtype=BF16), random(3, n, k, dtype=BF16)
    chosen, gates = integers(tokens * top_k, below=3), random(tokens * top_k)
    groups = [np.flatnonzero(chosen == expert) for expert in range(3)]
    padded = [np.pad(g, (0, -len(g) % rows), constant_values=len(chosen)) for g in groups]
    slots = np.concatenate(padded).astype(np.int32)
    experts, c = chosen[slots[::rows]], unwritten(len(chosen), n, dtype=BF16)
    inputs = a, w, gates, slots, experts, np.int32([len(slots)]), top_k
    run(kernels.fused_moe, c, *inputs, BM=rows, BN=64, BK=64, grid=(2, len(experts) + 1))
    a, w = exact(a, w)
    assert_close(c, np.einsum("sk,snk,s->sn", a.repeat(top_k, 0), w[chosen], gates))


if __name__ == "__main__":
    main(globals())
