"""The command line's grammar. It imports nothing heavy, so `--help` and usage errors are quick."""

import argparse
from functools import partial
from typing import Any

from tilery import __version__
from tilery.build import LANGUAGES
from tilery.dialect.contract.targets import full_arch

STAGES = ("tile", "block", "nvvm", "llvm", "llvm-ir", "ptx", "cubin", "bundle")


class UsageError(Exception):
    """The command line is wrong in a way that shows only once the input has been read."""


class _Once(argparse.Action):
    """Stores a value, or `const` if the flag takes none. The last of two must not quietly win."""

    _is_given = False

    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        if flag and self._is_given:
            raise argparse.ArgumentError(self, "it is given twice")
        self._is_given = True
        setattr(namespace, self.dest, self.const if self.nargs == 0 else values)


def build_parser() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """The main parser, and that of each subcommand."""
    parser = argparse.ArgumentParser(
        prog="tilery", description="Compile, run and inspect tile kernels written in cuTile Rust."
    )
    parser.add_argument("--version", action="version", version=f"tilery {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, add_arguments, summary in (
        ("compile", _compile, "compile kernels to PTX, or to any other stage"),
        ("build", _build, "build the kernels that a TOML file lists, for C and Rust programs"),
        ("run", _run, "run a kernel and print its outputs"),
        ("check", _check, "parse and type-check kernels"),
        ("opt", _opt, "run passes on IR, or resume compiling from it"),
        ("explain", _explain, "show what the compiler chose for a kernel, and why"),
    ):
        command = commands.add_parser(name, help=summary, description=summary)
        command.register("action", None, _Once)
        command.register("action", "store_true", partial(_Once, nargs=0, const=True, default=False))
        add_arguments(command)
    return parser, commands.choices


def _compile(command: argparse.ArgumentParser) -> None:
    _source(command)
    _specialisation(command)
    _output(command, (*STAGES, "manifest", *LANGUAGES))


def _build(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "file", nargs="?", default="tilery.toml", metavar="FILE", help="default: tilery.toml"
    )
    command.add_argument("-o", "--output", required=True, metavar="FOLDER")
    command.add_argument(
        "-j", "--jobs", type=_natural, metavar="N", help="processes (default: one for each core)"
    )


def _run(command: argparse.ArgumentParser) -> None:
    _source(command)
    command.add_argument(
        "values",
        nargs="*",
        type=_assignment,
        metavar="PARAM=VALUE",
        help="a number, FILE.npy, zeros:1024, ones:64x64, arange:32 or random:8x8",
    )
    command.add_argument("--grid", type=_grid, metavar="X,Y,Z", help="default: from the outputs")
    command.add_argument("--device", help="cpu, cuda or cuda:N (default: the GPU if there is one)")
    _assignments(command, "--save", dest="saves", metavar="PARAM=FILE", help="write one as .npy")
    command.add_argument("--seed", type=_natural, default=0, help="for `random:` (default: 0)")
    _overrides(command)


def _check(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "files", nargs="+", metavar="FILE", help="a .rs file, a folder of them, or - for stdin"
    )
    _selection(command)
    command.add_argument(
        "--portable", action="store_true", help="refuse all that cuTile Rust would refuse"
    )
    _plugins(command)
    command.add_argument("--format", choices=("text", "json"), default="text")


def _opt(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", nargs="?", metavar="FILE", help="IR of any stage, or - for stdin")
    command.add_argument(
        "--passes",
        type=lambda text: [name.strip() for name in text.split(",") if name.strip()],
        metavar="A,B",
        help="run these passes, then print the IR unless --emit asks for more",
    )
    command.add_argument("--list-passes", action="store_true", help="list the passes, in order")
    command.add_argument(
        "--split-input-file", action="store_true", help="treat parts between `// -----` separately"
    )
    _arch(command)
    _overrides(command)
    _output(command)


def _explain(command: argparse.ArgumentParser) -> None:
    _source(command)
    _specialisation(command)
    command.add_argument("--html", metavar="OUT", help="write a page that shows every stage")


def _source(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "file", metavar="FILE", help="a .rs file, host code and all; a file of IR; or - for stdin"
    )
    _selection(command)


def _selection(command: argparse.ArgumentParser) -> None:
    command.add_argument("-k", "--kernel", help="an entry, as `name` or `module::name`")
    _assignments(command, "-G", dest="generics", help="E=bf16, S=128,64, B=true")
    command.add_argument(
        "--with",
        dest="others",
        action="append",
        default=[],
        metavar="OTHER.rs",
        help="a file whose modules may be imported",
    )


def _specialisation(command: argparse.ArgumentParser) -> None:
    _arch(command)
    command.add_argument("--name", help="the kernel's symbol (default: the entry's name)")
    command.add_argument(
        "--disjoint",
        action="store_true",
        help="promise that no pointer reaches memory that is written through another argument",
    )
    assumptions = command.add_mutually_exclusive_group()
    assumptions.add_argument(
        "--strided", action="store_true", help="assume no unit stride and no alignment"
    )
    _assignments(
        assumptions,
        "--like",
        metavar="PARAM=EXTENTS[:STRIDES]",
        help="assume what is true of this example, as in c=4096x4096",
    )
    _overrides(command)


def _arch(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--arch", type=full_arch, help="sm_80 to sm_120 (default: the local GPU, else sm_90a)"
    )


def _plugins(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--load",
        action="append",
        default=[],
        metavar="FILE.py",
        help="run this file, and use the passes and ops that it defines",
    )


def _overrides(command: argparse.ArgumentParser) -> None:
    _plugins(command)
    _assignments(command, "--set", dest="settings", help="override a choice, as in warps=8")


def _output(command: argparse.ArgumentParser, stages: tuple[str, ...] = STAGES) -> None:
    command.add_argument("--emit", choices=stages, help="the stage to stop at (default: ptx)")
    command.add_argument("-o", "--output", default="-", metavar="OUT", help="default: stdout")
    command.add_argument(
        "--generic", action="store_true", help="print MLIR's own form, with source positions"
    )
    command.add_argument(
        "--print-after-all", action="store_true", help="print the IR to stderr after each pass"
    )
    command.add_argument(
        "--no-line-info",
        dest="line_info",
        nargs=0,
        const=False,
        default=True,
        help="leave out the tables that lead profilers to the source",
    )
    command.add_argument("--timing", action="store_true", help="print each pass's time to stderr")


def _assignments(command: argparse._ActionsContainer, *flags: str, **details: Any) -> None:
    details.setdefault("metavar", "NAME=VALUE")
    command.add_argument(*flags, action="append", default=[], type=_assignment, **details)


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals and value):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, found `{text}`")
    return name, value


def _natural(text: str) -> int:
    if not text.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, found `{text}`")
    return int(text)


def _grid(text: str) -> tuple[int, ...]:
    if text.count(",") > 2:
        raise argparse.ArgumentTypeError("a grid has at most three axes")
    return tuple(map(_natural, text.split(",")))


def by_name(assignments: list[tuple[str, str]]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, value in assignments:
        if found.setdefault(name, value) != value:
            raise UsageError(f"`{name}` is given twice, as `{found[name]}` and as `{value}`")
    return found


def integers(name: str, text: str) -> tuple[int, ...]:
    """Reads `128,64` or `[128, 64]`."""
    inner = text.strip().removeprefix("[").removesuffix("]")
    try:
        return tuple(map(int, inner.split(","))) if inner else ()
    except ValueError:
        raise UsageError(f"`{name}` takes integers, not `{text}`") from None
