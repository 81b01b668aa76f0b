"""`tilery-tileiras`: stands in for NVIDIA's assembler, for hosts that launch cubins themselves."""

import argparse
from collections.abc import Sequence

import tilery
from tilery.cli import process
from tilery.cli.streams import report
from tilery.compilation import Instance, Job, Source, program_of, read_source
from tilery.dialect.contract.errors import TileryError
from tilery.files import write_file


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tilery-tileiras",
        description="Compiles Tile IR bytecode to a cubin that launches as NVIDIA's do.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("input", nargs="?", metavar="FILE", help="the bytecode")
    add("--gpu-name", "--arch", metavar="ARCH", help="the target, such as sm_90")
    add("-o", "--output-file", metavar="OUT", help="the cubin")
    add("--version", action="store_true", help="print a text that changes with the compiler")
    add("--list-versions", action="store_true", help="print the versions of bytecode that it reads")
    add("--remarks-output-file", metavar="OUT", help="written empty; see `tilery explain`")
    ignore = parser.add_argument_group("accepted, with no effect").add_argument
    ignore("-O", "--opt-level", choices=["0", "1", "2", "3"])
    ignore("--lineinfo", "-g", "--device-debug", action="store_true")
    ignore("--sanitize", "--remarks", "--remark-format", "--preview", "-l", metavar="VALUE")
    ignore("--host-arch", "--host-os", "--apply-controls", metavar="VALUE")
    kinds = ("analysis", "failed", "missed", "passed")
    ignore(*(f"--remarks-{kind}" for kind in kinds), metavar="VALUE")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0, or 1 after an error. Wrong usage exits with 2."""
    if argv is None:
        process.prepare_streams()
        process.tune_for_a_short_life()
    parser = _parser()
    options = parser.parse_args(argv)
    if options.version or options.list_versions:
        print(_version() if options.version else _bytecode_versions())
        return 0
    if None in (options.input, options.gpu_name, options.output_file):
        parser.error("FILE, --gpu-name and -o are required")
    try:
        write_file(options.output_file, assemble(read_source(options.input), options.gpu_name))
        if options.remarks_output_file:
            write_file(options.remarks_output_file, b"")
    except TileryError as error:
        report(error)
        return 1
    return 0


def assemble(source: Source, gpu_name: str) -> bytes:
    """A cubin of every entry. It assumes only what the bytecode does, as nobody checks more."""
    from tilery.compiler import assemble as run_ptxas
    from tilery.compiler.target import BARE, TARGETS, target

    if not source.is_bytecode:
        raise TileryError(f"`{source.path}` is not Tile IR bytecode")
    # The cubin runs on this GPU alone, so it may use all that the GPU has.
    arch = target(f"{gpu_name}a" if f"{gpu_name}a" in TARGETS else gpu_name).arch + BARE
    entries = program_of((source,)).declarations
    instances = tuple(Instance(entry.path, entry.instantiate({})) for entry in entries)
    return run_ptxas(Job((source,), instances, arch).text("ptx"), arch).cubin


def _version() -> str:
    """Hosts key their caches on it."""
    from tilery.cache import compiler_fingerprint

    return f"tilery-tileiras {tilery.__version__} ({compiler_fingerprint()[:16]})"


def _bytecode_versions() -> str:
    from tilery.frontend.tile_ir.bytecode.sections import NEWEST, OLDEST

    return "\n".join(f"{NEWEST[0]}.{minor}" for minor in range(OLDEST[1], NEWEST[1] + 1))
