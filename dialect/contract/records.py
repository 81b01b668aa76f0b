"""Converts frozen dataclasses to and from JSON-able data, guided by their annotations."""

import dataclasses
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

T = TypeVar("T")

OMITTED_IF_DEFAULT = {"omitted_if_default": True}
"""A field's metadata. Data that makes no use of the field then reads as it did without it."""

_PLAIN = frozenset({bool, int, float, str, NoneType})


def to_data(value: Any) -> Any:
    if type(value) in _PLAIN:
        return value
    if dataclasses.is_dataclass(value):
        return {
            field.name: to_data(getattr(value, field.name))
            for field in dataclasses.fields(value)
            if field.metadata != OMITTED_IF_DEFAULT or getattr(value, field.name) != field.default
        }
    if isinstance(value, tuple):
        return [to_data(item) for item in value]
    if isinstance(value, dict):
        return {key: to_data(item) for key, item in value.items()}
    return value


def from_data(kind: type[T], data: Any) -> T:
    """Raises `ValueError` if the data does not have the form that `kind` declares."""
    result: T = _read(kind, data)
    return result


_hints = cache(get_type_hints)


def _read(kind: Any, data: Any) -> Any:
    if type(data) in _PLAIN and (kind is Any or kind is type(data)):
        return data
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return tuple(_read(Any, item) for item in data) if isinstance(data, list) else data
    if origin is UnionType:
        matching = [option for option in arguments if isinstance(data, _json_type(option))]
        return _read(matching[0] if matching else arguments[0], data)
    if not issubclass(type(data), _json_type(kind)):
        raise ValueError(f"expected {getattr(kind, '__name__', kind)}, found {data!r:.40}")
    if origin is tuple:
        return tuple(_read(arguments[0], item) for item in data)
    if origin is dict:
        return {key: _read(arguments[1], item) for key, item in data.items()}
    if not isinstance(data, dict):
        return data
    try:
        return kind(**{name: _read(_hints(kind)[name], item) for name, item in data.items()})
    except (KeyError, TypeError) as error:
        raise ValueError(f"wrong fields for {kind.__name__}: {error}") from None


@cache
def _json_type(kind: Any) -> type:
    if dataclasses.is_dataclass(kind) or get_origin(kind) is dict:
        return dict
    if get_origin(kind) is tuple:
        return list
    plain: type = kind if kind in _PLAIN else str
    return plain
