"""Runs each folder of lit_tests/ with lit, so that `pytest` covers everything."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tilery import compiler

ROOT = Path(__file__).parents[3] / "lit_tests"
FOLDERS = sorted(p.name for p in ROOT.iterdir() if p.is_dir() and p.name[0] not in "._")


@pytest.mark.parametrize("folder", FOLDERS)
def test_lit(folder, tmp_path):
    lit = [sys.executable, "-c", "from lit.main import main; main()"]
    command = [*lit, "-v", "-j1", f"-Dscratch={tmp_path}", str(ROOT / folder)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_pass_runs_alone_in_some_lit_test():
    runs = (re.findall(r"RUN:.*--passes (\S+)", path.read_text()) for path in ROOT.glob("*/*.*"))
    # `dce` may follow a pass, to clear away what it has replaced.
    alone = {passes.removesuffix(",dce") for found in runs for passes in found}
    assert not {step.name for step in compiler.pipeline("sm_90a")} - alone
