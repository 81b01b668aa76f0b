"""What Tilery asks of PyTorch and CuPy. It imports neither, and looks only at those loaded."""

import sys
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

from tilery.runtime.arguments import CPU, Bounds
from tilery.runtime.devices import Device, get_device
from tilery.runtime.streams import HOST_STREAM, Stream

TORCH, CUPY = "torch", "cupy"
_ARRAY_TYPES = {TORCH: "Tensor", CUPY: "ndarray"}
"""The libraries that have a current stream. Where a call mixes them, the first one's is used."""


def is_instance(obj: Any, library: str, kind: str) -> bool:
    """`isinstance`, without importing a library that the caller has not."""
    return isinstance(obj, getattr(sys.modules.get(library), kind, ()))


def libraries_of(arrays: list[Any]) -> tuple[str, ...]:
    """Those with a current stream that own some of the arrays."""
    return tuple(
        library
        for library, kind in _ARRAY_TYPES.items()
        if any(is_instance(array, library, kind) for array in arrays)
    )


def current_stream(library: str, ordinal: int) -> Stream:
    """The stream that the library's own ops would use in this thread."""
    if ordinal == CPU:
        return HOST_STREAM
    if library == TORCH:
        handle = sys.modules[TORCH]._C._cuda_getCurrentRawStream(ordinal)
        return Stream.borrow(get_device(ordinal), handle)
    stream = sys.modules[CUPY].cuda.get_current_stream(ordinal)
    return Stream.borrow(get_device(ordinal), stream.ptr, stream)


def _handle_readers(ordinal: int) -> dict[str, Callable[[], int]]:
    """For each library that is using CUDA, a function that gives its current stream's handle."""
    readers: dict[str, Callable[[], int]] = {}
    if _has_started_cuda(torch := sys.modules.get(TORCH)):
        assert torch
        readers[TORCH] = partial(torch._C._cuda_getCurrentRawStream, ordinal)
    cupy_cuda = getattr(sys.modules.get(CUPY), "cuda", None)
    if current := getattr(cupy_cuda, "get_current_stream", None):
        readers[CUPY] = lambda: current(ordinal).ptr
    return readers


def side_streams(ordinal: int) -> list[tuple[str, int]]:
    """Each library whose current stream is not the default one, and that stream's handle."""
    handles = ((library, read()) for library, read in _handle_readers(ordinal).items())
    return [(library, handle) for library, handle in handles if handle]


def capturing_stream(ordinal: int) -> Stream | None:
    """The stream into which a library is recording this thread's work, as in `torch.cuda.graph`."""
    if ordinal == CPU:
        return None
    streams = (current_stream(library, ordinal) for library, _ in side_streams(ordinal))
    return next((stream for stream in streams if stream.is_capturing), None)


def capture_test(gpu: Device) -> Callable[[Any], bool]:
    """A function that is true at least where there is a `capturing_stream`. It ignores its
    argument. Launches call it, so it keeps what it has looked up."""
    modules, may_be_capturing = sys.modules, gpu.entry_points.may_be_capturing
    read_torch: Callable[[], int] | None = None
    read_cupy: Callable[[], int] | None = None

    def test(_: Any) -> bool:
        nonlocal read_torch, read_cupy
        if read_torch is None and TORCH in modules and _has_started_cuda(modules[TORCH]):
            read_torch = _handle_readers(gpu.ordinal).get(TORCH)
        if read_cupy is None and CUPY in modules:
            read_cupy = _handle_readers(gpu.ordinal).get(CUPY)
        if read_torch and (handle := read_torch()) and may_be_capturing(handle):
            return True
        return bool(read_cupy and (handle := read_cupy()) and may_be_capturing(handle))

    return test


def _has_started_cuda(torch: Any) -> bool:
    try:
        return bool(torch.cuda.is_initialized())
    except AttributeError:  # it is not there, or is still being imported
        return False


def torch_allocation(tensor: Any) -> Bounds:
    """Of the tensor's whole storage."""
    storage = tensor.untyped_storage()
    start = storage.data_ptr()
    return start, start + storage.nbytes()


def version_raiser() -> Callable[[Iterable[Any]], None]:
    """Gives the function that tells autograd that these tensors were written in place."""
    return _version_raiser(sys.modules[TORCH])


@cache
def _version_raiser(torch: Any) -> Callable[[Iterable[Any]], None]:
    raise_versions: Callable[[Any], None] = torch._C._increment_version

    def one_by_one(tensors: Iterable[Any]) -> None:
        for tensor in tensors:
            if not tensor.is_inference():
                raise_versions(tensor)

    try:
        raise_versions(())
    except (TypeError, RuntimeError):  # older releases take one tensor
        return one_by_one
    return raise_versions
