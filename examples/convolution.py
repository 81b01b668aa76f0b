"""A 3x3 convolution with channels last, checked against NumPy."""

import numpy as np
from checking import BF16, Run, assert_close, exact, load_beside, main, random, unwritten
from numpy.lib.stride_tricks import sliding_window_view

kernels = load_beside(__file__)


def check_convolve(run: Run) -> None:
    images, height, width, inputs, outputs = 2, 5, 7, 40, 48
    x, w = random(images, height, width, inputs, dtype=BF16), random(outputs, 9, inputs, dtype=BF16)
    y = unwritten(images * height * width, outputs, dtype=BF16)
    run(kernels.convolve, y, x.reshape(-1, inputs), w, height, width, BM=64, BN=64, BK=32)
    x, w = exact(x, w)
    bordered = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = sliding_window_view(bordered, (3, 3), axis=(1, 2)).reshape(-1, inputs, 9)
    assert_close(y, np.einsum("pit,oti->po", windows, w))


if __name__ == "__main__":
    main(globals())
