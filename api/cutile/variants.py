"""A cuTile kernel for one form of arguments. It takes only the values that are passed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tilery.compilation import Instance, Job, Source
from tilery.cutile.arguments import (
    Array,
    Form,
    Group,
    Layout,
    SortedArguments,
    annotated_layout,
    stream_for,
)
from tilery.cutile.export import export
from tilery.dialect.contract.declaration import Declaration
from tilery.dialect.contract.signature import GenericValue, LaunchCheck, Parameter, Signature
from tilery.dialect.contract.targets import full_arch
from tilery.kernels import Kernel
from tilery.runtime.binding import check_types
from tilery.runtime.dispatch import Dispatcher, remember
from tilery.runtime.driver import local_arch
from tilery.runtime.request import Request
from tilery.variants import MAX_VARIANTS

_MODULE = "cutile"


class _Dispatcher(Dispatcher):
    def parse(self, args: Sequence[Any], keywords: dict[str, Any]) -> Request:
        grid = keywords.get("grid")
        if isinstance(grid, tuple) and not grid:  # To cuTile, every axis that is left out is 1.
            keywords = keywords | {"grid": 1}
        request = super().parse(args, keywords)
        request.stream = stream_for(request.stream, request.tensors.values())
        return request


class Variant(Kernel):
    """Its bytecode depends on the arrays' types and ranks, so it is made when they are seen."""

    def __init__(
        self, kernel: Any, form: Group, found: SortedArguments, options: Mapping[str, Any]
    ) -> None:
        code = kernel._annotated_function.pyfunc.__code__
        name, place = code.co_name, f"{code.co_filename}:{code.co_firstlineno}:1"
        text = f"{name}({', '.join(parameter.name for parameter in found.parameters)})"
        declaration = Declaration(_MODULE, name, (), tuple(found.parameters), text, place)
        super().__init__((), declaration, options)
        self.dispatcher = _Dispatcher(name, declaration.parameters, (), self)
        self.form, self.separate_lists, self._kernel = form, found.separate_lists(), kernel
        self._generics = {key: _as_generic(value) for key, value in found.constants.items()}
        self._bytecode: dict[tuple[Layout, ...], Source] = {}

    def job(self, /, *args: Any, arch: str | None = None, **keywords: Any) -> Job:
        if args:
            return super().job(*args, arch=arch, **keywords)
        return self.job_for(self.dispatcher.parse((), {}), full_arch(arch or local_arch()))

    def bare_job(self, request: Request, arch: str) -> Job:
        layouts = {array.name: _layout(array, request) for array in _tensors_in(self.form)}
        signature = self._signature(request, layouts)
        check_types(signature, request)
        key = tuple(layouts.values())
        source = self._bytecode.get(key)
        if source is None:
            bytecode = export(self._kernel, self.name, self.form, layouts, self.separate_lists)
            source = Source.from_bytes(f"{_MODULE}.tileirbc", bytecode)
            remember(self._bytecode, key, source, MAX_VARIANTS)
        instance = Instance(self.declaration.path, signature, self.options)
        return Job((source,), (instance,), arch)

    def _signature(self, request: Request, layouts: dict[str, Layout]) -> Signature:
        parameters, generics, checks = [], dict(self._generics), []
        for declared in self.declaration.parameters:
            name = declared.name
            if name not in layouts:
                parameters.append(Parameter(name, declared.kind, declared.element))
                continue
            layout, extents = layouts[name], request.arrays[name].array.shape
            shape = tuple(-1 if extent is None else extent for extent in layout.shape)
            parameters.append(Parameter(name, "tensor", layout.element.name, shape))
            for axis, stride in enumerate(layout.strides):
                if stride is not None:
                    generics[f"{name}.stride{axis}"] = stride
                if stride is not None and extents[axis] > 1 and 0 not in extents:
                    condition = ("eq", ("stride", name, axis), stride)
                    message = f"`{name}` was compiled with a static stride of {stride}"
                    checks.append(LaunchCheck(condition, message, self.declaration.location))
        return Signature(self.name, tuple(parameters), generics, tuple(checks))


def _as_generic(constant: Any) -> GenericValue:
    return constant if type(constant) in (bool, int) else str(constant)


def _tensors_in(form: Form) -> Iterator[Array]:
    if isinstance(form, Array):
        yield form
    elif isinstance(form, Group):
        for item in form.items:
            yield from _tensors_in(item)


def _layout(array: Array, request: Request) -> Layout:
    try:
        return annotated_layout([request.arrays[array.name].array], array.annotation)
    except ValueError as error:
        raise request.error(f"`{array.name}`: {error}") from None
