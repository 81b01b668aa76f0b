"""The kernels of `examples/aot`, launched from C and from Rust beside the same from Python.

All three take the same data and sizes, are timed alike, and must give the same bits. A sample is
four launches between two events, after a rest. C also times its launches on the host, in batches
that alternate with batches of bare `cuLaunchKernel` calls of the same kernel and arguments.

Where there is no `rustc`, `RUST_TIMING` may name a program that `compile_rust` made elsewhere.
"""

import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import tilery
from benchmarks.tables import Tables, markdown
from tilery.build.project import read_project
from tilery.cli import main

HERE = Path(__file__).parent
EXAMPLE = HERE.parents[1] / "examples" / "aot"
BYTES, NOISE_BYTES = 1 << 30, 1 << 24
SAMPLES, CALLS, REST_SECONDS = 11, 4, 0.02


def generate(folder: Path, arch: str) -> None:
    """Builds the example for one target."""
    shutil.copy(EXAMPLE.parent / "yardstick.rs", folder)
    text = (EXAMPLE / "tilery.toml").read_text().replace("../", "")
    (folder / "tilery.toml").write_text(text.replace('["sm_80", "sm_90a"]', f'"{arch}"'))
    assert main(["build", str(folder / "tilery.toml"), "-o", str(folder)]) == 0


def compile_c(folder: Path) -> Path:
    from cuda.pathfinder import find_nvidia_header_directory

    includes = ["-I", folder, "-I", find_nvidia_header_directory("cudart")]
    linking = ["-Wl,--wrap=cuLaunchKernelEx", "-l:libcuda.so.1", "-pthread"]
    sources = [HERE / "timing.c", folder / "kernels.c"]
    subprocess.run(["cc", "-O2", *includes, *sources, *linking, "-o", folder / "c"], check=True)
    return folder / "c"


def compile_rust(folder: Path) -> Path:
    command = ["rustc", "--edition=2024", "-O", "-Cstrip=symbols", HERE / "timing.rs"]
    environment = os.environ | {"KERNELS": str(folder / "kernels.rs")}
    subprocess.run([*command, "-o", folder / "rust"], env=environment, check=True)
    return folder / "rust"


def _from_python(noise: bytes) -> list[list[str]]:
    """What the programs print."""
    import torch

    halves = torch.frombuffer(bytearray(noise), dtype=torch.uint8).view(2, -1).cuda()
    buffers = [torch.empty(BYTES, dtype=torch.uint8, device="cuda")]
    buffers += [half.repeat(BYTES // NOISE_BYTES) for half in halves]
    kernels = tilery.load(EXAMPLE.parent / "yardstick.rs")
    generics = {k.entry: k.generics for k in read_project(str(EXAMPLE / "tilery.toml")).kernels}

    def tensors(dtype: torch.dtype, *shape: int) -> list[torch.Tensor]:
        return [each.view(dtype)[: torch.Size(shape).numel()].view(shape) for each in buffers]

    def sample(launch: Callable[[], object]) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        time.sleep(REST_SECONDS)
        launch()
        start.record()
        for _ in range(CALLS):
            launch()
        end.record()
        end.synchronize()
        return 1e3 * start.elapsed_time(end) / CALLS

    def line(name: str, *arguments: object) -> list[str]:
        times = [
            sample(lambda: kernels[name](*arguments, **generics[name])) for _ in range(SAMPLES)
        ]
        total = buffers[0][:NOISE_BYTES].view(torch.int64).sum().item() % 2**64
        return ["gpu", name, str(statistics.median(times)), str(total)]

    o, q, k = tensors(torch.bfloat16, 128, 4096, 128)
    return [
        line("add", *tensors(torch.float32, 1 << 28)),
        line("gemm", *tensors(torch.bfloat16, 4096, 4096)),
        line("attention", o, q, k, q, 0.125),
    ]


def run() -> Tables:
    import ml_dtypes
    import numpy as np

    from tilery.runtime.driver import local_arch

    normal = np.random.default_rng(0).standard_normal(NOISE_BYTES, np.float32)
    noise = normal.astype(ml_dtypes.bfloat16).tobytes()
    printed = {}
    with tempfile.TemporaryDirectory() as name:
        generate(folder := Path(name), local_arch())
        programs = {"C": compile_c(folder)}
        if shutil.which("rustc") or "RUST_TIMING" in os.environ:
            programs["Rust"] = Path(os.environ.get("RUST_TIMING") or compile_rust(folder))
        for language, program in programs.items():
            done = subprocess.run([program], input=noise, stdout=subprocess.PIPE, check=True)
            printed[language] = [line.split() for line in done.stdout.decode().splitlines()]
    gpu: dict[str, dict[str, float | str]] = {}
    totals: dict[str, set[str]] = {}
    host = {}
    for language, lines in ({"Python": _from_python(noise)} | printed).items():
        for kind, kernel, ours, *others in lines:
            if kind == "host":
                plain, alike = map(float, others)
                host[kernel] = {
                    language: float(ours),
                    "`cuLaunchKernel`": plain,
                    "ratio": float(ours) / plain,
                    "`cuLaunchKernelEx`, with the same attributes": alike,
                }
            else:
                gpu.setdefault(kernel, {})[language] = float(ours)
                totals.setdefault(kernel, set()).update(others)
    for kernel, row in gpu.items():
        row["same bits"] = "yes" if len(totals[kernel]) == 1 else "NO"
    tables: Tables = {"GPU time, µs": gpu, "Host time for a launch, µs": host}
    print(markdown(tables))
    return tables
