"""A shortcut as the flat list of words that the native launcher follows."""

import ctypes
import struct
from collections.abc import Sequence
from typing import Any

from tilery.dialect.elements import by_name
from tilery.fast_launch.program import MAX_PACKET_BYTES, NARROWED
from tilery.runtime.functions import PARAMETERS_OFFSET
from tilery.runtime.shortcuts import Shortcut

_LARGEST_WORD = 2**63 - 1


def recipe_for(shortcut: Shortcut, values: Sequence[Any]) -> bytes | None:
    """For launches like the one just made with these values; None if it is too large.

    The launcher computes nothing, so a value that takes more than copying must stay as it is.
    """
    plan = shortcut.plan
    gpu, calls, arguments = plan.gpu, plan.entry_points, plan.function.manifest.arguments
    packet = plan.packet_for(values, shortcut.handle, shortcut.fault_record.address)
    packet += bytes(-len(packet) % 8)
    if max(len(packet), 8 * len(arguments)) > MAX_PACKET_BYTES:
        return None

    pinned, ranges, fields = set(plan.indirect), [], []
    for position, offset, kind in plan.fields:
        element = by_name(kind)
        if element.is_float and not isinstance(values[position], float):
            pinned.add(position)
            continue
        if element.is_integer:
            ranges.append((position, element.limits[0], min(element.limits[1], _LARGEST_WORD)))
        fields.append((position, offset, NARROWED if kind == "f32" else element.bytes))
    ranges += [(at, _as_word(values[at]), _as_word(values[at])) for at in pinned]
    pairs = [(i, j, low, high, values[j] - values[i]) for i, j, low, high in plan.pairs]

    functions = (calls.get_context, calls.get_capture_status, calls.replace_address, calls.launch)
    header = _words(
        gpu.context,
        shortcut.handle,
        ctypes.addressof(shortcut.fault_record.word),
        plan.function.handle,
        *(ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions),
    )
    offsets = [(PARAMETERS_OFFSET + argument.offset,) for argument in arguments]
    guards = _rows(ranges) + _rows(pairs)
    patches = _rows(fields) + _rows(plan.tensor_maps) + _rows(offsets)
    return header + guards + _words(len(packet) // 8) + packet + patches


def _as_word(value: Any) -> int:
    return int(
        struct.unpack("q", struct.pack("d", value))[0] if isinstance(value, float) else value
    )


def _words(*words: int) -> bytes:
    return struct.pack(f"{len(words)}q", *words)


def _rows(rows: Sequence[tuple[int, ...]]) -> bytes:
    return _words(len(rows), *(word for row in rows for word in row))
