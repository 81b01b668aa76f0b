"""`python -m benchmarks SUITE...`, from the repository's root."""

import argparse
import contextlib
import importlib
import importlib.metadata
import json
import os
import platform
import shlex
import sys
from pathlib import Path
from typing import Any

from benchmarks.measurements import GPU_SUITES, PEERS

HOST_SUITES = {
    "compile": "compile_time",
    "growth": "growth",
    "launch": "launch",
    "interpreter": "interpreter",
    "aot": "aot",
    "build": "build_time",
}
"""Each of these modules has a `run()` that prints its table and returns JSON-able figures."""


def option_set(text: str) -> dict[str, int]:
    return {name: int(value) for name, value in (pair.split("=") for pair in text.split(","))}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Time Tilery beside PyTorch and Triton."
    )
    add = parser.add_argument
    add("suites", nargs="+", choices=[*GPU_SUITES, *HOST_SUITES], metavar="SUITE",
        help="any of %(choices)s")  # fmt: skip
    add("--out", type=Path, help="write the results here as JSON, as they come")
    add = parser.add_argument_group("GPU suites").add_argument
    add("-k", dest="cases", action="append", default=[], metavar="TEXT",
        help="run only the cases with TEXT in their name; may be repeated")  # fmt: skip
    add("--list", action="store_true", help="name the cases and stop")
    add("--peers", nargs="*", choices=[*PEERS, "copy"], default=[*PEERS, "copy"])
    add("--options", type=option_set, action="append", default=[], metavar="warps=8,stages=3",
        help="also time Tilery with these overrides; may be repeated")  # fmt: skip
    add("--sweep", action="store_true", help="print the time of every tile size tried")
    add("--jobs", type=int, default=os.cpu_count(), help="processes that compile at once")
    add("--compile-limit", type=float, default=300, metavar="SECONDS",
        help="give up the cases that have not begun to compile by then")  # fmt: skip
    return parser.parse_args()


def machine() -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in ("tilery", "torch", "triton"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return {"cores": os.cpu_count(), "architecture": platform.machine(), "versions": versions}


def main() -> None:
    arguments = parse_arguments()
    document: dict[str, Any] = {
        "command": shlex.join(["python", "-m", "benchmarks", *sys.argv[1:]]),
        "machine": machine(),
        "suites": {},
    }

    def save() -> None:
        if arguments.out:
            arguments.out.write_text(json.dumps(document, indent=1) + "\n")

    save()  # a path that cannot be written should fail before the work
    if gpu_suites := [suite for suite in arguments.suites if suite in GPU_SUITES]:
        # Workers are forked: looking for a GPU must not start CUDA, and they need no pools.
        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        from benchmarks import gpu

        for record in gpu.run(gpu_suites, arguments):
            if record["gpu"]:
                document["machine"]["gpu"] = record["gpu"]
            document["suites"].setdefault(record["result"]["suite"], []).append(record["result"])
            save()
    for suite in arguments.suites:
        if suite in HOST_SUITES:
            module = importlib.import_module(f"benchmarks.{HOST_SUITES[suite]}")
            document["suites"][suite] = module.run()
            if suite in ("launch", "aot"):
                document["machine"]["gpu"] = sys.modules["torch"].cuda.get_device_name()
            save()


if __name__ == "__main__":
    main()
