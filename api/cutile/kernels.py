"""`from_cutile`: a cuTile Python kernel, called like one of ours."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from tilery.compilation import Job
from tilery.compiled import CompiledKernel
from tilery.cutile.arguments import Constant, Group, SortedArguments
from tilery.cutile.variants import Variant
from tilery.dialect.contract.errors import ArgumentError
from tilery.options import checked_options
from tilery.runtime.binding import Bound
from tilery.runtime.dispatch import remember
from tilery.runtime.libraries import is_instance
from tilery.runtime.request import launch_error
from tilery.runtime.streams import Launch
from tilery.variants import MAX_VARIANTS

Picker = Callable[[Sequence[Any]], Sequence[Any]]


class _Route(NamedTuple):
    """The quick way to a variant, for arguments of certain types."""

    constants: Picker
    values: Picker
    variants: dict[Any, Variant]


def _picker(positions: list[int]) -> Picker:
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class CutileKernel:
    """Takes the arguments of `ct.launch`, with `grid=` and `stream=` as keywords."""

    def __init__(self, kernel: Any, options: Mapping[str, Any] | None = None) -> None:
        self.kernel, self.options = kernel, dict(options or {})
        self._function = kernel._annotated_function
        self.name: str = self._function.pyfunc.__name__
        self._routes: dict[tuple[type, ...], _Route] = {}
        self._variants: dict[tuple[Group, frozenset[str]], Variant] = {}
        self._with_options: dict[str, CutileKernel] = {}

    def __repr__(self) -> str:
        return f"<CutileKernel {self.name}>"

    def __call__(self, /, *args: Any, grid: Any = None, stream: Any = None, **named: Any) -> Launch:
        """Launches where the arrays live: on their GPU, or on the interpreter."""
        route = self._routes.get(tuple(map(type, args)))
        if route and not named and (variant := route.variants.get(route.constants(args))):
            return variant(*route.values(args), grid=grid, stream=stream)
        variant, values = self.select(args, named, stream)
        return variant(*values, grid=grid, stream=stream)

    def with_options(self, **options: Any) -> "CutileKernel":
        """This kernel, overriding what the compiler would choose. None leaves it the choice."""
        chosen = checked_options(self.options | options)
        return self._with_options.get(repr(chosen)) or remember(
            self._with_options, repr(chosen), CutileKernel(self.kernel, chosen), MAX_VARIANTS
        )

    def compile(self, /, *args: Any, **keywords: Any) -> CompiledKernel:
        """Compiles for arguments like these, which may be `spec`s, and for `arch=`."""
        stream, settings = keywords.pop("stream", None), ("arch", "disjoint", "grid")
        how = {name: keywords.pop(name) for name in settings if name in keywords}
        variant, values = self.select(args, keywords, stream)
        return _Compiled(variant.job(*values, **how), self, variant)

    def select(
        self, args: Sequence[Any], named: Mapping[str, Any], stream: Any
    ) -> tuple[Variant, list[Any]]:
        """The variant for these arguments, and what to call it with."""
        try:
            bound = self._function.pysig.bind(*args, **named)
        except TypeError as error:
            raise launch_error(self.name, str(error)) from None
        bound.apply_defaults()
        found = SortedArguments(self.name, stream)
        given = zip(bound.arguments.items(), self._function.parameter_annotations)
        form = Group(tuple, tuple(found.add(name, node, value) for (name, value), node in given))
        key = form, found.separate_lists()
        variant = self._variants.get(key) or remember(
            self._variants, key, Variant(self.kernel, form, found, self.options), MAX_VARIANTS
        )
        if found.depends_only_on_types and len(args) == len(form.items):
            self._add_route(tuple(args), variant)
        return variant, found.values

    def _add_route(self, args: tuple[Any, ...], variant: Variant) -> None:
        is_constant = [isinstance(item, Constant) for item in variant.form.items]
        constants = _picker([k for k, found in enumerate(is_constant) if found])
        values = _picker([k for k, found in enumerate(is_constant) if not found])
        types = tuple(map(type, args))
        route = self._routes.get(types) or remember(
            self._routes, types, _Route(constants, values, {}), MAX_VARIANTS
        )
        remember(route.variants, constants(args), variant, MAX_VARIANTS)


class _Compiled(CompiledKernel):
    """Takes the same arguments as its cuTile kernel. Saved or pickled, it takes no constants."""

    def __init__(self, job: Job, kernel: CutileKernel, variant: Variant) -> None:
        super().__init__(job)
        self._kernel, self._variant = kernel, variant

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledKernel._restore, super().__reduce__()[1]

    def __call__(self, /, *args: Any, **keywords: Any) -> Launch:
        values, launch = self._passed(args, **keywords)
        return super().__call__(*values, **launch)

    def check(self, /, *args: Any, **keywords: Any) -> Bound:
        values, launch = self._passed(args, **keywords)
        return super().check(*values, **launch)

    def _passed(
        self, args: Sequence[Any], /, grid: Any = None, stream: Any = None, **named: Any
    ) -> tuple[list[Any], dict[str, Any]]:
        variant, values = self._kernel.select(args, named, stream)
        if (
            variant.form != self._variant.form
            or self._variant.separate_lists - variant.separate_lists
        ):
            problem = "was compiled for other constants, or other kinds of argument"
            raise launch_error(self._kernel.name, problem)
        return values, {"grid": grid, "stream": stream}


def from_cutile(kernel: Any) -> CutileKernel:
    """A `@ct.kernel` as a callable that Tilery compiles and launches."""
    try:
        return kernel._tilery  # type: ignore[no-any-return]
    except AttributeError:
        if not is_instance(kernel, "cuda.tile", "kernel"):
            raise ArgumentError.expected("a function marked `@ct.kernel`", kernel) from None
    # On the kernel itself, so that compiled code lives exactly as long as it does.
    return vars(kernel).setdefault("_tilery", CutileKernel(kernel))  # type: ignore[no-any-return]
