"""From a project to the contents of its files."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tilery.build import LANGUAGES, c, rust, variants
from tilery.build.compiling import Built, Recipe, compile_recipes
from tilery.build.launchers import Library, library_of
from tilery.build.names import check_function_names, check_identifier
from tilery.build.project import SUFFIXES, KernelTable, Project
from tilery.compilation import Job
from tilery.compiled import CompiledKernel
from tilery.dialect.contract.errors import CompileError, TileryError
from tilery.dialect.contract.targets import DEFAULT_ARCH
from tilery.kernels import Kernel, Kernels
from tilery.variants import demands_of


def recipe_for(
    kernel: Kernel,
    generics: Mapping[str, Any],
    name: str,
    like: Sequence[dict[str, str]] = (),
    strided: bool = False,
) -> Recipe:
    """`like` holds sets of example arguments."""
    sources, bare = kernel.sources, kernel.instance(generics, strided=True)
    signature = replace(bare.signature, name=name)
    if sources[0].is_ir and (like or strided):
        raise TileryError("a file of IR states its own assumptions, in its `given` lines")
    if strided or sources[0].is_ir:
        return Recipe(sources, replace(bare, signature=signature), (signature,))
    # A launcher finds one grid for all its variants.
    if any(variants.like(signature, examples).extra_axes for examples in like):
        signature = replace(signature, extra_axes=True)
    alone = variants.like(signature, like[0]) if like else variants.for_dense_tensors(signature)
    demands = demands_of(Job(sources, (replace(bare, signature=signature),), DEFAULT_ARCH))
    choices = variants.variants_of(signature, like, demands)
    return Recipe(sources, replace(bare, signature=alone), tuple(choices), examples=tuple(like))


def launchers_for(name: str, built: Sequence[Sequence[Built]]) -> Library:
    guards = dict(pair for kernel in built for target in kernel for pair in target.guards.items())
    return library_of(name, [[target.variants for target in kernel] for kernel in built], guards)


def warnings_of(built: Sequence[Sequence[Built]]) -> list[str]:
    return [warning for kernel in built for target in kernel for warning in target.warnings]


def content_of(compiled: CompiledKernel, kind: str) -> bytes:
    """One of the outputs that hold a single variant."""
    if kind == "manifest":
        fields = (
            f" {json.dumps(key)}: {json.dumps(each)}" for key, each in compiled.manifest.items()
        )
        return ("{\n" + ",\n".join(fields) + "\n}\n").encode()
    if kind == "ptx":
        return compiled.ptx.encode()
    return compiled.cubin if kind == "cubin" else compiled.to_bundle()


def compile_project(project: Project, processes: int | None) -> list[list[Built]]:
    return compile_recipes(recipes_of(project), project.archs, project.line_info, processes)


def make(project: Project, processes: int | None) -> tuple[dict[str, bytes], list[str]]:
    """The files by name, and any warnings."""
    built = compile_project(project, processes)
    files = {}
    for compiled in (target.alone for kernel in built for target in kernel):
        for kind in filter(SUFFIXES.__contains__, project.emit):
            name = f"{compiled.signature.name}.{compiled.arch}.{SUFFIXES[kind]}"
            files[name] = content_of(compiled, kind)
    if built[0][0].variants:
        library = launchers_for(project.name, built)
        printers = {"c": {"h": c.header, "c": c.source}, "rust": {"rs": rust.source}}
        for kind in project.emit:
            for suffix, printer in printers.get(kind, {}).items():
                files[f"{project.name}.{suffix}"] = printer(library).encode()
    return files, warnings_of(built)


def recipes_of(project: Project) -> list[Recipe]:
    languages = [kind for kind in project.emit if kind in LANGUAGES]
    recipes: dict[str, Recipe] = {}
    for table in project.kernels:
        try:
            recipe = _recipe(table)
            name = recipe.instance.signature.name
            if name in recipes:
                raise TileryError(
                    f"an earlier kernel is named `{name}` too; give this one a `name`"
                )
            check_identifier(name, "the kernel's name")
            for language in languages:
                check_function_names([name], project.name, language)
        except CompileError:
            raise
        except TileryError as error:
            raise TileryError(f"{table.place}: {error}") from None
        recipes[name] = recipe if languages else replace(recipe, variants=())
    return list(recipes.values())


def _recipe(table: KernelTable) -> Recipe:
    kernel = _entry(table).with_options(**table.options)
    name = table.name or kernel.name
    recipe = recipe_for(kernel, table.generics, name, table.like, table.strided)
    return replace(recipe, is_disjoint=table.disjoint)


def _entry(table: KernelTable) -> Kernel:
    kernels = Kernels(table.sources)
    if table.entry is None:
        if len(kernels) != 1:
            found = ", ".join(f"`{kernel.name}`" for kernel in kernels) or "none"
            raise TileryError(f"`entry` is missing; {table.sources[0].path} has {found}")
        return next(iter(kernels))
    try:
        return kernels[table.entry]
    except KeyError as error:
        raise TileryError(error.args[0]) from None
