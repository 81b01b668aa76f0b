"""Loads, stores and atomics."""

import numpy as np

from support.simulator.decoding import DTYPES, ORDERS, PAIRS, SPACES, instruction, items
from support.simulator.errors import require
from support.simulator.floats import flush, narrow, odd_sum, wide
from support.simulator.parsing import Variable

CACHE_HINTS = "ca cg cs lu cv wb wt L2::cache_hint L2::64B L2::128B L2::256B " + " ".join(
    f"{level}::{policy}"
    for level in ("L1", "L2")
    for policy in ("evict_normal", "evict_unchanged", "evict_first", "evict_last", "no_allocate")
)
_MODIFIERS = f"{SPACES} {ORDERS} {CACHE_HINTS} v2 v4 v8"


def _note_strength(at):
    at.cta.clocks.strong[at.site] = bool(at.choice(("volatile", "relaxed", "acquire", "release")))


def _vector(at, operand):
    names = items(at.operands[operand])
    count = int(at.choice(("v2", "v4", "v8"), "v1")[1])
    require(len(names) == count, "illegal", f"the vector needs {count} registers")
    return names


def _as_rows(columns, lanes):
    return np.stack([column[lanes] for column in columns], axis=1).view(np.uint8)


@instruction("ld ldu", f"{_MODIFIERS} nc")
def load(at):
    team, site, dtype = at.team, at.site, DTYPES[at.type]
    targets = [at.target(name, at.type) for name in _vector(at, 0)]
    size, coherent = dtype.itemsize * len(targets), not at.has("nc")
    address, memories = at.address(1), at.memories()
    _note_strength(at)

    def step(mask):
        lanes = team.lanes(mask)
        threads = team.threads[lanes]
        rows = np.empty((len(threads), size), np.uint8)
        for memory, part, addresses in memories(address(lanes)):
            rows[part] = memory.load(addresses, size, threads[part], site, coherent)
            at.cta.count_traffic(at, memory, addresses, size, threads[part])
        for target, column in zip(targets, rows.view(dtype).T):
            target[lanes] = column

    base = at.find(at.operands[1].strip("[]"))
    if isinstance(base, Variable) and base.space == "param" and len(targets) == 1:
        value = at.cta.parameters.load(address(slice(1)), size, None, site).view(dtype)[0]
        return at.assign(at.type, lambda: value)
    return step


@instruction("st", _MODIFIERS)
def store(at):
    team, site, clocks = at.team, at.site, at.cta.clocks
    sources = [at.source(name, at.type) for name in _vector(at, 1)]
    address, memories = at.address(0), at.memories()
    _note_strength(at)
    last_run = 0

    def step(mask):
        nonlocal last_run
        lanes = team.lanes(mask)
        threads, rows = team.threads[lanes], _as_rows(sources, lanes)
        for memory, part, addresses in memories(address(lanes)):
            memory.store(addresses, rows[part], threads[part], site, scatter_since=last_run)
            at.cta.count_traffic(at, memory, addresses, rows.shape[1], threads[part])
        last_run = clocks.now

    return step


_UPDATES = {
    "add": np.add,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "min": np.minimum,
    "max": np.maximum,
    "exch": lambda old, value: value,
    "cas": lambda old, expected, value: np.where(old == expected, value, old),
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}


def _update(at, kind, in_global):
    operation = at.choice(_UPDATES)
    if DTYPES[kind].kind in "iu":
        return _UPDATES[operation]
    require(operation == "add", "unknown instruction", f"no atomic {operation} of {kind}")
    return atomic_float_add(kind, in_global)


def atomic_float_add(kind, in_global):
    if kind == "f64":
        return np.add
    # In global memory, but not in shared, the f32 sum flushes subnormals.
    tidy = flush if kind == "f32" and in_global else np.asarray
    return lambda old, value: tidy(narrow(odd_sum(wide(tidy(old)), wide(tidy(value))), kind))


@instruction("atom red", f"{_MODIFIERS} noftz {' '.join(_UPDATES)}")
def atomic(at):
    team, site, kind = at.team, at.site, PAIRS.get(at.type, at.type)
    first = int(at.name == "atom")
    targets = [at.target(name, at.type) for name in _vector(at, 0)] if first else []
    operands = [
        [at.source(name, at.type) for name in _vector(at, first + 1 + k)]
        for k in range(1 + at.has("cas"))
    ]
    address, memories = at.address(first), at.memories()
    at.cta.clocks.strong[site] = True

    def apply(memory, addresses, threads, values):
        update, size = _update(at, kind, memory is at.cta.globals), values[0].shape[1]
        at.cta.count_traffic(at, memory, addresses, size, threads)
        old = memory.load(addresses, size, threads, site)
        places, owners = np.unique(addresses, return_inverse=True)
        current = np.empty((len(places), size), np.uint8)
        current[owners] = old
        # Threads that share an address take turns, in a random order.
        waiting = np.array(at.cta.rng.sample(range(len(threads)), len(threads)))
        while len(waiting):
            chosen = np.unique(owners[waiting], return_index=True)[1]
            turn, waiting = waiting[chosen], np.delete(waiting, chosen)
            old[turn] = current[owners[turn]]
            typed = (rows[turn].view(DTYPES[kind]) for rows in (old, *values))
            current[owners[turn]] = update(*typed).view(np.uint8)
        memory.store(addresses, current[owners], threads, site)
        return old

    def step(mask):
        lanes = team.lanes(mask)
        threads, values = team.threads[lanes], [_as_rows(columns, lanes) for columns in operands]
        old = np.empty_like(values[0])
        for memory, part, addresses in memories(address(lanes)):
            old[part] = apply(memory, addresses, threads[part], [rows[part] for rows in values])
        for target, column in zip(targets, old.view(DTYPES[at.type]).T):
            target[lanes] = column

    return step
