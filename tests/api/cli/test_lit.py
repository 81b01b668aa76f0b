"""Runs each folder of lit_tests/ with lit, so that `pytest` covers everything."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3] / "lit_tests"
FOLDERS = sorted(
    p.name for p in ROOT.iterdir() if p.is_dir() and p.name != "Inputs" and p.name[0] not in "._"
)


@pytest.mark.parametrize("folder", FOLDERS)
def test_lit(folder, tmp_path):
    lit = [sys.executable, "-c", "from lit.main import main; main()"]
    command = [*lit, "-v", "-j1", f"-Dscratch={tmp_path}", str(ROOT / folder)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
