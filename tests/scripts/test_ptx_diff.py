import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
COPIED = ("api", "compiler", "dialect", "frontend", "runtime", "scripts")

WORKLOAD = """
import numpy as np, tilery
x = np.ones(65, np.float32)
kernels = tilery.load(__file__.replace("check_all.py", "add.rs"))
kernels.add(tilery.partition(np.empty(64, np.float32), [64]), x[1:], x[1:])
"""


def test_a_change_of_code_is_reported_and_the_old_side_is_cached(tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    for folder in COPIED:
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.pyc"))
    (tmp_path / "examples").mkdir()
    shutil.copy(ROOT / "examples" / "add.rs", tmp_path / "examples")
    (tmp_path / "examples" / "check_all.py").write_text(WORKLOAD)
    run("git", "init")
    run("git", "add", ".")
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "All")

    same = run(sys.executable, "scripts/ptx_diff")
    assert (same.returncode, same.stdout) == (0, "0 of 1 kernels differ, 0 of them in their PTX\n")

    with open(tmp_path / "compiler" / "__init__.py", "a") as file:
        file.write("\nptx_of = lambda m, ptx_of=ptx_of: ptx_of(m).replace('ret;', 'exit;')\n")
    changed = run(sys.executable, "scripts/ptx_diff")
    assert changed.returncode == 1
    assert "exit +1, ret -1" in changed.stdout
    assert "at HEAD" not in changed.stderr
