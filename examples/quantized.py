"""Products with 4-bit weights in two layouts, checked against NumPy."""

from typing import Any

import numpy as np
from checking import Run, assert_close, exact, integers, load_beside, main, random, unwritten

kernels = load_beside(__file__)

M, N, K, GROUP = 5, 80, 256, 128


def multiply(run: Run, kernel: Any, levels: np.ndarray, packed: np.ndarray) -> None:
    a, scales = random(M, K, dtype=np.float16), random(K // GROUP, N, dtype=np.float16)
    c = unwritten(M, N, dtype=np.float16)
    run(kernel, c, a, packed, scales, BM=16, BN=64)
    a, scales = exact(a, scales)
    assert_close(c, a @ (levels.T * scales.repeat(GROUP, 0)))


def check_from_nibbles(run: Run) -> None:
    levels = integers(N, K, below=16) - 8
    nibbles = (levels & 15).astype(np.uint8)
    multiply(run, kernels.from_nibbles, levels, nibbles[:, ::2] | nibbles[:, 1::2] << 4)


def check_from_gptq(run: Run) -> None:
    nibbles = integers(N, K, below=16)
    words = np.bitwise_or.reduce([nibbles[:, i::8] << 4 * i for i in range(8)])
    multiply(run, kernels.from_gptq, nibbles - 8, words.T.copy())


if __name__ == "__main__":
    main(globals())
