"""Tilery: a tile compiler for NVIDIA GPUs.

    kernels = tilery.load("kernels.rs")
    kernels.add(z, x, y, B=128).sync()

Everything is exported lazily, so importing this loads neither MLIR nor the driver.
"""

from importlib import import_module

from tilery.forks import make_forks_safe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tilery.compiled import CompiledKernel as CompiledKernel
    from tilery.compiled import compile_ir as compile_ir
    from tilery.compiled import load_compiled as load_compiled
    from tilery.cutile import from_cutile as from_cutile
    from tilery.dialect.contract.errors import CompileError as CompileError
    from tilery.dialect.contract.errors import DeviceError as DeviceError
    from tilery.dialect.contract.errors import KernelError as KernelError
    from tilery.dialect.contract.errors import LaunchError as LaunchError
    from tilery.dialect.contract.errors import TileryError as TileryError
    from tilery.kernels import Kernel as Kernel
    from tilery.kernels import Kernels as Kernels
    from tilery.kernels import load as load
    from tilery.kernels import loads as loads
    from tilery.runtime.arguments import partition as partition
    from tilery.runtime.arguments import spec as spec
    from tilery.runtime.creation import arange as arange
    from tilery.runtime.creation import asarray as asarray
    from tilery.runtime.creation import empty as empty
    from tilery.runtime.creation import full as full
    from tilery.runtime.creation import ones as ones
    from tilery.runtime.creation import zeros as zeros
    from tilery.runtime.devices import has_gpu as has_gpu
    from tilery.runtime.devices import synchronize as synchronize
    from tilery.runtime.graphs import Graph as Graph
    from tilery.runtime.graphs import capture as capture
    from tilery.runtime.interop import from_dlpack as from_dlpack
    from tilery.runtime.interop import pointer as pointer
    from tilery.runtime.streams import Event as Event
    from tilery.runtime.streams import Launch as Launch
    from tilery.runtime.streams import Stream as Stream
    from tilery.runtime.tensor import Tensor as Tensor
    from tilery.tuning import autotune as autotune
    from tilery.user_ops import define_op as define_op

__version__ = "0.1.0"

_EXPORTS = {
    "compiled": "CompiledKernel compile_ir load_compiled",
    "cutile": "from_cutile",
    "dialect.contract.errors": "CompileError DeviceError KernelError LaunchError TileryError",
    "kernels": "Kernel Kernels load loads",
    "runtime.arguments": "partition spec",
    "runtime.creation": "arange asarray empty full ones zeros",
    "runtime.devices": "has_gpu synchronize",
    "runtime.graphs": "Graph capture",
    "runtime.interop": "from_dlpack pointer",
    "runtime.streams": "Event Launch Stream",
    "runtime.tensor": "Tensor",
    "tuning": "autotune",
    "user_ops": "define_op",
}
_HOMES = {name: home for home, names in _EXPORTS.items() for name in names.split()}

__all__ = sorted(_HOMES)

make_forks_safe()


def __getattr__(name: str) -> object:
    if name in ("compiler", "cutile", "dialect", "frontend"):
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
