"""Functions that make a `Tensor`. The default device is the GPU if there is one."""

from typing import Any

from tilery.dialect.contract.errors import DeviceError
from tilery.runtime.arguments import CPU, Shape, argument_errors, as_extents, as_integer
from tilery.runtime.captures import active_capture, choose_stream
from tilery.runtime.devices import ordinal_of
from tilery.runtime.dtypes import (
    element_of,
    encode,
    fit_number,
    natural_element,
    numpy_dtype,
    plain_number,
)
from tilery.runtime.interop import as_tensor, is_array
from tilery.runtime.storage import using
from tilery.runtime.streams import Stream
from tilery.runtime.tensor import Tensor


def empty(shape: Shape, dtype: Any = "f32", device: Any = None, stream: Any = None) -> Tensor:
    """A row-major tensor whose elements are not initialised."""
    element = element_of(dtype or "f32")
    return Tensor.allocate(as_extents(shape), element, _stream_for(device, stream))


def full(
    shape: Shape, value: float, dtype: Any = None, device: Any = None, stream: Any = None
) -> Tensor:
    """A tensor of `value`. The default type is `bool`, `i32` or `f32`, as the value suggests."""
    number, own_element = plain_number(value)
    element = element_of(dtype or own_element or natural_element(number))
    if not element.is_float and isinstance(number, float) and number.is_integer():
        number = int(number)
    pattern = encode(element.name, fit_number(number, element))
    target = _stream_for(device, stream)
    tensor = Tensor.allocate(as_extents(shape), element, target)
    capture = active_capture()
    if capture and not target.gpu:
        capture.host_steps.append(lambda: _fill(tensor, pattern, target))
    elif tensor.size:
        with using(target, [tensor.storage]):
            _fill(tensor, pattern, target)
    return tensor


def zeros(shape: Shape, dtype: Any = "f32", device: Any = None, stream: Any = None) -> Tensor:
    """A row-major tensor of zeros."""
    return full(shape, 0.0, dtype, device, stream)


def ones(shape: Shape, dtype: Any = "f32", device: Any = None, stream: Any = None) -> Tensor:
    """A row-major tensor of ones."""
    return full(shape, 1.0, dtype, device, stream)


def arange(n: int, dtype: Any = "i32", device: Any = None, stream: Any = None) -> Tensor:
    """0, 1, and so on up to `n - 1`. Integers wrap."""
    import numpy as np

    element = element_of(dtype or "i32")
    try:
        values = np.arange(*as_extents(as_integer(n))).astype(numpy_dtype(element))
    except MemoryError:
        raise DeviceError(f"the host is out of memory: {n:,} elements were asked for") from None
    return Tensor.copy_of(values, element, _stream_for(device, stream))


def asarray(a: Any, device: Any = None, dtype: Any = None, stream: Any = None) -> Tensor:
    """A copy of an array or of nested lists. By default, a GPU array's is on the same GPU."""
    import numpy as np

    if is_array(a) and not isinstance(a, np.ndarray):
        source = as_tensor(a)
        if device is None and source.ordinal != CPU:
            device = source.device
        element = element_of(dtype or source.element)
        if stream is None and (element, ordinal_of(device)) == (source.element, source.ordinal):
            return source.copy()
        a, dtype = source.numpy(), element
    with argument_errors():
        values = np.asarray(a, None if dtype is None else numpy_dtype(element_of(dtype)))
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    return Tensor.copy_of(values, element_of(dtype or values.dtype), _stream_for(device, stream))


def _stream_for(device: Any, stream: Any) -> Stream:
    on_its_device = device is None and isinstance(stream, Stream)
    return choose_stream(stream, stream.ordinal if on_its_device else ordinal_of(device))


def _fill(tensor: Tensor, pattern: bytes, stream: Stream) -> None:
    bits = int.from_bytes(pattern, "little")
    if not stream.gpu:
        tensor.host_view().view(f"u{len(pattern)}")[...] = bits
        return
    address, count = tensor.address, tensor.size
    with stream.gpu.active() as cuda:
        if len(set(pattern)) == 1:
            cuda.cuMemsetD8Async(address, pattern[0], count * len(pattern), stream.handle)
        elif len(pattern) == 2:
            cuda.cuMemsetD16Async(address, bits, count, stream.handle)
        elif len(pattern) == 4:
            cuda.cuMemsetD32Async(address, bits, count, stream.handle)
        else:  # as two columns of words
            cuda.cuMemsetD2D32Async(address, 8, bits & 0xFFFFFFFF, 1, count, stream.handle)
            cuda.cuMemsetD2D32Async(address + 4, 8, bits >> 32, 1, count, stream.handle)
