"""A division by a broadcast value shares one reciprocal, and must still be correctly rounded."""

import numpy as np
import pytest

import tilery
from end_to_end.numerics import reference as ref

KERNEL = tilery.loads("""
#[cutile::entry]
fn divide<E: ElementType>(
    z: &mut Tensor<E, { [1, 256] }>, x: &Tensor<E, { [-1, 256] }>, y: &Tensor<E, { [-1, 1] }>,
) {
    let divisor = y.load_tile(const_shape![1, 1], [get_tile_block_id().0, 0]);
    z.store(load_tile_like(x, z) / divisor.broadcast(const_shape![1, 256]));
}""").divide.with_options(warps=1)


@pytest.mark.parametrize("name", ["f32", "bf16", "f16"])
def test_quotients_by_a_shared_divisor(backend, name):
    rng, dtype = np.random.default_rng(0), ref.DTYPES[name]
    with np.errstate(all="ignore"):
        # Either side of the limits of the short path, and all ones, the hardest for a reciprocal.
        limits = [2.0**n * (2 - 2.0**-23) for n in (-31, -30, 0, 29, 30)]
        y = np.array([*ref.numbers(ref.edges(name)), *limits, *rng.uniform(1, 9, 24)]).astype(dtype)
        # The dividends of a row are alike, since one odd value sends its thread the long way.
        exponents = rng.choice([-149, -126, -91, -90, 0, 0, 0, 88, 89, 127], (len(y), 1))
        x = (rng.uniform(1, 2, (len(y), 256)) * 2.0**exponents).astype(dtype)
        x *= rng.choice([1, -1, 1, -1, 0.0, -0.0], x.shape).astype(dtype)
        x[:, : len(ref.edges(name))] = ref.edges(name)
        z, wanted = np.zeros_like(x), x / y[:, None]
    backend.run(KERNEL, z, x, y[:, None])
    assert not ref.wrong_lanes(z, wanted, name).any()
