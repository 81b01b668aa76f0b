"""Matrix products with fused epilogues, other layouts and 8-bit floats, checked against NumPy."""

import ml_dtypes
import numpy as np
from checking import BF16, Run, assert_close, exact, load_beside, main, random, unwritten

kernels = load_beside(__file__)

M, N, K = 70, 72, 144
TILES = {"BM": 64, "BN": 64, "BK": 64}


def weights(*shape: int) -> np.ndarray:
    return random(*shape, dtype=BF16, scale=K**-0.5)


def check_gemm_bias_gelu(run: Run) -> None:
    a, b, bias = random(M, K, dtype=BF16), weights(K, N), random(N, dtype=BF16)
    c = unwritten(M, N, dtype=BF16)
    run(kernels.gemm_bias_gelu, c, a, b, bias, **TILES)
    a, b, bias = exact(a, b, bias)
    x = a @ b + bias
    assert_close(c, x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))))


def check_gemm_transposed(run: Run) -> None:
    a, b, c = random(M, K, dtype=BF16), weights(N, K), unwritten(M, N, dtype=BF16)
    run(kernels.gemm_transposed, c, a, b, **TILES)
    assert_close(c, np.matmul(*exact(a, b.T)))


def check_gemm_fp8(run: Run) -> None:
    a, b = (random(rows, K, dtype=ml_dtypes.float8_e4m3fn) for rows in (M, N))
    for kernel in (kernels.gemm_fp8, kernels.gemm_fp8_fast):
        c = unwritten(M, N, dtype=BF16)
        run(kernel, c, a, b, 0.25, **TILES)
        assert_close(c, np.matmul(*exact(a, b.T)) * 0.25)


def check_gemm_batched(run: Run) -> None:
    a, b, c = random(2, M, K, dtype=BF16), weights(2, K, N), unwritten(2, M, N, dtype=BF16)
    run(kernels.gemm_batched, c, a, b, **TILES)
    assert_close(c, np.matmul(*exact(a, b)))


def check_gated_mlp(run: Run) -> None:
    x, gate, up = random(M, K, dtype=BF16), weights(K, N), weights(K, N)
    y = unwritten(M, N, dtype=BF16)
    run(kernels.gated_mlp, y, x, gate, up, **TILES)
    x, gate, up = exact(x, gate, up)
    assert_close(y, x @ gate / (1 + np.exp(-x @ gate)) * (x @ up))


if __name__ == "__main__":
    main(globals())
