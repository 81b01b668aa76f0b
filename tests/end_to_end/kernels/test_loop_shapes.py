"""Matrix loops of unusual shapes, which pipelining and overlap must handle or leave alone."""

import numpy as np
import pytest

import tilery
from support import Gpu, Interpreter, Simulator
from tilery.compiler.target import TARGETS

SOURCE = """
type Sums = Tile<f32, { [ROWS, 64] }>;
type Left = Tile<f16, { [ROWS, 64] }>;

fn left(a: &Tensor<f16, { [-1, -1] }>, k: i32) -> Left {
    a.load_tile(const_shape![ROWS, 64], [get_tile_block_id().0, k])
}

fn right(a: &Tensor<f16, { [-1, -1] }>, row: i32, k: i32) -> Tile<f16, { [64, 64] }> {
    a.load_tile(const_shape![64, 64], [row, k])
}

fn wide(x: Left) -> Sums {
    convert_tile(x)
}

/// Small enough to keep every later sum exact.
fn small(x: Sums) -> Left {
    convert_tile(min_tile(max_tile(x, constant(-2.0, x.shape())), constant(2.0, x.shape())))
}

#[cutile::entry()]
fn shaped(c: &mut Tensor<f32, { [ROWS, 64] }>, a: &Tensor<f16, { [-1, -1] }>, m: i32, n: i32) {
    let id = get_tile_block_id().0;
    let zero: Sums = constant(0.0, const_shape![ROWS, 64]);
    let (mut acc, mut other, mut q) = (zero, zero, left(a, 0));
    BODY
    c.store(acc + other + other);
}
"""

STEP = "acc = mma(left(a, k), right(a, 0, k), acc);"
SCORES = "let p = mma(q, right(a, 0, k), zero);"
CHAIN = f"{SCORES} acc = mma(small(p), right(a, 1, k), acc);"


def loop(body, over="0..n", index="k"):
    return f"for {index} in {over} {{ {body} }}"


BODIES = {
    "guarded loads": loop(f"if k % 2 == id % 2 {{ {STEP} }}"),
    "guarded multiply": loop("q = left(a, k); if k != m { acc = mma(q, right(a, 0, 0), acc); }"),
    "carried operand": loop("acc = mma(q, right(a, 0, k), acc); q = left(a, k + 1);"),
    "operand used later": loop(f"q = left(a, k); {STEP}") + " other = wide(q);",
    "operand also summed": loop(f"{STEP} other = other + wide(left(a, k));"),
    "previous accumulator": loop(f"other = acc; {STEP}"),
    "swapped accumulators": loop(f"{STEP} let t = acc; acc = other; other = t;"),
    "shared operand": loop(f"{STEP} other = mma(left(a, k), right(a, 1, k), other);"),
    "masked head": loop(
        "q = left(a, k); if k < m { q = q + q; } acc = mma(q, right(a, 0, k), acc);"
    ),
    "early return": "if id == m { return; } " + loop(STEP),
    "break": loop(STEP + " if k == m { break; }"),
    "one of two loops": f"if id == 1 {{ {loop(STEP)} }} else {{ {loop(CHAIN, '0..m')} }}",
    "stores on each trip": loop(STEP + " c.store(acc);"),
    "reloads its output": loop(f"acc = c.load(); {STEP} c.store(acc);"),
    "outer operand": loop("q = left(a, r) + q; " + loop(CHAIN), "0..m", "r"),
    "chain from later on": loop(loop(CHAIN, "r..n"), "0..m", "r"),
    "chain with a step": loop(CHAIN, "(id..n).step_by(2)"),
    "chain on one tile": loop(f"{SCORES} acc = mma(small(p), right(a, 0, k).transpose(), acc);"),
    "chain into itself": loop(f"{STEP} acc = mma(small(acc), right(a, 1, k), zero);"),
    "chain onto its scores": loop(f"{SCORES} acc = mma(small(p), right(a, 1, k), p);"),
    "chain across warps": loop(
        f"{SCORES} let top: Tile<f32, {{ [64] }}> = reduce_max(p, 0);"
        " let p = p - top.reshape(const_shape![1, 64]).broadcast(p.shape());"
        " acc = mma(small(p), right(a, 1, k), acc);"
    ),
}


@pytest.mark.parametrize(
    "device", [Simulator(processors=1), pytest.param(Gpu(), marks=pytest.mark.gpu)], ids=str
)
@pytest.mark.parametrize(("rows", "arch"), [(128, "sm_90a"), (64, "sm_80")])
@pytest.mark.parametrize("shape", BODIES)
def test_agrees_with_the_interpreter(device, rows, arch, shape):
    kernel = tilery.loads(SOURCE.replace("ROWS", str(rows)).replace("BODY", BODIES[shape])).shaped
    a = np.random.default_rng(0).integers(-1, 2, (384, 384)).astype(np.float16)
    for bounds in ((2, 5), (1, 0)):
        expected, found = np.ones((2, 2 * rows, 64), np.float32)
        Interpreter().run(kernel, expected, a, *bounds)
        device.run(kernel, found, a, *bounds, arch=arch)
        np.testing.assert_array_equal(found, expected)


def test_a_row_that_ends_within_a_vector_is_fetched_by_elements():
    """compute-sanitizer would take a vector copied in part for a read past the tensor."""
    source = """
        #[cutile::entry]
        fn scaled(
            c: &mut Tensor<f32, { [64, 64] }>,
            a: &Tensor<f16, { [-1, 64] }>,
            s: &Tensor<f32, { [-1] }>,
        ) {
            let mut acc = constant(0.0f32, shape![64, 64]);
            for k in 0..ceil_div(a.shape()[0], 64) {
                let x = a.load_tile(shape![64, 64], [k, 0]);
                let scales = s.load_tile(shape![64], [k]).unsqueeze(0);
                acc += mma(x, x, constant(0.0f32, shape![64, 64])) * scales;
            }
            c.store(acc);
        }
    """
    kernel = tilery.loads(source).scaled
    a, s = np.ones((128, 64), np.float16), np.arange(127, dtype=np.float32)
    c = np.zeros((64, 64), np.float32)
    Simulator().run(kernel, c, a, s, arch="sm_90a")
    np.testing.assert_array_equal(c[0], 64 * np.append(s, 0).reshape(2, 64).sum(0))
    ptx = kernel.compile(c, a, s, arch="sm_90a").ptx
    assert "cp.async.ca" in ptx
    assert "cp.async.cg" not in ptx


@pytest.mark.parametrize("shape", ["1", "1, 1"])
def test_one_warp_fetches_a_scale_through_its_pointer(backend, shape):
    source = """#[cutile::entry]
    fn k(z: &mut Tensor<f32, {[64, 64]}>, x: &Tensor<f16, {[-1, 64]}>, s: &Tensor<f32, {[-1]}>) {
        let mut sum: Tile<f32, { [64, 64] }> = 0.0;
        for k in 0..3 {
            let a = x.load_tile(shape![64, 64], [k, 0]);
            let scale = s.gather(constant(0, shape![SHAPE]) + k).reshape(shape![1, 1]);
            sum = sum + mma(a, a, constant(0.0, shape![64, 64])) * scale;
        }
        z.store(sum);
    }"""
    kernel = tilery.loads(source.replace("SHAPE", shape)).k
    z, scales = np.zeros((64, 64), "f4"), np.float32([2, 3, 5])
    x = np.random.default_rng(0).integers(-2, 3, (192, 64)).astype("f2")
    assert "ring_gather" in kernel.compile(z, x, scales, arch="sm_90a").ir("block")
    backend.run(kernel, z, x, scales, arch="sm_90a")
    tiles = x.reshape(3, 64, 64).astype("f4")
    np.testing.assert_array_equal(z, np.tensordot(scales, tiles @ tiles, 1))


@pytest.mark.parametrize("arch", TARGETS)
def test_a_masked_gather_that_is_fetched_ahead_assembles_for_every_target(arch):
    kernel = tilery.loads("""#[cutile::entry]
    fn k(z: &mut Tensor<f32, {[16, 16]}>, x: &Tensor<f16, {[-1, 16]}>) {
        let mut sum: Tile<f32, { [16, 16] }> = 0.0;
        for k in 0..x.shape()[0] {
            let a = x.gather_tile(shape![16, 16], (iota(shape![16]) * k, 0));
            sum = mma(a, a, sum);
        }
        z.store(sum);
    }""").k
    compiled = kernel.compile(tilery.spec("f32", (16, 16)), tilery.spec("f16", (64, 16)), arch=arch)
    assert "ring_gather" in compiled.ir("block")
    assert compiled.cubin
