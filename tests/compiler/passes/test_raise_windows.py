"""Products whose left operand is a window that slides over a tensor, and past its edges."""

import numpy as np
import pytest

import tilery
from support import Gpu, Simulator

SOURCE = """
#[cutile::entry]
unsafe fn slide<const STEP: i32>(
    z: &mut Tensor<f32, { [64, 64] }>,
    x: &Tensor<f16, { [-1, -1, -1, -1] }>,
    w: &Tensor<f16, { [-1, -1] }>,
    places: &Tensor<i32, { [-1, 4] }>,
) {
    let view: StridedView<f16, { [1, 8, 8, 64] }, { [1, 1, 2, STEP] }, { [0, 1, 2, 3] }> =
        make_strided_view(x, shape![1, 8, 8, 64], padding::Zero);
    let mut acc: Tile<f32, { [64, 64] }> = 0.0;
    for k in 0..3 {
        let row = program_id(0) * 3 + k;
        let index = [places[[row, 0]], places[[row, 1]], places[[row, 2]], places[[row, 3]]];
        let token = new_token_unordered();
        let left = load_strided_view_tko(&view, index, token, ordering::Weak, scope::TileBlock).0;
        acc = mma(left.reshape(shape![64, 64]), w.load_tile(shape![64, 64], [k, 0]), acc);
    }
    z.store(acc);
}
"""
FAR = 2**31 - 1
PLACES = [
    *([0, 0, 0, 0], [1, -1, -1, 0], [1, 3, 1, 1]),
    *([0, -7, 2, -1], [1, 9, -3, 2], [0, -8, 0, 0]),
    *([2, 0, 0, 0], [-1, 0, 0, 0], [1, 10, 0, 0]),
    *([0, FAR, 0, 0], [0, 0, -FAR - 1, 0], [1, 1, -1, -2]),
    *([0, 0, 0, 1 << 28], [FAR, 1, 1, 0], [1, 2, 0, 8]),
]
DEVICES = [Simulator(), pytest.param(Gpu(), marks=pytest.mark.gpu)]
slide = tilery.loads(SOURCE).slide


def arguments():
    draw = np.random.default_rng(0)
    x, w = (draw.integers(-2, 3, shape).astype("f2") for shape in ((2, 10, 5, 80), (192, 64)))
    return np.ones((64 * len(PLACES) // 3, 64), "f4"), x, w, np.array(PLACES, "i4")


def window(x, place, step):
    starts = np.array(place, "i8") * (1, 1, 2, step)
    coordinates = np.indices((1, 8, 8, 64)).reshape(4, -1).T + starts
    inside = ((coordinates >= 0) & (coordinates < x.shape)).all(1)
    return np.where(inside, x[*np.where(inside, coordinates.T, 0)], 0).reshape(64, 64).astype("f4")


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("step", [8, 64])
def test_pads_at_every_edge(device, step):
    z, x, w, places = arguments()
    device.run(slide, z, x, w, places, STEP=step, arch="sm_90a")
    lefts = np.array([window(x, place, step) for place in PLACES]).reshape(-1, 3, 64, 64)
    expected = (lefts @ w.reshape(3, 64, 64).astype("f4")).sum(1)
    np.testing.assert_array_equal(z, expected.reshape(z.shape))


@pytest.mark.parametrize(("step", "by_tma"), [(64, True), (8, True), (4, False)])
def test_a_window_goes_by_tma_if_its_rows_are_aligned(step, by_tma):
    block = slide.compile(*arguments(), STEP=step, arch="sm_90a").ir("block")
    assert ("in_elements" in block) == by_tma
