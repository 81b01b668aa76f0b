"""Compiled code loaded on a GPU, and the one place that describes a launch to the driver."""

import ctypes
import struct
from collections.abc import Callable
from functools import cache

from tilery.dialect.contract.errors import DeviceError
from tilery.dialect.contract.manifest import TENSOR_MAP_ALIGNMENT, Manifest
from tilery.runtime.binding import Reader
from tilery.runtime.devices import Device
from tilery.runtime.modules import Statics, load_module
from tilery.runtime.parameters import count_clustered_ctas

LAUNCH_CONFIG = struct.Struct("<3I3II4xQQI4x")
"""`CUlaunchConfig`: grid, block, shared bytes, stream, attributes and their count."""
CONFIG_STREAM_OFFSET = 32
PARAMETERS_OFFSET = TENSOR_MAP_ALIGNMENT
"""A packet is a `CUlaunchConfig`, and at this offset the kernel's parameters."""

_ATTRIBUTE = struct.Struct("<I4x3I52x")
"""`CUlaunchAttribute`: its id, and up to three numbers."""
_CLUSTER_DIMENSION, _PROGRAMMATIC_STREAM_SERIALIZATION = 4, 6


@cache
def _attributes(is_dependent: bool, cluster_size: int) -> ctypes.Array[ctypes.c_char]:
    """Never freed, so a packet may point at them."""
    dependent = _ATTRIBUTE.pack(_PROGRAMMATIC_STREAM_SERIALIZATION, 1, 0, 0)
    clustered = _ATTRIBUTE.pack(_CLUSTER_DIMENSION, cluster_size, 1, 1)
    return ctypes.create_string_buffer(dependent * is_dependent + clustered * (cluster_size > 1))


class Function:
    """A kernel on one GPU."""

    def __init__(
        self,
        gpu: Device,
        manifest: Manifest,
        ptx: str,
        cubin: Callable[[], bytes],
        statics: Statics,
    ) -> None:
        self.gpu, self.manifest = gpu, manifest
        _check_target(gpu, manifest)
        self._module = module = load_module(gpu, ptx, cubin)
        for name in manifest.statics:
            module.share_static(name, statics)
        with gpu.active() as cuda:
            function = cuda.cuModuleGetFunction(module.handle, manifest.symbol.encode())
            attributes = cuda.api.CUfunction_attribute
            shared_limit = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            cuda.cuFuncSetAttribute(function, shared_limit, manifest.shared_bytes)
            if manifest.clusters:
                any_size = attributes.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
                cuda.cuFuncSetAttribute(function, any_size, 1)
        self.handle = int(function)
        self.fault_tag = module.fault_tag(manifest)
        gpu.prints |= "vprintf" in ptx

    def config(self, read: Reader) -> bytes:
        """The part of a packet before the parameters, with no stream."""
        manifest = self.manifest
        ctas, cluster_size = count_clustered_ctas(manifest, read)
        sizes = (ctas, 1, 1, manifest.threads, 1, 1, manifest.shared_bytes)
        attributes = _attributes(manifest.dependent_launch, cluster_size)
        count = len(attributes) // _ATTRIBUTE.size
        config = LAUNCH_CONFIG.pack(*sizes, 0, ctypes.addressof(attributes), count)
        return config.ljust(PARAMETERS_OFFSET, b"\0")


def _check_target(gpu: Device, manifest: Manifest) -> None:
    digits = manifest.arch.removeprefix("sm_")
    needed = int(digits.rstrip("af"))
    if gpu.capability < needed or (digits.endswith("a") and gpu.capability != needed):
        raise DeviceError(
            f"`{manifest.signature.name}` was compiled for {manifest.arch}, which"
            f' cuda:{gpu.ordinal} cannot run; compile it with `arch="{gpu.arch}"`'
        )
    available = gpu.shared_bytes
    if manifest.shared_bytes > available:
        raise DeviceError(
            f"`{manifest.signature.name}` needs {manifest.shared_bytes} bytes of shared memory,"
            f' but cuda:{gpu.ordinal} has {available}; compile it with `arch="{gpu.arch}"`'
        )


class Packet:
    """A launch's configuration and parameters in memory, ready to be patched and sent."""

    __slots__ = ("address", "bytes", "context", "context_address", "pointers")

    def __init__(self, function: Function, contents: bytes) -> None:
        block = (ctypes.c_char * (len(contents) + TENSOR_MAP_ALIGNMENT))()
        padding = -ctypes.addressof(block) % TENSOR_MAP_ALIGNMENT
        self.address = ctypes.addressof(block) + padding
        self.bytes = memoryview(block).cast("B")[padding : padding + len(contents)]
        self.bytes[:] = contents
        # One pointer for each parameter, since the driver's own layout of them varies by GPU.
        places = [self.address + PARAMETERS_OFFSET + a.offset for a in function.manifest.arguments]
        self.pointers = (ctypes.c_void_p * len(places))(*places)
        self.context = ctypes.c_uint64()
        self.context_address = ctypes.addressof(self.context)
