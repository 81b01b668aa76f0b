import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[3]
SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]


def shipped_files():
    for package, folder in SETUPTOOLS["package-dir"].items():
        for path in (ROOT / folder).rglob("*"):
            if path.is_file() and "__pycache__" not in path.parts:
                yield ".".join((package, *path.parent.relative_to(ROOT / folder).parts)), path


def test_every_subpackage_is_listed():
    assert sorted({package for package, _ in shipped_files()}) == sorted(SETUPTOOLS["packages"])


def test_every_data_file_is_shipped():
    patterns = ["*.py", *SETUPTOOLS["package-data"]["*"]]
    assert [path for _, path in shipped_files() if not any(map(path.match, patterns))] == []
