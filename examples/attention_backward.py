"""The gradients of causal attention, checked against NumPy."""

import numpy as np
from checking import Run, assert_close, exact, load_beside, main, random, unwritten

kernels = load_beside(__file__)

HEADS, LENGTH, HEAD = 2, 100, 64
SCALE = HEAD**-0.5


def check_gradients(run: Run) -> None:
    q, k, v, dout = random(4, HEADS, LENGTH, HEAD, dtype=np.float16)
    queries, keys, values, grads = exact(q, k, v, dout)
    weights = np.exp(queries @ keys.mT * SCALE) * np.tri(LENGTH)
    sums = weights.sum(2)
    p = weights / sums[..., None]
    o, lse = (p @ values).astype(np.float16), np.log(sums).astype(np.float32)

    dq, dk, dv = unwritten(3, HEADS, LENGTH, HEAD, dtype=np.float16)
    delta = unwritten(HEADS, LENGTH)
    run(kernels.row_dots, delta, o, dout, BM=32)
    run(kernels.key_gradients, dk, dv, q, k, v, dout, lse, delta, SCALE, BM=64, BN=64)
    run(kernels.query_gradients, dq, q, k, v, dout, lse, delta, SCALE, BM=64, BN=64)

    dp = grads @ values.mT
    ds = p * (dp - (p * dp).sum(2, keepdims=True)) * SCALE
    assert_close(dq, ds @ keys)
    assert_close(dk, ds.mT @ queries)
    assert_close(dv, p.mT @ grads)


if __name__ == "__main__":
    main(globals())
