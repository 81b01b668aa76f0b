"""`tilery run`: launches a kernel once, and prints or saves what it may have written."""

from argparse import Namespace
from typing import Any

import numpy as np

from tilery.cli import selection, values
from tilery.cli.arguments import UsageError, by_name
from tilery.cli.streams import show
from tilery.dialect.contract.declaration import Declaration, DeclaredParameter, resolve
from tilery.dialect.contract.errors import TileryError
from tilery.dialect.contract.signature import GenericValue
from tilery.dialect.elements import ELEMENTS
from tilery.runtime.arguments import device_name
from tilery.runtime.creation import asarray
from tilery.runtime.devices import ordinal_of
from tilery.runtime.dtypes import element_of
from tilery.runtime.tensor import Tensor


def run(options: Namespace) -> int:
    (kernel,) = selection.select(options)
    declaration, texts, saves = kernel.declaration, by_name(options.values), by_name(options.saves)
    _check_names(declaration, texts, saves)
    for path in saves.values():
        selection.protect_sources(path, options)
    generics = selection.given_generics(kernel, options)
    tensors = _tensors(declaration, texts, generics, options)
    _check_generics(declaration, generics)
    arguments = [
        _passed(p, tensors[p.name], generics, options.grid)
        if p.name in tensors
        else values.number(p.name, texts[p.name])
        for p in declaration.parameters
    ]
    kernel(*arguments, grid=options.grid, generics=generics).sync()
    for parameter in declaration.parameters:
        name = parameter.name
        if name in saves:
            values.save(saves[name], tensors[name].numpy())
        elif parameter.tile is not None or parameter.kind == "pointer":
            tensor = tensors[name]
            kind = "x".join(map(str, (*tensor.shape, tensor.dtype)))
            show(f"{name}: {kind}\n{tensor.numpy()}\n")
    return 0


def _check_names(declaration: Declaration, texts: dict[str, str], saves: dict[str, str]) -> None:
    kinds = {parameter.name: parameter.kind for parameter in declaration.parameters}
    for name in (*texts, *saves):
        if name not in kinds:
            known = selection.listed(kinds)
            raise UsageError(f"`{declaration.name}` has no parameter `{name}`; it has {known}")
        if name in saves and kinds[name] == "scalar":
            raise UsageError(f"`{name}` is a scalar, so there is nothing to save")
    if missing := [name for name in kinds if name not in texts]:
        raise UsageError(f"give a value for {selection.listed(missing)} of `{declaration.text}`")


def _tensors(
    declaration: Declaration,
    texts: dict[str, str],
    generics: dict[str, GenericValue],
    options: Namespace,
) -> dict[str, Tensor]:
    """A type generic that `-G` leaves open is that of a file, or else its default or f32."""
    try:
        device = device_name(ordinal_of(options.device))
    except ValueError as error:
        raise UsageError(str(error)) from None
    arrays = [p for p in declaration.parameters if p.kind != "scalar"]
    files = {p.name: values.load(texts[p.name]) for p in arrays if values.is_file(texts[p.name])}
    types: dict[str, Any] = {**ELEMENTS, **generics}
    random, tensors = np.random.default_rng(options.seed), {}
    associated = {each.name: each.generic for each in declaration.associated}
    defaults = {g.name: g.default for g in declaration.generics if g.default is not None}
    for parameter in sorted(arrays, key=lambda p: (p.element in associated, p.name not in files)):
        if parameter.element in associated:
            types |= declaration.associated_elements({**defaults, **types})
        name, known = parameter.name, types.get(parameter.element)
        if name in files:
            array = values.as_element(files[name], element_of(known)) if known else files[name]
        else:
            element = known or defaults.get(parameter.element, "f32")
            array = values.make(name, texts[name], element_of(element), random)
        try:
            tensors[name] = asarray(array, device)
        except TypeError as error:
            raise TileryError(f"`{texts[name]}`: {error}") from None
        types.setdefault(parameter.element, tensors[name].element)
    return tensors


def _check_generics(declaration: Declaration, given: dict[str, GenericValue]) -> None:
    """Arguments bind types, and the generics that stand for a whole tensor's extents."""
    parameters = declaration.parameters
    bound = {*given, *(parameter.element for parameter in parameters)}
    bound |= {generic.name for generic in declaration.generics if generic.default is not None}
    extents = (extent for parameter in parameters for extent in parameter.shape)
    bound |= {e[1] for e in extents if isinstance(e, tuple) and e[0] == "generic"}
    if missing := [each for each in declaration.generics if each.name not in bound]:
        raise UsageError(f"`{declaration.name}` needs {selection.flags_needed(missing)}")


def _passed(
    parameter: DeclaredParameter,
    tensor: Tensor,
    generics: dict[str, GenericValue],
    grid: tuple[int, ...] | None,
) -> Any:
    if parameter.kind == "pointer":
        return tensor.device_pointer()
    if parameter.tile is None or parameter.map is None:
        return tensor
    try:
        tile, bands = resolve(parameter.tile, generics), resolve(parameter.map, generics)
    except KeyError as error:
        raise UsageError(f"mapped partition `{parameter.name}` needs -G {error.args[0]}=") from None
    return tensor.partition(tile).map(bands, grid[0] if grid else 1)
