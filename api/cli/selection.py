"""From `FILE`, `--with`, `-k`, `-G` and `--set` to the kernels that they mean."""

import os
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from tilery.build import names, variants
from tilery.cli import plugins
from tilery.cli.arguments import UsageError, by_name, integers
from tilery.compilation import Instance, Job, Source, default_arch, read_source, source_from
from tilery.dialect.contract.declaration import Generic
from tilery.dialect.contract.errors import TileryError
from tilery.dialect.contract.signature import GenericValue, Signature
from tilery.kernels import Kernel, Kernels
from tilery.runtime.generics import canonical
from tilery.variants import without_examples

_PLACEHOLDERS = {"type": "TYPE", "int": "N", "bool": "true|false"}


def read_input(path: str) -> Source:
    return source_from(sys.stdin.buffer, "<stdin>") if path == "-" else read_source(path)


def read_sources(path: str, options: Namespace) -> tuple[Source, ...]:
    return tuple(map(read_input, dict.fromkeys((path, *options.others))))


def select(options: Namespace, several: bool = False) -> list[Kernel]:
    """The entry that `-k` names; without it the only one, or all of them if `several`."""
    passes = plugins.load(options.load) or None
    sources = read_sources(options.file, options)
    kernels = Kernels(sources)
    try:
        chosen = [kernels[options.kernel]] if options.kernel else list(kernels)
    except KeyError as error:
        raise UsageError(error.args[0]) from None
    if not chosen:
        raise TileryError(f"{sources[0].path} has no function marked `#[cutile::entry]`")
    if len(chosen) > 1 and not several:
        entries = listed(kernel.name for kernel in chosen)
        raise UsageError(f"{sources[0].path} has several entries; choose with -k from {entries}")
    for kernel in chosen:
        kernel.declaration.raise_errors()
    check_generic_names(chosen, options)
    return [kernel.with_options(**{"passes": passes} | settings(options)) for kernel in chosen]


def protect_sources(output: str, options: Namespace) -> None:
    sources = {os.path.realpath(path) for path in (options.file, *options.others)}
    if output != "-" and os.path.realpath(output) in sources:
        raise UsageError(f"`{output}` is a source file, and would be overwritten")


def settings(options: Namespace) -> dict[str, Any]:
    found = {name: integers(name, text) for name, text in by_name(options.settings).items()}
    return {name: values[0] if len(values) == 1 else values for name, values in found.items()}


def check_generic_names(kernels: Sequence[Kernel], options: Namespace) -> None:
    known = {generic.name: None for kernel in kernels for generic in kernel.declaration.generics}
    for name, _ in options.generics:
        if name not in known:
            raise UsageError(f"there is no generic `{name}`; the generics are {listed(known)}")


def given_generics(kernel: Kernel, options: Namespace) -> dict[str, GenericValue]:
    """The `-G` values that this kernel has a use for."""
    texts, generics = by_name(options.generics), kernel.declaration.generics
    return {g.name: _generic_value(g, texts[g.name]) for g in generics if g.name in texts}


def flags_needed(generics: Iterable[Generic]) -> str:
    """For example `-G E=TYPE -G S=N,N`."""
    return " ".join(
        f"-G {g.name}={_PLACEHOLDERS.get(g.kind) or ','.join('N' * g.length)}" for g in generics
    )


def missing_generics(kernel: Kernel, options: Namespace) -> list[Generic]:
    given = by_name(options.generics)
    return [g for g in kernel.declaration.generics if g.name not in given and g.default is None]


def job_for(kernels: Sequence[Kernel], options: Namespace) -> Job:
    """One module of all these kernels, with the default assumptions or those of `--like`."""
    lacking = [
        f"`{kernel.name}` ({kernel.declaration.location}) needs {flags_needed(missing)}"
        for kernel in kernels
        if (missing := missing_generics(kernel, options))
    ]
    if lacking:
        advice = ["or choose one entry with -k"] * (len(kernels) > 1)
        raise UsageError("\n       ".join(lacking + advice))
    parameters = {each.name: None for kernel in kernels for each in kernel.declaration.parameters}
    for name in by_name(options.like).keys() - parameters:
        raise UsageError(f"there is no parameter `{name}`; the parameters are {listed(parameters)}")
    if kernels[0].sources[0].is_ir and (options.strided or options.like or options.disjoint):
        raise UsageError("a file of IR states its own assumptions, in its `given` lines")
    uses = Counter(kernel.name for kernel in kernels)
    instances = (_instance(kernel, options, uses[kernel.name] > 1) for kernel in kernels)
    sources = kernels[0].sources
    job = Job(sources, tuple(instances), options.arch or default_arch(sources))
    job = without_examples(job, options.disjoint or None)
    return replace(job, instances=tuple(_resized(job, each, options) for each in job.instances))


def _resized(job: Job, instance: Instance, options: Namespace) -> Instance:
    examples = examples_for(instance.signature, options)
    return variants.resized(replace(job, instances=(instance,)), examples)[0].instances[0]


def examples_for(signature: Signature, options: Namespace) -> dict[str, str]:
    """The `--like` values that this kernel has a use for."""
    texts = by_name(options.like)
    return {each.name: texts[each.name] for each in signature.parameters if each.name in texts}


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names) or "none"


def _instance(kernel: Kernel, options: Namespace, shares_its_name: bool) -> Instance:
    instance = kernel.instance(given_generics(kernel, options), options.strided)
    signature = instance.signature
    try:
        if options.name is not None:
            names.check_identifier(options.name, "the name")
        if examples := examples_for(signature, options):
            signature = variants.like(signature, examples)
    except TileryError as error:
        raise UsageError(error) from None
    # Entries of different modules may share a name, but symbols may not.
    symbol = instance.entry.replace("::", "__") if shares_its_name else signature.name
    return replace(instance, signature=replace(signature, name=options.name or symbol))


def _generic_value(generic: Generic, text: str) -> GenericValue:
    value: Any = text
    if generic.kind == "bool":
        value = {"true": True, "false": False}.get(text, text)
    elif generic.kind != "type":
        value = integers(generic.name, text)
        value = value[0] if generic.kind == "int" and len(value) == 1 else value
    try:
        return canonical(generic, value)
    except (TypeError, ValueError) as error:
        raise UsageError(f"-G {generic.name}={text}: {error}") from None
