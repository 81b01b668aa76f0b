"""Each kind of fault is caught, whatever the schedule, and the mended code passes."""

import re
from contextlib import nullcontext

import numpy as np
import pytest

from support import SimulationError, Simulator
from support.handwritten import handwritten, run_on
from tilery.dialect.contract.manifest import TensorMap
from tilery.runtime.creation import zeros

WRITE = "st.shared.b32 [%s + 4t], %t;"
NEIGHBOUR = "xor.b32 %r1, %t, {}; mad.lo.u32 %r1, %r1, 4, %s; ld.shared.b32 %r2, [%r1];"
FIRST = "setp.eq.u32 %p0, %t, 0;"
MBARRIER = f"{FIRST} @%p0 mbarrier.init.shared.b64 [%s+2048], 1; bar.sync 0;"
EXPECT = "@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%s+2048], {};"
WAIT = "{ .reg .pred p; W: mbarrier.try_wait.parity.shared.b64 p, [%s+2048], 0; @!p bra W; }"
TMA_LOAD = (
    "@%p0 cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
    " [%s+{}], [%map, {{0, 0}}], [%s+2048];"
)
TMA_STORE = (
    "@%p0 cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%map, {0, 0}], [%s];"
    " cp.async.bulk.commit_group;"
)
FILL = "st.shared.v4.b32 [%s + 16t], {%t, %t, %t, %t};"
PUBLISH = "fence.proxy.async; bar.sync 0;"
STORED = "cp.async.bulk.wait_group.read 0;"
COPY = "cp.async.ca.shared.global [%s + 4t], [%x], 4; cp.async.commit_group;"
DESCRIBE = "shr.u32 %r9, %s, 4; cvt.u64.u32 %d1, %r9; or.b64 %d1, %d1, 0x1000080000;"
MULTIPLY = (
    "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r0, %r1, %r2, %r3},"
    " {%r4, %r5, %r6, %r7}, %d1, 1, 1, 1, 0; wgmma.commit_group.sync.aligned;"
)
FENCE, MULTIPLIED = "wgmma.fence.sync.aligned;", "wgmma.wait_group.sync.aligned 0;"
READY = f"{FILL} {PUBLISH} {DESCRIBE}"

# A `<wrong|right>` in the code gives both versions.
CASES = {
    "read after write": ("race", f"{WRITE} <|bar.sync 0;> {NEIGHBOUR.format(32)}"),
    "within a warp": ("race", f"{WRITE} <|bar.warp.sync -1;> {NEIGHBOUR.format(1)}"),
    "a shuffle orders nothing": (
        "race",
        f"{WRITE} <shfl.sync.idx.b32 %r3, %t, 0, 31, -1;|bar.sync 0;> {NEIGHBOUR.format(1)}",
    ),
    "write after read": ("race", f"{NEIGHBOUR.format(32)} <|bar.sync 0;> {WRITE}"),
    "first of many readers writes": (
        "race",
        f"{FIRST} ld.shared.b32 %r1, [%s]; <|bar.sync 0;> @%p0 st.shared.b32 [%s], 1;",
    ),
    "last of many readers writes": (
        "race",
        "setp.eq.u32 %p0, %t, 127; ld.shared.b32 %r1, [%s]; <|bar.sync 0;>"
        " @%p0 st.shared.b8 [%s+1], 1;",
    ),
    "one instruction, two values": ("race", "st.shared.b32 [%s], <%t|7>;"),
    "loop back edge": (
        "race",
        f"mov.b32 %r5, 0; L: st.shared.b32 [%s + 4t], %r5; bar.sync 0; {NEIGHBOUR.format(64)}"
        " <|bar.sync 0;> add.u32 %r5, %r5, 1; setp.lt.u32 %p1, %r5, 2; @%p1 bra L;",
    ),
    "barrier of half the threads": (
        "race",
        f"{WRITE} shr.u32 %r3, %t, 6; bar.sync %r3, 64; {NEIGHBOUR.format('<64|32>')}",
    ),
    "arriving does not wait": (
        "race",
        f"{WRITE} bar.<arrive|sync> 1, 128; {NEIGHBOUR.format(64)}",
    ),
    "global read-back": (
        "race",
        "st.global.b32 [%y + 4t], %t; <|bar.sync 0;> ld.global.b32 %r1, [%y];",
    ),
    "global stores by two operations": (
        "race",
        "st.global.b32 [%y + 4t], %t; <|bar.sync 0;>\n.loc 1 8 3\nst.global.b32 [%y], 9;",
    ),
    "atomic after a plain store": (
        "race",
        "st.global.b32 [%y + 4t], %t; <|bar.sync 0;> red.global.add.u32 [%y], 1;",
    ),
    "non-coherent load": (
        "race",
        "st.global.b32 [%y + 4t], %t; bar.sync 0; ld.global<.nc|>.b32 %r1, [%y];",
    ),
    "misaligned vector": ("misaligned", "ld.global.v2.b32 {%r1, %r2}, [%x+<4|8>];"),
    "misaligned shared": ("misaligned", "ld.shared.b32 %r1, [%s+<2|4>];"),
    "past an array": ("out of bounds", "ld.global.b8 %h1, [%x+<4096|4095>];"),
    "before an array": ("out of bounds", "st.global.b8 [%y+<-1|0>], 1;"),
    "past shared memory": ("out of bounds", "ld.shared.b32 %r1, [%s+<4096|4092>];"),
    "unknown opcode": ("unknown instruction", "<vadd.u32.u32.u32|add.u32> %r1, %t, %t;"),
    "unknown modifier": ("unknown instruction", "add<.sat|>.s32 %r1, %t, %t;"),
    "different barriers": ("deadlock", "shr.u32 %r1, %t, <6|7>; bar.sync %r1, 128;"),
    "barrier in half a warp": (
        "deadlock",
        "setp.lt.u32 %p1, %t, <16|32>; @%p1 bra A; bar.sync 0; bra B; A: bar.sync 0; B:",
    ),
    "endless loop": ("deadlock", "L: setp.ge.u32 %p1, %t, <0|128>; @%p1 bra L;"),
    "too many arrivals": (
        "barrier",
        f"{MBARRIER} {EXPECT.format(16)} <@%p0 mbarrier.arrive.shared.b64 _, [%s+2048];|>",
    ),
    "mbarrier used too early": (
        "race",
        f"{MBARRIER.replace('bar.sync 0;', '<|bar.sync 0;>')} {EXPECT.format(0)} {WAIT}",
    ),
    "cp.async not waited for": (
        "in flight",
        f"{COPY} cp.async.wait_group <1|0>; ld.shared.b32 %r1, [%s + 4t];",
    ),
    "cp.async of another thread": (
        "race",
        f"{COPY} <bar.sync 0; cp.async.wait_all;|cp.async.wait_all; bar.sync 0;>"
        f" {NEIGHBOUR.format(1)}",
    ),
    "exit during cp.async": ("in flight", f"{COPY} <|cp.async.wait_all;>"),
    "TMA load not waited for": (
        "in flight",
        f"{MBARRIER} {EXPECT.format(1024)} {TMA_LOAD.format(0)} bar.sync 0; <|{WAIT}>"
        f" ld.shared.b32 %r1, [%s]; {WAIT}",
    ),
    "too many bytes expected": (
        "deadlock",
        f"{MBARRIER} {EXPECT.format('<2048|1024>')} {TMA_LOAD.format(0)} {WAIT}",
    ),
    "exit during a TMA load": (
        "in flight",
        f"{MBARRIER} {EXPECT.format(1024)} {TMA_LOAD.format(0)} <|{WAIT}>",
    ),
    "misaligned box": (
        "misaligned",
        f"{MBARRIER} {EXPECT.format(1024)} {TMA_LOAD.format('<64|1024>')} {WAIT}",
    ),
    "TMA store unfenced": (
        "proxy fence",
        f"{FIRST} {FILL} <|fence.proxy.async;> bar.sync 0; {TMA_STORE} {STORED}",
    ),
    "TMA load over an unfenced read": (
        "proxy fence",
        f"{MBARRIER} ld.shared.b32 %r1, [%s + 4t]; <|fence.proxy.async;> bar.sync 0;"
        f" {EXPECT.format(1024)} {TMA_LOAD.format(0)} {WAIT}",
    ),
    "fence before the write": (
        "proxy fence",
        f"{FIRST} <fence.proxy.async; {FILL}|{FILL} fence.proxy.async;> bar.sync 0;"
        f" {TMA_STORE} {STORED}",
    ),
    "overwriting a TMA store's source": (
        "in flight",
        f"{FIRST} {FILL} {PUBLISH} {TMA_STORE} <|{STORED}> bar.sync 0; {WRITE} {STORED}",
    ),
    "exit during a TMA store": ("in flight", f"{FIRST} {FILL} {PUBLISH} {TMA_STORE} <|{STORED}>"),
    "TMA store from a negative corner": (
        "illegal",
        f"{FIRST} {FILL} {PUBLISH} {TMA_STORE.replace('0, 0', '0, <-1|99>')} {STORED}",
    ),
    "accumulator in flight": (
        "in flight",
        f"{READY} {FENCE} {MULTIPLY} <|{MULTIPLIED}> add.f32 %r8, %r0, %r0; {MULTIPLIED}",
    ),
    "copy of an accumulator in flight": (
        "in flight",
        f"{READY} {FENCE} {MULTIPLY} mov.b32 %r8, %r0; <|{MULTIPLIED}> neg.f32 %r8, %r8;"
        f" {MULTIPLIED}",
    ),
    "operand register in flight": (
        "in flight",
        f"{READY} {FENCE} {MULTIPLY} <|{MULTIPLIED}> mov.b32 %r4, 0; {MULTIPLIED}",
    ),
    "no wgmma.fence": (
        "in flight",
        f"{READY} {FENCE} add.f32 %r0, %r0, %r0; <|{FENCE}> {MULTIPLY} {MULTIPLIED}",
    ),
    "overwriting a wgmma operand": (
        "in flight",
        f"{READY} {FENCE} {MULTIPLY} <|{MULTIPLIED}> bar.sync 0; {WRITE} {MULTIPLIED}",
    ),
    "wgmma operand unfenced": (
        "proxy fence",
        f"{FILL} <|fence.proxy.async;> bar.sync 0; {DESCRIBE} {FENCE} {MULTIPLY} {MULTIPLIED}",
    ),
}


def tensor_map(**changes):
    fields = {"element_bytes": 2, "address": ("address", "x"), "extents": (64, 8)}
    return TensorMap(**fields | {"strides": (128,), "box": (64, 8), "swizzle_bytes": 128} | changes)


def simulate(body, threads=128, described=None, **options):
    x, y = (zeros([4096], dtype="u8", device="cpu").host_view() for _ in "xy")
    kernel = handwritten(body, threads, tensor_map=described or tensor_map())
    run_on(Simulator(step_limit=20_000, **options), kernel, x, y, ctas=2)


def version(body, right):
    return re.sub(r"<([^<>|]*)\|([^<>|]*)>", r"\2" if right else r"\1", body)


@pytest.mark.parametrize("name", CASES)
def test_the_fault_is_caught_and_its_fix_passes(name):
    kind, body = CASES[name]
    for options in ({}, {"warps_together": 1, "seed": 1}, {"warps_together": 1, "seed": 2}):
        with pytest.raises(SimulationError) as caught:
            simulate(version(body, right=False), **options)
        # Which of the two accesses comes first decides what a missed wait is called.
        assert caught.value.kind == kind or (options and caught.value.kind in ("race", "in flight"))
        simulate(version(body, right=True), **options)


def test_ctas_that_should_be_independent_may_share_only_atomics():
    update = f"{FIRST} @%p0 ld.global.b32 %r1, [%y]; @%p0 st.global.b32 [%y], 5;"
    simulate(update)
    simulate("red.global.add.u32 [%y], 1; ld.global.b32 %r1, [%x];", independent_ctas=True)
    with pytest.raises(SimulationError, match="of an earlier CTA"):
        simulate(update, independent_ctas=True)


def test_an_error_names_both_statements_and_the_source_line():
    with pytest.raises(SimulationError) as caught:
        simulate(f"{WRITE}\n.loc 1 9 5\n{NEIGHBOUR.format(1)}")
    pattern = r"PTX line 17 `st.shared.*\(example.rs:7:3\).*PTX line 19 `ld.shared.*example.rs:9:5"
    assert re.search(pattern, str(caught.value), re.S)


@pytest.mark.parametrize(("consumers", "fits"), [(240, True), (248, False)])
def test_registers_come_from_those_given_up(consumers, fits):
    body = (
        "setp.lt.u32 %p1, %t, 128; @%p1 setmaxnreg.dec.sync.aligned.u32 24;"
        f" @!%p1 setmaxnreg.inc.sync.aligned.u32 {consumers}; bar.sync 0;"
    )
    with nullcontext() if fits else pytest.raises(SimulationError, match="more registers"):
        simulate(body, threads=384)


@pytest.mark.parametrize(
    "change",
    [
        {"address": ("add", ("address", "x"), 8)},
        {"extents": (0, 8)},
        {"strides": (136,)},
        {"box": (64, 257)},
        {"box": (4, 8), "swizzle_bytes": 0},
        {"swizzle_bytes": 64},
    ],
    ids=str,
)
def test_a_tensor_map_past_the_drivers_limits_is_refused(change):
    with pytest.raises(SimulationError, match="a tensor map needs"):
        simulate("", described=tensor_map(**change))


@pytest.mark.parametrize(
    ("access", "conflicts", "excess_sectors"),
    [
        ("ld.shared.b32 %r1, [%s + 4t]", 0, 0),
        ("ld.shared.b32 %r1, [%s + 0t]", 0, 0),
        ("ld.shared.b32 %r1, [%s + 8t]", 1, 0),
        ("ld.shared.b32 %r1, [%s + 128t]", 31, 0),
        ("ld.shared.v4.b32 {%r0, %r1, %r2, %r3}, [%s + 16t]", 0, 0),
        ("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r0, %r1}, [%s + 128t]", 14, 0),
        ("ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%x + 16t]", 0, 0),
        ("ld.global.b32 %r1, [%x + 4t + 4]", 0, 1),
        ("st.global.b32 [%x + 32t], %t", 0, 28),
    ],
)
def test_traffic_is_counted(simulator, access, conflicts, excess_sectors):
    x = zeros([4096], dtype="u8", device="cpu").host_view()
    report = run_on(simulator, handwritten(f"{access};", threads=32), x, np.zeros(1))
    assert (report.bank_conflicts, report.excess_sectors) == (conflicts, excess_sectors)
