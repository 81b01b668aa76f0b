"""The library that kernels call, as rows in one module for each topic."""

from tilery.frontend.builtins import (
    aggregation,
    conversions,
    elementwise,
    hints,
    indexing,
    mapped,
    matmul,
    pointers,
    raw_views,
    reductions,
    reports,
    scalars,
    shapes,
    statics,
    tensors,
    views,
)
from tilery.frontend.builtins.table import FUNCTIONS, METHODS, TOPICS

MODULES = (
    *(scalars, shapes, elementwise, conversions, reductions, matmul),
    *(tensors, indexing, views, mapped, pointers, statics, raw_views, aggregation),
    *(hints, reports),
)
"""In the order of the language reference."""

__all__ = ["FUNCTIONS", "METHODS", "MODULES", "TOPICS"]
