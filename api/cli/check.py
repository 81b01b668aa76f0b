"""`tilery check`: finds the errors that need no target, in every entry of every file."""

import json
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tilery.cli import selection
from tilery.cli.arguments import UsageError
from tilery.cli.streams import report, show
from tilery.compilation import Job
from tilery.dialect import session
from tilery.dialect.contract.errors import CompileError, Diagnostic
from tilery.dialect.contract.rendering import to_json
from tilery.dialect.contract.targets import DEFAULT_ARCH
from tilery.frontend import parse
from tilery.kernels import Kernel, Kernels


def run(options: Namespace) -> int:
    # Entries that call one function find its errors more than once.
    found: dict[Diagnostic, None] = {}

    @contextmanager
    def collecting() -> Iterator[None]:
        try:
            yield
        except CompileError as error:
            found.update(dict.fromkeys(error.diagnostics))

    kernels: list[Kernel] = []
    for path in options.files:
        sources = selection.read_sources(path, options)
        with collecting():
            # Compiling reads only the functions that it uses.
            if not sources[0].is_bytecode and not sources[0].is_ir:
                parse(sources[0].text, sources[0].path)
            kernels += Kernels(sources)
    chosen = [k for k in kernels if options.kernel in (None, k.name, k.declaration.path)]
    if not found:
        if options.kernel and not chosen:
            names = selection.listed(kernel.name for kernel in kernels)
            raise UsageError(f"there is no entry `{options.kernel}`; the entries are {names}")
        selection.check_generic_names(chosen, options)

    entries, lines = [], []
    for kernel in chosen:
        missing, status = selection.missing_generics(kernel, options), "error"
        if missing:
            status = "parsed"
        else:
            with collecting():
                _check(kernel, options)
                status = "ok"
        place, name = kernel.declaration.location, kernel.declaration.path
        needs = [generic.name for generic in missing]
        entries.append({"entry": name, "location": place, "status": status, "needs": needs})
        advice = f"; to type-check it, give {selection.flags_needed(missing)}" * bool(missing)
        lines.append(f"{place}: {name}: {status}{advice}\n")

    if options.format == "json":
        document: dict[str, Any] = {"diagnostics": list(map(to_json, found)), "entries": entries}
        show(json.dumps(document, indent=2) + "\n")
    else:
        report(CompileError(found))
        show("".join(lines) or "no entries\n" * (not found))
    return int(bool(found))


def _check(kernel: Kernel, options: Namespace) -> None:
    """The tile stage is where index checks are refuted or denied."""
    instance = kernel.instance(selection.given_generics(kernel, options))
    with session():
        Job(kernel.sources, (instance,), DEFAULT_ARCH).module("tile")
