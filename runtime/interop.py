"""Other libraries' arrays as `Tensor`s over the same memory."""

from collections.abc import Callable
from typing import Any

from tilery.dialect.contract.errors import ArgumentError, SharingError
from tilery.runtime import dlpack
from tilery.runtime.arguments import ALL_MEMORY, Bounds, Pointer, Strided, row_major_strides
from tilery.runtime.captures import active_capture
from tilery.runtime.devices import load_driver, ordinal_of
from tilery.runtime.dtypes import element_of
from tilery.runtime.libraries import CUPY, TORCH, current_stream, is_instance, torch_allocation
from tilery.runtime.storage import Storage, hand_over
from tilery.runtime.streams import HOST_STREAM, LEGACY_HANDLE, Stream, as_stream, default_stream
from tilery.runtime.tensor import Tensor


def pointer(obj: Any) -> Pointer:
    """A typed pointer to any array's first element. It keeps the array alive."""
    return Pointer(obj, as_tensor)


def from_dlpack(obj: Any) -> Tensor:
    """A `Tensor` that shares the memory of any array, or of a DLPack capsule."""
    # A copy in a capsule is the caller's to write, since the result is the only way to it.
    tensor = _from_capsule(obj) if _is_capsule(obj) else as_tensor(obj)
    # PyTorch's allocator knows only the stream that was current for this call.
    tensor.storage.home = None
    return tensor


def is_array(obj: Any) -> bool:
    """Whether it offers one of the protocols for sharing memory."""
    return (
        _is_capsule(obj) or hasattr(obj, "__dlpack__") or hasattr(obj, "__cuda_array_interface__")
    )


def _is_capsule(obj: Any) -> bool:
    return type(obj).__name__ == "PyCapsule"


def as_tensor(obj: Any, stream_on: Callable[[int], Stream] = default_stream) -> Tensor:
    """Raises `ArgumentError` for what cannot be shared."""
    if isinstance(obj, Tensor):
        return obj
    if is_instance(obj, "numpy", "ndarray"):
        return _from_numpy(obj)
    if is_instance(obj, TORCH, "Tensor"):
        return _from_torch(obj)
    if not is_array(obj):
        raise ArgumentError(f"expected an array, found {type(obj).__name__}")
    if hasattr(obj, "__dlpack__"):
        return _from_producer(obj, stream_on)
    if hasattr(obj, "__cuda_array_interface__"):
        return _from_cuda_array(obj, stream_on)
    return _from_capsule(obj, readonly=dlpack.is_copied(obj))


def _from_capsule(capsule: Any, readonly: bool = False) -> Tensor:
    array, ordinal, loan = dlpack.consume(capsule)
    array.readonly |= readonly
    return Tensor(array, Storage(default_stream(ordinal), loan))


def _in_elements(shape: tuple[int, ...], byte_strides: Any, size: int) -> tuple[int, ...]:
    if any(stride % size for extent, stride in zip(shape, byte_strides) if extent > 1):
        raise SharingError(f"strides of {tuple(byte_strides)} bytes are not whole elements")
    return tuple(stride // size for stride in byte_strides)


def _from_numpy(obj: Any) -> Tensor:
    if is_instance(obj, "numpy.ma", "MaskedArray"):
        raise SharingError("a kernel would ignore the array's mask; pass `.filled(value)`")
    element = element_of(obj.dtype)
    strides = _in_elements(obj.shape, obj.strides, element.bytes)
    array = Strided(obj.ctypes.data, element, obj.shape, strides, not obj.flags.writeable)
    return Tensor(array, Storage(HOST_STREAM, obj, _numpy_allocation(obj)))


def _numpy_allocation(array: Any) -> Bounds:
    while (base := getattr(array, "base", None)) is not None:
        array = base
    if not is_instance(array, "numpy", "ndarray"):
        return ALL_MEMORY
    return array.ctypes.data, array.ctypes.data + array.nbytes


def _from_torch(obj: Any) -> Tensor:
    if not (obj.is_cuda or obj.is_cpu):
        raise SharingError(f"a tensor on `{obj.device}` is on neither the CPU nor CUDA")
    if obj.is_neg():
        raise SharingError("the tensor is lazily negated; call `.resolve_neg()` first")
    try:
        array = Strided(obj.data_ptr(), element_of(obj.dtype), tuple(obj.shape), obj.stride())
    except RuntimeError as error:
        raise SharingError(f"the tensor is not plain strided memory: {error}") from None
    if array.size and not array.address:
        raise SharingError("the tensor has no memory")
    # A view of its own, since assigning to `obj.data` would free the memory under us.
    owner, stream = obj.detach(), current_stream(TORCH, obj.get_device())
    return Tensor(array, Storage(stream, owner, torch_allocation(obj), is_torch=True))


def _ready_stream(ordinal: int, stream_on: Callable[[int], Stream]) -> Stream:
    """The stream for which a producer is to make its data ready."""
    return default_stream(ordinal) if active_capture() else stream_on(ordinal)


def _from_producer(obj: Any, stream_on: Callable[[int], Stream]) -> Tensor:
    stream = _ready_stream(dlpack.ordinal_of_device(*obj.__dlpack_device__()), stream_on)
    options = {"stream": stream.handle or LEGACY_HANDLE} if stream.gpu else {}
    capsule, is_copy = _export(obj, options)
    array, ordinal, loan = dlpack.consume(capsule)
    if ordinal != stream.ordinal:
        raise SharingError("`__dlpack__` and `__dlpack_device__` name different devices")
    # JAX arrays are immutable, but their capsules do not say so. Writes to a copy would be lost.
    array.readonly |= is_copy or is_instance(obj, "jax", "Array")
    allocation = ALL_MEMORY
    if is_instance(obj, CUPY, "ndarray") and obj.data.mem.size:
        allocation = obj.data.mem.ptr, obj.data.mem.ptr + obj.data.mem.size
    return Tensor(array, Storage(stream, loan, allocation))


def _export(producer: Any, options: dict[str, int]) -> tuple[Any, bool]:
    """A capsule, and whether it holds a copy."""
    try:
        capsule = producer.__dlpack__(max_version=dlpack.VERSION, copy=False, **options)
    except BufferError:  # it cannot share its memory
        return producer.__dlpack__(max_version=dlpack.VERSION, **options), True
    except TypeError:
        try:
            capsule = producer.__dlpack__(max_version=dlpack.VERSION, **options)
        except TypeError:  # a producer from before DLPack 1.0
            capsule = producer.__dlpack__(**options)
    return capsule, dlpack.is_copied(capsule)


def _from_cuda_array(obj: Any, stream_on: Callable[[int], Stream]) -> Tensor:
    import numpy as np

    interface = obj.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise SharingError("masked arrays are not supported")
    element, shape = element_of(np.dtype(interface["typestr"])), tuple(interface["shape"])
    strides = row_major_strides(shape)
    if interface.get("strides") is not None:
        strides = _in_elements(shape, interface["strides"], element.bytes)
    address, readonly = interface["data"]
    cuda = load_driver()
    which = cuda.api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    ordinal = int(cuda.cuPointerGetAttribute(which, address)) if address else ordinal_of("cuda")
    producer = interface.get("stream")
    stream = _ready_stream(ordinal, stream_on) if producer is None else as_stream(producer, ordinal)
    storage = Storage(stream, obj)
    # The producer's stream may not outlive this call.
    hand_over(_ready_stream(ordinal, stream_on), [storage])
    return Tensor(Strided(address, element, shape, strides, bool(readonly)), storage)
