from pathlib import Path

import numpy as np

import tilery


def kernels_beside(test_file):
    """The kernels of test_NAME.py are in NAME.rs."""
    path = Path(test_file)
    return tilery.load(path.with_name(path.stem.removeprefix("test_") + ".rs"))


def ints(*values):
    return np.array(values, np.int32)
