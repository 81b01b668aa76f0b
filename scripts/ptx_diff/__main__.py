"""Compares the PTX and the recorded decisions of two commits, or a commit and the working tree.

The kernels are those that the examples call, and those that each `--workload` script calls. A
script runs once, to record its calls; each side then only compiles them, with no `ptxas`.
Recordings and results are kept in `ptx-diff` under git's own folder, which is safe to delete.
The exit status is 1 if anything differs, and 2 if the comparison could not be made.
"""

import argparse
import difflib
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
LAYERS = ("api", "compiler", "dialect", "frontend", "runtime")
OPCODE = re.compile(r"\s*(?:@!?%\w+\s+)?([a-z][\w.:]*)[\s;]")

Call = dict[str, Any]
Result = dict[str, list[str]]


def git(*arguments: str) -> bytes:
    command = ["git", "-C", ROOT, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def cache_folder(name: str) -> Path:
    """All the work trees of one repository share it."""
    common = os.fsdecode(git("rev-parse", "--git-common-dir").strip())
    folder = ROOT / common / "ptx-diff" / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def hash_of(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:32]


def tree_hash(folder: Path) -> str:
    """Of the names and contents of the source files in a folder."""
    files = [path for path in folder.rglob("*") if path.suffix in (".py", ".rs", ".lark")]
    return hash_of({str(path.relative_to(folder)): path.read_bytes().hex() for path in files})


def recorded_calls(script: Path, *arguments: str) -> list[Call]:
    """The script runs again only if a source file in its folder has changed."""
    recorder = HERE / "record.py"
    key = [recorder.read_text("utf-8"), tree_hash(script.parent), script.name, arguments]
    path = cache_folder("calls") / hash_of(key)
    if not path.exists():
        print(f"recording {script}", file=sys.stderr)
        draft = path.with_suffix(f".{os.getpid()}")
        command = [sys.executable, recorder, draft, script, *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        draft.replace(path)
    return json.loads(path.read_text("utf-8"))


def name_calls(calls: Iterable[Call]) -> dict[str, Call]:
    """Names such as `gemm.rs gemm BM=128`, numbered where only the arguments differ."""
    named: dict[str, Call] = {}
    counts: Counter[str] = Counter()
    for call in {hash_of(call): call for call in calls}.values():
        settings = call["keywords"] | call["options"]
        words = [f"{name}={value}" for name, value in settings.items() if name != "grid"]
        name = " ".join([call["sources"][0][0], call["entry"].rpartition("::")[2], *words])
        counts[name] += 1
        named[name if counts[name] == 1 else f"{name} #{counts[name]}"] = call
    return named


def check_out(commit: str | None, folder: Path) -> None:
    """Lays a commit, or else the working tree, out as the package `tilery` in a folder."""
    if commit is not None:
        archive = git("archive", commit, *LAYERS)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    for layer in LAYERS:
        place = folder / "tilery" / ("" if layer == "api" else layer)
        if commit is None:
            shutil.copytree(ROOT / layer, place)
        else:
            (folder / layer).rename(place)


def results_of(commit: str | None, calls: dict[str, Call]) -> dict[str, Result]:
    replayer = HERE / "replay.py"
    with tempfile.TemporaryDirectory() as folder:
        check_out(commit, Path(folder))
        results = cache_folder(hash_of([replayer.read_text("utf-8"), tree_hash(Path(folder))]))
        paths = {name: results / hash_of(call) for name, call in calls.items()}
        if missing := {str(path): calls[name] for name, path in paths.items() if not path.exists()}:
            print(f"compiling {len(missing)} at {commit or 'the working tree'}", file=sys.stderr)
            environment = os.environ | {"PYTHONPATH": folder, "TILERY_CACHE": "off"}
            request = json.dumps(missing).encode()
            subprocess.run([sys.executable, replayer], input=request, env=environment, check=True)
    return {name: json.loads(path.read_text("utf-8")) for name, path in paths.items()}


def changed_lines(old: list[str], new: list[str], context: int = 0) -> Iterator[str]:
    _, _, *lines = [*difflib.unified_diff(old, new, n=context, lineterm="")] or ["", ""]
    return (line for line in lines if context or not line.startswith("@@"))


def opcode_changes(old: list[str], new: list[str]) -> str:
    before, after = (
        Counter(found[1] for found in map(OPCODE.match, ptx) if found) for ptx in (old, new)
    )
    changes = [
        f"{opcode} {after[opcode] - before[opcode]:+}"
        for opcode in sorted(before | after)
        if after[opcode] != before[opcode]
    ]
    details = ", ".join(changes) or "only their order or operands differ"
    return f"{before.total()} instructions, then {after.total()}: {details}"


def differences(old: Result, new: Result, is_full: bool) -> Iterator[str]:
    if "error" in old or "error" in new:
        yield from changed_lines(old.get("error", ["compiles"]), new.get("error", ["compiles"]))
        return
    for part in ("decisions", "launch"):
        yield from changed_lines(old[part], new[part])
    if old["ptx"] != new["ptx"]:
        yield opcode_changes(old["ptx"], new["ptx"])
        if is_full:
            yield from changed_lines(old["ptx"], new["ptx"], context=3)


def report(old: dict[str, Result], new: dict[str, Result], is_full: bool) -> None:
    for name in old:
        if old[name] != new[name]:
            print(name, *differences(old[name], new[name], is_full), sep="\n    ")
        elif "error" in new[name]:
            print(f"{name} compiles on neither side: {new[name]['error'][0]}")
    differing = sum(old[name] != new[name] for name in old)
    in_ptx = sum(old[name].get("ptx") != new[name].get("ptx") for name in old)
    print(f"{differing} of {len(old)} kernels differ, {in_ptx} of them in their PTX")


def main() -> int:
    parser = argparse.ArgumentParser("python scripts/ptx_diff", description=__doc__)
    parser.add_argument("old", nargs="?", default="HEAD", help="a commit (default: HEAD)")
    parser.add_argument("new", nargs="?", help="a commit (default: the working tree)")
    parser.add_argument("-k", default="", metavar="REGEX", help="only kernels whose name matches")
    parser.add_argument("--arch", default="sm_90a")
    parser.add_argument("--full", action="store_true", help="show the lines of PTX that differ")
    parser.add_argument(
        "--workload",
        action="append",
        default=[],
        metavar="'SCRIPT ...'",
        help="a Python script, with any arguments, whose kernels are compared too",
    )
    options = parser.parse_args()
    try:
        calls = recorded_calls(ROOT / "examples" / "check_all.py")
        for script, *arguments in map(shlex.split, options.workload):
            calls += recorded_calls(Path(script).resolve(strict=True), *arguments)
        named = name_calls(call | {"arch": options.arch} for call in calls)
        chosen = {name: call for name, call in named.items() if re.search(options.k, name)}
        if not chosen:
            parser.error(f"no kernel matches `{options.k}`")
        old, new = results_of(options.old, chosen), results_of(options.new, chosen)
    except (OSError, re.error, subprocess.CalledProcessError) as error:
        parser.exit(2, f"error: {error}\n")
    report(old, new, options.full)
    return int(old != new)


if __name__ == "__main__":
    sys.exit(main())
