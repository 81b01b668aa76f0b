"""A call's arguments, sorted out: each matched to its parameter and checked for its kind."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from tilery.dialect.contract.conditions import MAX_INDEX
from tilery.dialect.contract.declaration import DeclaredParameter
from tilery.dialect.contract.errors import LaunchError
from tilery.dialect.contract.signature import Parameter
from tilery.dialect.elements import Element
from tilery.runtime.arguments import (
    CPU,
    Partition,
    Pointer,
    Spec,
    Strided,
    Wrapped,
    as_integers,
    device_name,
)
from tilery.runtime.devices import ordinal_of
from tilery.runtime.dtypes import plain_number
from tilery.runtime.interop import as_tensor, choose_stream, is_instance
from tilery.runtime.streams import Stream
from tilery.runtime.tensor import Tensor

AnyParameter: TypeAlias = Parameter | DeclaredParameter


class ArrayArgument(NamedTuple):
    array: Strided
    tile: tuple[int, ...] | None = None
    map: tuple[int, ...] | None = None
    blocks: int = 0
    is_prefix: bool = False


_UNPARTITIONED = (None, None, 0, False)


class ScalarArgument(NamedTuple):
    number: float
    element: Element | None = None
    """The type of a NumPy scalar."""


@dataclass
class Request:
    kernel: str
    arrays: dict[str, ArrayArgument]
    scalars: dict[str, ScalarArgument]
    generics: dict[str, Any]
    grid: tuple[int, int, int] | None = None
    stream: Any = None
    uses_torch: bool = False
    is_all_ours: bool = False
    """Whether every array was passed as a `Tensor`."""

    def error(self, message: str) -> LaunchError:
        return launch_error(self.kernel, message)

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The arrays that have memory."""
        return {name: a.array for name, a in self.arrays.items() if isinstance(a.array, Tensor)}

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


def launch_error(kernel: str, message: str) -> LaunchError:
    return LaunchError(f"kernel `{kernel}`: {message}")


def suggestion(name: str, known: Iterable[str]) -> str:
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

    plain = [value.array if isinstance(value, Wrapped) else value for value in given.values()]
    request.uses_torch = any(is_instance(value, "torch", "Tensor") for value in plain)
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
    return generics | dict(explicit)


def read_grid(request: Request, grid: Any) -> tuple[int, int, int] | None:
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
    array = value.array if isinstance(value, Wrapped) else value
    if not isinstance(array, Spec):
        array = as_tensor(array, lambda at: choose_stream(request.stream, at, request.uses_torch))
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
