"""Runs the code in README.md and docs/, each page from top to bottom in a scratch folder.

The folder has a link to examples/. What a fenced block does depends on its language:

    python   runs, in one namespace for the whole page
    sh       runs under `bash -e`
    rust     is saved under the name in its first line, if that is like `// kernels.rs`;
             otherwise, if it holds an entry, it must pass `tilery check`

A comment on the line before the fence changes that:

    <!-- output -->              each line occurs, in order, in what the last block printed;
                                 `...` stands for anything
    <!-- fails -->               the block must end in an error, which counts as its output
    <!-- needs: gpu torch -->    runs only with a GPU, and with these modules
    <!-- not run: the reason -->
"""

import os
import re
import subprocess
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import pytest

import tilery
from tilery.cli import main

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(?:<!-- ([^\n]*) -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def is_available(need):
    return str(tilery.zeros([1]).device) != "cpu" if need == "gpu" else bool(find_spec(need))


def run_block(language, code, namespace, place):
    """Returns whether it succeeded."""
    if language == "python":
        exec(compile(code, place, "exec"), namespace)
    elif language == "sh":
        return subprocess.run(["bash", "-e", "-o", "pipefail", "-c", code]).returncode == 0
    elif named := re.match(r"// (\w+\.rs)\n", code):
        Path(named[1]).write_text(code, encoding="utf-8")
    elif "#[cutile::entry" in code:
        Path("example.rs").write_text(code, encoding="utf-8")
        return main(["check", "example.rs"]) == 0
    return True


def assert_shown(expected, printed, place):
    rest = printed
    for line in expected.splitlines():
        found = re.search(".*?".join(re.escape(part.strip()) for part in line.split("...")), rest)
        assert found, f"{place}: `{line}` is missing from:\n{printed}"
        rest = rest[found.end() :]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_runs(page, tmp_path, monkeypatch, capfd):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    # The tests already run in an environment like the one that this script sets up.
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/dev").symlink_to("/usr/bin/env")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    text, namespace, printed = page.read_text(encoding="utf-8"), {"__name__": "docs"}, None
    for block in BLOCK.finditer(text):
        mark, language, code = block[1] or "", block[2], block[3]
        place = f"{page.name}:{len(text[: block.start(3)].splitlines())}"
        needs = mark.removeprefix("needs:").split() if mark.startswith("needs:") else []
        if mark == "output":
            if printed is not None:
                assert_shown(code, printed, place)
        elif mark.startswith("not run") or not all(map(is_available, needs)):
            printed = None
        elif language in ("python", "sh", "rust"):
            try:
                succeeded = run_block(language, code, namespace, place)
            except tilery.TileryError as error:
                print(f"{type(error).__name__}: {error}")
                succeeded = False
            printed = "".join(capfd.readouterr())
            assert succeeded == (mark != "fails"), f"{place}:\n{printed}"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "examples/README.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
