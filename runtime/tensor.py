"""`Tensor`: a strided view of memory on the CPU or a GPU."""

from collections.abc import Iterable
from types import EllipsisType, NoneType, SimpleNamespace
from typing import TYPE_CHECKING, Any

from tilery.dialect.contract.errors import ArgumentError, SharingError
from tilery.dialect.elements import Element
from tilery.runtime import dlpack
from tilery.runtime.arguments import (
    CPU,
    Bounds,
    Shape,
    Strided,
    argument_errors,
    as_integers,
    device_name,
    row_major_strides,
)
from tilery.runtime.captures import refuse_in_capture
from tilery.runtime.copies import as_rows, gather_rows
from tilery.runtime.devices import ordinal_of
from tilery.runtime.dtypes import element_of, numpy_dtype
from tilery.runtime.keys import address_facts
from tilery.runtime.libraries import current_stream, side_streams
from tilery.runtime.storage import Storage, allocate, hand_over, using
from tilery.runtime.streams import LEGACY_HANDLE, Stream, as_stream, default_stream

if TYPE_CHECKING:
    from numpy.typing import NDArray

_NOT_NULL = 256
"""An address for empty arrays, which other libraries give none, and NumPy would allocate."""


class Tensor(Strided):
    """Made by `zeros`, `asarray`, `from_dlpack` and the like. `strides` count elements."""

    __slots__ = ("__weakref__", "key", "ordinal", "storage")

    targets: tuple["Tensor", ...] = ()
    """Those whose addresses it holds, if it is an `AddressTable`."""

    def __init__(self, array: Strided, storage: Storage) -> None:
        super().__init__(array.address, array.element, array.shape, array.strides, array.readonly)
        self.storage = storage
        self.ordinal = storage.stream.ordinal
        layout = (self.element, self.shape, self.strides, address_facts(self.address))
        self.key = f"{self.ordinal}{layout}{self.readonly}{storage.is_torch}"
        """All that a launch plan depends on. A string keeps its hash."""

    @classmethod
    def allocate(cls, shape: tuple[int, ...], element: Element, stream: Stream) -> "Tensor":
        """A row-major tensor whose elements are not initialised."""
        array = Strided(0, element, shape, row_major_strides(shape))
        storage, array.address = allocate(array.size * element.bytes, stream)
        return cls(array, storage)

    @classmethod
    def copy_of(cls, values: "NDArray[Any]", element: Element, stream: Stream) -> "Tensor":
        """A row-major copy of the host's array, on the stream's device."""
        import numpy as np

        refuse_in_capture("copy data from the host", stream.ordinal)
        tensor = cls.allocate(values.shape, element, stream)
        if not stream.gpu:
            tensor.host_view()[...] = values
        elif values.size:
            values = np.ascontiguousarray(values)
            with using(stream, [tensor.storage]), stream.gpu.active() as cuda:
                source = values.ctypes.data
                cuda.cuMemcpyHtoDAsync(tensor.address, source, values.nbytes, stream.handle)
                # Were the source pinned, the copy would not have read it yet.
                cuda.cuStreamSynchronize(stream.handle)
        return tensor

    @property
    def device(self) -> str:
        """As `cpu` or `cuda:1`."""
        return device_name(self.ordinal)

    @property
    def allocation(self) -> Bounds:
        return self.storage.allocation

    @property
    def host_owner(self) -> Any:
        return self.storage.owner if self.ordinal == CPU else None

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype!r}, device={self.device!r})"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a rank-0 tensor has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.numpy(), self.element, self.device)

    # Views. NumPy does the index arithmetic, on a stand-in whose memory is never touched.

    def __getitem__(self, index: Any) -> "Tensor":
        """A view, by integers, slices, `...` and `None`."""
        parts = [
            part if isinstance(part, slice | EllipsisType | NoneType) else _as_index(part)
            for part in (index if isinstance(index, tuple) else (index,))
        ]
        # With an ellipsis, NumPy gives a view even of a single element, rather than reading it.
        return self._like(self._bits()[(*parts, ...) if ... not in parts else tuple(parts)])

    def reshape(self, *shape: Shape) -> "Tensor":
        """A view of the same elements in row-major order. One extent may be -1."""
        extents = tuple(extent for part in shape for extent in as_integers(part))
        bits = self._bits()
        try:
            return self._like(bits.reshape(extents, copy=False))
        except ValueError as error:
            problem = str(error)
        if "copy" in problem:
            problem = f"strides {self.strides} cannot be viewed as {extents}; call `.copy()` first"
        raise ArgumentError(problem)

    def permute(self, *axes: Shape) -> "Tensor":
        """A view whose axis `i` is this tensor's `axes[i]`."""
        with argument_errors():
            order = [axis for part in axes for axis in as_integers(part)]
            return self._like(self._bits().transpose(order))

    @property
    def T(self) -> "Tensor":
        """A view with the axes reversed."""
        return self._like(self._bits().T)

    def view(self, dtype: Any) -> "Tensor":
        """The same bytes as another element type; the last extent changes with its size."""
        element = element_of(dtype)
        with argument_errors():
            return self._like(self._bits().view(f"u{element.bytes}"), element)

    def _bits(self, address: int | None = None, owner: Any = None) -> "NDArray[Any]":
        """A NumPy view of this layout as unsigned integers, at `address` if not the tensor's."""
        import numpy as np

        start = (self.address if address is None else address) or _NOT_NULL
        interface = self._interface(f"<u{self.element.bytes}", start)
        owner = self if owner is None else owner
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))

    def _interface(self, typestr: str, address: int) -> dict[str, Any]:
        return {
            "version": 3,
            "shape": self.shape,
            "strides": tuple(stride * self.element.bytes for stride in self.strides),
            "typestr": typestr,
            "data": (address, self.readonly),
        }

    def _like(self, bits: "NDArray[Any]", element: Element | None = None) -> "Tensor":
        strides = tuple(stride // bits.itemsize for stride in bits.strides)
        array = Strided(
            bits.ctypes.data, element or self.element, bits.shape, strides, self.readonly
        )
        return Tensor(array, self.storage)

    # Copies

    def host_view(self) -> "NDArray[Any]":
        """A NumPy array over a CPU tensor's own memory."""
        if self.ordinal != CPU:
            raise ArgumentError(f"a tensor on {self.device} has no memory on the host")
        return self._bits().view(numpy_dtype(self.element))

    def numpy(self) -> "NDArray[Any]":
        """A copy on the host, once earlier work is done. Raises any `KernelError`."""
        import numpy as np

        refuse_in_capture("read a tensor", self.ordinal)
        stream = default_stream(self.ordinal)
        if not stream.gpu:
            self._raise_if_failed()
            return self.host_view().copy()
        start, length = self.region
        staging = np.empty(length, np.uint8)
        with using(stream, [self.storage]), stream.gpu.active() as cuda:
            if length:
                cuda.cuMemcpyDtoHAsync(staging.ctypes.data, start, length, stream.handle)
        writers = self.storage.fault_records
        stream.block()
        self._raise_if_failed()
        self.storage.fault_records -= writers
        bits = self._bits(staging.ctypes.data + self.address - start, staging)
        return np.require(bits, requirements=["C", "W"]).view(numpy_dtype(self.element))

    def _raise_if_failed(self) -> None:
        """Raises what has been reported so far by the work that this tensor comes after."""
        stream = self.storage.stream
        stream.raise_if_failed([*self.storage.fault_records, stream.fault_record()])

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ArgumentError(f"a tensor of shape {self.shape} is not one number")
        return self.numpy().item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> "NDArray[Any]":
        if copy is False:
            self._raise_if_failed()
        values = self.host_view() if copy is False else self.numpy()
        return values if dtype is None else values.astype(dtype, copy=False)

    def to(self, device: Any) -> "Tensor":
        """This tensor if it is on the device already, else a row-major copy there."""
        ordinal = ordinal_of(device)
        if ordinal == self.ordinal:
            return self
        return Tensor.copy_of(self.numpy(), self.element, default_stream(ordinal))

    def copy(self) -> "Tensor":
        """A row-major copy on the same device; by way of the host unless it is made of rows."""
        refuse_in_capture("copy a tensor", self.ordinal)
        stream = default_stream(self.ordinal)
        if stream.gpu and self.size and as_rows(self):
            twin = Tensor.allocate(self.shape, self.element, stream)
            with using(stream, [self.storage, twin.storage]):
                if gather_rows(twin.address, self, stream):
                    twin.storage.depend_on(self.storage.fault_records)
                    return twin
        return Tensor.copy_of(self.numpy(), self.element, stream)

    # Export

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_of(self.ordinal)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        ordinal = self.ordinal if dl_device is None else dlpack.ordinal_of_device(*dl_device)
        if ordinal != self.ordinal and copy is False:
            raise SharingError(f"a tensor on {self.device} cannot change device without a copy")
        source = self.to(device_name(ordinal))
        if copy and source is self:
            source = self.copy()
        source._raise_if_failed()
        if ordinal != CPU and stream != -1:
            hand_over(_consumer_stream(stream or 0, ordinal), [source.storage])
        return dlpack.export(
            source._bits(), source.element, ordinal, max_version, is_copy=source is not self
        )

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.ordinal == CPU:
            raise AttributeError("a tensor on the CPU has no `__cuda_array_interface__`")
        self._raise_if_failed()
        # Some consumers, PyTorch among them, ignore `stream` and assume the default one.
        hand_over(default_stream(self.ordinal), [self.storage])
        dtype = numpy_dtype(self.element)
        typestr = dtype.str if dtype.isbuiltin == 1 else f"<V{dtype.itemsize}"
        return self._interface(typestr, self.address if self.size else 0) | {
            "stream": LEGACY_HANDLE
        }


class AddressTable(Tensor):
    """A table that Tilery has made. A launch on it also orders, keeps and may write its targets.

    Its type is in no launcher's key, so every such launch goes the long way.
    """

    def __init__(self, table: Tensor, targets: Iterable[Tensor]) -> None:
        super().__init__(table, table.storage)
        self.targets = tuple(targets)


def _consumer_stream(handle: int, ordinal: int) -> Stream:
    """A library's current stream can be kept, so freeing can wait for what it does there."""
    for library, current in side_streams(ordinal):
        if current == handle:
            return current_stream(library, ordinal)
    return as_stream(handle, ordinal)


def _as_index(part: Any) -> int:
    if isinstance(part, bool) or not hasattr(part, "__index__") or getattr(part, "shape", None):
        raise IndexError("a tensor is indexed by integers, slices, `...` and `None` only")
    return int(part.__index__())


def _restore(values: "NDArray[Any]", element: Element, device: str) -> Tensor:
    return Tensor.copy_of(values, element, default_stream(ordinal_of(device)))
