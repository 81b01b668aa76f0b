"""The pure ops that move or combine elements: shapes, reductions, scans and matrix products."""

from collections.abc import Callable

import numpy as np

from tilery.compiler.interpreter.arrays import (
    Array,
    bits_of,
    dtype_of,
    integer_values,
    low_bits,
    stretched,
)
from tilery.compiler.interpreter.program import Step
from tilery.compiler.interpreter.rounding import round_float
from tilery.dialect.elements import F64, I8, TF32

Combine = Callable[[Array, Array], Array]


def _whole(step: Step, *operands: Array) -> list[Array]:
    return [stretched(array, kind.shape) for array, kind in zip(operands, step.operand_types)]


def _iota(step: Step) -> Array:
    return np.arange(step.result_type.size).astype(dtype_of(step.result_type.element))[None]


def _reshape(step: Step, source: Array) -> Array:
    shape = step.result_type.shape
    if source.size == len(source):
        return source.reshape(-1, *(1 for _ in shape))
    return _whole(step, source)[0].reshape(-1, *shape)


def _broadcast(step: Step, source: Array) -> Array:
    return source if step.operand_types[0].shape else _reshape(step, source)


def _permute(step: Step, source: Array) -> Array:
    return source.transpose(0, *(1 + axis for axis in step.attributes["permutation"]))


def _cat(step: Step, lhs: Array, rhs: Array) -> Array:
    shape, blocks = step.operand_types[0].shape, max(len(lhs), len(rhs))
    halves = [stretched(half, shape, blocks) for half in (lhs, rhs)]
    return np.concatenate(halves, 1 + step.attributes["axis"])


def _extract(step: Step, source: Array, *indices: Array) -> Array:
    shape = step.result_type.shape
    counts = [whole // part for whole, part in zip(step.operand_types[0].shape, shape)]
    slices = _whole(step, source)[0].reshape(-1, *(n for pair in zip(counts, shape) for n in pair))
    place = (item for index, n in zip(indices, counts) for item in (index % n, slice(None)))
    selected: Array = slices[np.arange(len(source)), *place]
    return selected


def _take(step: Step, source: Array, positions: Array) -> Array:
    axis = 1 + step.attributes["axis"]
    source, positions = _whole(step, source, positions)
    return np.take_along_axis(source, positions % source.shape[axis], axis)


def _pack(step: Step, source: Array) -> Array:
    data = np.ascontiguousarray(_whole(step, source)[0]).view(np.int8)
    if step.operand_types[0].element.bits == 4:
        return data[:, ::2] & 15 | data[:, 1::2] << 4
    return data


def _unpack(step: Step, source: Array) -> Array:
    data, element = np.ascontiguousarray(_whole(step, source)[0]), step.result_type.element
    if element.bits == 4:
        return low_bits(np.stack([data, data >> 4], -1).reshape(len(data), -1), element)
    return data.view(dtype_of(element))


def _mmaf(step: Step, lhs: Array, rhs: Array, acc: Array) -> Array:
    element = step.operand_types[0].element
    if element is TF32:  # Memory may hold any `f32`; tensor cores ignore the bits past `tf32`.
        lhs, rhs = ((bits_of(side) & 0xFFFFE000).view(np.float32) for side in (lhs, rhs))
    wide = np.float64 if element is F64 else np.float32
    lhs, rhs = (np.ascontiguousarray(side, wide) for side in _whole(step, lhs, rhs))
    return round_float(np.matmul(lhs, rhs) + acc.astype(wide, copy=False), step.result_type.element)


def _mmaf_scaled(step: Step, *operands: Array) -> Array:
    # A `float64` has the range for any element times its scale.
    lhs, rhs, acc, lhs_scales, rhs_scales = (x.astype(np.float64) for x in _whole(step, *operands))
    run = lhs.shape[-1] // lhs_scales.shape[-1]
    product = (lhs * lhs_scales.repeat(run, -1)) @ (rhs * rhs_scales.repeat(run, -2))
    return round_float(product + acc, step.result_type.element)


def _mmai(step: Step, lhs: Array, rhs: Array, acc: Array) -> Array:
    # Only floats reach BLAS, and a `float64` holds any sum of products of bytes exactly.
    lhs, rhs = (
        integer_values(side, I8, step.attributes[flag]).astype(np.float64)
        for side, flag in zip(_whole(step, lhs, rhs), ("unsigned_lhs", "unsigned_rhs"))
    )
    total: Array = (lhs @ rhs).astype(np.int64).astype(np.int32) + acc
    return total


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "constant": lambda step: step.constant,
    "iota": _iota,
    "mapped_index": lambda _, index, start, stop: index,
    "reshape": _reshape,
    "broadcast": _broadcast,
    "permute": _permute,
    "cat": _cat,
    "extract": _extract,
    "take": _take,
    "pack": _pack,
    "unpack": _unpack,
    "mmaf": _mmaf,
    "mmaf_scaled": _mmaf_scaled,
    "mmai": _mmai,
}


def reduce(step: Step, source: Array, combine: Combine) -> Array:
    """As a tree over neighbours, which keeps the order and does not depend on the batch."""
    items = np.moveaxis(_whole(step, source)[0], 1 + step.attributes["axis"], -1)
    while items.shape[-1] > 1:
        items = combine(items[..., ::2], items[..., 1::2])
    return items[..., 0]


def scan(step: Step, source: Array, combine: Combine) -> Array:
    """The running result along an axis."""
    axis, direction = 1 + step.attributes["axis"], -1 if step.attributes["reverse"] else 1
    items = np.moveaxis(_whole(step, source)[0], axis, -1)[..., ::direction]
    return np.moveaxis(_running(items, combine)[..., ::direction], -1, axis)


def _running(items: Array, combine: Combine) -> Array:
    if items.shape[-1] == 1:
        return items
    result = items.copy()
    result[..., 1::2] = _running(combine(items[..., ::2], items[..., 1::2]), combine)
    if items.shape[-1] > 2:
        result[..., 2::2] = combine(result[..., 1:-1:2], items[..., 2::2])
    return result
