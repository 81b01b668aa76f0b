"""Runs a range of random kernels: `PYTHONPATH=tests python -m fuzz 0:1000 --jobs 8`."""

import argparse
import multiprocessing
import os
import sys
import time
from collections import Counter
from multiprocessing.connection import wait

os.environ.update(TILERY_CACHE="off", OPENBLAS_NUM_THREADS="1")

from fuzz.comparison import DEVICES, Outcome, compare
from fuzz.generation import generate
from fuzz.shrinking import shrink

_DETAIL_CHARACTERS = 1800


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("seeds", type=_seeds, help="FIRST:END, or a list such as 7,19")
    parser.add_argument("--on", nargs="+", choices=DEVICES, default=DEVICES[:3])
    parser.add_argument("--arch", help="compile for this target, instead of the seed's own")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--patience", type=float, default=60, help="seconds allowed for a kernel")
    parser.add_argument("--shrink", action="store_true", help="print failing kernels, cut down")
    return parser.parse_args()


def _seeds(text):
    return range(*map(int, text.split(":"))) if ":" in text else [int(n) for n in text.split(",")]


def serve(connection, arguments):
    while True:
        connection.send(compare(generate(connection.recv(), arguments.arch), arguments.on))


class Worker:
    """A process of its own, since a kernel may crash it, hang it or ruin its CUDA context."""

    def __init__(self, arguments):
        self.connection, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("fork")
        self.process = context.Process(target=serve, args=(theirs, arguments), daemon=True)
        self.process.start()
        theirs.close()

    def begin(self, seed):
        self.seed, self.began = seed, time.monotonic()
        self.connection.send(seed)

    def result(self, patience):
        """The outcomes, or `None` while it is still at work."""
        try:
            if self.connection.poll():
                return self.connection.recv()
        except EOFError:
            return {"process": Outcome("fails", "crashed")}
        overdue = time.monotonic() - self.began > patience
        return {"process": Outcome("fails", "took too long")} if overdue else None


def run_all(arguments):
    """Yields each seed with its outcomes."""
    seeds, busy, idle = list(reversed(arguments.seeds)), [], []
    deadline = time.monotonic() + arguments.seconds
    while (seeds or busy) and time.monotonic() < deadline:
        while seeds and len(busy) < arguments.jobs:
            busy.append(idle.pop() if idle else Worker(arguments))
            busy[-1].begin(seeds.pop())
        wait([worker.connection for worker in busy], timeout=0.5)
        for worker in list(busy):
            if outcomes := worker.result(arguments.patience):
                busy.remove(worker)
                yield worker.seed, outcomes
                if "process" in outcomes or "DeviceError" in repr(outcomes.get("gpu")):
                    worker.process.kill()
                else:
                    idle.append(worker)
    if busy:
        print(f"out of time, with seeds {sorted(worker.seed for worker in busy)} unfinished")
    for worker in busy + idle:
        worker.process.kill()


def show(case, device, outcome, cut_down):
    if cut_down and device != "process":
        devices = [device] if device in DEVICES else []

        def fails(candidate):
            return compare(candidate, devices).get(device, Outcome("agrees"))[:2] == outcome[:2]

        case = shrink(case, fails)
        outcome = compare(case, devices)[device]
    print(outcome.details[:_DETAIL_CHARACTERS], case if cut_down else "", sep="\n", flush=True)


def main():
    arguments, counts, problems = parse_arguments(), Counter(), {}
    # The workers inherit the loaded compiler and its parser tables.
    compare(generate(0), [])
    for seed, outcomes in run_all(arguments):
        for device, outcome in outcomes.items():
            counts[device, outcome.verdict] += 1
            if outcome.verdict != "agrees":
                problems.setdefault((device, *outcome[:2]), {})[seed] = outcome
    for (device, verdict), count in sorted(counts.items()):
        print(f"{device} {verdict}: {count}")
    for (device, verdict, summary), found in sorted(problems.items()):
        shortest = min(found, key=lambda seed: len(generate(seed).lines))
        seeds = ",".join(map(str, sorted(found)[:40]))
        print(f"\n{device} {verdict} {len(found)} times, {summary}: {seeds}\nseed {shortest}:")
        case = generate(shortest, arguments.arch)
        show(case, device, found[shortest], arguments.shrink and verdict == "fails")
    return any(verdict == "fails" for _, verdict in counts)


if __name__ == "__main__":
    sys.exit(main())
