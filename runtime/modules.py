"""Code on a GPU, which stays loaded for as long as a kernel or a graph holds it."""

import re
import sys
from collections.abc import Callable
from typing import Any

from tilery.dialect.contract.manifest import STATIC_OFFSET_SUFFIX, Fault, Manifest
from tilery.runtime import faults
from tilery.runtime.captures import open_captures
from tilery.runtime.devices import Device
from tilery.runtime.driver import Driver, DriverError
from tilery.runtime.libraries import capturing_stream
from tilery.runtime.streams import private_stream

_VARIABLE = re.compile(r"^(\.\w+ )?\.global ", re.MULTILINE)


class Statics:
    """The `static`s of one loaded source: a copy on each device, shared by all its code."""

    def __init__(self) -> None:
        self.on_cpu: dict[str, Any] = {}
        self.on_gpus: dict[tuple[Device, str], tuple[Module, int]] = {}
        """Each lives in the first module that has it, at this address."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Statics, ()


class Module:
    """One loaded image."""

    def __init__(self, gpu: Device, handle: Any) -> None:
        self.gpu, self.handle = gpu, handle
        self._tags: dict[tuple[str, tuple[Fault, ...]], int] = {}
        self._homes: list[Module] = []

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if not is_finalizing():
            self.gpu.unused_modules.append((self.handle, list(self._tags.values())))

    def fault_tag(self, manifest: Manifest) -> int:
        """The number by which a kernel of this module names itself in a fault record."""
        key = (manifest.signature.name, manifest.faults)
        if manifest.faults and key not in self._tags:
            self._tags.setdefault(key, faults.assign_tag(manifest))
        return self._tags.get(key, 0)

    def share_static(self, name: str, statics: Statics) -> None:
        """Points the code at the source's copy of the variable, or makes this one that copy."""
        with self.gpu.active() as cuda:
            own = int(cuda.cuModuleGetGlobal(self.handle, name.encode()))
            home, address = statics.on_gpus.setdefault((self.gpu, name), (self, own))
            if home is self:
                return
            self._homes.append(home)
            place = int(
                cuda.cuModuleGetGlobal(self.handle, f"{name}{STATIC_OFFSET_SUFFIX}".encode())
            )
            stream = private_stream(self.gpu)
            high, low = divmod((address - own) % (1 << 64), 1 << 32)
            cuda.cuMemsetD32Async(place, low, 1, stream.handle)
            cuda.cuMemsetD32Async(place + 4, high, 1, stream.handle)
            stream.block()


def load_module(gpu: Device, ptx: str, cubin: Callable[[], bytes]) -> Module:
    """Code without variables is loaded only once."""
    module: Module | None = gpu.modules.get(ptx)
    if module is None:
        image = cubin()
        # Loading may wait for the GPU anyway. A wait would break a capture.
        if gpu.unused_modules and not (open_captures.value or capturing_stream(gpu.ordinal)):
            gpu.unload_unused_modules()
        with gpu.active() as cuda:
            module = Module(gpu, _load_image(cuda, ptx, image))
        if not _VARIABLE.search(ptx):
            gpu.modules[ptx] = module
    return module


def _load_image(cuda: Driver, ptx: str, cubin: bytes) -> Any:
    try:
        return cuda.cuModuleLoadData(cubin)
    except DriverError:
        # The cubin is for an older GPU, or from an assembler newer than the driver.
        return cuda.cuModuleLoadData(ptx.encode() + b"\0")
