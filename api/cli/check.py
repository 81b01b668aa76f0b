"""`tilery check`: finds the errors that need no target, in every entry of every file."""

import itertools
import json
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tilery.cli import crates, plugins, selection
from tilery.cli.arguments import UsageError
from tilery.cli.streams import report, show, warn
from tilery.compilation import Job, Source, default_arch, program_of
from tilery.dialect import session
from tilery.dialect.contract.errors import CompileError, Diagnostic
from tilery.dialect.contract.rendering import to_json
from tilery.dialect.contract.signature import GenericValue
from tilery.frontend import Program
from tilery.kernels import Kernel, Kernels

Sources = tuple[Source, ...]

_STAND_INS: dict[str, tuple[GenericValue, ...]] = {
    "type": ("f32", "f16", "i32"),
    "int": (32,),
    "bool": (True, False),
}
"""`--portable` needs types, so it tries these for each kind of generic that `-G` leaves open."""


class _Errors:
    """One for each place. Entries that call one function find its errors more than once."""

    def __init__(self) -> None:
        self._found: dict[object, Diagnostic] = {}

    def __iter__(self) -> Iterator[Diagnostic]:
        return iter(self._found.values())

    def __bool__(self) -> bool:
        return bool(self._found)

    def add(self, diagnostics: Iterable[Diagnostic]) -> None:
        for each in diagnostics:
            is_use = each.code == "E0006"  # one place may hold several
            place = each.primary.span if each.primary and not is_use else each
            self._found.setdefault(place, each)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except CompileError as error:
            self.add(error.diagnostics)


def run(options: Namespace) -> int:
    errors, warnings = _Errors(), list[str]()
    plugins.load(options.load)
    files = _load(options, errors, warnings)
    kernels = [kernel for file in files.values() for kernel in file]
    chosen = [k for k in kernels if options.kernel in (None, k.name, k.declaration.path)]
    if options.kernel and not chosen and not errors:
        names = selection.listed(kernel.name for kernel in kernels)
        raise UsageError(f"there is no entry `{options.kernel}`; the entries are {names}")
    if not errors and not any(kernel.declaration.errors for kernel in chosen):
        selection.check_generic_names(chosen, options)

    entries, lines = [], []
    for kernel in chosen:
        missing, found = selection.missing_generics(kernel, options), _check(kernel, options)
        errors.add(found)
        status = "error" if found else "parsed" if missing else "ok"
        place, name = kernel.declaration.location, kernel.declaration.path
        needs = [generic.name for generic in missing]
        entries.append({"entry": name, "location": place, "status": status, "needs": needs})
        advice = f"; to type-check it, give {selection.flags_needed(missing)}"
        lines.append(f"{place}: {name}: {status}{advice * (status == 'parsed')}\n")
        if isinstance(program := program_of(kernel.sources), Program):
            warnings += program.ignored_hints(kernel.declaration)
    for sources in () if options.kernel else files:
        if isinstance(program := program_of(sources), Program):
            errors.add(program.errors_without_generics())

    if options.format == "json":
        diagnostics = list(map(to_json, errors))
        document: dict[str, Any] = {"diagnostics": diagnostics, "entries": entries}
        show(json.dumps(document | {"warnings": warnings}, indent=2) + "\n")
    else:
        report(CompileError(errors))
        warn(*warnings)
        show("".join(lines) or "no entries\n" * (not errors))
    return int(bool(errors))


def _load(options: Namespace, errors: _Errors, warnings: list[str]) -> dict[Sources, Kernels]:
    """The entries of each file, by that file and those that it sees."""
    sources = crates.read_files(options.files, errors.collecting, warnings)
    others = [selection.read_input(path) for path in dict.fromkeys(options.others)]
    imports, files = crates.Imports(sources, errors.collecting), {}
    for source in sources:
        with errors.collecting():
            together = tuple(dict.fromkeys([source, *others, *imports.seen_by(source)]))
            files[together] = Kernels(together)
    return files


def _check(kernel: Kernel, options: Namespace) -> _Errors:
    errors = _Errors()
    with errors.collecting():
        if not selection.missing_generics(kernel, options):
            # The tile stage is where index checks are refuted or denied.
            instance = kernel.instance(selection.given_generics(kernel, options))
            with session():
                Job(kernel.sources, (instance,), default_arch(kernel.sources)).module("tile")
    if isinstance(program := program_of(kernel.sources), Program):
        errors.add(program.errors_without_generics(kernel.declaration))
        if options.portable and not errors:
            errors.add(_unportable(program, kernel, options))
    return errors


def _unportable(program: Program, kernel: Kernel, options: Namespace) -> list[Diagnostic]:
    given = selection.given_generics(kernel, options)
    missing = selection.missing_generics(kernel, options)
    uses = []
    for values in itertools.product(*_STAND_INS.values()):
        by_kind = dict(zip(_STAND_INS, values))
        chosen = {g.name: by_kind.get(g.kind, (by_kind["int"],) * g.length) for g in missing}
        with suppress(CompileError):
            signature = kernel.instance(given | chosen).signature
            uses.append(program.unportable(kernel.declaration, signature))
            if not missing:
                break
    if not uses:
        needed = selection.flags_needed(missing)
        raise UsageError(f"--portable must type-check `{kernel.name}`: give {needed}")
    return [use for found in uses for use in found]
