"""Builtins that are another name for an op, or that add a mode, a hint or a promise to one."""

import math

import numpy as np
import pytest

import tilery
from end_to_end.language.sources import entry

X = np.float32([[0.5, 1.5, 2.5, 3.25], [0.25, 4, 7.5, 9]] * 2)
HEAD = "let t = x.load_tile(shape![4, 4], [0, 0]); let shape = t.shape();"
PARAMETERS = "z: &mut Tensor<f32, {[4, 4]}>, x: &Tensor<f32, {[4, 4]}>, n: i32"
N = 8
VIEW = "ordering::Weak, scope::TileBlock, None, tma::Enabled"
CELLS = "iota::<i32, _>(shape![16]).reshape(shape)"
READ = "ordering::Acquire, Some(scope::System), None, None, None, Latency::<0>"

VALUES = {
    "t.round()": np.floor(X + 0.5),
    "t.rsqrt()": X**-0.5,
    "t.log1p()": np.log1p(X),
    "t.erf()": np.vectorize(math.erf)(X),
    "(t / 4.0).erfc()": np.vectorize(math.erfc)(X / 4),
    "(1.0 / (t - 4.0)).is_finite() as f32": X != 4,
    "(1.0 / (t - 4.0)).is_infinite() as f32": X == 4,
    "fpowf(t, t)": X**X,
    "tanh_with_rounding(t, rounding::Full)": np.tanh(X),
    "ftoi_saturating::<_, i8, _>(t * 20.0, saturating::Enabled) as f32": np.minimum(X * 20, 127),
    "addi(t as i32, 1, overflow::NoWrap) as f32": X // 1 + 1,
    "select((t > 2.0).likely::<false>(), t, 0.0)": X * (X > 2),
    "if (n > 2).likely::<true>() { t } else { -t }": X,
    "mmaf_with_fast_acc(t as f16, t as f16, t, fast_acc::Enabled)": X @ X + X,
    "broadcast_scalar(get_shape_dim(get_tensor_shape_meta(x), 1) as f32, shape)": 4,
    "(get_tensor_shape(x)[0] + get_num_tile_blocks().0) as f32": 5,
    "permute_array([n, 3], const_array![1, 0])[1] as f32": N,
    "(Dim::from(n).into_dim().value() + [n, n].len() as i32) as f32": N + 2,
    "get_index_space_shape(&x.partition(shape![1, 2]))[1] as f32": 2,
    "(assume_div_by_raw(n, 4, None, None) % 16) as f32": N,
    "(assume_bounds_raw(n, Some(1), Some(8)) / 2) as f32": N / 2,
    "assume_same_elements_raw(t as i32 / 16, [4, 4]) as f32": 0,
    "assume_bounds::<_, 0, 8>(assume_div_by::<_, 8>(n)) as f32": N,
    "x.partition(shape).load_pipelined::<2>([0, 0])": X,
    f"load_view_tko(&x.partition(shape), [0, 0], {VIEW})": X,
    f"load_view_tko_bounded(&x.partition(shape).with_bounds((1, 1)), [0, 0], {VIEW})": X,
    "load_ptr_tko(addptr_tile(broadcast_ptr(ptr_with_attr_none(get_tensor_base(x)), shape),"
    f" {CELLS}), {READ}).0": X,
    "load_ptr_tko(int_to_ptr::<i64, f32, _>(ptr_to_int(addptr(get_tensor_base(x), 5))),"
    f" {READ}).0": X[1, 1],
}


def run(backend, body):
    z = np.full((4, 4), 2, np.float32)
    text = entry(f"{HEAD} unsafe {{ {body}; }}", parameters=PARAMETERS)
    backend.run(tilery.loads(text).kernel, z, X, N)
    return z


@pytest.mark.parametrize("expression", VALUES)
def test_value(backend, expression):
    z = run(backend, f"store_tile(z, {expression})")
    np.testing.assert_allclose(z, np.broadcast_to(VALUES[expression], z.shape), rtol=2e-6)


WHOLE = "&mut z.partition_mut(shape)"
POINTERS = f"get_tensor_base(z).broadcast(shape).offset_tile({CELLS})"
STORES = {
    "z.set_token(z.store(t)); z.store(load_tile_mut(z) + t)": 2 * X,
    "z.partition_mut(shape).store_unchecked(t, [0, 0])": X,
    f"let old = load_view_tko_mut({WHOLE}, [0, 0], {VIEW});"
    f" store_view_tko_mut({WHOLE}, t + old, [0, 0], {VIEW})": X + 2,
    f"store_view_tko_bounded({WHOLE}.with_bounds((1, 1)), t, [0, 0], {VIEW})": X,
    f"atomic_red_view_tko_with_inbounds({WHOLE}, t, [0, 0], atomic::AddF, ordering::Relaxed,"
    " scope::Device, None, [true, true])": X + 2,
    f"atomic_rmw_tko({POINTERS}, t, atomic::MaxF, ordering::Release,"
    " scope::Device, None, None)": np.maximum(X, 2),
    f"atomic_rmw_tko({POINTERS}, t, atomic::MinF, ordering::AcqRel,"
    " scope::TileBlock, None, None)": np.minimum(X, 2),
}


@pytest.mark.parametrize("statement", STORES)
def test_store(backend, statement):
    np.testing.assert_array_equal(run(backend, statement), STORES[statement])


def test_an_entry_flag_alone_is_true(backend):
    text = "#[cutile::entry(unchecked_accesses)] unsafe fn k(z: &mut Tensor<f32, {[4]}>, n: i32)"
    kernel = tilery.loads(text + " { z.store(z.load()[n]); }").k
    assert "checked in the kernel" not in str(kernel.compile(arch="sm_80").explain())
    z = np.float32([1, 2, 3, 4])
    backend.run(kernel, z, 2)
    assert set(z) == {3}
