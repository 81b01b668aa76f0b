"""Loading source, and calling its entries: each call gets code for what its arguments allow."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from tilery.compilation import (
    Instance,
    Job,
    Source,
    cubin_will_follow,
    declarations_of,
    read_source,
    show_requested_ir,
)
from tilery.compiled import CompiledKernel
from tilery.dialect.contract.declaration import Declaration
from tilery.dialect.contract.errors import ArgumentError, CompileError
from tilery.dialect.contract.targets import DEFAULT_ARCH, full_arch
from tilery.files import FilePath, path_text
from tilery.introspection import OfInstances, call_signature, documentation
from tilery.launcher import Launcher
from tilery.options import checked_options
from tilery.runtime import driver
from tilery.runtime.assumptions import assume_aligned
from tilery.runtime.binding import check_types, with_axes_for
from tilery.runtime.devices import Device, get_device
from tilery.runtime.dispatch import Dispatcher, HostLaunch, remember
from tilery.runtime.functions import Function
from tilery.runtime.generics import complete_generics, infer_generics
from tilery.runtime.modules import Statics
from tilery.runtime.request import Request, read_generics, suggestion
from tilery.variants import MAX_VARIANTS, Variants, without_examples

T = TypeVar("T")


class _Refusal(Dispatcher):
    """Stands for the dispatcher of a bad entry, so that every use of it raises its errors."""

    def __init__(self, declaration: Declaration) -> None:
        self._errors = declaration.errors

    def __getattribute__(self, name: str) -> Any:
        raise CompileError(object.__getattribute__(self, "_errors"))


class Kernel(Launcher):
    """An entry. Calling it compiles it for the arguments, unless that is cached, and launches."""

    __doc__ = OfInstances(documentation, __doc__)
    __signature__ = OfInstances(call_signature)

    def __init__(
        self,
        sources: tuple[Source, ...],
        declaration: Declaration,
        options: Mapping[str, Any] | None = None,
        statics: Statics | None = None,
    ) -> None:
        self.statics = statics or Statics()
        self.sources, self.declaration = sources, declaration
        self.options = dict(options or {})
        self.variants = Variants()
        self._code: dict[str, Any] = {}
        self._with_options: dict[str, Kernel] = {}
        generics = [generic.name for generic in declaration.generics]
        dispatcher = Dispatcher(declaration.name, declaration.parameters, generics, self)
        super().__init__(_Refusal(declaration) if declaration.errors else dispatcher)

    @staticmethod
    def of(job: Job) -> "Kernel":
        """The entry that a job of one kernel compiles, with its options."""
        entries = Kernels(job.sources)
        for instance in job.instances:
            return entries[instance.entry].with_options(**instance.options)
        return next(iter(entries))

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self.sources, self.declaration, self.options, self.statics)

    def __repr__(self) -> str:
        return f"<Kernel {self.signature}>"

    @property
    def name(self) -> str:
        return self.declaration.name

    @property
    def signature(self) -> str:
        """As written in the source."""
        return self.declaration.text

    def with_options(self, **options: Any) -> "Kernel":
        """This kernel, overriding what the compiler would choose. None leaves it the choice."""
        chosen = checked_options(self.options | options)
        key = repr(chosen)
        kernel = self._with_options.get(key)
        if kernel is None:
            kernel = Kernel(self.sources, self.declaration, chosen, self.statics)
            remember(self._with_options, key, kernel, MAX_VARIANTS)
        return kernel

    def instance(self, generics: Mapping[str, Any], strided: bool = False) -> Instance:
        """For compiling with no arguments to look at. If `strided`, it assumes nothing."""
        given = read_generics(self.name, self.dispatcher.generics, {"generics": generics})
        signature = self.declaration.instantiate(complete_generics(self.declaration, given))
        signature = with_axes_for(signature if strided else assume_aligned(signature))
        return Instance(self.declaration.path, signature, self.options)

    def job(self, /, *args: Any, arch: str | None = None, **keywords: Any) -> Job:
        """What `compile` would compile."""
        arch = arch and full_arch(arch)
        names = [parameter.name for parameter in self.declaration.parameters]
        strided = "strided" not in names and bool(keywords.pop("strided", False))
        disjoint = None if "disjoint" in names else keywords.pop("disjoint", None)
        if not isinstance(disjoint, bool | None):
            raise ArgumentError.expected("true or false for `disjoint`", disjoint)
        if args or any(name in keywords for name in names):
            request = self.dispatcher.parse(args, keywords)
            if arch is None and (ordinal := request.gpu_ordinal()) is not None:
                arch = get_device(ordinal).arch
            if not strided:
                bare = self.bare_job(request, str(arch or driver.local_arch()))
                return self.variants.for_examples(bare, request, disjoint)
            generics = infer_generics(self.declaration, request)
        else:
            keywords.pop("grid", None)
            generics = read_generics(self.name, self.dispatcher.generics, keywords)
        instance = self.instance(generics, strided)
        job = Job(self.sources, (instance,), str(arch or driver.local_arch()))
        return without_examples(job, disjoint)

    def compile(self, /, *args: Any, arch: str | None = None, **keywords: Any) -> CompiledKernel:
        """Compiles for arguments like these, which may be `spec`s.

        With none, it assumes aligned row-major tensors. With `strided=True`, it assumes nothing.
        `disjoint` says whether what it writes lies apart from the other arguments, pointers too.
        `passes` is as for `with_options`.
        """
        if "passes" in keywords and all(p.name != "passes" for p in self.declaration.parameters):
            return self.with_options(passes=keywords.pop("passes")).compile(
                *args, arch=arch, **keywords
            )
        compiled = self._compiled(job := self.job(*args, arch=arch, **keywords))
        self.variants.offer(job)
        return compiled

    def for_gpu(self, request: Request, gpu: Device) -> Function:
        with cubin_will_follow():
            return self._compiled(self.job_for(request, gpu.arch)).loaded_on(gpu)

    def for_cpu(self, request: Request) -> HostLaunch:
        from tilery.interpretation import HostFunction

        job = self.job_for(request, DEFAULT_ARCH)
        return self._variant(HostFunction, job, ("tile",)).prepare(request)

    def job_for(self, request: Request, arch: str) -> Job:
        """What a launch of the request would run."""
        return self.variants.for_launch(self.bare_job(request, arch), request)

    def bare_job(self, request: Request, arch: str) -> Job:
        """For the request's generics, with nothing assumed."""
        signature = self.declaration.instantiate(infer_generics(self.declaration, request))
        check_types(signature, request)
        signature = with_axes_for(signature, request)
        return Job(self.sources, (Instance(self.declaration.path, signature, self.options),), arch)

    def _compiled(self, job: Job) -> CompiledKernel:
        return self._variant(CompiledKernel, job)

    def _variant(
        self, make: Callable[[Job, Statics], T], job: Job, stages: tuple[str, ...] = ()
    ) -> T:
        (instance,) = job.instances
        key = f"{stages} {job.arch} {instance.signature} {instance.options}"
        variant: T | None = self._code.get(key)
        if variant is None:
            show_requested_ir(self.declaration, job, stages)
            variant = remember(self._code, key, make(job, self.statics), MAX_VARIANTS)
        return variant


class Kernels:
    """A file's entries: as attributes, by `["name"]` or `["module::name"]`, or by iteration."""

    def __init__(self, sources: Iterable[Source]) -> None:
        self._sources = tuple(sources)
        statics, declarations = Statics(), declarations_of(self._sources)
        self._entries = [Kernel(self._sources, each, None, statics) for each in declarations]
        self._by_name: dict[str, list[Kernel]] = {}
        for kernel in self._entries:
            for name in (kernel.name, kernel.declaration.path):
                self._by_name.setdefault(name, []).append(kernel)
        # Plain attributes are much quicker to find than what `__getattr__` gives.
        for name, found in self._by_name.items():
            if len(found) == 1 and not name.startswith("_"):
                setattr(self, name, found[0])

    def __getitem__(self, name: str) -> Kernel:
        found = self._by_name.get(name, [])
        if len(found) == 1:
            return found[0]
        if found:
            paths = " or ".join(f"`{kernel.declaration.path}`" for kernel in found)
            raise KeyError(f"`{name}` is ambiguous; use {paths}")
        listed = ", ".join(f"`{kernel.name}`" for kernel in self._entries) or "none"
        hint = suggestion(str(name), self._by_name) or f"; its entries are {listed}"
        raise KeyError(f"{self._sources[0].path} has no entry `{name}`{hint}")

    def __getattr__(self, name: str) -> Any:
        if name == "sources":  # unless an entry has taken the name
            return self._sources
        try:
            return self[name]
        except KeyError as error:
            raise AttributeError(error.args[0]) from None

    def __contains__(self, name: object) -> bool:
        return name in self._by_name

    def __iter__(self) -> Iterator[Kernel]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernels, (self._sources,)

    def __repr__(self) -> str:
        return f"<Kernels {', '.join(kernel.name for kernel in self)} of {self._sources[0].path}>"


def load(path: FilePath, with_: Iterable[FilePath] | FilePath | None = None) -> Kernels:
    """The entries of a `.rs` file. `with_` names the files whose modules it imports."""
    return Kernels([read_source(path), *_read_all(with_)])


def loads(
    text: str, with_: Iterable[FilePath] | FilePath | None = None, path: FilePath = "<string>"
) -> Kernels:
    """The entries of source text. Diagnostics call it `path`."""
    if not isinstance(text, str):
        raise ArgumentError.expected("source text in a `str` (`load` takes a path)", text)
    return Kernels([Source(path_text(path), text.removeprefix("\ufeff")), *_read_all(with_)])


def _read_all(paths: Any) -> list[Source]:
    if paths is None:
        return []
    is_several = isinstance(paths, Iterable) and not isinstance(paths, str)
    return [read_source(path) for path in (paths if is_several else [paths])]
