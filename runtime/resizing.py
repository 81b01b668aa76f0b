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
LOADING_COLUMNS = 0.62
"""Loading a row of an operand takes as long as multiplying so many columns: a wave of 128x128
tiles takes 0.62 of the time of 128x256."""
WORTH_NARROWING = 0.94
"""Each width is a variant to compile, so it must promise to take at most this part of the time."""


def resizing_for(product: Product, grid: tuple[int, ...]) -> Options:
    """The options that suit the launch. The code that they give is right for any grid."""
    options, blocks = _tile_for(product, grid)
    waves, left = divmod(blocks, USUAL_PROCESSORS)
    may_share = 0 < left <= max(LAST_WAVE_TIMES) and waves <= MOST_WAVES_TO_SHARE
    return options if may_share else {**options, "split_k": 0}


def _tile_for(product: Product, grid: tuple[int, ...]) -> tuple[Options, int]:
    """No options if the stated tile is nearly as good as any; and how many blocks there are."""
    blocks, width = math.prod(grid), product.columns
    options: Options = {}
    pack = tuple(1 if n % 2 and n < LEAST_ODD_BLOCKS_TO_JOIN else 2 for n in grid)
    is_half = 2 * product.rows * width == _ROWS * _COLUMNS
    along = grid[product.column_axis]

    def count(columns: int) -> int:
        return blocks // along * math.ceil(along * product.columns / columns) if blocks else 0

    def time(columns: int) -> float:
        return _time(count(columns), columns)

    if is_half and blocks >= LEAST_BLOCKS_TO_JOIN and 2 in pack:
        options, width = {"pack": pack}, 2 * width
    if product.rows == _ROWS and product.columns in (_COLUMNS // 2, _COLUMNS):
        best = min(range(_COLUMNS, _COLUMNS // 2, -PADDING_STEP), key=time)
        if time(best) < WORTH_NARROWING * time(width):
            return {"columns": best}, count(best)
    return options, count(width)


def _time(blocks: int, columns: int) -> float:
    waves, left = divmod(blocks, USUAL_PROCESSORS)
    fitting = (share for most, share in LAST_WAVE_TIMES.items() if left <= most)
    last = next(fitting, 1.0)
    return (waves + last) * max(columns, LOADING_COLUMNS * (_ROWS + columns))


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
