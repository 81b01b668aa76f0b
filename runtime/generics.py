"""Finds a kernel's generics: from the caller, then outputs' partitions, then the other arrays."""

import operator
from collections.abc import Mapping
from typing import Any

from tilery.dialect.contract.declaration import Declaration, Generic, Pattern
from tilery.dialect.contract.signature import GenericValue
from tilery.dialect.elements import I32
from tilery.runtime.arguments import as_integers
from tilery.runtime.dtypes import element_of, fit_number, natural_element
from tilery.runtime.request import Request, launch_error


def infer_generics(declaration: Declaration, request: Request) -> dict[str, GenericValue]:
    """The first source of each generic wins. Binding then reports any that disagrees."""
    found: dict[str, Any] = dict(request.generics)
    entries: dict[tuple[Any, ...], int] = {}

    def unify(name: str, what: str, pattern: Pattern | None, sizes: tuple[int, ...] | None) -> None:
        if pattern is None or sizes is None:
            return
        if len(pattern) != len(sizes):
            raise request.error(
                f"`{name}` must have a {what} of rank {len(pattern)}, but has {list(sizes)}"
            )
        for entry, size in zip(pattern, sizes):
            if isinstance(entry, tuple) and entry[0] == "generic":
                entries.setdefault(entry[1:], size)

    arrays = [(p, request.arrays[p.name]) for p in declaration.parameters if p.kind != "scalar"]
    for parameter, argument in arrays:
        unify(parameter.name, "partition", parameter.tile, argument.tile)
        unify(parameter.name, "map", parameter.map, argument.map)
    for parameter, argument in arrays:
        found.setdefault(parameter.element, argument.array.element)
        if parameter.kind == "tensor":
            unify(parameter.name, "shape", parameter.shape, argument.array.shape)
    scalars = [(p, request.scalars[p.name]) for p in declaration.parameters if p.kind == "scalar"]
    # NumPy scalars have a type of their own, and a float can hold an int but not the reverse.
    scalars.sort(key=lambda pair: (not pair[1].element, not isinstance(pair[1].number, float)))
    for parameter, scalar in scalars:
        found.setdefault(parameter.element, scalar.element or natural_element(scalar.number))
    for generic in declaration.generics:
        if generic.kind == "array":
            sizes = [entries.get((generic.name, i)) for i in range(generic.length)]
            if None not in sizes:
                found.setdefault(generic.name, sizes)
        elif (generic.name,) in entries:
            found.setdefault(generic.name, entries[generic.name,])
    return complete_generics(declaration, found)


def complete_generics(
    declaration: Declaration, given: Mapping[str, Any]
) -> dict[str, GenericValue]:
    """Every generic, in its canonical form. Raises `LaunchError` if one is missing or wrong."""
    defaults = {g.name: g.default for g in declaration.generics if g.default is not None}
    given = {**defaults, **given}
    missing = [generic for generic in declaration.generics if generic.name not in given]
    if missing:
        names = ", ".join(f"`{generic.name}`" for generic in missing)
        advice = f"pass {', '.join(f'{generic.name}=...' for generic in missing)}"
        for parameter in declaration.parameters:
            if any(f"{generic.name!r}" in repr(parameter.tile) for generic in missing):
                advice += f", or a partition for `{parameter.name}`"
                break
        raise launch_error(declaration.name, f"nothing gives a value to {names}; {advice}")
    generics = {}
    for generic in declaration.generics:
        try:
            generics[generic.name] = canonical(generic, given[generic.name])
        except (TypeError, ValueError) as error:
            raise launch_error(declaration.name, f"generic `{generic.name}`: {error}") from None
    return generics


def canonical(generic: Generic, value: Any) -> GenericValue:
    """Raises `TypeError` or `ValueError` if the generic cannot take the value."""
    if generic.kind == "type":
        return element_of(value).name
    is_bool = type(value).__name__ == "bool"  # NumPy's too
    if generic.kind == "bool":
        if not is_bool:
            raise TypeError(f"expected true or false, found {value!r:.40}")
        return bool(value)
    if generic.kind == "int":
        if is_bool or not hasattr(value, "__index__"):
            raise TypeError(f"expected an integer, found {value!r:.40}")
        return int(fit_number(operator.index(value), I32))
    sizes = tuple(int(fit_number(size, I32)) for size in as_integers(value))
    if len(sizes) != generic.length:
        raise ValueError(f"expected {generic.length} integers, found {list(sizes)}")
    return sizes


def is_same_value(fixed: GenericValue, value: Any) -> bool:
    """Whether a caller's value spells a generic's canonical one."""
    try:
        if isinstance(fixed, str):
            return element_of(value).name == fixed
        return as_integers(value) == fixed if isinstance(fixed, tuple) else bool(value == fixed)
    except (TypeError, ValueError):
        return False
