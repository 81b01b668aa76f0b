"""Fits a matrix kernel's code to one launch: the tile that a plain product runs in, and the axes
that are short enough for their padding to be dropped.

Time is counted in columns: one wave of 128x256 tiles takes 256.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from tilery.dialect.contract.demands import PADDING_STEP, Demands, Product
from tilery.dialect.contract.signature import LaunchCheck, Signature
from tilery.runtime.binding import find_grid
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
FIXED_SHARE = 0.3
"""Of a wave's time, which fewer columns do not shorten. It is 0.2 for rows of whole lines."""
NARROW_WIDTHS = (224, 208, 192, 176, 144)
"""Five gain as much as all seven multiples of 16, and each is a variant to compile."""
HALVED_WIDTHS = (224, 208)
"""Of a product that is made in two parts. With 192, a wave takes nearly as long as with 256."""
NARROW_SHARING_COST = 1.25
"""How much longer a shared last wave takes of narrow tiles, whose exchange is no shorter."""
LEAST_NARROW_BLOCKS_TO_SHARE = USUAL_PROCESSORS // 3
"""Fewer are shared among more than two, and then the exchange takes much of the time."""
LARGE_WIDTHS = (144, 160, 176)
"""Of a tile whose other side is 256, for a grid that is a little over a whole number of waves."""
LARGE_TILE_COST = 1.04
"""For each column of such a tile, whose results take longer to leave."""
TRANSPOSING_COST = 1.03
"""Narrowed rows are stored transposed, which shows where K is short."""
MOST_LARGE_DEPTH = 64
"""Three stages of a large tile's operands then fit in shared memory."""
_LINE_BYTES = 128


def options_for(product: Product, signature: Signature, request: Request) -> Options:
    """The options that suit the launch. The code that they give is right for any arguments."""
    grid, extents = find_grid(signature, request), {}
    is_misaligned = False
    # A build may give examples of only some arguments.
    tensors = (each for each in signature.parameters if each.kind == "tensor")
    for parameter in (each for each in tensors if each.name in request.arrays):
        array = request.arrays[parameter.name].array
        if parameter.tile and parameter.tile[-2:] == (product.rows, product.columns):
            extents = dict(enumerate(array.shape))
        elif not parameter.is_output:
            pitches = (stride * array.element.bytes for stride in array.strides if stride != 1)
            is_misaligned |= any(pitch % _LINE_BYTES for pitch in pitches)
    is_large = 2 * product.rows * product.columns >= _ROWS * _COLUMNS
    options = resizing_for(product, grid, extents)
    return {**options, "multicast": 1} if is_misaligned and is_large else options


def resizing_for(product: Product, grid: tuple[int, ...], extents: Mapping[int, int]) -> Options:
    """The quickest tile. `extents` are those of the results, along the grid's axes, if known."""
    if 0 in grid:
        return {}
    columns = _Side("columns", product.column_axis, product.columns)
    rows = _Side("rows", product.row_axis, product.rows)
    if not product.accumulates:
        return _resizing_beside_a_sum(rows, columns, grid, extents)
    options = _joining(product, grid)
    blocks = math.prod(grid)
    if "pack" in options:
        blocks = math.ceil(blocks / 2)
    elif options:
        along = grid[product.column_axis]
        blocks = blocks // along * math.ceil(along / 2)
    width = product.rows * product.columns // _ROWS * (2 if options else 1)
    choices = [(sum(_waves(blocks)) * _wave_time(width), {**options, **sharing_for(blocks)})]
    is_usual = sorted((rows.stated, columns.stated)) in ([_ROWS, _ROWS], [_ROWS, _COLUMNS])
    for side, other in ((columns, rows), (rows, columns)):
        if side.axis is None or not is_usual:
            continue
        length, strips = side.strips(grid, extents)
        if other.stated == _ROWS:
            choices += _narrowings(side.name, length, strips)
        if other.axis is not None and product.depth <= MOST_LARGE_DEPTH:
            along = grid[other.axis]
            strips = strips // along * math.ceil(along * other.stated / _COLUMNS)
            choices += _enlargements(side.name, other.name, length, strips)
    return min(choices, key=lambda choice: choice[0])[1]


class _Side(NamedTuple):
    name: str
    """Of the option that sets it."""
    axis: int | None
    stated: int

    def strips(self, grid: tuple[int, ...], extents: Mapping[int, int]) -> tuple[float, int]:
        """The length and the count of the rows of tiles that run along this side."""
        assert self.axis is not None
        length = min(grid[self.axis] * self.stated, extents.get(self.axis) or math.inf)
        return length, math.prod(grid) // grid[self.axis]


def _resizing_beside_a_sum(
    rows: _Side, columns: _Side, grid: tuple[int, ...], extents: Mapping[int, int]
) -> Options:
    """Only 128 columns of such a product fit beside the sum, so joining alone gains nothing."""
    if rows.stated != _ROWS or columns.stated not in (_ROWS, _COLUMNS):
        return {}
    if math.prod(grid) * columns.stated <= USUAL_PROCESSORS * _COLUMNS:
        return {}  # Narrowing a single wave loses up to 12%.
    length, strips = columns.strips(grid, extents)
    choices: list[tuple[float, Options]] = [(_whole_waves(math.prod(grid)) * columns.stated, {})]
    for width in HALVED_WIDTHS:
        waves = _whole_waves(strips * math.ceil(length / width))
        choices.append((waves * _wave_time(width), {"columns": width}))
    return min(choices, key=lambda choice: choice[0])[1]


def _narrowings(name: str, length: float, strips: int) -> Iterator[tuple[float, Options]]:
    """The time and the options of each way to cut strips of this length, 128 across."""
    for width in NARROW_WIDTHS:
        blocks, time = strips * math.ceil(length / width), _wave_time(width)
        yield _whole_waves(blocks) * time, {name: width, "split_k": 0}
        if blocks >= LEAST_NARROW_BLOCKS_TO_SHARE and not sharing_for(blocks):
            waves, last_wave = _waves(blocks)
            yield (waves + NARROW_SHARING_COST * last_wave) * time, {name: width}


def _enlargements(
    name: str, other: str, length: float, strips: int
) -> Iterator[tuple[float, Options]]:
    """The same for strips that are 256 across."""
    for width in LARGE_WIDTHS:
        blocks = strips * math.ceil(length / width)
        time = _whole_waves(blocks) * 2 * width * LARGE_TILE_COST
        # Of two ways that take as many waves, that with fewer blocks loads less.
        work = blocks / USUAL_PROCESSORS * (TRANSPOSING_COST if name == "rows" else 1)
        yield time + work, {name: width, other: _COLUMNS, "split_k": 0}


def sharing_for(blocks: int) -> Options:
    """Leaves out the code that shares a sum where it would not run: it slows the loop by 7%."""
    waves, last_wave = _waves(blocks)
    return {} if 0 < last_wave < 1 and waves <= MOST_WAVES_TO_SHARE else {"split_k": 0}


def _waves(blocks: int) -> tuple[int, float]:
    """How many are whole, and the time of the last, which clusters may share."""
    waves, left = divmod(blocks, USUAL_PROCESSORS)
    return waves, next((time for most, time in LAST_WAVE_TIMES.items() if left <= most), 1.0)


def _whole_waves(blocks: int) -> int:
    return math.ceil(blocks / USUAL_PROCESSORS)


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
