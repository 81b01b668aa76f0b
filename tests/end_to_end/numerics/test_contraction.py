"""A product and a sum round twice, unless the source asks for `fma`."""

import re

import ml_dtypes
import numpy as np
import pytest

import tilery

KERNELS = tilery.loads("""
#[cutile::entry]
fn cancel<E: ElementType>(z: &mut Tensor<E, {[1024]}>, x: &Tensor<E, {[-1]}>, s: E) {
    z.store(z.load() * s - load_tile_like(x, z) * s);
}
#[cutile::entry]
fn with_library<E: ElementType>(z: &mut Tensor<E, {[1024]}>, y: &mut Tensor<f32, {[1]}>, s: E) {
    z.store(z.load() * s + s);
    y.store(floor(y.load()) % y.load());
}
#[cutile::entry]
fn softmax(z: &mut Tensor<f32, {[64]}>) {
    let x = z.load();
    let top: Tile<f32, {[]}> = reduce_max(x, 0);
    let weights = exp2(x * 0.7 - tile_to_scalar(top) * 0.7, ftz::Disabled);
    let total: Tile<f32, {[]}> = reduce_sum(weights, 0);
    z.store(weights / tile_to_scalar(total));
}
""")
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


@pytest.mark.parametrize("dtype", FLOATS)
def test_equal_products_cancel(backend, dtype):
    z = np.random.default_rng(0).uniform(1, 1000, 1024).astype(dtype)
    backend.run(KERNELS.cancel, z, z.copy(), 0.3)
    assert not z.any()


def test_the_softmax_of_a_masked_row_is_uniform(backend):
    z = np.full(64, np.finfo(np.float32).min)
    backend.run(KERNELS.softmax, z)
    assert (z == 1 / 64).all()


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a", "sm_100a"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_ptxas_is_never_free_to_fuse(dtype, arch):
    """It may fuse only instructions that name no rounding."""
    z, y = np.zeros(1024, dtype), np.zeros(1, np.float32)
    ptx = KERNELS.cancel.compile(z, z.copy(), 0.3, arch=arch).ptx
    assert not re.search(r"\b(mul|add|sub)\.b?f\d", ptx)
    ptx = KERNELS.with_library.compile(z, y, 0.3, arch=arch).ptx
    assert not re.search(r"\b(mul|add|sub)\.(b?f16|f64)", ptx)
