"""Loads, stores and atomics. Memory is moved as bits, so every NaN keeps its payload."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tilery.compiler.interpreter import elementwise
from tilery.compiler.interpreter.arrays import Array, array_of, bits_of, dtype_of, stretched
from tilery.compiler.interpreter.elementwise import flush
from tilery.compiler.interpreter.memory import Memory
from tilery.compiler.interpreter.program import Step
from tilery.compiler.ir.addressing import PADDINGS
from tilery.dialect.elements import BOOL, F32, Element
from tilery.dialect.types import TileType

_MOST_ROUNDS = 16
"""An address that more atomic lanes than this share is served on its own, in one sweep."""

Index = slice | Array


def make_tensor_view(_: Memory, __: Step, *scalars: Array) -> Array:
    """A view is a row for each block: its base, extents and strides."""
    return _table(scalars)


def load_view(memory: Memory, step: Step, view: Array, *indices: Array) -> Array:
    """May return the memory itself, marked read-only: the caller copies it before any write."""
    kind, blocks = step.result_type, max(map(len, (view, *indices)))
    groups = list(_alike_tiles(kind, view, indices, blocks))
    _, box, origins, strides = groups[0]
    if len(groups) == 1 and box == kind.shape:
        window, index = memory.boxes(origins, kind.element.bytes, box, strides)
        window.flags.writeable = False
        return _from_memory(window[index], kind.element)
    padding = bits_of(array_of(PADDINGS[step.attributes["padding"]], kind.element))[0]
    tiles = np.full((blocks, *kind.shape), padding)
    for members, box, origins, strides in groups:
        if all(box):
            window, index = memory.boxes(origins, kind.element.bytes, box, strides)
            tiles[members, *map(slice, box)] = window[index]
    return _from_memory(tiles, kind.element)


def store_view(memory: Memory, step: Step, view: Array, value: Array, *indices: Array) -> None:
    """Writes the part of each tile that lies inside its view."""
    kind, blocks = step.operand_types[1], max(map(len, (view, value, *indices)))
    tiles = stretched(bits_of(value), kind.shape, blocks)
    for members, box, origins, strides in _alike_tiles(kind, view, indices, blocks):
        if all(box):
            window, index = memory.writable.boxes(origins, kind.element.bytes, box, strides)
            window[index] = tiles[members, *map(slice, box)]


def _table(columns: Sequence[Array]) -> Array:
    table = np.empty((max(map(len, columns)), len(columns)), np.int64)
    for k, column in enumerate(columns):
        table[:, k] = column
    return table


def _alike_tiles(
    kind: TileType, view: Array, indices: Sequence[Array], blocks: int
) -> Iterator[tuple[Index, tuple[int, ...], Array, list[int]]]:
    """Groups the blocks by how much of their tile lies inside the view, and by their strides.

    For each group: its blocks, the extents of that part, its addresses, and the strides.
    """
    rank = len(kind.shape)
    origins, forms = view[:, 0], []
    for axis, (index, extent) in enumerate(zip(indices, kind.shape)):
        size, stride = view[:, 1 + axis], view[:, 1 + rank + axis]
        origins = origins + index.astype(np.int64) * (stride * (extent * kind.element.bytes))
        if (int(bits_of(index).max()) + 1) * extent <= size.min():
            forms.append(np.array([extent]))
        else:
            inside = np.minimum(np.maximum(size - index.astype(np.int64) * extent, 0), extent)
            forms.append(inside * (index >= 0))
    forms += [view[:, 1 + rank + axis] for axis in range(rank)]
    origins = stretched(origins, (), blocks)
    varying = [form for form in forms if len(form) > 1 and (form != form[0]).any()]
    groups: list[Any] = [slice(None)]
    if varying:
        order = np.lexsort(varying)
        changes = np.diff(_table(varying)[order], axis=0).any(axis=1)
        groups = np.split(order, np.flatnonzero(changes) + 1)
    for members in groups:
        first = members[0] if varying else 0
        form = [int(column[first if len(column) > 1 else 0]) for column in forms]
        yield members, tuple(form[:rank]), origins[members], form[rank:]


def _from_memory(bits: Array, element: Element) -> Array:
    return bits != 0 if element is BOOL else bits.view(dtype_of(element))


def _lanes(step: Step, *operands: Array) -> tuple[tuple[int, ...], Index, list[Array]]:
    """The batch's shape, the lanes that the mask enables, and the other operands, flattened."""
    pointers, mask, *data = operands
    shape, blocks = step.operand_types[0].shape, max(map(len, operands))
    enabled = slice(None) if mask.all() else np.flatnonzero(stretched(mask, shape, blocks))
    flat = [stretched(array, shape, blocks).reshape(-1) for array in (pointers, *data)]
    return (blocks, *shape), enabled, flat


def load_ptr(memory: Memory, step: Step, *operands: Array) -> Array:
    """Gathers where the mask is true."""
    element = step.result_type.element
    shape, enabled, (pointers, fill) = _lanes(step, *operands)
    loaded = bits_of(fill).copy()
    if len(addresses := pointers[enabled]):
        window, index = memory.boxes(addresses, element.bytes)
        loaded[enabled] = window[index]
    return _from_memory(loaded, element).reshape(shape)


def store_ptr(memory: Memory, step: Step, *operands: Array) -> None:
    """Scatters where the mask is true."""
    _, enabled, (pointers, value) = _lanes(step, *operands)
    if len(addresses := pointers[enabled]):
        window, index = memory.writable.boxes(addresses, value.itemsize)
        window[index] = bits_of(value)[enabled]


def _swap_if_equal(old: Array, expected: Array, value: Array) -> Array:
    return np.where(old == expected, value, old)


_UPDATES: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "addf": np.add,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "max": np.maximum,
    "min": np.minimum,
    "umax": np.maximum,
    "umin": np.minimum,
    "xchg": lambda _, value: value,
    "cas": _swap_if_equal,
}


def atomic(memory: Memory, step: Step, *operands: Array) -> Array:
    """Lanes that share an address take effect in row-major order."""
    element, mode = step.result_type.element, step.attributes.get("mode", "cas")
    shape, enabled, (pointers, *data) = _lanes(step, *operands)
    if mode in ("umax", "umin", "xchg", "cas"):
        data = [bits_of(array) for array in data]
    result = data[0].copy() if mode == "cas" else np.zeros_like(data[0])
    if len(addresses := pointers[enabled]):
        distinct, cell_of = np.unique(addresses, return_inverse=True)
        window, index = memory.writable.boxes(distinct, element.bytes)
        cells = np.array(window[index]).view(result.dtype)
        update = _UPDATES.get(mode) or elementwise.combiner(mode, {}, element)
        if mode == "addf" and element is F32 and (_has_tiny(cells) or _has_tiny(data[0])):
            update = _flushing_add
        result[enabled] = _apply_in_order(update, cells, cell_of, [d[enabled] for d in data])
        window[index] = bits_of(cells)
    return result.view(dtype_of(element)).reshape(shape)


def _has_tiny(values: Array) -> bool:
    """Larger ones are multiples of the least normal number, and so are their sums."""
    return bool(((values != 0) & (np.abs(values) < 2.0**-103)).any())


def _flushing_add(old: Array, value: Array) -> Array:
    """GPUs have no atomic `f32` sum that keeps subnormals."""
    return flush(flush(old) + flush(value))


def _apply_in_order(
    update: Callable[..., Array], cells: Array, cell_of: Array, data: list[Array]
) -> Array:
    """Updates the cells, and returns what each lane found. A round serves one lane of each cell."""
    found = np.empty_like(data[0])
    order = np.argsort(cell_of, kind="stable")
    counts = np.bincount(cell_of)
    waiting, places = np.arange(len(cells)), np.cumsum(counts) - counts
    if isinstance(update, np.ufunc):
        for cell in np.flatnonzero(counts > _MOST_ROUNDS):
            lanes = order[places[cell] : places[cell] + counts[cell]]
            steps = np.concatenate([cells[cell : cell + 1], data[0][lanes]])
            steps = update.accumulate(steps, dtype=steps.dtype)
            found[lanes], cells[cell], counts[cell] = steps[:-1], steps[-1], 0
    for turn in range(counts.max()):
        waiting = waiting[counts[waiting] > turn]
        lanes = order[places[waiting] + turn]
        found[lanes] = old = cells[waiting]
        cells[waiting] = update(old, *(array[lanes] for array in data))
    return found


FUNCTIONS: dict[str, Callable[..., Array | None]] = {
    "make_tensor_view": make_tensor_view,
    "load_view": load_view,
    "store_view": store_view,
    "load_ptr": load_ptr,
    "store_ptr": store_ptr,
    "atomic_rmw": atomic,
    "atomic_cas": atomic,
}
