"""What cuTile Rust added in 0.4 and 0.5, and results that Tile IR defines."""

import ml_dtypes
import numpy as np
import pytest

from end_to_end.language.helpers import ints, kernels_beside
from end_to_end.language.sources import entry, errors_in

KERNELS = kernels_beside(__file__)


def test_globals_of_several_elements(backend):
    z = np.zeros(4, np.int32)
    backend.run(KERNELS.globals, z)
    assert z.tolist() == [3, 1, 4, -1]


def test_each_block_has_its_own_allocas(backend):
    z = np.arange(256 * (20_000 if backend.name == "gpu" else 3), dtype=np.int32)
    wanted = (z.reshape(-1, 256) + np.arange(256) * 1000)[:, ::-1].reshape(-1)
    backend.run(KERNELS.scratch, z)
    np.testing.assert_array_equal(z, wanted)


def test_dependents_are_signalled_after_the_store(backend):
    z = np.zeros(1001, np.int32)
    backend.run(KERNELS.signals, z)
    assert (z == 1).all()
    ptx = KERNELS.signals.compile(z, arch="sm_90a").ptx
    assert ptx.rindex("griddepcontrol.launch_dependents") > ptx.rindex("st.global")
    assert "griddepcontrol" not in KERNELS.signals.compile(z, arch="sm_80").ptx


@pytest.mark.parametrize("name", ["u8", "u16", "u32", "u64"])
def test_a_pointer_offset_is_signed(backend, name):
    z = np.zeros(1, np.int32)
    backend.run(KERNELS.step_back, z, ints(5, 6, 7), 2 ** int(name[1:]) - 1, I=name)
    assert z[0] == 12


def test_raw_accesses_take_any_view(backend):
    x = np.arange(48, dtype=np.float32).reshape(2, 4, 6)
    z, sums = np.zeros((1, 4, 4), np.float32), np.ones((4, 4), np.float32)
    backend.run(KERNELS.views, z, sums, x, grid=(1,))
    gathered = x[1, ::-1, 3:5]
    np.testing.assert_array_equal(z[0], np.pad(gathered[:3], 1)[:4])
    np.testing.assert_array_equal(sums, np.pad(gathered, ((0, 0), (2, 0))) + 1)


@pytest.mark.parametrize(("dtype", "runs"), [(ml_dtypes.float8_e8m0fnu, 4), (np.float32, 1)])
@pytest.mark.parametrize(
    ("element", "first", "second"), [(448, 120, -120), (2**-9, 100, 36), (448, -100, -45)]
)
def test_scales_overflow_only_if_the_product_does(backend, dtype, runs, element, first, second):
    a, b = (np.full(shape, element, ml_dtypes.float8_e4m3fn) for shape in ((16, 128), (128, 16)))
    exponents = np.resize([[first, second], [second, first]], (runs, 2))
    a_scales, b_scales = (np.tile(2.0 ** exponents[:, k], (16, 1)).astype(dtype) for k in (0, 1))
    z = np.zeros((16, 16), np.float32)
    backend.run(KERNELS.scaled, z, a, b, a_scales, b_scales.T)
    assert (z == 128 * element**2 * 2.0 ** (first + second)).all()


def test_integer_powers_keep_the_sign_of_odd_exponents(backend):
    z = np.float32([-1, -1, -1, -2, -0.0, np.nan, 2, -np.inf])
    n = ints(2**31 - 1, -(2**31), -(2**24) - 1, 5, -3, 0, -140, 2**24 + 1)
    backend.run(KERNELS.powers, z, n)
    np.testing.assert_allclose(z, [-1, 1, -1, -32, -np.inf, 1, 2.0**-140, -np.inf], rtol=5e-7)


@pytest.mark.parametrize(
    ("dtype", "tile", "axis"),
    [("f4", (2, 256), 1), ("i2", (8, 4), 0), ("f8", (2, 64), 1), ("i8", (8, 2), 0)],
)
def test_reductions_and_scans_of_tuples(backend, dtype, tile, axis):
    rng = np.random.default_rng(3)
    a, b = rng.choice([-1, 1], tile).astype(dtype), rng.integers(-9, 9, tile).astype(dtype)
    forward, backward, best = np.zeros_like(a), np.zeros_like(a), np.zeros(tile, np.int32)
    backend.run(KERNELS.folds, forward, backward, best, a, b, S=tile, AXIS=axis)
    for found, direction in ((forward, 1), (backward, -1)):
        state = 0
        for h, factor, term in zip(*(np.moveaxis(x, axis, 0)[::direction] for x in (found, a, b))):
            state = factor * state + term
            np.testing.assert_array_equal(h, state)
    assert (best == b.argmax(axis, keepdims=True)).all()


READ = "load_ptr_tko(p, ordering::Weak, None, None, None, None, Latency::<0>)"
WEAK = "None, ordering::Weak, scope::Device, tma::Enabled, None, [false]"
UNDEFINED = [
    READ,
    "store_ptr_tko(p, 1, ordering::Weak, None, None, None, Latency::<0>)",
    "atomic_rmw_tko(p, 1, atomic::Add, ordering::Relaxed, scope::Device, None, None)",
    "atomic_cas_tko(p, 1, 2, ordering::Relaxed, scope::Device, None, None)",
    "make_tensor_view(p, shape![4], const_array![1], new_token_unordered())",
    "load_tensor::<i32>(x, [0], shape![4], const_array![1])",
    "store_view_raw(&x.partition(shape![1]), 0, [0], " + WEAK + ")",
    "assume_div_by::<_, 4>(n)",
    "assume_bounds_raw(n, Some(0), None)",
]


@pytest.mark.parametrize("call", UNDEFINED)
def test_what_could_be_undefined_needs_unsafe_somewhere_above(call):
    parameters = "z: &mut Tensor<i32, {[1]}>, x: &Tensor<i64, {[1]}>, n: i32"
    helper = f"fn helper({parameters}) {{ let p = get_tensor_base(z); {call}; }}"
    (error,) = errors_in(entry("helper(z, x, n);", helper, parameters))
    assert (error.code, error.primary.span.line) == ("E0407", 1)
    assert not errors_in(entry("unsafe { helper(z, x, n) }", helper, parameters))


def test_a_foreign_call_is_not_supported():
    (error,) = errors_in(entry("unsafe { f(n) }", "#[cutile::foreign] unsafe fn f(n: i32);"))
    assert (error.code, error.primary.span.line) == ("E0004", 4)
