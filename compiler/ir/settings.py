"""What the user asked of a kernel, and what the passes have decided about it.

Both are attributes of the kernel's function, named `tile.<name>`, so they survive printing and
`tilery opt`. Passes read `Options` and write `Decisions`; lowering reads only `Decisions`.
"""

import json
from collections.abc import Callable
from fractions import Fraction
from typing import Any, Generic, TypeVar

from tilery.compiler.target import LARGEST_CLUSTER, Target, target
from tilery.dialect.contract.expressions import Expr, from_json
from tilery.dialect.contract.targets import DEFAULT_ARCH
from tilery.dialect.kernel import Kernel
from tilery.dialect.types import is_power_of_two
from tilery.dialect.verifier import error_at

T = TypeVar("T")


def target_of(kernel: Kernel) -> Target:
    """What the kernel's module is being compiled for."""
    named = kernel.op.parent.attributes.get("tile.arch")
    return target(DEFAULT_ARCH if named is None else named.value)


class _Settings:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel


class Setting(Generic[T]):
    """One typed attribute. `read` and `write` convert a value that MLIR cannot hold as it is."""

    def __init__(
        self,
        default: T,
        summary: str,
        read: Callable[[Any], T] = lambda stored: stored,
        write: Callable[[T], Any] = lambda value: value,
    ) -> None:
        self.default, self.summary, self._read, self._write = default, summary, read, write

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, settings: _Settings, _: type) -> T:
        stored = settings.kernel.get(self._name)
        return self.default if stored is None else self._read(stored)

    def __set__(self, settings: _Settings, value: T) -> None:
        settings.kernel.set(self._name, self._write(value))


class Options(_Settings):
    """What `with_options` may override. None leaves the choice to the compiler."""

    warps = Setting[int | None](None, "Warps that compute, a power of two from 1 to 32.")
    stages = Setting[int | None](
        None, "Depth of the ring of shared buffers that feeds a matrix loop."
    )
    resident_ctas = Setting[int | None](
        None, "Thread blocks that should fit on one multiprocessor."
    )
    pack = Setting[int | tuple[int, ...] | None](
        None, "Logical blocks in one thread block, along each grid axis; (1, 1, 1) packs none."
    )
    privatize = Setting[int](1, "0 sends every atomic update straight to global memory.")
    chunk = Setting[int | None](
        None, "Elements in each strip of a tile that is too large for the registers."
    )
    columns = Setting[int | None](
        None, "Columns of a product that one thread block makes: a multiple of 16."
    )
    rows = Setting[int | None](
        None, "Rows of a product that one thread block makes, by multiplying the transposes."
    )
    multicast = Setting[int](0, "1 also pairs neighbours where rows start within a cache line.")
    split_k = Setting[int](1, "0 never shares a sum along K among the thread blocks of a cluster.")
    cluster = Setting[int | None](
        None, "Thread blocks in a cluster; with 1, none shares a sum or a row with another."
    )

    @property
    def checked_cluster(self) -> int | None:
        """`cluster`. Raises `CompileError` for a size that no cluster can have."""
        asked = self.cluster
        if asked is not None and not (is_power_of_two(asked) and asked <= LARGEST_CLUSTER):
            message = f"`cluster` is {asked!r}, not a power of two up to {LARGEST_CLUSTER}"
            raise error_at(self.kernel.op, "E0811", message, "`cluster=1` turns clusters off")
        return asked

    @property
    def hinted_cluster(self) -> int:
        """`num_cta_in_cga`, as far as the target can give a block so many thread blocks."""
        gpu = target_of(self.kernel)
        hint = self.hint(gpu.capability, "num_cta_in_cga") or 1
        return min(hint & -hint, gpu.largest_bare_cluster) if gpu.is_bare else hint

    @property
    def deny_in_kernel_checks(self) -> bool:
        """The entry key of that name."""
        return bool(self.kernel.get("deny_in_kernel_checks"))

    @property
    def alias_groups(self) -> tuple[int, ...]:
        """A number for each parameter, or none. Pointers whose numbers differ are taken to be
        apart."""
        return tuple(self.kernel.get("alias_groups", ()))

    def hint(self, capability: int, key: str) -> int | None:
        """One of the entry's `optimization_hints`."""
        value: int | None = self.kernel.get(
            f"hint.sm_{capability}.{key}", self.kernel.get(f"hint.default.{key}")
        )
        return value


OPTIONS = {name: each.summary for name, each in vars(Options).items() if isinstance(each, Setting)}
"""What each option means, by its name."""

UNPACKED = (1, 1, 1)


class Decisions(_Settings):
    """What the passes have settled, in the order in which they do."""

    shared_shortfall = Setting(0, "Bytes by which earlier attempts overran shared memory.")
    split = Setting(1, "Thread blocks that share one logical block.")
    fixed_cluster = Setting(1, "Those of them that form a cluster in every launch.")
    packed = Setting[tuple[int, ...]](
        UNPACKED,
        "Logical blocks in one thread block, along each grid axis.",
        read=lambda factors: (*factors, *UNPACKED)[:3],
    )
    narrowed = Setting[tuple[int, ...]](
        (), "A grid axis, the columns of a thread block along it, and those of a logical block."
    )
    stored_extent = Setting[Expr | None](
        None, "How far stores reach along the narrowed axis.", from_json, json.dumps
    )
    pack_bytes = Setting(0, "What the largest access of a pack should move, if not the usual.")
    least_warps = Setting(1, "The fewest warps that suit the chunks of a long row.")
    evict_stores = Setting(False, "Whether results should be the first to leave L2.")
    compute_warps = Setting(0, "Warps that hold tiles; 0 until they are chosen.")
    residency = Setting(0, "Thread blocks that must fit on a multiprocessor; 0 for no promise.")
    persistent = Setting(False, "Whether each thread block loops over logical blocks.")
    holds_in_shared = Setting(False, "Whether what all rows load alike waits in shared memory.")
    ctas = Setting[Expr | None](None, "Thread blocks to launch.", from_json, json.dumps)
    cluster_size = Setting[Expr | None](None, "If it gains from clusters.", from_json, json.dumps)
    cluster_ctas = Setting[Expr | None](None, "`ctas`, with clusters.", from_json, json.dumps)
    producer_warps = Setting(0, "Warps that only fill rings.")
    shared_bytes = Setting(0, "The shared memory of one thread block.")

    @property
    def is_resized(self) -> bool:
        """Whether a thread block does other work than that of one logical block."""
        return self.split > 1 or self.packed != UNPACKED or bool(self.narrowed)

    @property
    def stores_in_bulk(self) -> bool:
        """Whether the copy engine may take results. Gathering atomics makes a kernel persistent
        too, and on targets that have none."""
        return self.persistent and self.producer_warps > 0

    @property
    def blocks_per_id(self) -> tuple[Fraction, ...]:
        """How many logical blocks each value of `get_tile_block_id` stands for, on each axis."""
        shares = list(map(Fraction, self.packed))
        if self.narrowed:
            axis, columns, stated = self.narrowed
            shares[axis] = Fraction(columns, stated)
        return tuple(shares)

    @property
    def made_share(self) -> Fraction:
        """Of the columns of a product's tile. Narrowing leaves the rest as padding."""
        if not self.narrowed:
            return Fraction(1)
        axis, *_ = self.narrowed
        return self.blocks_per_id[axis] / self.packed[axis]

    @property
    def resident_ctas(self) -> int:
        """How many thread blocks share a multiprocessor's registers and shared memory."""
        return self.residency or 1
