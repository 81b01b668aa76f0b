"""The ways to enter a case: Tilery, PyTorch, torch.compile, Triton, and a plain copy."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

import tilery
from benchmarks.cases import Call, Contender, Operand, Tensors, as_tuple

EXAMPLES = Path(__file__).parent.parent / "examples"

Settings = Mapping[str, Any]


def describe(settings: Settings) -> str:
    return ",".join(f"{name}={value}" for name, value in settings.items())


def tiles(names: str, *sizes: Sequence[Any]) -> list[Settings]:
    return [dict(zip(names.split(), each, strict=True)) for each in sizes]


@functools.cache
def _program(path: Path) -> Any:
    helpers = path.with_name("common.rs")
    return tilery.load(path, with_=[helpers] if helpers.exists() else [])


@functools.cache
def example_kernel(name: str, **options: int) -> Any:
    """The entry `file.entry` of the examples folder, unless `file` is an absolute path.

    The file may use a `common.rs` beside it.
    """
    file, entry = name.rsplit(".", 1)
    kernel = getattr(_program(EXAMPLES / f"{file}.rs"), entry)
    return kernel.with_options(**options) if options else kernel


@dataclass(frozen=True)
class TileryBinder:
    launch: Callable[..., Any]
    generics: Settings
    options: Settings

    def __call__(self, outputs: Tensors, inputs: Tensors) -> Call:
        def run(name: str, *args: Any, **keywords: Any) -> None:
            example_kernel(name, **self.options)(*args, **keywords)

        return lambda: self.launch(run, *outputs, *inputs, **self.generics) or outputs


def ours(
    launch: Callable[..., Any], tiles: Iterable[Settings], spelling: str = "", **fields: Any
) -> list[Contender]:
    """`launch(run, *outputs, *inputs, **tile)` calls `run("file.entry", ...)` for each kernel.

    It may return the results, if they are not simply the outputs. Each `spelling`, a way to write
    the case's kernel, is reported by itself. `fields` are further ones of `Contender`.
    """
    column = f"tilery/{spelling}" if spelling else "tilery"
    return [
        Contender(column, describe(tile), TileryBinder(launch, tile, {}), **fields)
        for tile in tiles
    ]


def entry(name: str, *scalars: float, **generics: Any) -> Callable[..., Any]:
    """The `launch` of one kernel that takes the outputs, the inputs and then `scalars`."""
    return lambda run, *tensors, **tile: run(name, *tensors, *scalars, **generics, **tile)


def with_options(contender: Contender, options: Settings) -> Contender:
    """The same Tilery contender, in a column of its own, with the compiler's choices overridden."""
    assert isinstance(contender.bind, TileryBinder)
    column = f"{contender.column}[{describe(options)}]"
    return replace(contender, column=column, bind=replace(contender.bind, options=options))


def eager(function: Callable[..., Any], config: str = "", **fields: Any) -> Contender:
    def bind(_: Tensors, inputs: Tensors) -> Call:
        return lambda: as_tuple(function(*inputs))

    return Contender("torch", config, bind, **fields)


class _Compiled(Exception):
    """Leaves a compiled function before its first kernel runs."""


def compiled(function: Callable[..., Any], constants: Callable[[], tuple] = tuple) -> Contender:
    """`torch.compile` in its default mode, with static shapes.

    Inductor times rival kernels during the first run. That needs a quiet GPU, so compiling is
    split from running.
    """
    may_run = False
    constants = functools.cache(constants)

    def backend(graph: torch.fx.GraphModule, examples: Tensors) -> Callable[..., Any]:
        generated = torch._dynamo.lookup_backend("inductor")(graph, examples)

        def guarded(*args: Any) -> Any:
            if not may_run:
                raise _Compiled
            return generated(*args)

        return guarded

    @functools.cache
    def optimized() -> Callable[..., Any]:
        return torch.compile(function, backend=backend, dynamic=False, fullgraph=True)

    def compile_only(inputs: Tensors) -> None:
        nonlocal may_run
        with contextlib.suppress(_Compiled):
            optimized()(*inputs, *constants())
        may_run = True

    def bind(_: Tensors, inputs: Tensors) -> Call:
        return lambda: as_tuple(optimized()(*inputs, *constants()))

    return Contender("compile", "", bind, compile_only)


def pytorch(function: Callable[..., Any]) -> list[Contender]:
    return [eager(function), compiled(function)]


def triton(launch: Callable[..., Any], **config: Any) -> Contender:
    def bind(outputs: Tensors, inputs: Tensors) -> Call:
        return lambda: launch(*outputs, *inputs, **config) or outputs

    return Contender("triton", f"{launch.__name__} {describe(config)}", bind)


def copy_ceiling(nbytes: int) -> Contender:
    """Moves `nbytes` in all. `copy_` in a graph becomes a memcpy node, which is slower."""
    half = Operand("f32", (nbytes // 8,))

    def bind(*_: Tensors) -> Call:
        source, target = half.random(), half.empty()

        def call() -> Tensors:
            torch.mul(source, 1, out=target)
            return ()

        return call

    return Contender("copy", "", bind)
