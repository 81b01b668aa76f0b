"""Launches PTX as a host would: from the manifest alone."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from support.simulator import instructions  # noqa: F401  (they fill the decoder's table)
from support.simulator.cluster import Cluster
from support.simulator.errors import require
from support.simulator.memory import WINDOWS
from support.simulator.parsing import Function, Module, round_up
from support.simulator.tensor_maps import EncodedMap
from tilery.dialect.contract.expressions import evaluate
from tilery.dialect.contract.manifest import TENSOR_MAP_BYTES, TensorMap
from tilery.dialect.elements import by_name
from tilery.runtime.dtypes import encode
from tilery.runtime.parameters import count_clustered_ctas

_FAULT_TAG = 0x51A7
_SHARED_KIB = {80: 163, 87: 163, 90: 227, 100: 227, 103: 227, 110: 227}
_LEAST_SHARED_KIB = 99


@dataclass(frozen=True)
class Options:
    processors: int = 2
    """Few, so that a persistent kernel takes several trips."""
    seed: int = 0
    warps_together: int | None = None
    """How many warps run in step. By default all do, or a warpgroup if there are mbarriers."""
    independent_ctas: bool = False
    """Whether it is a race for CTAs to conflict at all, other than through atomics."""
    profile: bool = False
    """Whether to fill in `Report.traffic`."""
    grid: tuple[int, int, int] | None = None
    """As a bare host launches it, in place of the manifest's line of CTAs."""
    clusters: bool = True
    """Whether the host follows `Manifest.clusters`, as it need not."""
    step_limit: int = 5_000_000
    """For one CTA. Past it, the kernel is taken to hang."""


@dataclass
class Report:
    ctas: int = 0
    steps: int = 0
    fault: int | None = None
    """The place in `Manifest.faults` of the first check that failed."""
    printed: str = ""
    traffic: list = field(default_factory=list)
    cluster_size: int = 1

    @property
    def bank_conflicts(self):
        return sum(entry.bank_conflicts for entry in self._profiled())

    @property
    def excess_sectors(self):
        return sum(entry.sectors - entry.ideal_sectors for entry in self._profiled())

    def _profiled(self):
        assert self.traffic, "nothing was counted: launch with profile=True"
        return self.traffic


class Program:
    """A loaded PTX module. Its global variables keep their values from launch to launch."""

    def __init__(self, ptx):
        self.module = Module(ptx)
        self.addresses, self._buffers = {}, []
        for variable in self.module.variables:
            if variable.space in ("global", "const"):
                buffer = np.zeros(variable.size + variable.alignment, np.uint8)
                skip = -buffer.ctypes.data % variable.alignment
                buffer[skip:][: len(variable.initial)] = list(variable.initial)
                self._buffers.append(buffer)
                self.addresses[variable] = buffer.ctypes.data + skip

    def launch(self, manifest, inputs, regions, **options):
        """`inputs` maps the manifest's inputs, such as `("address", "x")` and `("grid", 0)`, to
        values, or is a function that does. `regions` lists the (address, bytes) in bounds."""
        options, record = Options(**options), np.zeros(1, np.uint64)
        own = {
            ("processors",): options.processors,
            ("fault_record",): record.ctypes.data,
            ("fault_tag",): _FAULT_TAG,
        }
        given = inputs if callable(inputs) else inputs.__getitem__

        def value_of(expression):
            return evaluate(expression, lambda name: own[name] if name in own else given(name))

        if math.prod(given(("grid", axis)) for axis in range(3)) == 0:
            return Report()
        count = math.prod(options.grid) if options.grid else value_of(manifest.ctas)
        size = 1
        if manifest.clusters and options.clusters:
            count, size = count_clustered_ctas(manifest, value_of)
        self._check(manifest, count)
        settings = self.module.scope.find(manifest.symbol).settings
        size *= math.prod(settings.get("reqnctapercluster", [1]))
        if "blocksareclusters" in settings:
            columns, *others = options.grid or (count, 1, 1)
            count, options = count * size, replace(options, grid=(columns * size, *others))
        require(count % size == 0, "launch", f"{count} CTAs are not whole clusters of {size}")
        parameters, tensor_maps = _pack(manifest, value_of)
        variables = [(address, variable.size) for variable, address in self.addresses.items()]
        regions = [*regions, *variables, (record.ctypes.data, 8)]
        cluster = Cluster(self, manifest, count, size, parameters, tensor_maps, regions, options)
        with np.errstate(all="ignore"):
            for cta_id in range(0, count, size):
                cluster.run(cta_id)
        printed = b"".join(cluster.printed).decode()
        traffic = [entry for _, entry in sorted(cluster.traffic.items())]
        return Report(
            count, cluster.executed, _fault(manifest, int(record[0])), printed, traffic, size
        )

    def _check(self, manifest, count):
        entry = self.module.scope.find(manifest.symbol)
        require(isinstance(entry, Function), "launch", f"there is no entry `{manifest.symbol}`")
        layout, end = [], 0
        for parameter in entry.parameters:
            parameter.offset = round_up(end, parameter.alignment)
            end = parameter.offset + parameter.size
            layout.append((parameter.offset, parameter.size))
        stated = [(argument.offset, _size(argument)) for argument in manifest.arguments]
        threads, settings = manifest.threads, entry.settings
        capability = int(self.module.target.removeprefix("sm_").rstrip("af"))
        shared_limit = 1024 * _SHARED_KIB.get(capability, _LEAST_SHARED_KIB)
        rules = {
            f"parameters at (offset, size) {layout}, not {stated}": layout == stated,
            f"{end} bytes of parameters": end <= manifest.parameter_bytes <= round_up(end, 64),
            f"1 to 2^31 - 1 CTAs, not {count}": 0 < count < 1 << 31,
            f"1 to 32 whole warps, not {threads} threads": threads in range(32, 1025, 32),
            "the threads of its .reqntid": math.prod(settings.get("reqntid", [threads])) == threads,
            "no more than its .maxntid": math.prod(settings.get("maxntid", [threads])) >= threads,
            f"at most {shared_limit} bytes of shared memory": manifest.shared_bytes <= shared_limit,
        }
        for rule, holds in rules.items():
            require(holds, "launch", f"`{manifest.symbol}` needs {rule}")


def _size(argument):
    return TENSOR_MAP_BYTES if argument.type == "tensor_map" else by_name(argument.type).bytes


def _pack(manifest, value_of):
    """The parameter buffer, and the tensor maps in it by generic address."""
    buffer, tensor_maps = bytearray(manifest.parameter_bytes), {}
    for argument in manifest.arguments:
        value, size = argument.value, _size(argument)
        if isinstance(value, TensorMap):
            tensor_maps[WINDOWS["param"] + argument.offset] = EncodedMap(
                value.element_bytes,
                value_of(value.address),
                tuple(map(value_of, value.extents)),
                tuple(map(value_of, value.strides)),
                value.box,
                value.swizzle_bytes,
                value.float_type,
            )
            continue
        buffer[argument.offset : argument.offset + size] = encode(argument.type, value_of(value))
    return bytes(buffer), tensor_maps


def _fault(manifest, record):
    if record == 0:
        return None
    index = record - (_FAULT_TAG << 32) - 1
    require(0 <= index < len(manifest.faults), "illegal", f"the fault record holds {record:#x}")
    return index
