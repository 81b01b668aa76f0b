"""Runs every example's checks in one process, which suits NVIDIA's sanitizer:

compute-sanitizer --report-api-errors no --error-exitcode 1 python examples/check_all.py
compute-sanitizer --tool racecheck --error-exitcode 1 python examples/check_all.py

API errors are left out because cuda-python asks for functions that the driver may not have.
"""

import importlib
import sys
from collections.abc import Callable

from checking import Run, checks_in, run_on_default_device

import tilery

DRIVERS = (
    "add_pointers elementwise indexing reductions sampling layer_norm yardstick matmul attention"
    " attention_backward convolution quantized serving"
)


def all_checks() -> dict[str, Callable[[Run], None]]:
    return {
        f"{driver}.{name.removeprefix('check_')}": check
        for driver in DRIVERS.split()
        for name, check in checks_in(vars(importlib.import_module(driver))).items()
    }


def main() -> None:
    failed = []
    for name, check in all_checks().items():
        try:
            check(run_on_default_device)
        except (AssertionError, tilery.TileryError) as error:
            print(f"{name}: {error}", flush=True)
            failed.append(name)
        else:
            print(f"{name}: matches NumPy", flush=True)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
