"""Products that are written with tiles of pointers."""

import re

import numpy as np
import pytest

import tilery
from support import Gpu, Interpreter, Simulator

SOURCE = """
type Offsets = Tile<i32, { [64, 64] }>;

fn rows(first: i32) -> Offsets {
    (iota(shape![64]) + first).reshape(shape![64, 1]).broadcast(shape![64, 64])
}

fn columns(first: i32) -> Offsets {
    rows(first).transpose()
}

unsafe fn spread<T: ElementType>(base: *mut T) -> PointerTile<*mut T, { [64, 64] }> {
    pointer_to_tile(base).reshape(shape![1, 1]).broadcast(shape![64, 64])
}

#[cutile::entry()]
unsafe fn product(
    c: *mut f32, a: *mut f16, b: &Tensor<f16, { [-1, -1] }>, m: i32, k: i32, step: i32,
) {
    let i = get_tile_block_id().0;
    let r = rows(i * 64);
    let mut acc: Tile<f32, { [64, 64] }> = constant(0.0, shape![64, 64]);
    let mut walking = spread(a).offset_tile(r * step + columns(0));
    for t in 0..3 {
        let s = columns(t * 64);
        let left: Tile<f16, { [64, 64] }> =
            load_ptr_tko(POINTERS, ordering::Weak, None, Some(MASK), None, None, Latency::<0>).0;
        acc = mma(left, b.load_tile(shape![64, 64], [t, 0]), acc);
        walking = walking.offset_tile(constant(64, shape![64, 64]));
    }
    let out = spread(c).offset_tile(r * 64 + columns(0));
    store_ptr_tko(out, acc, ordering::Weak, None, Some(r < m), None, Latency::<0>);
}
"""
PLAIN, INSIDE = "spread(a).offset_tile(r * step + s)", "(r < m) & (s < k)"
BOXES = {
    "plain": (PLAIN, INSIDE),
    "walking": ("walking", "(r < m) & (columns(0) < k - t * 64)"),
    "two offsets": ("spread(a).offset_tile(r * step).offset_tile(s)", INSIDE),
    "wide offsets": ("spread(a).offset_tile((r as i64) * (step as i64) + (s as i64))", INSIDE),
    "transposed": ("spread(a).offset_tile(s * step + r)", "(r < k) & (s < m)"),
    "bound first": (PLAIN, "(m > r) & (k > s)"),
    "two bounds": (PLAIN, f"{INSIDE} & (r < k + 3)"),
    "unsigned bound": (PLAIN, "((r as u32) < (m as u32)) & (s < k)"),
    "switched off": (PLAIN, f"{INSIDE} & (t != 1)"),
    "negative rows": ("spread(a).offset_tile(r * step + s)", "(r - 64 < m - 64) & (s < k)"),
}
OTHERS = {
    "triangle": (PLAIN, f"{INSIDE} & (s < r)"),
    "lower bound": (PLAIN, f"{INSIDE} & (r > 3)"),
    "wrapped rows": ("spread(a).offset_tile(r % 5 * step + s)", INSIDE),
    "one row": ("spread(a).offset_tile(s)", INSIDE),
    "backwards": ("spread(a).offset_tile((191 - r) * step + s)", INSIDE),
}
DEVICES = [Simulator(processors=2), pytest.param(Gpu(), marks=pytest.mark.gpu)]


def kernel_for(pointers, mask):
    return tilery.loads(SOURCE.replace("POINTERS", pointers).replace("MASK", mask)).product


def run(backend, kernel, m, k, step=192):
    a, b = (np.random.default_rng(n).integers(-2, 3, (192, n)).astype("f2") for n in (192, 64))
    c = np.ones((192, 64), "f4")
    given = tilery.pointer(c), tilery.pointer(a), b, m, k, step
    backend.run(kernel, *given, grid=(3,), arch="sm_90a")
    return c


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("spelling", BOXES | OTHERS)
def test_agrees_with_the_interpreter(device, spelling):
    kernel = kernel_for(*(BOXES | OTHERS)[spelling])
    for m, k in ((100, 80), (191, -16)):
        np.testing.assert_array_equal(run(device, kernel, m, k), run(Interpreter(), kernel, m, k))


@pytest.mark.parametrize("spelling", BOXES | OTHERS)
def test_only_a_box_goes_by_tma(spelling):
    kernel = kernel_for(*(BOXES | OTHERS)[spelling])
    c, a, b = (np.zeros((192, 192), dtype) for dtype in ("f4", "f2", "f2"))
    compiled = kernel.compile(tilery.pointer(c), tilery.pointer(a), b, 96, 80, 192, arch="sm_90a")
    assert bool(re.search("load_ptr|ring_gather", compiled.ir("block"))) == (spelling in OTHERS)


def test_masked_offsets_may_overflow():
    given = kernel_for(PLAIN, INSIDE), 1, 192, 1 << 30
    np.testing.assert_array_equal(run(Simulator(), *given), run(Interpreter(), *given))


@pytest.mark.parametrize(("blocks", "may_share"), [(4, True), (264, False)])
def test_a_large_sum_is_shared_only_where_the_grid_needs_it(blocks, may_share):
    source = SOURCE.replace("POINTERS", PLAIN).replace("MASK", INSIDE).replace("0..3", "0..k / 64")
    kernel = tilery.loads(source.replace("64", "128")).product
    c, a, b = (np.zeros((128, 128), dtype) for dtype in ("f4", "f2", "f2"))
    given = tilery.pointer(c), tilery.pointer(a), b, 128, 128, 128
    compiled = kernel.compile(*given, grid=(blocks,), arch="sm_90a")
    assert ("cluster_sum" in compiled.ir("block")) == may_share
