"""`follow-hints`: take the target's `optimization_hints` as advice, and say what became of each."""

from collections.abc import Callable

from tilery.compiler import notes
from tilery.compiler.analysis.multiplies import hinted_parts
from tilery.compiler.analysis.resources import peak_words, thread_registers
from tilery.compiler.ir.settings import Decisions, Options
from tilery.compiler.target import MAX_WARPS, WARP_THREADS, Target, registers_at_launch
from tilery.dialect import block_ops
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all
from tilery.dialect.types import is_power_of_two


def follow_hints(kernel: Kernel, target: Target) -> None:
    """Turns each hint that does no harm into an option."""
    for key, follow in _HINTS.items():
        value = Options(kernel).hint(target.capability, key)
        if value is not None:
            if reason := follow(kernel, target, value):
                notes.refuse(kernel.op, "hint", f"`{key} = {value}` is dropped", reason)
            else:
                notes.record(kernel.op, "hint", f"`{key} = {value}` is met")


def _lacks_room(kernel: Kernel, target: Target, warps: int, resident: int) -> str | None:
    if find_all(kernel.body, block_ops.MMA_START, block_ops.CLEAR_COUNTERS):
        return "the kernel's shared memory and accumulators decide that"
    if WARP_THREADS * warps * resident > target.resident_threads or warps > MAX_WARPS:
        return f"{target.arch} does not hold so many threads"
    needed = thread_registers(peak_words(kernel), warps)
    return "the registers would spill" if needed > registers_at_launch(warps, resident) else None


def _warps(kernel: Kernel, target: Target, warps: int) -> str | None:
    if Options(kernel).warps is not None:
        return None if Options(kernel).warps == warps else "the `warps` option overrides it"
    if not is_power_of_two(warps):
        return "it is not a power of two"
    if not (reason := _lacks_room(kernel, target, warps, 1)):
        Options(kernel).warps = warps
    return reason


def _occupancy(kernel: Kernel, target: Target, resident: int) -> str | None:
    options = Options(kernel)
    if resident == 1:
        return None
    if options.warps is None or options.resident_ctas is not None:
        return "the compiler fits as many thread blocks as the warps that it chooses allow"
    if not (reason := _lacks_room(kernel, target, options.warps, resident)):
        options.resident_ctas = resident
    return reason


def _divisibility(kernel: Kernel, _: Target, most: int) -> str | None:
    """Whoever chose the assumptions has followed it already, unless they came with the IR."""
    parameters = kernel.signature.parameters
    divisors = (n for p in parameters for n in (p.divisor, *p.extent_divisors, *p.stride_divisors))
    return "the signature assumes more" if max(divisors, default=1) > most else None


def _cluster(kernel: Kernel, target: Target, size: int) -> str | None:
    """`strip-large-tiles` has already split each block, if it could."""
    if size > Options(kernel).hinted_cluster:
        return f"a bare host cannot launch such clusters on {target.arch}"
    if size <= Decisions(kernel).split:
        return None
    if hinted_parts(kernel) == 1:
        return "the grid does not depend on it, so blocks are split only for their size"
    return "a block's work does not split into so many parts"


_HINTS: dict[str, Callable[[Kernel, Target, int], str | None]] = {
    "num_worker_warps_per_cta": _warps,
    "occupancy": _occupancy,
    "min_ctas_per_sm": _occupancy,
    "num_cta_in_cga": _cluster,
    "max_divisibility": _divisibility,
}
