"""A launch decided once, for all arguments of the same types, shapes, strides and alignment.

What is left for each launch depends on addresses and scalars only: to write them into the
packet, to rerun the checks that mention them, and to re-address tensor maps.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import Any

from tilery.dialect.contract.expressions import Expr, Input, inputs
from tilery.dialect.contract.manifest import Argument, TensorMap
from tilery.runtime import binding
from tilery.runtime.arguments import Strided
from tilery.runtime.binding import Bound
from tilery.runtime.functions import (
    CONFIG_STREAM_OFFSET,
    PARAMETERS_OFFSET,
    Function,
    Packet,
)
from tilery.runtime.parameters import bind_parameters, encode_argument

_INTEGER_CODES = {"i8": "b", "i16": "h", "i32": "i", "i64": "q"}
_INTEGER_CODES |= {f"u{name[1:]}": code.upper() for name, code in _INTEGER_CODES.items()}
STRUCT_CODES = {"ptr": "Q", "f32": "f", "f64": "d", **_INTEGER_CODES}
"""The types that `struct` both range-checks and rounds as a launch must."""

_write_address = struct.Struct("<Q").pack_into


def _inputs_of(value: Expr | TensorMap) -> Iterator[Input]:
    if not isinstance(value, TensorMap):
        return inputs(value)
    parts = (value.address, *value.extents, *value.strides)
    return (name for part in parts for name in inputs(part))


class Plan:
    """Holds no reference to the arguments that it was made from."""

    def __init__(self, function: Function, bound: Bound) -> None:
        self.function, self.gpu = function, function.gpu
        self.entry_points = self.gpu.entry_points
        manifest, signature = function.manifest, bound.signature
        self.parameters = signature.parameters
        self._read = bound.reader(self.gpu.processors, 0, function.fault_tag)
        self.written = binding.written_arrays(self.parameters, bound.request, manifest.writes)
        """The names of the arguments that may change."""
        self.aliasing = dict(bound.request.aliasing)
        """Whether pairs of arguments lie apart, as far as the choice of code depended on it."""
        with self.gpu.active() as cuda:
            parameters = bind_parameters(manifest, self._read, cuda).parameters
        self._template = function.config(self._read) + parameters
        self._idle_packets: list[Packet] = []
        self._positions: dict[Input, int] = {
            ("value" if p.kind == "scalar" else "address", p.name): position
            for position, p in enumerate(self.parameters)
        }

        self.fields: list[tuple[int, int, str]] = []
        """Values passed as they are: each one's position, offset in the packet, and type."""
        self.tensor_maps: list[tuple[int, int]] = []
        """The position of the address, and the offset, of maps that are otherwise constant."""
        self._derived: list[Argument] = []
        self._fault_offsets: list[int] = []
        for argument in manifest.arguments:
            self._sort(argument)
        self._writers = [
            (struct.Struct(f"<{STRUCT_CODES[kind]}").pack_into, offset, position)
            for position, offset, kind in self.fields
        ]
        self._checks = [check for check in signature.checks if self._varying(check.condition)]
        clusters = manifest.clusters
        counts = (manifest.ctas, clusters.size, clusters.ctas) if clusters else (manifest.ctas,)
        self._config_positions = sorted({p for value in counts for p in self._varying(value)})
        self._last_config: tuple[list[Any], bytes] = [], b""
        """Choosing the clusters takes long, and the integers that it depends on seldom change."""

        formulas = [a.value for a in self._derived] + [c.condition for c in self._checks]
        written = {position for position, _, _ in self.fields}
        self.indirect = {p for value in (*formulas, *counts) for p in self._varying(value)}
        """The positions of values that take more than being copied, if only a range check."""
        self.indirect |= {
            i for i, p in enumerate(self.parameters) if p.kind == "scalar" and i not in written
        }

        self._layouts = {
            name: Strided(0, tensor.element, tensor.shape, tensor.strides)
            for name, tensor in bound.request.tensors.items()
        }
        self.pairs = [self._pair(*pair) for pair in binding.exclusive_pairs(signature)]
        """Two positions, and the open range of address differences at which their spans meet."""

    def _varying(self, value: Expr | TensorMap) -> set[int]:
        return {self._positions[name] for name in _inputs_of(value) if name in self._positions}

    def _sort(self, argument: Argument) -> None:
        value, offset = argument.value, PARAMETERS_OFFSET + argument.offset
        if value == ("fault_record",):
            self._fault_offsets.append(offset)
        if not self._varying(value):
            return
        if isinstance(value, TensorMap):
            position = self._position_of(value.address)
            if position is not None and not any(map(self._varying, value.extents + value.strides)):
                self.tensor_maps.append((position, offset))
                return
        elif (position := self._position_of(value)) is not None:
            parameter = self.parameters[position]
            kind = parameter.element if parameter.kind == "scalar" else "ptr"
            if kind in STRUCT_CODES and _same_bits(kind, argument.type):
                self.fields.append((position, offset, kind))
                return
        self._derived.append(argument)

    def _position_of(self, value: Expr) -> int | None:
        return None if isinstance(value, int) else self._positions.get(value)

    def _pair(self, first: int, second: int) -> tuple[int, int, int, int]:
        a, b = (self._layouts[self.parameters[position].name].span for position in (first, second))
        return first, second, a[0] - b[1], a[1] - b[0]

    def launch(self, values: Sequence[Any], stream: int, fault_record: int) -> None:
        """`values` has an address or a number for each parameter. The others are addresses."""
        gpu, calls = self.gpu, self.entry_points
        for first, second, low, high in self.pairs:
            if low < values[second] - values[first] < high:
                self._check_disjoint(first, second, values)
        # A thread owns a packet from `pop` to `append`, so launches need no lock.
        try:
            packet = self._idle_packets.pop()
        except IndexError:
            packet = Packet(self.function, self._template)
        calls.get_context(packet.context_address)
        if packet.context.value == gpu.context:
            self._send(packet, values, stream, fault_record)
        else:
            with gpu.active():
                self._send(packet, values, stream, fault_record)
        self._idle_packets.append(packet)

    def packet_for(self, values: Sequence[Any], stream: int, fault_record: int) -> bytes:
        """What `launch` would send."""
        packet = Packet(self.function, self._template)
        with self.gpu.active():
            self._patch(packet, values, stream, fault_record)
        return bytes(packet.bytes)

    def _send(self, packet: Packet, values: Sequence[Any], stream: int, fault_record: int) -> None:
        self._patch(packet, values, stream, fault_record)
        send = self.entry_points.launch
        if status := send(packet.address, self.function.handle, packet.pointers, None):
            raise self.gpu.cuda.error("cuLaunchKernelEx", status)

    def _patch(self, packet: Packet, values: Sequence[Any], stream: int, fault_record: int) -> None:
        buffer, calls = packet.bytes, self.entry_points
        try:
            for write, offset, position in self._writers:
                write(buffer, offset, values[position])
        except (struct.error, OverflowError):
            self._reader(values)  # raises the error that names the parameter
            raise
        if self.indirect:
            self._recompute(buffer, values)
        for position, offset in self.tensor_maps:
            if status := calls.replace_address(packet.address + offset, values[position]):
                raise self.gpu.cuda.error("cuTensorMapReplaceAddress", status)
        _write_address(buffer, CONFIG_STREAM_OFFSET, stream)
        for offset in self._fault_offsets:
            _write_address(buffer, offset, fault_record)

    def _check_disjoint(self, first: int, second: int, values: Sequence[Any]) -> None:
        names = self.parameters[first].name, self.parameters[second].name
        a, b = (self._layouts[name] for name in names)
        kernel = self.function.manifest.signature.name
        binding.check_disjoint(kernel, names, a, b, values[second] - values[first])

    def _reader(self, values: Sequence[Any]) -> binding.Reader:
        kernel = self.function.manifest.signature.name
        fitted = [
            binding.scalar_value(kernel, p, value) if p.kind == "scalar" else value
            for p, value in zip(self.parameters, values)
        ]
        positions = self._positions
        return lambda name: fitted[positions[name]] if name in positions else self._read(name)

    def _recompute(self, buffer: memoryview, values: Sequence[Any]) -> None:
        manifest, read = self.function.manifest, self._reader(values)
        binding.run_checks(manifest.signature.name, self._checks, read)
        for argument in self._derived:
            bits = encode_argument(argument, read, self.gpu.cuda)
            start = PARAMETERS_OFFSET + argument.offset
            buffer[start : start + len(bits)] = bits
        if wanted := [values[position] for position in self._config_positions]:
            known, config = self._last_config
            if known != wanted:
                self._last_config = wanted, (config := self.function.config(read))
            buffer[:PARAMETERS_OFFSET] = config


def _same_bits(kind: str, passed_as: str) -> bool:
    """The manifest may pass a `u32` as `i32`, say, since IR integers have no sign."""
    return kind == passed_as or (kind[0] in "iu" and passed_as in (f"i{kind[1:]}", f"u{kind[1:]}"))
