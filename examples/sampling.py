"""Sort, top-k, argmax and indexing along rows, checked against NumPy."""

import numpy as np
from checking import Run, integers, load_beside, main, random, unwritten

kernels = load_beside(__file__)

ROWS, COLUMNS = 5, 50
TILE = {"BM": 2, "BN": 64}


def check_sort(run: Run) -> None:
    x, values = random(ROWS, COLUMNS), unwritten(ROWS, COLUMNS)
    indices = np.zeros(x.shape, np.int32)
    run(kernels.sort_rows, values, indices, x, **TILE)
    np.testing.assert_array_equal(indices, np.argsort(x, kind="stable"))
    np.testing.assert_array_equal(values, np.sort(x))


def check_top_k(run: Run) -> None:
    x, values, indices = random(ROWS, COLUMNS), unwritten(ROWS, 3), np.zeros((ROWS, 3), np.int32)
    run(kernels.top_k_of_rows, values, indices, x, K=4, **TILE)
    np.testing.assert_array_equal(indices, np.argsort(-x, kind="stable")[:, :3])
    np.testing.assert_array_equal(values, np.take_along_axis(x, indices, 1))


def check_argmax(run: Run) -> None:
    x, indices = random(ROWS, COLUMNS), np.zeros(ROWS, np.int32)
    run(kernels.argmax_of_rows, indices, x, **TILE)
    np.testing.assert_array_equal(indices, x.argmax(1))


def check_take(run: Run) -> None:
    x, y = random(ROWS, COLUMNS), unwritten(ROWS, COLUMNS)
    indices = integers(ROWS, COLUMNS, below=COLUMNS, dtype=np.int64)
    run(kernels.take_from_rows, y, x, indices, **TILE)
    np.testing.assert_array_equal(y, np.take_along_axis(x, indices, 1))


if __name__ == "__main__":
    main(globals())
