"""A call's arguments, sorted out: each matched to its parameter and checked for its kind."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from tilery.dialect.contract.conditions import MAX_INDEX
from tilery.dialect.contract.declaration import DeclaredParameter
from tilery.dialect.contract.errors import LaunchError
from tilery.dialect.contract.signature import Parameter
from tilery.dialect.elements import Element
from tilery.runtime.arguments import (
    ALL_MEMORY,
    CPU,
    Bounds,
    Partition,
    Pointer,
    Spec,
    Strided,
    as_integers,
    device_name,
    unwrapped,
)
from tilery.runtime.captures import choose_stream
from tilery.runtime.devices import ordinal_of
from tilery.runtime.dtypes import plain_number
from tilery.runtime.interop import as_tensor
from tilery.runtime.keys import is_immutable
from tilery.runtime.libraries import libraries_of
from tilery.runtime.storage import Storage
from tilery.runtime.streams import Stream
from tilery.runtime.tensor import Tensor

AnyParameter: TypeAlias = Parameter | DeclaredParameter


class ArrayArgument(NamedTuple):
    """What was passed for a tensor or a pointer, with its partition if it has one."""

    array: Strided
    tile: tuple[int, ...] | None = None
    map: tuple[int, ...] | None = None
    blocks: int = 0
    is_prefix: bool = False


_UNPARTITIONED = (None, None, 0, False)


class ScalarArgument(NamedTuple):
    """What was passed for a scalar."""

    number: float
    element: Element | None = None
    """The type of a NumPy scalar."""


@dataclass
class Request:
    """A call, with its arguments by the names of their parameters."""

    kernel: str
    arrays: dict[str, ArrayArgument]
    scalars: dict[str, ScalarArgument]
    generics: dict[str, Any]
    grid: tuple[int, int, int] | None = None
    stream: Any = None
    libraries: tuple[str, ...] = ()
    """Those that own an argument and have a current stream."""
    is_all_ours: bool = False
    """Whether every array was passed as a `Tensor`."""
    aliasing: dict[tuple[str, str], bool] = field(default_factory=dict)
    """Each answer that `are_apart` has given. The code chosen serves calls with the same ones."""

    def are_apart(self, a: AnyParameter, b: AnyParameter) -> bool:
        """Whether no byte is within reach of both arguments.

        A `spec` for a tensor is taken to lie apart from any memory whose bounds are known.
        """
        arrays = [self.arrays[parameter.name].array for parameter in (a, b)]
        reaches = [reach_of(array, p.kind == "pointer") for array, p in zip(arrays, (a, b))]
        if any(isinstance(array, Spec) for array in arrays):
            return ALL_MEMORY not in reaches
        self.aliasing[a.name, b.name] = apart = lie_apart(*reaches)
        return apart

    def choose_stream(self, ordinal: int) -> Stream:
        """The one that the call's work goes on."""
        return choose_stream(self.stream, ordinal, self.libraries)

    def error(self, message: str) -> LaunchError:
        """One that names the kernel."""
        return launch_error(self.kernel, message)

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The arrays that have memory."""
        return {name: a.array for name, a in self.arrays.items() if isinstance(a.array, Tensor)}

    def storages(self, names: Iterable[str] | None = None) -> list[Storage]:
        """The memory of these arguments, by default all, and of the targets of their tables."""
        tensors = self.tensors
        passed = tensors.values() if names is None else (tensors[name] for name in names)
        return [each.storage for tensor in passed for each in (tensor, *tensor.targets)]

    def ordinal(self) -> int:
        """The device to run on: that of the arrays, else of the stream, else the default."""
        tensors = self.tensors
        for name in self.arrays.keys() - tensors.keys():
            raise self.error(f"`{name}` is a `spec`, which serves only to compile")
        if not tensors:
            return self.stream.ordinal if isinstance(self.stream, Stream) else ordinal_of()
        (first, reference), *others = tensors.items()
        for name, tensor in others:
            if tensor.ordinal != reference.ordinal:
                raise self.error(
                    f"`{first}` is on {reference.device}, but `{name}` is on"
                    f" {device_name(tensor.ordinal)}; move them to one device"
                )
        return reference.ordinal

    def gpu_ordinal(self) -> int | None:
        """The first GPU that an argument is on."""
        return next((t.ordinal for t in self.tensors.values() if t.ordinal != CPU), None)


def reach_of(array: Strided, is_pointer: bool) -> Bounds:
    """The memory that a kernel may touch through an argument."""
    if is_pointer:
        return array.allocation
    start, length = array.region
    return start, start + length


def lie_apart(first: Bounds, second: Bounds) -> bool:
    """Whether no byte is within both."""
    return first[1] <= second[0] or second[1] <= first[0]


def launch_error(kernel: str, message: str) -> LaunchError:
    """One that names the kernel."""
    return LaunchError(f"kernel `{kernel}`: {message}")


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message that names a close spelling, or nothing."""
    import difflib

    spellings = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.lower(), spellings, n=1)
    return f"; did you mean `{spellings[close[0]]}`?" if close else ""


def parse_request(
    kernel: str,
    parameters: Sequence[AnyParameter],
    generic_names: Iterable[str],
    args: Sequence[Any],
    keywords: Mapping[str, Any],
) -> Request:
    """A keyword is a parameter if one by that name is still unbound, else an option or generic."""
    request = Request(kernel, {}, {}, {})
    names = [parameter.name for parameter in parameters]
    if len(args) > len(names):
        listed = ", ".join(f"`{name}`" for name in names) or "none"
        raise request.error(f"takes {len(names)} arguments ({listed}), but got {len(args)}")
    given, rest = dict(zip(names, args)), dict(keywords)
    given |= {name: rest.pop(name) for name in names[len(args) :] if name in rest}
    request.grid = read_grid(request, rest.pop("grid", None))
    request.stream = rest.pop("stream", None)
    request.generics = read_generics(kernel, generic_names, rest, names)
    if missing := [f"`{name}`" for name in names if name not in given]:
        raise request.error(f"no argument for {', '.join(missing)}")

    plain = [unwrapped(value) for value in given.values()]
    request.libraries = libraries_of(plain)
    for parameter in parameters:
        name = parameter.name
        try:
            if parameter.kind == "scalar":
                request.scalars[name] = _read_scalar(given[name])
            else:
                request.arrays[name] = _read_array(request, parameter, given[name])
        except (TypeError, ValueError, BufferError) as error:
            raise request.error(f"`{name}`: {error}") from None
        except (AttributeError, KeyError, RuntimeError) as error:  # from another library's export
            raise request.error(f"`{name}` cannot be shared: {error!r}") from error
    request.is_all_ours = sum(type(value) is Tensor for value in plain) == len(request.arrays)
    return request


def read_generics(
    kernel: str, known: Iterable[str], keywords: Mapping[str, Any], parameters: Sequence[str] = ()
) -> dict[str, Any]:
    """The generics among a call's keywords, those in `generics={...}` included."""
    generics, names = dict(keywords), list(known)
    explicit = generics.pop("generics", None)
    explicit = {} if explicit is None else explicit
    if not isinstance(explicit, Mapping):
        raise launch_error(kernel, "`generics` must be a dict of names and values")
    for name in (*generics, *explicit):
        if name in generics and (name in explicit or (name in parameters and name not in names)):
            raise launch_error(kernel, f"`{name}` is given twice")
        if name not in names:
            hint = suggestion(str(name), (*names, *parameters, "grid", "stream"))
            raise launch_error(kernel, f"there is no parameter or generic `{name}`{hint}")
    return {name: _by_value(value) for name, value in (generics | dict(explicit)).items()}


def _by_value(generic: Any) -> Any:
    """With each object that stands for an integer read now, since it may change."""
    if isinstance(generic, list | tuple):
        return tuple(map(_by_value, generic))
    with suppress(TypeError):
        return generic if is_immutable(generic) else operator.index(generic)
    return generic


def read_grid(request: Request, grid: Any) -> tuple[int, int, int] | None:
    """Reads a `grid=` argument."""
    if grid is None:
        return None
    try:
        sizes = as_integers(grid)
    except TypeError:
        sizes = ()
    if not 1 <= len(sizes) <= 3 or not all(0 <= size <= MAX_INDEX for size in sizes):
        raise request.error(f"`grid` must be one to three integers from 0 to {MAX_INDEX}")
    x, y, z, *_ = (*sizes, 1, 1)
    return x, y, z


def _read_scalar(value: Any) -> ScalarArgument:
    number, element = plain_number(value)
    if not isinstance(number, int | float):
        hint = "; pass its `.item()`" if getattr(value, "shape", None) in ((), (1,)) else ""
        raise TypeError(f"expected a number, found {type(value).__name__}{hint}")
    return ScalarArgument(number, element)


def _read_array(request: Request, parameter: AnyParameter, value: Any) -> ArrayArgument:
    if parameter.kind == "pointer" and not isinstance(value, Pointer | Spec):
        raise TypeError(
            f"expected a pointer, found {type(value).__name__}; pass `tilery.pointer(array)`"
        )
    if parameter.kind == "tensor" and isinstance(value, Pointer):
        raise TypeError("expected a tensor, found a pointer")
    array = unwrapped(value)
    if not isinstance(array, Spec):
        array = as_tensor(array, request.choose_stream)
    tile, map_shape, blocks, is_prefix = (
        value.key if isinstance(value, Partition) else _UNPARTITIONED
    )
    if tile is not None and parameter.tile is None:
        raise TypeError("only an output (`&mut Tensor`) takes a partition; pass the array itself")
    if map_shape is not None and parameter.map is None:
        raise TypeError("expected a plain partition, found a mapped one")
    if map_shape is None and parameter.map is not None:
        raise TypeError("expected a mapped partition: `tilery.partition(a, tile).map(shape, n)`")
    if tile is None:
        return ArrayArgument(array)
    tile = as_integers(tile)
    if not all(1 <= size <= MAX_INDEX for size in tile):
        raise ValueError(f"partition {list(tile)} must have sizes from 1 to {MAX_INDEX}")
    return ArrayArgument(array, tile, map_shape, blocks, is_prefix)
