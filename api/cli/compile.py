"""`tilery compile`."""

import re
from argparse import Namespace
from contextlib import nullcontext
from dataclasses import replace
from pathlib import PurePath

from tilery.build import LANGUAGES
from tilery.cli import selection
from tilery.cli.streams import warn, write_output
from tilery.compilation import (
    Job,
    cubin_of,
    cubin_will_follow,
    show_requested_ir,
    without_line_info,
)
from tilery.compiled import CompiledKernel
from tilery.kernels import Kernel


def run(options: Namespace) -> int:
    stage = options.emit or "ptx"
    selection.protect_sources(options.output, options)
    takes_several = stage not in ("bundle", "manifest") and options.name is None
    kernels = selection.select(options, several=takes_several)
    job = selection.job_for(kernels, options)
    for kernel, instance in zip(kernels, job.instances):
        show_requested_ir(kernel.declaration, replace(job, instances=(instance,)))
    if options.timing or options.print_after_all:
        _watch(job, stage, options)
    if stage in LANGUAGES:
        write_output(options.output, _launchers(kernels, job, stage, options))
    else:
        with cubin_will_follow() if stage in ("cubin", "bundle") else nullcontext():
            content = output_of(job, stage, options)
        write_output(options.output, content, stage)
    return 0


def output_of(job: Job, stage: str, options: Namespace) -> str | bytes:
    """What `--emit` gives for the job."""
    if stage not in ("ptx", "cubin", "bundle", "manifest"):
        return job.text(stage, options.generic)
    code = job.code()
    ptx = code.ptx if options.line_info else without_line_info(code.ptx)
    if stage in ("ptx", "cubin"):
        return ptx if stage == "ptx" else cubin_of(ptx, job.arch)
    from tilery.build.products import content_of

    content = content_of(CompiledKernel._restore(code.manifests[0], ptx, None, job), stage)
    return content if stage == "bundle" else content.decode()


def _launchers(kernels: list[Kernel], job: Job, language: str, options: Namespace) -> str:
    from tilery.build import c, products, rust
    from tilery.build.compiling import compile_recipes

    recipes = []
    for kernel, instance in zip(kernels, job.instances):
        signature = instance.signature
        like = list(filter(None, [selection.examples_for(signature, options)]))
        recipe = products.recipe_for(
            kernel, signature.generics, signature.name, like, options.strided
        )
        recipes.append(replace(recipe, is_disjoint=options.disjoint))
    built = compile_recipes(recipes, [job.arch], options.line_info)
    warn(*products.warnings_of(built))
    is_one = len(recipes) == 1
    name = job.instances[0].signature.name if is_one else PurePath(job.sources[0].path).stem
    library = products.launchers_for(re.sub(r"^[^A-Za-z]|[^A-Za-z0-9]", "_", name), built)
    return c.whole(library) if language == "c" else rust.source(library)


def _watch(job: Job, stage: str, options: Namespace) -> None:
    """Compiles step by step, since what comes from the cache has nothing to show."""
    from tilery.cli import stages
    from tilery.dialect import session

    progress = stages.Progress(options)
    with session():
        with progress.step("front end"):
            module = job.module(None)
        progress.print_ir(module, "the front end", "tile")
        with job.locating_errors():
            stages.emit(module, job.arch, stage, options, progress, job.passes)
    progress.finish()
