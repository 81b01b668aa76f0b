"""The simulator's instructions give the bits that the GPU's do, and a few that the ISA states."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from support import Gpu, Simulator
from support.handwritten import handwritten, run_on
from support.simulator.decoding import DTYPES, PAIRS
from support.simulator.floats import FORMATS, narrow
from tilery.dialect.contract.manifest import TensorMap

THREADS = 256


def forms(pattern):
    """`add.{rn,rz}.f32 f32 f32 f32` in every combination. `T` repeats the opcode's last type."""
    pieces = [piece.split(",") for piece in pattern.replace("}", "{").split("{")]
    for choice in itertools.product(*pieces):
        opcode, *kinds = "".join(choice).split()
        words = opcode.split(".")
        yield opcode, [{"T": words[-1], "D": words[-2]}.get(kind, kind) for kind in kinds]


# Each is an opcode, then the types of its result and its sources.
SCALAR = [
    "{add,sub,mul.lo,mul.hi,min,max}.{s16,u16,s32,u32,s64,u64} T T T",
    "{div,rem}.{s16,u16,s32,u32,s64,u64} T T divisor",
    "mul.wide.{s32,u32} b64 T T",
    "mad.{lo,hi}.{s32,u64} T T T T",
    "{neg,abs}.{s16,s32,s64} T T",
    "{shl.b16,shl.b32,shl.b64,shr.s16,shr.u32,shr.s32,shr.s64} T T count",
    "shf.{l,r}.{wrap,clamp}.b32 T T T count",
    "{popc.b32,popc.b64,clz.b32,clz.b64,bfind.s32,bfind.u64,bfind.shiftamt.u32} b32 T",
    "brev.{b32,b64} T T",
    "bfe.{u32,s32,u64,s64} T T count count",
    "bfi.{b32,b64} T T T count count",
    "szext.{wrap,clamp}.{s32,u32} T T count",
    "prmt.b32 T T T T",
    "dp4a.{s32,u32}.{s32,u32} T T T T",
    "{add,min,max}.{s16x2,u16x2} T T T",
    "{min,max}.relu.{s32,s16x2} T T T",
    "{add,sub,mul,div}.{rn,rz,rm,rp}.{f32,ftz.f32,f64} T T T",
    "{sqrt,rcp}.{rn,rz,rm,rp}.{f32,ftz.f32,f64} T T",
    "fma.{rn,rz,rm,rp}.{f32,ftz.f32,sat.f32,f64} T T T T",
    "{add,sub,mul}.rn.{f16,f16x2,ftz.f16,bf16,bf16x2} T T T",
    "fma.rn.{f16,f16x2,relu.f16,bf16,bf16x2} T T T T",
    "{min,max}.{f32,ftz.f32,NaN.f32,f64,f16,NaN.f16x2,bf16,NaN.bf16x2} T T T",
    "{neg,abs}.{f32,ftz.f32,f64,f16,bf16x2} T T",
    "copysign.{f32,f64} T T T",
    "setp.{eq,ne,lt,ge,equ,neu,ltu,geu,num,nan}.{f32,ftz.f32,f64,f16,bf16} pred T T",
    "setp.{lt,ge}.{s16,u32,s64} pred T T",
    "testp.{finite,infinite,normal,subnormal}.{f32,f64} pred T",
    "cvt.{rn,rz,rm,rp}.{f16,bf16,f32,f64}.{s16,u32,s32,u64,s64} D T",
    "cvt.{rni,rzi,rmi,rpi}.{s16,u16,s32,u32,s64,u64}.{f16,bf16,f32,f64} D T",
    "cvt.{rni,rzi,rmi,rpi}.{f16.f16,f32.f32,ftz.f32.f32,f64.f64} D T",
    "cvt.{rn,rz,rm,rp}.{f16.f32,bf16.f32,f16.f64,bf16.f64,f32.f64,ftz.f32.f64} D T",
    "cvt.{f32.f16,f32.bf16,f64.f16,f64.f32,ftz.f64.f32,sat.f32.f32,rn.f16.bf16,rn.bf16.f16} D T",
    "cvt.{rna,rn,rz}.tf32.f32 D T",
    "cvt.{rn,rz,rn.relu,rn.satfinite}.{f16x2,bf16x2}.f32 D T T",
    "cvt.rn.satfinite.{e4m3x2,e5m2x2}.f32 D T T",
    "cvt.rn.satfinite.{e4m3x2,e5m2x2}.f16x2 D T",
    "cvt.rn.f16x2.{e4m3x2,e5m2x2} D T",
    "cvt.{,sat.}{s16,u16}.{s32,u64} D T",
    "cvt.{s64,u32}.{s16,u16} D T",
]
APPROXIMATE = [
    "{ex2,lg2,rcp,sqrt,rsqrt}.approx.{f32,ftz.f32} T T",
    "div.{approx,full}.{f32,ftz.f32} T T T",
    "{rcp.approx.ftz,rsqrt.approx.ftz,rsqrt.approx}.f64 T T",
]


def samples(kind, rng):
    """One value for each thread, in 8 bytes: edge values, near neighbours and arbitrary bits."""
    if kind in ("count", "divisor"):
        return rng.integers(0 if kind == "count" else 2, 70, THREADS).astype(np.uint64)
    dtype = DTYPES[PAIRS.get(kind, kind)]
    count = THREADS * 8 // dtype.itemsize
    anything = rng.integers(0, 256, THREADS * 8, np.uint8).view(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        edges = np.array([0, 1, limits.min, limits.max, limits.max - 1], dtype)
        ordinary = rng.integers(-300, 300, count).astype(dtype)
    else:
        info = ml_dtypes.finfo(dtype)
        edges = [0, 1, 0.5, 2.5, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal]
        edges = np.array([sign * float(x) for x in edges for sign in (1, -1)]).astype(dtype)
        ordinary = (rng.normal(size=count) * 2.0 ** rng.integers(-3, 9, count)).astype(dtype)
    pools = [pool.view(f"u{dtype.itemsize}") for pool in (anything, ordinary, edges)]
    pools[2] = rng.choice(pools[2], count)
    return np.choose(rng.integers(0, 3, count), pools).view(np.uint64)


def scalar_kernel(instructions):
    """Each instruction reads three rows of `x`, and writes one row of `y`."""
    rng, lines, row = np.random.default_rng(0), [], 8 * THREADS
    x = np.zeros((len(instructions), 4, THREADS), np.uint64)
    for n, (opcode, kinds) in enumerate(instructions):
        kinds_as_stored = [{"count": "u32", "divisor": kinds[0]}.get(k, k) for k in kinds]
        widths = [8 * DTYPES[kind].itemsize for kind in kinds_as_stored]
        names = [f"%{ {8: 'p', 16: 'h', 32: 'r', 64: 'd'}[w] }{k}" for k, w in enumerate(widths)]
        for k, kind in enumerate(kinds[1:]):
            x[n, k] = samples(kind, rng)
            lines.append(f"ld.b{widths[k + 1]} {names[k + 1]}, [%x + 8t + {(4 * n + k) * row}];")
        lines.append(f"{opcode} {', '.join(names)};")
        if kinds[0] == "pred":
            lines.append("selp.b32 %r0, 1, 0, %p0;")
            widths[0], names[0] = 32, "%r0"
        lines.append(f"st.b{widths[0]} [%y + 8t + {n * row}], {names[0]};")
    return handwritten("\n".join(lines), THREADS), x


def on_both(kernel, x, y):
    results = y.copy(), y.copy()
    for backend, result in zip((Simulator(), Gpu()), results):
        run_on(backend, kernel, x, result)
    return results


def as_numbers(words, kind):
    dtype, count = DTYPES[PAIRS.get(kind, kind)], 1 + (kind in PAIRS)
    return words.view(dtype).reshape(THREADS, -1)[:, :count]


@pytest.mark.gpu
@pytest.mark.parametrize("pattern", SCALAR + APPROXIMATE)
@np.errstate(all="ignore")
def test_scalar_instructions_match_the_gpu(pattern):
    instructions = list(forms(pattern))
    kernel, x = scalar_kernel(instructions)
    simulated, real = on_both(kernel, x, np.zeros((len(instructions), THREADS), np.uint64))
    failures = []
    for (opcode, kinds), inputs, ours, theirs in zip(instructions, x, simulated, real):
        a, b = (as_numbers(words, kinds[0]).astype(float) for words in (ours, theirs))
        agree = (ours == theirs) | ((np.isnan(a) & np.isnan(b)) | ((a == b) & (a != 0))).all(1)
        if pattern in APPROXIMATE:
            absolute = 2.0**-20 if opcode.startswith("lg2") else 2.0**-147
            agree = np.isclose(a, b, rtol=2.0**-19, atol=absolute, equal_nan=True).all(1)
        elif PAIRS.get(kinds[0], kinds[0]) not in FORMATS:
            agree = ours == theirs
        for k in np.flatnonzero(~agree)[:2]:
            operands = " ".join(f"{word:x}" for word in inputs[: len(kinds) - 1, k])
            failures.append(f"{opcode} {operands}: {ours[k]:x}, but the GPU gives {theirs[k]:x}")
    assert not failures, "\n".join(failures)


@np.errstate(all="ignore")
def test_every_scalar_form_runs():
    instructions = [form for pattern in SCALAR + APPROXIMATE for form in forms(pattern)]
    kernel, x = scalar_kernel(instructions)
    y = np.full((len(instructions), THREADS), 0x7777, np.uint64)
    run_on(Simulator(), kernel, x, y)
    assert (y != 0x7777).any(axis=1).all()


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("add.rp.f32 %r0, 0f3F800000, 0f00000001", 0x3F800001),
        ("add.rm.f32 %r0, 0f3F800000, 0fBF800000", 0x80000000),
        ("mul.rz.f32 %r0, 0f7F7FFFFF, 0f40000000", 0x7F7FFFFF),
        ("mul.rn.ftz.f32 %r0, 0f80800000, 0f3F000000", 0x80000000),
        ("fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002", 0x28800000),
        ("max.f32 %r0, 0f80000000, 0f00000000", 0),
        ("max.NaN.f32 %r0, 0f3F800000, 0fFFC00000", 0x7FFFFFFF),
        ("cvt.rna.tf32.f32 %r0, 0f3F801000", 0x3F802000),
        ("cvt.rn.bf16x2.f32 %r0, 0f3F800000, 0f40000000", 0x3F804000),
        ("cvt.rzi.s32.f32 %r0, 0f7F000000", 0x7FFFFFFF),
        ("cvt.rn.f32.u64 %r0, 0x8000008000000001", 0x5F000001),
        ("prmt.b32 %r0, 0x33221180, 0x77665544, 0x8710", 0xFF771180),
        ("bfe.s32 %r0, 0xF0, 4, 4", 0xFFFFFFFF),
        ("shr.s32 %r0, -8, 40", 0xFFFFFFFF),
        ("div.s32 %r0, -7, 2", 0xFFFFFFFD),
        ("lop3.b32 %r0, 0xF0, 0xCC, 0xAA, 0xE8", 0xE8),
        ("shfl.sync.bfly.b32 %r0, %t, 5, 31, -1", 5),
        ("redux.sync.add.u32 %r0, %t, -1", 496),
        ("ld.shared.b32 %r0, [%s]", 0xFFFFFFFF),
    ],
)
def test_results_that_the_isa_states(statement, expected):
    y = np.zeros(32, np.uint32)
    kernel = handwritten(f"{statement}; st.global.b32 [%y + 4t], %r0;", threads=32)
    run_on(Simulator(), kernel, np.zeros(1), y)
    assert hex(y[0]) == hex(expected)


def listed(prefix, first, count):
    return "{" + ", ".join(f"%{prefix}{first + k}" for k in range(count)) + "}"


def small_integers(kind, size):
    """Bytes of values whose sums and products are exact."""
    values = np.random.default_rng(1).integers(-2, 3, size // DTYPES[kind].itemsize)
    return (narrow(values * 1.0, kind) if kind in FORMATS else values.astype(DTYPES[kind])).view(
        "u1"
    )


def loads(prefix, count, threads, width=4):
    """Fills the first registers from `x`."""
    text = "ld.global.b{} %{}{}, [%x + {}t + {}];"
    return "".join(
        text.format(8 * width, prefix, k, width, width * threads * k) for k in range(count)
    )


def stores(prefix, first, count, threads, width=4):
    text = "st.global.b{} [%y + {}t + {}], %{}{};"
    return "".join(
        text.format(8 * width, width, width * threads * k, prefix, first + k) for k in range(count)
    )


def mma(shape, result, a, b, counts):
    prefix, width = ("d", 8) if a == "f64" else ("r", 4)
    zero = "".join(f"mov.b{8 * width} %{prefix}{16 + k}, 0;" for k in range(counts[0]))
    d, left, right = (listed(prefix, *pair) for pair in zip((16, 0, 4), counts))
    once = f"mma.sync.aligned.{shape}.row.col.{result}.{a}.{b}.{result} {d}, {left}, {right}, {d};"
    body = (
        loads(prefix, 8, 128, width) + zero + 2 * once + stores(prefix, 16, counts[0], 128, width)
    )
    return body, a, None


FILL_SHARED = (
    "".join(
        f"ld.global.v4.b32 {listed('r', 8, 4)}, [%x + 16t + {k}];"
        f"st.shared.v4.b32 [%s + 16t + {k}], {listed('r', 8, 4)};"
        for k in range(0, 16384, 2048)
    )
    + "fence.proxy.async; bar.sync 0;"
)


def wgmma(result, kind, swizzle, a_in_registers, transposed):
    count, size = 16 if result == "f16" else 32, DTYPES[kind].itemsize
    # Unequal offsets that are not the usual ones, so that mixing them up shows.
    descriptor = swizzle << 62 | 64 << 32 | 128 << 16
    b_start = 64 + 2 * (swizzle in (1, 2) and not transposed)
    flags = [] if result == "s32" else [1, -1] + [transposed] * (2 - a_in_registers) * (size == 2)
    operands = [listed("r", 16, count), listed("r", 0, 4) if a_in_registers else "%d1", "%d2", 0]
    body = (
        f"{loads('r', 4, 128)} {FILL_SHARED} shr.u32 %r9, %s, 4; cvt.u64.u32 %d1, %r9;"
        f"or.b64 %d1, %d1, {descriptor}; add.u64 %d2, %d1, {b_start};"
        f"wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n64k{32 // size}"
        f".{result}.{kind}.{kind} {', '.join(map(str, operands + flags))};"
        "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
    )
    return body + stores("r", 16, count, 128), kind, None


def tma(swizzle, extents, corner, load):
    box = ((swizzle or 48) // 2, *(4, 2, 2, 1)[: len(extents) - 1])
    strides = (256, 2048, 4096, 8192)[: len(extents) - 1]
    described = TensorMap(2, ("address", "x" if load else "y"), extents, strides, box, swizzle)
    place = f"[%map, {{{', '.join(map(str, corner))}}}]"
    copy = f"@%p0 cp.async.bulk.tensor.{len(box)}d"
    body = f"setp.eq.u32 %p0, %t, 0; {FILL_SHARED}"
    if not load:
        body += f"{copy}.global.shared::cta.bulk_group {place}, [%s+128];"
        return body + "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;", "b16", described
    body += (
        "@%p0 mbarrier.init.shared.b64 [%s+8192], 1; bar.sync 0;"
        f"@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%s+8192], {2 * np.prod(box)};"
        f"{copy}.shared::cluster.global.mbarrier::complete_tx::bytes [%s+128], {place}, [%s+8192];"
        "W: mbarrier.try_wait.parity.shared.b64 %p1, [%s+8192], 0; @!%p1 bra W;"
        f"ld.shared.v4.b32 {listed('r', 0, 4)}, [%s + 16t];"
    )
    return body + stores("r", 0, 4, 128), "b16", described


def move_matrices(opcode, count, trans):
    form, registers = f"sync.aligned.m8n8.x{count}{trans}.shared.b16", listed("r", 0, count)
    body = f"ldmatrix.{form} {registers}, [%s + 48t];"
    if opcode == "stmatrix":
        body = f"stmatrix.{form} [%s + 16t], {registers}; bar.sync 0;"
        body += f"ld.shared.v4.b32 {listed('r', 0, 4)}, [%s + 16t];"
    return loads("r", 4, 128) + FILL_SHARED + body + stores("r", 0, 4, 128), "b16", None


def exchange(statement):
    flag = "setp.lt.s32 %p1, %r0, 0; mov.pred %p0, 0;"
    store = "selp.b32 %r3, 1, 0, %p0;" + stores("r", 2, 2, 128)
    return f"{loads('r', 3, 128)} {flag} {statement}; {store}", "b16", None


COLLECTIVE = {
    "mma f16": mma("m16n8k16", "f32", "f16", "f16", (4, 4, 2)),
    "mma f16 into f16": mma("m16n8k16", "f16", "f16", "f16", (2, 4, 2)),
    "mma bf16 k8": mma("m16n8k8", "f32", "bf16", "bf16", (4, 2, 1)),
    "mma tf32": mma("m16n8k8", "f32", "tf32", "tf32", (4, 4, 2)),
    "mma s8 u8": mma("m16n8k32", "s32", "s8", "u8", (4, 4, 2)),
    "mma e4m3": mma("m16n8k32", "f32", "e4m3", "e4m3", (4, 4, 2)),
    "mma f64": mma("m8n8k4", "f64", "f64", "f64", (2, 1, 1)),
    "mma f64 k8": mma("m16n8k8", "f64", "f64", "f64", (4, 4, 2)),
    **{
        f"wgmma {case}": wgmma(*case)
        for case in [
            *itertools.product(["f32"], ["bf16"], range(4), (0, 1), (0, 1)),
            *[("f16", "f16", 1, 1, 0), ("f32", "tf32", 2, 1, 0), ("f32", "e5m2", 3, 1, 0)],
            *[("s32", "s8", 1, 0, 0), ("s32", "u8", 0, 1, 0)],
        ]
    },
    **{
        f"tma {case}": tma(*case)
        for load in (True, False)
        for case in [
            *[(swizzle, (27, 7), (16, 5), load) for swizzle in (0, 32, 64, 128)],
            (0, (13,), (8,), load),
            (128, (100, 8, 2, 2, 2), (8, 1, 0, 1, 1), load),
            (64, (100, 8, 2), (-8, -1, 0) if load else (1 << 30, 0, 0), load),
        ]
    },
    **{
        f"{opcode} x{count}{trans}": move_matrices(opcode, count, trans)
        for opcode in ("ldmatrix", "stmatrix")
        for count in (1, 2, 4)
        for trans in ("", ".trans")
    },
    **{
        statement: exchange(statement)
        for statement in [
            *(f"shfl.sync.{mode}.b32 %r2|%p0, %r0, %r1, 0x1807, -1" for mode in ("idx", "down")),
            *(f"shfl.sync.up.b32 %r2|%p0, %r0, 3, {limit}, -1" for limit in (0, 0x1800)),
            "shfl.sync.bfly.b32 %r2|%p0, %r0, %r1, 31, -1",
            "vote.sync.ballot.b32 %r2, !%p1, -1",
            "redux.sync.max.s32 %r2, %r0, -1",
            "elect.sync %r2|%p0, -1",
            "bar.red.popc.u32 %r2, 1, %p1",
            "add.cc.u32 %r2, %r0, %r1; madc.hi.cc.u32 %r2, %r0, %r1, %r2; addc.u32 %r2, %r2, 0",
        ]
    },
}


def collective_kernel(name):
    body, kind, described = COLLECTIVE[name]
    rng = np.random.default_rng(2)
    x = rng.integers(0, 256, 16384, np.uint8) if kind == "b16" else small_integers(kind, 16384)
    # NumPy aligns its arrays to 16 bytes, which is all that a tensor map needs.
    return handwritten(body, 128, 16384, described), x, np.full(16384, 7, np.uint8)


@pytest.mark.gpu
@pytest.mark.parametrize("name", COLLECTIVE)
def test_collective_instructions_match_the_gpu(name):
    simulated, real = on_both(*collective_kernel(name))
    if "mma" in name and "s32" not in COLLECTIVE[name][0]:
        # The sign of a zero sum depends on the order of the additions.
        unit = "f2" if "f16.f16.f16" in COLLECTIVE[name][0] else "f8" if "f64" in name else "f4"
        simulated, real = simulated.view(unit), real.view(unit)
    np.testing.assert_array_equal(simulated, real)


@pytest.mark.parametrize("name", COLLECTIVE)
def test_every_collective_form_runs(name):
    kernel, x, y = collective_kernel(name)
    run_on(Simulator(), kernel, x, y)
    assert (y != 7).any() != ("1073741824" in name)
