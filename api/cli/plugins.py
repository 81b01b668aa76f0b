"""`--load FILE.py`: runs a user's file, for the passes and the ops that it defines."""

import runpy
import traceback
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tilery.cli.arguments import UsageError
from tilery.dialect.contract.errors import TileryError
from tilery.files import opened

if TYPE_CHECKING:
    from tilery.compiler import Pass


def load(paths: Sequence[str]) -> list["Pass"]:
    """A file gives each `Pass` that it names at its top level, alone or in a list."""
    found: dict[Pass, None] = {}
    for path in paths:
        found |= dict.fromkeys(_load(path))
    return list(map(_reporting, found))


def _load(path: str) -> list["Pass"]:
    from tilery.compiler import Pass
    from tilery.dialect.custom_ops import DEFINED

    with opened(path):  # for its errors
        ops_before = dict(DEFINED)
    try:
        namespace = runpy.run_path(path, run_name="tilery_plugin")
    except Exception as error:
        raise TileryError(f"`{path}` failed:\n{_own_traceback(error, path)}") from None
    values = list(namespace.values())
    # Lists first, since an edited pipeline says where its passes go.
    listed = [item for value in values if isinstance(value, list | tuple) for item in value]
    passes = [value for value in (*listed, *values) if isinstance(value, Pass)]
    if not passes and ops_before == DEFINED:
        example = 'tidy = compiler.kernel_pass("tidy", "tile", rewrite)'
        raise UsageError(f"`{path}` defines no pass and no op; name one, as in `{example}`")
    return passes


def _reporting(step: "Pass") -> "Pass":
    """A fault in the user's code shows as its traceback, and not as a bug in Tilery."""
    from tilery.compiler.user_passes import BUILT_IN

    def run(module: Any) -> None:
        try:
            step.run(module)
        except TileryError:
            raise
        except Exception as error:
            shown = "".join(traceback.format_exception(error)).rstrip()
            raise TileryError(f"pass `{step.name}` failed:\n{shown}") from None

    return step if step in BUILT_IN else replace(step, run=run)


def _own_traceback(error: Exception, path: str) -> str:
    """Less the frames that led to the file."""
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename != path:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()
