"""As much of PyTorch as a launch touches, over Tilery's own GPU memory."""

import ctypes
from contextlib import contextmanager
from types import SimpleNamespace

from tilery.runtime import dlpack

_current = SimpleNamespace(handle=0)


@contextmanager
def stream(chosen):
    _current.handle = chosen.handle
    try:
        yield
    finally:
        _current.handle = 0


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(dlpack.DLTensor))
def _describe(tensor, out):
    out[0] = dlpack.contents(tensor.capsule).tensor
    return 0


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_uint64))
def _current_stream(device_type, device, out):
    out[0] = _current.handle
    return 0


_TABLE = dlpack.ExchangeApi(
    major=1,
    describe=ctypes.cast(_describe, ctypes.c_void_p),
    current_stream=ctypes.cast(_current_stream, ctypes.c_void_p),
)
_TABLE_NAME = b"dlpack_exchange_api"
_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))


class Tensor:
    __dlpack_c_exchange_api__ = _new_capsule(ctypes.addressof(_TABLE), _TABLE_NAME, None)
    is_cuda = True
    is_negated = False
    _version = 0

    def __init__(self, ours):
        ours.storage.stream.synchronize()
        self.capsule = ours.__dlpack__(stream=-1)
        self.ours, self.shape, self.dtype = ours, ours.shape, f"torch.{ours.element.numpy}"

    def data_ptr(self):
        return self.ours.address

    def stride(self):
        return self.ours.strides

    def get_device(self):
        return self.ours.ordinal

    def is_neg(self):
        return self.is_negated

    def untyped_storage(self):
        start, end = self.ours.allocation
        return SimpleNamespace(data_ptr=lambda: start, nbytes=lambda: end - start)

    def detach(self):
        return self


def _increment_version(tensors):
    for tensor in tensors:
        tensor._version += 1


cuda = SimpleNamespace(is_initialized=lambda: True)
nn = SimpleNamespace(Parameter=type("Parameter", (Tensor,), {}))
_C = SimpleNamespace(
    _cuda_getCurrentRawStream=lambda device: _current.handle, _increment_version=_increment_version
)
