import io
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tilery.cli import main

EXAMPLES = Path(__file__).parents[3] / "examples"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, in a scratch folder that has the examples."""
    (tmp_path / "examples").symlink_to(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILERY_TRACEBACK", "1")

    def run(line, *more, stdin=b"", status=0):
        data = stdin.encode() if isinstance(stdin, str) else stdin
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        outcome = Outcome(main([*line.split(), *more]), *capsys.readouterr())
        assert status in (None, outcome.status), outcome.err
        return outcome

    return run
