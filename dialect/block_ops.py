"""The op table of the `block` stage: what one thread block does, on top of `tile`.

A tile with a `Layout` lives in registers. One with a `SharedLayout` is a buffer in shared memory.

A *ring* is a queue of buffers: `ring_fill` adds a tile, `ring_acquire` takes the oldest that has
not been taken, and `ring_release` frees the oldest that has. No op names a slot, so loops can be
rotated and the depth chosen last.
"""

from tilery.dialect import rules, tile
from tilery.dialect.definition import FLAG, Attr, Attributes, Effect, OpDef, Rule, choice
from tilery.dialect.elements import (
    BF16,
    BOOL,
    ELEMENTS,
    F16,
    F32,
    F64,
    I4,
    I8,
    I32,
    I64,
    POINTER,
    VIEW,
    Element,
)
from tilery.dialect.rules import Result, Types
from tilery.dialect.types import SharedLayout, TileType, is_power_of_two

_COPY = {**tile.VECTORS, "anchor": Attr(str, "")}
_PENDING = {"pending": Attr(int, 0)}


def _buffer(found: TileType | None) -> TileType:
    buffer = rules.asked(found)
    rules.require(isinstance(buffer.layout, SharedLayout), f"{buffer} is not in shared memory")
    return buffer


def _nothing(types: Types, _: Attributes, __: Result) -> None:
    for buffer in types:
        _buffer(buffer)


def _view_shared(types: Types, attributes: Attributes, result: Result) -> TileType:
    whole, view = _buffer(types[0]), _buffer(result)
    fits = view.element is whole.element and view.size <= whole.size
    rules.require(fits and 0 <= attributes["offset"] < whole.size, f"{view} is not in {whole}")
    return view


def _gather_shared(types: Types, _: Attributes, __: Result) -> TileType:
    rules.expect(types[1], types[1].shape, I32)
    return types[1].with_element(_buffer(types[0]).element)


def _store_shared(types: Types, _: Attributes, __: Result) -> None:
    rules.expect(types[1], _buffer(types[0]).shape, types[0].element)


def _fill(types: Types, attributes: Attributes, _: Result) -> None:
    ring, view, *indices = types
    rules.expect(view, (), VIEW)
    rank, parts = len(_buffer(ring).shape), attributes["parts"]
    rules.require(len(indices) == rank * parts, "it needs an index for each axis of each part")
    rules.require(is_power_of_two(parts) and parts <= max(ring.shape), "the parts do not fit")
    is_anchored = bool(attributes["anchor"]) or not attributes["in_elements"]
    rules.require(is_anchored, "`in_elements` needs an `anchor`")
    for first in range(0, len(indices), rank):
        rules.store_view([view, ring, *indices[first : first + rank]], attributes, None)


def _gather(types: Types, _: Attributes, __: Result) -> None:
    ring, pointers, mask = types
    rules.expect(pointers, _buffer(ring).shape, POINTER)
    rules.expect(mask, ring.shape, BOOL)


def _store_async(types: Types, attributes: Attributes, _: Result) -> None:
    _buffer(types[0])
    rules.store_view(types[1:], attributes, None)


def _fetch_in_bulk(types: Types, attributes: Attributes, _: Result) -> None:
    buffer, view, *indices = types
    rules.store_view([view, _buffer(buffer), *indices], attributes, None)
    rules.require(buffer.size == max(buffer.shape, default=1), f"{buffer} is not one run")


def _load_in_bulk(types: Types, attributes: Attributes, _: Result) -> TileType:
    _fetch_in_bulk(types, attributes, None)
    return types[0].with_layout(None)


def _multiply(types: Types, attributes: Attributes, result: Result) -> Result:
    if attributes["instruction"] == "fma" and types[0].element is types[1].element is I32:
        types = [types[0].with_element(I8), types[1].with_element(I8), types[2]]
    return rules.mma(rules.is_number)(types, attributes, result)


def _step(name: str, operands: tuple[str, ...], rule: Rule, summary: str, **more: Attr) -> OpDef:
    return OpDef(name, operands, rule, summary, more, Effect.SCHEDULE, has_result=False)


# The launch

CTA_ID = OpDef("cta_id", (), rules.yields(I32), "This thread block's place in the linear grid.")
CTA_COUNT = OpDef("cta_count", (), rules.yields(I32), "How many thread blocks were launched.")
LAUNCH_VALUE = OpDef(
    "launch_value",
    (),
    rules.yields(I32),
    "A value that the host computes: a manifest expression, in JSON.",
    {"expression": Attr(str)},
)

PREFETCH = OpDef(
    "prefetch",
    ("view", "*indices"),
    lambda types, _, __: rules.expect(types[0], (), VIEW),
    "Brings into L2 what a `load_view` of this `shape` and `element` would read.",
    {"shape": Attr(tuple), "element": choice(*ELEMENTS, required=True), **tile.VECTORS},
    Effect.SCHEDULE,
    has_result=False,
)

UPDATE_VIEW = OpDef(
    "update_view",
    ("view", "value", "*indices"),
    rules.store_view,
    "A relaxed `atomic_rmw` at device scope, of what `store_view` would write. It yields nothing.",
    {"mode": choice("addf", required=True), **tile.VECTORS},
    Effect.READ | Effect.WRITE,
    has_result=False,
)

# Registers

CONVERT_LAYOUT = OpDef(
    "convert_layout", ("source",), rules.uniform(rules.is_data), "The same tile, in another layout."
)
SCAN_BEFORE = OpDef(
    "scan_before",
    ("source",),
    rules.scan,
    "As `scan`, but exclusive. The earliest element's result is unspecified.",
    tile.SCAN.attributes,
)
COMBINE = OpDef(
    "combine",
    ("earlier", "later"),
    rules.uniform(rules.is_number),
    "A reduction's combiner, element by element.",
    {name: tile.REDUCE.attributes[name] for name in ("combiner", "unsigned", "function")},
    elementwise=True,
)

ADD_SCALED = OpDef(
    "add_scaled",
    ("product", "first", "second", "acc"),
    rules.uniform(lambda element: element is F32),
    "`fma(product, first * second, acc)`. Where `first * second` is out of range, the two pull the"
    " same way, so they apply in turn. It suits scales of which a thread holds only a few.",
    elementwise=True,
)
RESCALE = OpDef(
    "rescale",
    ("acc", "factors"),
    rules.uniform(lambda element: element is F32),
    "`acc * factors`, which a warp skips where the factors are 1. It suits those of which a thread"
    " holds only a few.",
    elementwise=True,
)


def is_exact_in(element: Element, bits: int, bias: int) -> bool:
    """Whether `bits_to_float` takes these attributes, for a result of this type."""
    if element not in (F16, BF16) or element.format is None:
        return False
    fraction_bits = element.format.mantissa_bits
    return 0 < bits <= max(8, fraction_bits) and -(1 << fraction_bits - 1) <= bias <= 0


def _bits_to_float(types: Types, attributes: Attributes, result: Result) -> TileType:
    element, bits = rules.asked(result).element, attributes["bits"]
    rules.require(not types[0].element.is_float and bits <= types[0].element.bits, "too few bits")
    rules.require(is_exact_in(element, bits, attributes["bias"]), f"it is not exact in {element}")
    return types[0].with_element(element)


def _nibbles_at(types: Types, _: Attributes, __: Result) -> TileType:
    for found in types:
        rules.expect(found, types[0].shape, I32)
    return types[0].with_element(I4)


NIBBLES_AT = OpDef(
    "nibbles_at",
    ("words", "shifts"),
    _nibbles_at,
    "Four bits of each word, from its shift up. Elements 2i and 2i + 1 must be the halves of one"
    " byte, and in one thread.",
    elementwise=True,
)
BITS_TO_FLOAT = OpDef(
    "bits_to_float",
    ("source",),
    _bits_to_float,
    "The integer in the low `bits` of each element, plus `bias`, as an `f16` or a `bf16`.",
    {"bits": Attr(int), "signed": FLAG, "bias": Attr(int, 0)},
    elementwise=True,
)

# Shared memory

ALLOCATE = OpDef(
    "allocate",
    (),
    lambda _, __, result: _buffer(result),
    "A buffer, or a ring of `slots` of them. The copy engine fills a `tma` ring, a producer's"
    " threads a `gather` ring, and the threads that compute a `cp_async` ring; `store_async` drains"
    " a `store` ring. `allocate-shared` sets any open `slots`, the byte `offset`, and that of the"
    " `barriers` of a ring that a producer fills. Only the producer's `warp` does so, if given."
    " Other thread blocks reach a `paired` one. If not 0, only `live_bytes` of a slot are used.",
    {
        "ring": choice("", "tma", "gather", "cp_async", "store"),
        "slots": Attr(int, 0),
        "most_slots": Attr(int, 0),
        "offset": Attr(int, None),
        "barriers": Attr(int, None),
        "paired": FLAG,
        "live_bytes": Attr(int, 0),
        "warp": Attr(int, None),
    },
    Effect.SCHEDULE,
)
VIEW_SHARED = OpDef(
    "view_shared",
    ("buffer",),
    _view_shared,
    "The same bytes, reshaped or transposed; or the part of them whose first element lies at"
    " `offset`. A part's layout is that of the whole, with the bits that it lacks as the highest.",
    {"offset": Attr(int, 0)},
)
STORE_SHARED = _step(
    "store_shared",
    ("buffer", "value"),
    _store_shared,
    "Writes a tile, each element once. `for_wgmma` adds the fence that the tensor cores need.",
    for_wgmma=FLAG,
)
LOAD_SHARED = OpDef(
    "load_shared",
    ("buffer",),
    lambda types, _, __: _buffer(types[0]).with_layout(None),
    "Reads a tile.",
    effect=Effect.SCHEDULE,
)
GATHER_SHARED = OpDef(
    "gather_shared",
    ("buffer", "places"),
    _gather_shared,
    "Reads the elements that lie at these places of a buffer.",
    effect=Effect.SCHEDULE,
)
BARRIER = _step("barrier", (), _nothing, "Waits for every warp of this role.")

# Counters

COUNTER_MODES = ("add", "and", "or", "xor", "max", "min", "umax", "umin")
_COUNTER_MODE = choice(*COUNTER_MODES, required=True)


def _window(types: Types, _: Attributes, __: Result) -> None:
    rules.require(_buffer(types[0]).element in (I32, I64), "counters have 32 or 64 bits")
    for found, element in zip(types[1:], (I32, POINTER)):
        rules.expect(found, (), element)


def _update_counters(types: Types, _: Attributes, __: Result) -> None:
    for found, element in zip(types[1:], (I32, BOOL, _buffer(types[0]).element)):
        rules.expect(found, types[1].shape, element)


CLEAR_COUNTERS = _step(
    "clear_counters",
    ("buffer", "count"),
    _window,
    "Sets the first `count` elements, across slots, to the mode's identity, and waits for all.",
    mode=_COUNTER_MODE,
)
UPDATE_COUNTERS = _step(
    "update_counters",
    ("buffer", "index", "mask", "value"),
    _update_counters,
    "Updates elements of the buffer atomically, where the mask is true.",
    mode=_COUNTER_MODE,
)
FLUSH_COUNTERS = _step(
    "flush_counters",
    ("buffer", "count", "base"),
    _window,
    "Waits for all, then applies each counter that has changed to its place after `base`.",
    mode=_COUNTER_MODE,
    scope=tile.ATOMIC_RMW.attributes["scope"],
)

# Rings

RING_INIT = _step("ring_init", ("ring",), _nothing, "Sets up the barriers of a producer's ring.")
RING_FILL = _step(
    "ring_fill",
    ("ring", "view", "*indices"),
    _fill,
    "Starts a `load_view` into the next slot, or as many `parts` as are stacked along its first"
    " long axis. TMA reaches a view that is made in the kernel from the parameter named `anchor`."
    " With `rounds_to_tf32`, the view holds `f32`. Past the shape `live`, nothing need be loaded."
    " If `in_elements`, the indices count elements and may be negative; that needs an `anchor`.",
    in_elements=FLAG,
    live=Attr(tuple, ()),
    parts=Attr(int, 1),
    rounds_to_tf32=FLAG,
    **_COPY,
)
RING_GATHER = _step(
    "ring_gather",
    ("ring", "pointers", "mask"),
    _gather,
    "Starts a `load_ptr` into the next slot, with zeros where the mask is false.",
    **tile.VECTORS,
)
FINISH_FILLS = _step("finish_fills", (), _nothing, "Waits for this thread's copies into rings.")
RING_ACQUIRE = OpDef(
    "ring_acquire",
    ("ring",),
    lambda types, _, __: _buffer(types[0]),
    "The next tile. A producer's ring waits for it; for `cp_async`, `ring_wait` has. `fence` orders"
    " threads' copies into it before the tensor cores' reads.",
    {"fence": FLAG},
    Effect.SCHEDULE,
)
RING_RELEASE = _step(
    "ring_release",
    ("ring",),
    _nothing,
    "Lets the producer refill a slot. `fence` orders this thread's reads of it before the copy"
    " engine's writes.",
    fence=FLAG,
)
RING_DEPTH = OpDef("ring_depth", ("ring",), rules.yields(I32), "The number of slots.")
RING_COMMIT = _step("ring_commit", (), _nothing, "Closes a group of `cp_async` fills.")
RING_WAIT = _step(
    "ring_wait",
    ("ring",),
    _nothing,
    "Waits until this thread has at most `slots - 2` groups in flight.",
    for_wgmma=FLAG,
)
STORE_ASYNC = OpDef(
    "store_async",
    ("ring", "view", "value", "*indices"),
    _store_async,
    "A `store_view`, or with a `mode` an `update_view`, that each warp sends through its own part"
    " of the ring and the copy engine. If `in_order`, the warp's earlier ones land first.",
    {**_COPY, "mode": choice("", "addf"), "in_order": FLAG},
    effect=Effect.WRITE | Effect.SCHEDULE,
    has_result=False,
)
FINISH_STORES = _step("finish_stores", (), _nothing, "Waits for this warp's `store_async`s.")

# Runs of memory

FETCH_IN_BULK = _step(
    "fetch_in_bulk",
    ("ring", "view", "*indices"),
    _fetch_in_bulk,
    "Waits for all, then starts to copy a tile that is one run of memory, at any alignment, into a"
    " buffer with 32 bytes to spare. The `first` sets the buffer up.",
    first=FLAG,
    **tile.VECTORS,
)
LOAD_IN_BULK = OpDef(
    "load_in_bulk",
    ("ring", "view", "*indices"),
    _load_in_bulk,
    "The `load_view` that the buffer's last `fetch_in_bulk` started.",
    {"padding": tile.LOAD_VIEW.attributes["padding"], **tile.VECTORS},
    Effect.SCHEDULE,
)
STORE_IN_BULK = OpDef(
    "store_in_bulk",
    ("ring", "view", "value", "*indices"),
    _store_async,
    "A `store_view` of one run of memory, through such a buffer. `finish_stores` waits for it.",
    tile.VECTORS,
    Effect.WRITE | Effect.SCHEDULE,
    has_result=False,
)

# Roles

IS_PRODUCER = OpDef(
    "is_producer",
    (),
    rules.yields(BOOL),
    "Waits for all threads, and is true in the warps that were added to fill rings.",
    effect=Effect.SCHEDULE,
)
ELECT = OpDef(
    "elect",
    (),
    rules.yields(BOOL),
    "True in one thread of this `warp` of the producer, or in the `whole` of it.",
    {"warp": Attr(int, 0), "whole": FLAG},
    Effect.SCHEDULE,
)
SET_REGISTERS = _step(
    "set_registers", (), _nothing, "Sheds or claims registers.", count=Attr(int), grow=FLAG
)
TAKE_TURN = _step("take_turn", (), _nothing, "Waits until the previous warpgroup passes the turn.")
PASS_TURN = _step(
    "pass_turn",
    (),
    _nothing,
    "Lets the next warpgroup go. If `opening`, only the last one does so, to start the round.",
    opening=FLAG,
)

# Clusters


def _switch(types: Types, _: Attributes, __: Result) -> None:
    for buffer in types[:-1]:
        _buffer(buffer)
    rules.expect(types[-1], (), BOOL)


def _cluster_sum(types: Types, attributes: Attributes, result: Result) -> Result:
    _buffer(types[0])
    return rules.uniform(lambda element: element in (I32, F32, F64))(types[1:], attributes, result)


def _cluster_reduce(types: Types, attributes: Attributes, result: Result) -> Result:
    buffer, source = _buffer(types[0]), types[1]
    rules.expect(buffer, (buffer.shape[0], source.size), I64 if source.element.bytes == 8 else I32)
    return rules.uniform(rules.is_data)([source], attributes, result)


CLUSTER_SIZE = OpDef(
    "cluster_size", (), rules.yields(I32), "The thread blocks of a cluster; 1 with no clusters."
)
CLUSTER_RANK = OpDef(
    "cluster_rank", (), rules.yields(I32), "This thread block's place in its cluster."
)
CLUSTER_SUM = OpDef(
    "cluster_sum",
    ("buffer", "source"),
    _cluster_sum,
    "In the first thread block of a cluster of two or more, the sum of each one's tile, in the"
    " order of their ranks. It overwrites the buffer, a ring that must never be filled again.",
    effect=Effect.SCHEDULE,
)
OPEN_MAILBOX = _step(
    "open_mailbox",
    ("buffer",),
    _nothing,
    "Sets up a `paired` buffer for one `cluster_reduce`. Its first half has a row of words for each"
    " thread block, and its second the mbarrier that counts them in.",
)
ENTER_CLUSTER = _step(
    "enter_cluster", (), _nothing, "Tells the others that this thread block's mailboxes are open."
)
AWAIT_CLUSTER = _step("await_cluster", (), _nothing, "Waits for each one's `enter_cluster`.")
CLUSTER_REDUCE = OpDef(
    "cluster_reduce",
    ("buffer", "source"),
    _cluster_reduce,
    "Combines the tiles of all the cluster's thread blocks element by element, in the order of"
    " their ranks, through a mailbox. The `first` such op does an `await_cluster`. In a loop, the"
    " mailbox needs two `slots`, and each trip a barrier.",
    {**COMBINE.attributes, "first": FLAG},
    Effect.SCHEDULE,
)
PAIR_UP = _step(
    "pair_up",
    ("condition",),
    _switch,
    "Says whether the slots of `paired` rings are from now on released in the neighbouring thread"
    " block too. Both must agree, and once false it stays false.",
)
MULTICAST = _step(
    "multicast",
    ("buffer", "condition"),
    _switch,
    "Says whether the neighbour's fills of this `paired` ring are from now on the same as ours."
    " If so, the two take turns to load for both.",
)
LEAVE_CLUSTER = _step(
    "leave_cluster", (), _nothing, "Waits until no neighbour can release a slot here any more."
)

# Multiplies

MMA_START = OpDef(
    "mma_start",
    ("lhs", "rhs", "acc"),
    _multiply,
    "Starts a multiply. Only `mma_wait` or another `mma_start` may use the result. `rhs` is in"
    " shared memory; `lhs` may be. One `wgmma` covers at most `most_columns`. If not 0, `depth` is"
    " where along K both operands turn zero, and `columns` where the result turns undefined.",
    {
        "instruction": choice("fma", "mma_sync", "wgmma", required=True),
        "most_columns": Attr(int, 256),
        "depth": Attr(int, 0),
        "columns": Attr(int, 0),
        **tile.MMAF.attributes,
        **tile.MMAI.attributes,
        **tile.MMAF.attributes,
    },
    Effect.SCHEDULE,
)
MMA_WAIT = OpDef(
    "mma_wait",
    ("acc",),
    rules.uniform(rules.is_number),
    "The product, once at most `pending` later multiplies are in flight.",
    _PENDING,
    Effect.SCHEDULE,
)
KEEP_ORDER = _step(
    "keep_order", (), _nothing, "No later multiply or wait may pass the arithmetic before this."
)
MMA_DRAIN = _step(
    "mma_drain", (), _nothing, "Waits until at most `pending` multiplies are in flight.", **_PENDING
)
