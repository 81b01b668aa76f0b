"""Compiled code loaded on a GPU, and the one place that describes a launch to the driver."""

import ctypes
import struct
from collections.abc import Callable

from tilery.dialect.contract.errors import DeviceError
from tilery.dialect.contract.manifest import TENSOR_MAP_ALIGNMENT, Manifest
from tilery.runtime.devices import Device
from tilery.runtime.modules import Statics, load_module
from tilery.runtime.parameters import Binding

LAUNCH_CONFIG = struct.Struct("<3I3II4xQQI4x")
"""`CUlaunchConfig`: grid, block, shared bytes, stream, attributes and their count."""
CONFIG_STREAM_OFFSET = 32
PARAMETERS_OFFSET = TENSOR_MAP_ALIGNMENT
"""A packet is a `CUlaunchConfig`, and at this offset the kernel's parameters."""

_DEPENDENT_LAUNCH = (ctypes.c_uint64 * 9)(6, 1)
"""A `CUlaunchAttribute` that sets `PROGRAMMATIC_STREAM_SERIALIZATION`."""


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
        self.handle = int(function)
        self.fault_tag = module.fault_tag(manifest)
        gpu.prints |= "vprintf" in ptx

    def packet_bytes(self, binding: Binding) -> bytes:
        """All that `cuLaunchKernelEx` reads, but for the stream."""
        sizes = (*binding.grid, binding.threads, 1, 1, binding.shared_bytes)
        attributes = (ctypes.addressof(_DEPENDENT_LAUNCH), self.manifest.dependent_launch)
        config = LAUNCH_CONFIG.pack(*sizes, 0, *attributes)
        return config.ljust(PARAMETERS_OFFSET, b"\0") + binding.parameters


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
