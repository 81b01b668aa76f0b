"""The `tilery` command. Each subcommand is a module with a `run`, imported only when it is used."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from tilery.cli import process
from tilery.cli.arguments import UsageError, build_parser
from tilery.cli.streams import report
from tilery.dialect.contract.errors import TileryError

_INTERRUPTED, _PIPE_CLOSED = 130, 141
"""What a shell reports for a command that SIGINT or SIGPIPE ended."""


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0, 1 after an error, or 2 for wrong usage."""
    try:
        if argv is None:
            argv = sys.argv[1:]
            process.prepare_streams()
            process.tune_for_a_short_life()
            if argv[:1] == ["opt"] and (status := process.continue_in_a_child()) is not None:
                return status
        status = _dispatch(list(argv))
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more at exit, and would complain of the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except UsageError as error:
        report(error)
        return 2
    except TileryError as error:
        report(error)
    except OSError as error:
        report(f"`{error.filename}`: {error.strerror}" if error.filename else error)
    except MemoryError:
        report("out of memory")
    except Exception as error:
        if os.environ.get("TILERY_TRACEBACK"):
            raise
        report(
            f"internal error: {type(error).__name__}: {error}\n"
            "  = help: this is a bug in Tilery; TILERY_TRACEBACK=1 shows where it happened"
        )
    return 1


def _dispatch(argv: list[str]) -> int:
    parser, commands = build_parser()
    try:
        if not argv or argv[0] not in commands:
            parser.parse_args(argv)
        # Only a parser without subcommands lets options stand between positional arguments.
        options = commands[argv[0]].parse_intermixed_args(argv[1:])
    except SystemExit as exit:
        return int(exit.code or 0)
    status: int = import_module(f"{__name__}.{argv[0]}").run(options)
    return status
