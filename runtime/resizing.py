"""Fits a matrix kernel's code to one launch: the tile that a plain product runs in, and the axes
that are short enough for their padding to be dropped.

Time is counted in columns: one wave of 128x256 tiles takes 256.
"""

import math
from dataclasses import replace

from tilery.dialect.contract.demands import PADDING_STEP, Demands, Product
from tilery.dialect.contract.signature import LaunchCheck, Signature
from tilery.runtime.request import Request

Options = dict[str, int | tuple[int, ...]]

_ROWS, _COLUMNS = 128, 256
"""The tile that the tensor cores run best."""
LEAST_BLOCKS_TO_JOIN = 200
"""The pairs then keep three quarters of an H100 busy."""
LEAST_ODD_BLOCKS_TO_JOIN = 15
"""Along one axis. The half of a pair that is surplus then wastes at most a sixteenth."""
MOST_WAVES_TO_SHARE = 12
"""After more, sharing the last would gain under 3%, which does not repay compiling its code."""
USUAL_PROCESSORS = 132
"""Of an H100 or an H200, for which a launch sizes a product's tile."""
LAST_WAVE_TIMES = {0: 0.0, 15: 0.3, 24: 0.45, 66: 0.62}
"""Of a last wave of up to so many blocks, which clusters share, as a part of a whole wave's."""
FIXED_SHARE = 0.2
"""Of a wave's time, which fewer columns do not shorten: 128 take 0.6 of the time of 256."""
NARROW_WIDTHS = (224, 192, 144)
"""Three give over half the gain of all seven multiples of 16, and each is a variant to compile."""
WORTH_NARROWING = 0.94
"""A narrower tile must promise to take at most this part of the time."""


def resizing_for(product: Product, grid: tuple[int, ...]) -> Options:
    """The options that suit the launch. The code that they give is right for any grid."""
    if 0 in grid:
        return {}
    along = grid[product.column_axis]

    def count(columns: int) -> int:
        return math.prod(grid) // along * math.ceil(along * product.columns / columns)

    def narrowed_time(columns: int) -> float:
        return math.ceil(count(columns) / USUAL_PROCESSORS) * _wave_time(columns)

    options = _joining(product, grid)
    width = product.columns * (2 if options else 1)
    blocks = math.ceil(math.prod(grid) / 2) if "pack" in options else count(width)
    waves, last_wave = _waves(blocks)
    if product.rows == _ROWS and product.columns in (_COLUMNS // 2, _COLUMNS):
        best = min(NARROW_WIDTHS, key=narrowed_time)
        if narrowed_time(best) < WORTH_NARROWING * (waves + last_wave) * _wave_time(width):
            return {"columns": best, "split_k": 0}
    return {**options, **sharing_for(blocks)}


def sharing_for(blocks: int) -> Options:
    """Leaves out the code that shares a sum where it would not run: it slows the loop by 7%."""
    waves, last_wave = _waves(blocks)
    return {} if 0 < last_wave < 1 and waves <= MOST_WAVES_TO_SHARE else {"split_k": 0}


def _waves(blocks: int) -> tuple[int, float]:
    """How many are whole, and the time of the last, which clusters may share."""
    waves, left = divmod(blocks, USUAL_PROCESSORS)
    return waves, next((time for most, time in LAST_WAVE_TIMES.items() if left <= most), 1.0)


def _joining(product: Product, grid: tuple[int, ...]) -> Options:
    is_half = 2 * product.rows * product.columns == _ROWS * _COLUMNS
    pack = tuple(1 if n % 2 and n < LEAST_ODD_BLOCKS_TO_JOIN else 2 for n in grid)
    if not is_half or math.prod(grid) < LEAST_BLOCKS_TO_JOIN or 2 not in pack:
        return {}
    if product.rows >= product.columns and pack[product.column_axis] == 2:
        return {"columns": 2 * product.columns}
    return {"pack": pack}


def _wave_time(columns: int) -> float:
    return FIXED_SHARE * _COLUMNS + (1 - FIXED_SHARE) * columns


def with_short_axes(signature: Signature, demands: Demands, request: Request) -> Signature:
    """States which axes leave a good part of their tile as padding, so the code can drop it."""
    checks = []
    for each in demands.paddings:
        extent = request.arrays[each.parameter].array.shape[each.axis]
        if (bound := -(-extent // PADDING_STEP) * PADDING_STEP) < each.tile:
            holds = ("le", ("extent", each.parameter, each.axis), bound)
            message = f"axis {each.axis} of `{each.parameter}` is at most {bound} long"
            checks.append(LaunchCheck(holds, message, signature.name))
    return replace(signature, checks=(*signature.checks, *checks))
