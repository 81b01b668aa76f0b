"""Which facts about its arguments could make a kernel faster. Other facts need no new variant."""

from tilery.dialect.contract.frozen import frozen

PADDING_STEP = 16
"""Padding is dropped in such steps: one of 16-bit operands along K, and one of `i8` along N."""


@frozen
class Demand:
    """For one parameter. Each divisor is the greatest that is worth knowing."""

    divisor: int = 1
    extent_divisors: tuple[int, ...] = ()
    row_divisors: tuple[int, ...] = ()
    """Of each extent, if its axis has stride 1."""
    stride_divisors: tuple[int, ...] = ()
    unit_axes: bool = False
    is_one: bool = False
    is_positive: bool = False
    is_written: bool = False


@frozen
class Product:
    """A kernel that is one plain product, whose blocks a launch may join or narrow."""

    rows: int
    columns: int
    column_axis: int
    """Of the grid."""
    row_axis: int | None = None
    """The same for rows, if the kernel loads nothing but the factors."""
    depth: int = 64
    """How far along K one multiply goes."""
    accumulates: bool = True
    """If not, each trip's product is made beside the sum, and takes registers of its own."""


@frozen
class Padding:
    """An axis of a tensor that one tile spans, so that a short one leaves padding to multiply."""

    parameter: str
    axis: int
    tile: int


@frozen
class Demands:
    """For one instantiation of a kernel, on one target."""

    parameters: dict[str, Demand]
    disjointness: bool = False
    """Whether it pays to know that what is written lies apart from the other arguments."""
    max_divisor: int | None = None
    """The source's `max_divisibility`."""
    needs_all: bool = False
    """Whether any fact may matter, as where a check must be proved."""
    product: Product | None = None
    paddings: tuple[Padding, ...] = ()
    has_large_sum: bool = False
    """Whether it is one loop of products, plain or not, whose block fills a multiprocessor."""
