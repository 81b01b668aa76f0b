"""`tilery build` of 20 kernels for three targets, beside one Python process doing the same.

Needs no GPU. The peer compiles the very variants that the build does, and assembles those that
the build keeps; it writes no launchers. Both start with an empty cache.
"""

import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

from benchmarks.compile_time import EXAMPLES, Sample, medians, timed
from benchmarks.tables import Tables, markdown
from tilery.build.products import compile_project, recipes_of
from tilery.build.project import read_project

ARCHS = ["sm_80", "sm_89", "sm_90a"]
PROCESSES = max(os.cpu_count() or 1, 8)
"""Each costs something to start, so even a small machine is made to start several."""
BUILDS, REBUILDS = 5, 7

KERNELS = [
    *(("add", {"E": each, "B": 1024}) for each in ("f32", "f16", "bf16", "i32", "f64")),
    *(("transpose", {"E": each, "BM": 64, "BN": 64}) for each in ("f32", "bf16", "u8")),
    *(
        (entry, {"E": each, "BM": 1, "BN": width})
        for entry in ("softmax", "rms_norm")
        for each in ("f32", "bf16")
        for width in (1024, 4096)
    ),
    *(("gemm", {"E": each, "BM": 64, "BN": 128, "BK": 64}) for each in ("f16", "bf16")),
    ("gemm", {"E": "bf16", "BM": 16, "BN": 64, "BK": 128}),
    ("attention", {"E": "bf16", "BM": 64, "BN": 64, "D": 64, "CAUSAL": False}),
]

_PEER = """
import pickle, sys
from tilery import CompiledKernel
for job, is_kept in pickle.load(sys.stdin.buffer):
    compiled = CompiledKernel(job)
    is_kept and compiled.cubin
"""


def _project_text() -> str:
    lines = [f"arch = {json.dumps(ARCHS)}", 'emit = ["c", "rust", "bundle"]']
    for number, (entry, generics) in enumerate(KERNELS):
        lines += ["[[kernel]]", 'file = "yardstick.rs"', f'entry = "{entry}"']
        lines.append(f'name = "{entry}_{number}"')
        lines += [f"generics.{name} = {json.dumps(value)}" for name, value in generics.items()]
    return "\n".join(lines)


def _jobs(path: Path) -> bytes:
    """Each variant, and whether the build kept it."""
    project, jobs = read_project(str(path)), []
    for recipe, targets in zip(recipes_of(project), compile_project(project, 1)):
        for arch, built in zip(ARCHS, targets):
            kept = [variant.job for variant in built.variants]
            wanted = [recipe.job(signature, arch) for signature in recipe.variants]
            jobs += [(job, job in kept) for job in {repr(job): job for job in wanted}.values()]
    return pickle.dumps(jobs)


def _python(*arguments: object, stdin: bytes = b"") -> Sample:
    command = [sys.executable, *map(str, arguments)]
    return timed(lambda: subprocess.run(command, input=stdin, check=True))


def run() -> Tables:
    with tempfile.TemporaryDirectory() as name, mock.patch.dict(os.environ):
        folder = Path(name)
        shutil.copy(EXAMPLES / "yardstick.rs", folder)
        (project := folder / "tilery.toml").write_text(_project_text())
        build = ("-m", "tilery", "build", project, "-o", folder / "out", "-j", PROCESSES)

        def from_nothing(*arguments: object, stdin: bytes = b"") -> Sample:
            os.environ["TILERY_CACHE"] = tempfile.mkdtemp(dir=folder)
            shutil.rmtree(folder / "out", ignore_errors=True)
            return _python(*arguments, stdin=stdin)

        from_nothing(*build)
        (again,) = medians(partial(_python, *build), count=REBUILDS)
        by_python = partial(from_nothing, "-c", _PEER, stdin=_jobs(project))
        first, peer = medians(partial(from_nothing, *build), by_python, count=BUILDS)
    samples = {"`tilery build`": first, "One Python process": peer, "Nothing changed": again}
    rows = {row: {key: ms / 1e3 for key, ms in sample.items()} for row, sample in samples.items()}
    rows["`tilery build`"]["processor, share of Python's"] = first["processor"] / peer["processor"]
    tables: Tables = {f"Building {len(KERNELS)} kernels for three targets, s": rows}
    print(markdown(tables))
    return tables
