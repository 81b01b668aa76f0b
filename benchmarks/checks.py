"""Nothing is timed until its results match a reference computed in higher precision."""

import torch

from benchmarks.cases import Case, Tensors, as_tuple

TOLERANCE_BY_BYTES = {1: 5e-2, 2: 1e-2, 4: 1e-5, 8: 1e-12}
"""The limit on a float result's relative L2 error. Integer results must be exact."""

WORST_ELEMENT = 4
"""No element may be off by more than this many tolerances of the largest expected one."""


class WrongResult(Exception):
    pass


def expected_results(case: Case, inputs: Tensors) -> Tensors:
    wide = torch.float64 if inputs[0].itemsize >= 4 else torch.float32
    drawn = inputs[: len(case.inputs)]
    return as_tuple(case.reference(*(x.to(wide) if x.is_floating_point() else x for x in drawn)))


def poison(outputs: Tensors) -> None:
    """Makes an element that nothing writes fail the comparison."""
    for output in outputs:
        output.fill_(torch.nan if output.is_floating_point() else torch.iinfo(output.dtype).max)


def compare(results: Tensors, expected: Tensors, precision: int = 0) -> float:
    """The largest relative L2 error. Raises `WrongResult` past the tolerance.

    `precision` is the width in bytes of the arithmetic, where it is narrower than the results.
    """
    pairs = zip(results, expected, strict=True)
    return max(_error(result, wanted, precision or result.itemsize) for result, wanted in pairs)


def _error(result: torch.Tensor, wanted: torch.Tensor, precision: int) -> float:
    result = result.reshape(wanted.shape)
    if not result.is_floating_point():
        if wrong := int((result != wanted).sum()):
            raise WrongResult(f"{wrong} of {wanted.numel()} elements differ")
        return 0.0
    norm = torch.linalg.vector_norm
    difference = result.to(wanted.dtype) - wanted
    error = float(norm(difference) / norm(wanted))
    worst = float(norm(difference, torch.inf) / norm(wanted, torch.inf))
    tolerance = TOLERANCE_BY_BYTES[precision]
    if not (error <= tolerance and worst <= WORST_ELEMENT * tolerance):
        nans = int(difference.isnan().sum())
        raise WrongResult(f"error {error:.1e}, worst {worst:.1e}, {nans} of {wanted.numel()} NaN")
    return error
