"""DLPack capsules, versioned and legacy, read and made through ctypes."""

import ctypes
import sys
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any

from tilery.dialect.contract.errors import ArgumentError, SharingError
from tilery.dialect.elements import ELEMENTS, I64, Element
from tilery.runtime.arguments import CPU, Strided, row_major_strides

VERSION = (1, 1)
HOST, CUDA, PINNED, MANAGED = 1, 2, 3, 13
READ_ONLY, IS_COPIED = 1, 2

_KIND_CODES = {"signed": 0, "unsigned": 1, "float": 2, "bool": 6}
_SPECIAL_TYPES = {
    "bf16": (4, 16, 1),
    "f8e4m3fn": (10, 8, 1),
    "f8e5m2": (12, 8, 1),
    "f8e8m0fnu": (14, 8, 1),
    "f4e2m1fnx2": (17, 4, 2),
}
DATA_TYPES: dict[Element, tuple[int, int, int]] = {
    element: _SPECIAL_TYPES.get(name, (_KIND_CODES[element.kind], 8 * element.bytes, 1))
    for name, element in ELEMENTS.items()
    # DLPack packs the 4-bit types, where an array of ours gives each a byte, and lacks `f8e5m3fnu`.
    if element.bits != 4 and name != "f8e5m3fnu"
}
"""Each element's code, bits and lanes."""
_BY_DATA_TYPE = {data_type: element for element, data_type in reversed(DATA_TYPES.items())}


class DLTensor(ctypes.Structure):
    """As in `dlpack.h`, with the device and the type flattened."""

    _fields_ = (
        ("data", c_uint64),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


Deleter = ctypes.PYFUNCTYPE(None, c_void_p)


class Managed(ctypes.Structure):
    """`DLManagedTensor`."""

    _fields_ = (("tensor", DLTensor), ("context", c_void_p), ("deleter", Deleter))


class ManagedVersioned(ctypes.Structure):
    """`DLManagedTensorVersioned`."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", c_void_p),
        ("deleter", Deleter),
        ("flags", c_uint64),
        ("tensor", DLTensor),
    )


class ExchangeApi(ctypes.Structure):
    """The table in a tensor class's `__dlpack_c_exchange_api__`."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("unused", c_void_p * 4),
        ("describe", c_void_p),
        ("current_stream", c_void_p),
    )


def _python_function(name: str, result: Any, *parameters: Any) -> Any:
    # Not `ctypes.pythonapi.name`, whose argument types every library in the process shares.
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, *parameters)((name, ctypes.pythonapi))


capsule_name = _python_function("PyCapsule_GetName", c_char_p)
capsule_pointer = _python_function("PyCapsule_GetPointer", c_void_p, c_char_p)
keep_forever = _python_function("Py_IncRef", None)
_rename_capsule = _python_function("PyCapsule_SetName", ctypes.c_int, c_char_p)

_FORMS: dict[bytes, tuple[Any, bytes]] = {
    b"dltensor": (Managed, b"used_dltensor"),
    b"dltensor_versioned": (ManagedVersioned, b"used_dltensor_versioned"),
}
# A capsule borrows its name, and may outlive this module.
keep_forever(tuple(_FORMS.values()))


def contents(capsule: Any) -> Any:
    """The `Managed` or `ManagedVersioned` in a capsule that has not been consumed."""
    name = capsule_name(capsule)
    if name not in _FORMS:
        raise SharingError("the capsule is not DLPack's, or has been consumed already")
    return _FORMS[name][0].from_address(capsule_pointer(capsule, name))


class Loan:
    """A producer's memory. Dropping this runs the deleter."""

    def __init__(self, managed: Any) -> None:
        self._deleter, self._address = managed.deleter, ctypes.addressof(managed)

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if self._deleter and not is_finalizing():
            self._deleter(self._address)


def ordinal_of_device(device_type: int, device_id: int) -> int:
    """Raises `SharingError` for a device that Tilery cannot use."""
    if device_type not in (HOST, CUDA, PINNED, MANAGED):
        raise SharingError(f"DLPack device type {int(device_type)} is neither the CPU nor CUDA")
    return CPU if device_type in (HOST, PINNED) else int(device_id)


def is_copied(capsule: Any) -> bool:
    """Whether its producer says that it holds a copy of the array, and not the array itself."""
    return bool(getattr(contents(capsule), "flags", 0) & IS_COPIED)


def consume(capsule: Any) -> tuple[Strided, int, Loan]:
    """The array in a capsule, its device, and its owner. A refused capsule stays unconsumed."""
    managed = contents(capsule)
    if getattr(managed, "major", VERSION[0]) != VERSION[0]:
        raise SharingError(f"DLPack version {managed.major} is not supported")
    tensor = managed.tensor
    data_type = (tensor.code, tensor.bits, tensor.lanes)
    if data_type not in _BY_DATA_TYPE:
        raise ArgumentError(f"DLPack type (code, bits, lanes) = {data_type} is not an element type")
    ordinal = ordinal_of_device(tensor.device_type, tensor.device_id)
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else row_major_strides(shape)
    element = _BY_DATA_TYPE[data_type]
    # CuPy divides a negative stride in bytes as if unsigned. Addresses wrap, so undo it likewise.
    strides = tuple(I64.wrap(stride * element.bytes) // element.bytes for stride in strides)
    readonly = bool(getattr(managed, "flags", 0) & READ_ONLY)
    array = Strided(tensor.data + tensor.byte_offset, element, shape, strides, readonly)
    _rename_capsule(capsule, _FORMS[capsule_name(capsule)][1])
    return array, ordinal, Loan(managed)


def export(bits: Any, element: Element, ordinal: int, max_version: Any, is_copy: bool) -> Any:
    """A capsule for `bits`, a NumPy view of unsigned integers that need not be on the host.

    NumPy makes the capsule, so its deleter is native code, which any thread may call at any
    time. Only the type and the device need correcting.
    """
    if element not in DATA_TYPES:
        raise SharingError(f"DLPack cannot describe {element.name} held one to a byte")
    capsule = bits.__dlpack__(max_version=max_version)
    managed = contents(capsule)
    if is_copy and isinstance(managed, ManagedVersioned):
        managed.flags |= IS_COPIED
    tensor = managed.tensor
    tensor.code, tensor.bits, tensor.lanes = DATA_TYPES[element]
    tensor.device_type, tensor.device_id = device_of(ordinal)
    return capsule


def device_of(ordinal: int) -> tuple[int, int]:
    """DLPack's device type and id."""
    return (HOST, 0) if ordinal == CPU else (CUDA, ordinal)
