"""Cold compile time beside Triton's, start-up time, and growth with a kernel's length.

Needs no GPU. Processor time, the assembler's included, is given beside elapsed time because it
moves less on a busy machine.
"""

import importlib
import itertools
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import tilery
from benchmarks import tiles
from benchmarks.tables import Tables, markdown
from tilery.compilation import cubin_will_follow

EXAMPLES = Path(__file__).parent.parent / "examples"
ARCH = "sm_90a"
SAMPLES = 21
LENGTHS = (20, 200)
"""How many times the long kernel repeats its five statements."""

GENERICS: dict[str, dict[str, Any]] = {
    "add": {"E": "f32", "B": 1024},
    "softmax": {"E": "bf16", "BM": 1, "BN": 4096},
    "gemm": {"E": "bf16", **tiles.GEMM[0]},
    "attention": {"E": "bf16", **tiles.ATTENTION[0], "D": 128, "CAUSAL": True},
}

EXTENT = 4096
_VECTOR, _MATRIX = tilery.spec("f32", [EXTENT]), tilery.spec("bf16", [EXTENT, EXTENT])
ARGUMENTS: dict[str, tuple[Any, ...]] = {
    "add": (_VECTOR,) * 3,
    "softmax": (_MATRIX,) * 2,
    "gemm": (_MATRIX,) * 3,
    "attention": (*(tilery.spec("bf16", [32, EXTENT, 128]),) * 4, 0.1),
}
"""Both compilers specialise on their arguments, as at a first launch."""

Sample = dict[str, float]
"""Milliseconds, by what was measured."""

_serial_numbers = itertools.count()


def _processor_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(work: Callable[[], object]) -> Sample:
    wall, cpu = time.perf_counter(), _processor_seconds()
    work()
    return {
        "elapsed": 1e3 * (time.perf_counter() - wall),
        "processor": 1e3 * (_processor_seconds() - cpu),
    }


def medians(*samplers: Callable[[], Sample], count: int = SAMPLES) -> list[Sample]:
    """Interleaves the samplers, and drops the first round as a warm-up."""
    rounds = [[sample() for sample in samplers] for _ in range(count + 1)][1:]
    return [
        {key: statistics.median(sample[key] for sample in samples) for key in samples[0]}
        for samples in zip(*rounds)
    ]


def _unseen(source: str) -> str:
    """The same code, as text that no cache knows."""
    return f"{source}// {next(_serial_numbers)}\n"


@contextmanager
def _empty_cache(variable: str) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, {variable: cache}):
        yield


def compile_tilery(source: str, name: str) -> Sample:
    """Source text to cubin, as at a first launch."""

    def work() -> bytes:
        kernel = tilery.loads(_unseen(source))[name]
        with cubin_will_follow():
            return kernel.compile(*ARGUMENTS[name], arch=ARCH, **GENERICS[name]).cubin

    with _empty_cache("TILERY_CACHE"):
        return timed(work)


def compile_by_phase(source: str, name: str, generics: dict[str, Any]) -> Sample:
    """Source text to cubin with no cache, with the processor time of each phase."""
    from tilery.compiler import lower, manifests_of, ptx_of
    from tilery.compiler.assembler import Assembler
    from tilery.dialect import session

    phases: Counter[str] = Counter()
    mark = _processor_seconds()

    def ended(phase: str) -> None:
        nonlocal mark
        previous, mark = mark, _processor_seconds()
        phases[phase] += 1e3 * (mark - previous)

    def work() -> None:
        kernel = tilery.loads(_unseen(source))[name]
        job = kernel.job(*ARGUMENTS.get(name, ()), arch=ARCH, **generics)
        with ExitStack() as stack, session():
            assembler = Assembler(stack, ARCH, line_info=True)  # early, as at a first launch
            module = job.module(None)
            ended("front end")
            lower(module, ARCH, "ptx", lambda step, _: ended(step.stage))
            ptx, _ = ptx_of(module), manifests_of(module)
            ended("ptx")
            assembler.finish(ptx)
        ended("assembler")

    with mock.patch.dict(os.environ, TILERY_CACHE="off"):
        return timed(work) | phases


def compile_triton(name: str) -> Sample:
    """The best config for the H100, from a freshly imported module into an empty cache."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.tools.tensor_descriptor import TensorDescriptor

    kernels = importlib.reload(importlib.import_module("benchmarks.triton_kernels"))
    f32, bf16 = (
        SimpleNamespace(dtype=dtype, data_ptr=lambda: 0)
        for dtype in (triton.language.float32, triton.language.bfloat16)
    )
    n = EXTENT

    def described(*blocks: tuple[int, int]) -> list[TensorDescriptor]:
        return [TensorDescriptor(bf16, [n, n], [n, 1], list(block)) for block in blocks]

    matrices = described((128, 64), (64, 256), (128, 256))
    heads = described((128, 128), (64, 128), (64, 128), (128, 128))
    persistent = (*matrices, n, n, n, 128, 256, 64, False, False, 132)
    kernel, arguments, warps, stages = {
        "add": (kernels.add, (f32, f32, f32, n, 1024), 8, 3),
        "softmax": (kernels.softmax, (bf16, bf16, n, n), 8, 3),
        "gemm": (kernels.gemm_persistent, persistent, 8, 3),
        "attention": (kernels.attention, (*heads, n, 0.1, 128, 128, 64, True, False), 4, 2),
    }[name]
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", 90, 32),
        )
    )
    options = {"grid": (1,), "warmup": True, "num_warps": warps, "num_stages": stages}
    with _empty_cache("TRITON_CACHE_DIR"):
        return timed(lambda: kernel.run(*arguments, **options))


def cold_compile(name: str) -> list[Sample]:
    source = (EXAMPLES / "yardstick.rs").read_text()
    return medians(
        lambda: compile_tilery(source, name),
        lambda: compile_triton(name),
        lambda: compile_by_phase(source, name, GENERICS[name]),
    )


def start_up() -> dict[str, Sample]:
    """Whole processes. The parser's tables are on disk, but the kernel is new each time."""

    def python(*arguments: str, text: str = "") -> Sample:
        command = [sys.executable, *arguments]
        return timed(
            lambda: subprocess.run(command, input=text.encode(), check=True, capture_output=True)
        )

    def compile_add() -> Sample:
        text = _unseen((EXAMPLES / "add.rs").read_text())
        return python("-m", "tilery", "compile", "-", "-G", "E=f32", "-G", "B=1024", text=text)

    with _empty_cache("TILERY_CACHE"):
        ours, floor = medians(compile_add, lambda: python("-c", "import mlir.ir, lark, numpy"))
    return {"`tilery compile` of `add`": ours, "`import mlir.ir, lark, numpy`": floor}


def long_kernel(repeats: int) -> str:
    step = """
        let next = x.load_tile(shape, [row + {0}, 0]);
        let mixed = acc * {0}.5 + next;
        let top: Tile<f32, {{ [4] }}> = reduce_max(mixed, 1);
        let level = top.reshape(const_shape![4, 1]).broadcast(shape);
        acc = select(gt_tile(next, acc), mixed - level, next);"""
    return f"""
    #[cutile::entry()]
    fn long(y: &mut Tensor<f32, {{ [4, 128] }}>, x: &Tensor<f32, {{ [-1, -1] }}>) {{
        let (shape, row) = (const_shape![4, 128], get_tile_block_id().0);
        let mut acc = load_tile_like(x, y);
        {"".join(map(step.format, range(repeats)))}
        y.store(acc);
    }}
    """


def growth(repeats: int) -> Sample:
    (sample,) = medians(lambda: compile_by_phase(long_kernel(repeats), "long", {}), count=1)
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {
        "elapsed, ms": sample["elapsed"],
        "processor, ms": sample["processor"],
        "in the assembler, ms": sample["assembler"],
        "the process's peak, MB": peak_megabytes,
    }


def _in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run() -> Tables:
    cold = {name: _in_new_process(cold_compile, name) for name in GENERICS}
    compared = {
        name: {
            "Tilery": ours["elapsed"],
            "Triton": theirs["elapsed"],
            "share of Triton's": ours["elapsed"] / theirs["elapsed"],
            "share in processor time": ours["processor"] / theirs["processor"],
        }
        for name, (ours, theirs, _) in cold.items()
    }
    compared["geometric mean"] = {
        column: statistics.geometric_mean(row[column] for row in compared.values())
        for column in compared["add"]
    }
    phases = {
        name: {
            **{phase: ours[phase] for phase in ours if phase not in ("elapsed", "processor")},
            "assembler, %": 100 * ours["assembler"] / ours["processor"],
        }
        for name, (*_, ours) in cold.items()
    }
    tables = {
        "Source to cubin in a warm process, ms": compared,
        "Processor time by phase, ms": phases,
        "A whole process, ms": start_up(),
        "A kernel ten times as long": {
            f"{5 * repeats:,} statements": _in_new_process(growth, repeats) for repeats in LENGTHS
        },
    }
    print(markdown(tables))
    return tables
