"""Sorts `ct.launch`'s arguments into their form, which decides the code, and the values passed.

(x, (y, 0.5), 128)    has the form    (Array, Group(Array, Scalar), Constant 128)
                      and the values  x, y, 0.5
"""

import dataclasses
import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tilery.dialect.contract.conditions import MAX_INDEX
from tilery.dialect.contract.declaration import DeclaredParameter
from tilery.dialect.contract.signature import ParameterKind
from tilery.dialect.elements import BOOL, F32, I32, I64, Element
from tilery.runtime.arguments import Spec, Strided
from tilery.runtime.captures import choose_stream
from tilery.runtime.creation import asarray
from tilery.runtime.devices import has_gpu
from tilery.runtime.dtypes import plain_number
from tilery.runtime.interop import as_tensor, is_array, pointer
from tilery.runtime.keys import divisor_of
from tilery.runtime.libraries import is_instance, libraries_of
from tilery.runtime.request import launch_error
from tilery.runtime.tensor import AddressTable, Tensor


@dataclass(frozen=True)
class Constant:
    spelling: str
    """Tells apart what `==` does not, such as 1 and 1.0, and makes NaN equal itself."""
    value: Any = field(compare=False)
    identity: Any = None
    """Tells apart two objects that are spelled alike."""


@dataclass(frozen=True)
class Scalar:
    element: Element


@dataclass(frozen=True)
class Array:
    """Passed as a tensor, so that the launch finds its type and all that can be assumed of it."""

    name: str
    annotation: Any


@dataclass(frozen=True)
class Layout:
    """What cuTile is told of arrays. None stands for a size that is given at launch."""

    element: Element
    is_wide: bool
    """Whether its extents and strides have 64 bits."""
    shape: tuple[int | None, ...]
    strides: tuple[int | None, ...]
    divisor: int = 1
    extent_divisors: tuple[int, ...] | int = 1
    stride_divisors: tuple[int, ...] | int = 1


@dataclass(frozen=True)
class ArrayList:
    """Passed as a table on the device, with a row of address, extents and strides for each."""

    name: str
    layout: Layout


@dataclass(frozen=True)
class Group:
    kind: type
    """`tuple`, or a dataclass."""
    items: tuple["Form", ...]


Form: TypeAlias = Constant | Scalar | Array | Layout | ArrayList | Group
"""A bare `Layout` is an array too large for a tensor, passed as a pointer and numbers."""


class SortedArguments:
    def __init__(self, kernel: str, stream: Any) -> None:
        self._kernel, self._stream = kernel, stream
        self.parameters: list[DeclaredParameter] = []
        self.values: list[Any] = []
        self.constants: dict[str, Any] = {}
        self._lists: dict[str, list[Tensor]] = {}
        self._arrays: dict[str, Any] = {}
        self.depends_only_on_types = True
        """Whether arguments of the same types, with equal constants, have the same form."""

    def add(self, name: str, annotation: Any, value: Any) -> Form:
        """`annotation` is a node of the tree that cuTile makes of a parameter's."""
        try:
            return self._form(name, annotation, value)
        except (TypeError, ValueError, BufferError) as error:
            raise launch_error(self._kernel, f"`{name}`: {error}") from None

    def separate_lists(self) -> frozenset[str]:
        """The lists whose arrays lie apart from those of every other argument."""
        if not self._lists:
            return frozenset()
        real = {name: each for name, each in self._arrays.items() if not isinstance(each, Spec)}
        owned = self._lists | {name: [self._tensor(each)] for name, each in real.items()}
        regions = sorted((*tensor.region, name) for name in owned for tensor in owned[name])
        separate, cluster, end = set(self._lists), set[str](), 0
        for start, size, name in regions:
            cluster = cluster | {name} if start < end else {name}
            end = max(end, start + size)
            if len(cluster) > 1:
                separate -= cluster
        return frozenset(separate)

    def _form(self, name: str, annotation: Any, value: Any) -> Form:
        is_record = dataclasses.is_dataclass(value) and not isinstance(value, type)
        if isinstance(value, tuple) or is_record:
            return self._group(name, annotation, value)
        if annotation.KIND != "leaf":
            raise TypeError(f"expected a tuple, found {type(value).__name__}")
        number, element = (value, None) if is_array(value) else plain_number(value)
        if annotation.constant or _is_always_constant(value):
            return self._constant(name, number)
        if isinstance(number, int | float):
            if element is None or isinstance(value, float):  # as NumPy's `float64` is
                element = _element_of_number(number, annotation.scalar)
            self._pass(name, "scalar", element, value)
            return Scalar(element)
        if isinstance(value, list):
            return self._list(name, annotation.list and annotation.list.element, value)
        return self._array(name, annotation.array, value)

    def _pass(self, name: str, kind: ParameterKind, element: Element | None, value: Any) -> None:
        self.parameters.append(DeclaredParameter(name, kind, element.name if element else "_"))
        self.values.append(value)

    def _group(self, name: str, annotation: Any, value: Any) -> Group:
        self.depends_only_on_types = False
        if isinstance(value, tuple):
            kind, items = tuple, {str(k): item for k, item in enumerate(value)}
        else:
            kind = type(value)
            items = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        nodes = getattr(annotation, "items", [getattr(annotation, "each", annotation)] * len(items))
        if len(nodes) != len(items):
            raise TypeError(f"expected a tuple of {len(nodes)} items, found one of {len(items)}")
        forms = (self._form(f"{name}.{key}", node, items[key]) for key, node in zip(items, nodes))
        return Group(kind, tuple(forms))

    def _constant(self, name: str, value: Any) -> Constant:
        is_number = isinstance(value, int | float) and not isinstance(value, enum.Enum)
        if not (is_number or _is_always_constant(value)):
            raise TypeError(f"a constant cannot be {type(value).__name__}")
        if isinstance(value, float) and (value == 0 or value != value):
            self.depends_only_on_types = False
        self.constants[name] = value
        return Constant(repr(value), value, None if is_number else value)

    def _array(self, name: str, annotation: Any, value: Any) -> Form:
        self._arrays[name] = value
        if _is_wide(annotation):
            self.depends_only_on_types = False
            array = value if isinstance(value, Spec) else self._tensor(value)
            if max((*array.shape, *array.strides), default=0) > MAX_INDEX:
                self._pass(name, "pointer", array.element, pointer(value))
                for what, sizes in (("extent", array.shape), ("stride", array.strides)):
                    for axis, size in enumerate(sizes):
                        self._pass(f"{name}.{what}{axis}", "scalar", I64, size)
                return common_layout([array], annotation)
        self._pass(name, "tensor", None, value)
        return Array(name, annotation)

    def _list(self, name: str, annotation: Any, values: list[Any]) -> ArrayList:
        self.depends_only_on_types = False
        tensors = [self._tensor(value) for value in values]
        if len({(tensor.element, tensor.ndim, tensor.ordinal) for tensor in tensors}) != 1:
            raise TypeError("expected arrays that agree in type, rank and device, and at least one")
        layout, ordinal = common_layout(tensors, annotation), tensors[0].ordinal
        stream = choose_stream(stream_for(self._stream, tensors), ordinal, libraries_of(values))
        addresses = [pointer(value).address for value in values]
        rows = [(at, *tensor.shape, *tensor.strides) for at, tensor in zip(addresses, tensors)]
        table = AddressTable(asarray(rows, tensors[0].device, I64, stream), tensors)
        self._pass(name, "pointer", I64, pointer(table))
        self._pass(f"{name}.length", "scalar", I32, len(rows))
        self._lists[name] = tensors
        return ArrayList(name, layout)

    def _tensor(self, value: Any) -> Tensor:
        return as_tensor(value, lambda at: choose_stream(None if at < 0 else self._stream, at))


def stream_for(given: Any, tensors: Iterable[Tensor]) -> Any:
    """`ct.launch` always names a CUDA stream, which means nothing to arrays on the CPU."""
    devices = {tensor.device for tensor in tensors}
    return None if devices == {"cpu"} or not (devices or has_gpu()) else given


def _is_always_constant(value: Any) -> bool:
    is_dtype = type(value).__name__ == "DType" or is_instance(value, "torch", "dtype")
    is_dtype = is_dtype or isinstance(value, type) or is_instance(value, "numpy", "dtype")
    return value is None or isinstance(value, str | enum.Enum) or is_dtype


def _is_wide(annotation: Any) -> bool:
    return annotation is not None and annotation.index_dtype.bitwidth == 64


def _element_of_number(number: float, annotation: Any) -> Element:
    if isinstance(number, bool | float):
        return BOOL if isinstance(number, bool) else F32
    return I64 if annotation is not None and annotation.dtype.bitwidth == 64 else I32


def annotated_layout(arrays: Sequence[Strided], annotation: Any) -> Layout:
    """Only the extents and strides that the annotation makes constants."""
    for array in arrays:
        if any(stride < 0 for stride, extent in zip(array.strides, array.shape) if extent > 1):
            raise ValueError(f"cuTile takes no negative strides, found {list(array.strides)}")
        if not _is_wide(annotation) and max(array.shape, default=0) > MAX_INDEX:
            raise ValueError("an array this large must be annotated as `ct.IndexedWithInt64`")
    shape = _static([a.shape for a in arrays], getattr(annotation, "static_shape_dims", ()))
    strides = _static([a.strides for a in arrays], getattr(annotation, "static_stride_dims", ()))
    return Layout(arrays[0].element, _is_wide(annotation), shape, strides)


def _static(sizes: list[tuple[int, ...]], axes: tuple[int, ...]) -> tuple[int | None, ...]:
    rank = len(sizes[0])
    chosen = [axis in axes or axis - rank in axes for axis in range(rank)]
    if any(is_static and len(set(column)) > 1 for is_static, column in zip(chosen, zip(*sizes))):
        raise ValueError("its arrays differ on an axis that is annotated as static")
    return tuple(size if is_static else None for size, is_static in zip(sizes[0], chosen))


def common_layout(arrays: Sequence[Strided], annotation: Any) -> Layout:
    """For arrays that are not passed as tensors: also their unit strides and their divisors."""
    layout = annotated_layout(arrays, annotation)
    extents = list(zip(*(array.shape for array in arrays)))
    strides = list(zip(*(array.strides for array in arrays)))
    if not layout.is_wide and any(max(column) > MAX_INDEX for column in strides):
        raise ValueError("an array this large must be annotated as `ct.IndexedWithInt64`")
    return dataclasses.replace(
        layout,
        strides=tuple(1 if set(seen) == {1} else s for s, seen in zip(layout.strides, strides)),
        divisor=min(divisor_of(array.address) for array in arrays),
        extent_divisors=tuple(min(map(divisor_of, column)) for column in extents),
        stride_divisors=tuple(min(map(divisor_of, column)) for column in strides),
    )
