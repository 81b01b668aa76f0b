"""Sends cuTile Python's own launches through Tilery, by replacing the functions that make them."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from tilery.cutile.export import BYTECODE_VERSION, cutile
from tilery.cutile.kernels import from_cutile
from tilery.runtime.creation import zeros
from tilery.runtime.graphs import capture
from tilery.runtime.streams import handle_of

_FLUSHED_BYTES = 1 << 27
"""More than any target's L2. Writing them also gives the host time to queue what is timed."""

_lock = threading.RLock()
_replaced: list[tuple[Any, Any]] = []
"""Each of cuTile's functions with its replacement, while Tilery is enabled."""


def _launch(
    stream: Any,
    grid: Any,
    kernel: Any,
    arguments: Sequence[Any],
    /,
    *,
    programmatic_dependent_launch: bool = False,
) -> None:
    # Every launch overlaps the one before it where the GPU can, so the keyword changes nothing.
    from_cutile(kernel)(*arguments, grid=grid, stream=handle_of(stream))


def _benchmark(
    given: Any, grid: Any, kernel: Any, arguments: Sequence[Any], flush_l2: bool = True, /
) -> float:
    """Microseconds for one launch, without the host's share."""
    given = handle_of(given)
    variant, values = from_cutile(kernel).select(arguments, {}, given)
    request = variant.dispatcher.parse(values, {"grid": grid, "stream": given})
    stream = request.choose_stream(request.ordinal())
    if not stream.gpu:
        # The interpreter's time says nothing of a GPU's, so all that can run there tie.
        variant.for_cpu(request)
        return 1.0
    with capture() as graph:
        variant.dispatcher.submit(request)
    if flush_l2:
        zeros(_FLUSHED_BYTES, "u8", stream=stream)
    start = stream.record()
    graph.replay(stream)
    end = stream.record()
    stream.synchronize()
    return 1000 * start.elapsed_time(end)


def _replacements() -> list[tuple[Callable[..., Any], Callable[..., Any]]]:
    compiler, timing = cutile("_compile"), cutile("tune._tune_utils")
    newest = compiler.parse_bytecode_version(BYTECODE_VERSION)
    return [
        (cutile("_cext").launch, _launch),
        (timing._benchmark, _benchmark),
        # With nothing to send to another process, the autotuner times the launch in this one.
        (timing._export_ipc_benchmark_payload, lambda *_: None),
        # Libraries ask this which ops they may use. cuTile's own would look for `tileiras`.
        (compiler._get_max_supported_bytecode_version, lambda *_, **__: newest),
    ]


def _rebind(pairs: Sequence[tuple[Any, Any]]) -> None:
    """In every module, since any may have run `from cuda.tile import launch`."""
    successors = {id(old): new for old, new in pairs}
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType) and module is not sys.modules[__name__]:
            names = object.__getattribute__(module, "__dict__")  # does not wake a lazy module
            for name, value in list(names.items()):
                if id(value) in successors:
                    names[name] = successors[id(value)]


def enable() -> None:
    """From now on, every `ct.launch` in this process goes through Tilery, the autotuner's too."""
    cutile()  # Under `python -m tilery.cutile`, its import calls this function.
    with _lock:
        if not _replaced:
            _replaced.extend(_replacements())
            _rebind(_replaced)


def disable() -> None:
    """Undoes `enable`."""
    with _lock:
        _rebind([(ours, theirs) for theirs, ours in _replaced])
        _replaced.clear()


@contextmanager
def enabled() -> Iterator[None]:
    """As `enable`, until the `with` block ends."""
    cutile()
    was_enabled = bool(_replaced)
    enable()
    try:
        yield
    finally:
        if not was_enabled:
            disable()
