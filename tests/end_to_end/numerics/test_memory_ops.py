"""The builtins that the table cannot hold, for each type: gathers, atomics, padding and `mma`."""

from functools import cache

import numpy as np
import pytest

import tilery
from end_to_end.numerics import reference as ref

STORED = [name for name in ref.TYPES if name not in ("tf32", "i4", "f4e2m1fn")]
WORDS = ("i32", "u32", "i64", "u64")

KERNELS = tilery.loads("""
fn lanes<E: ElementType>(base: *mut E, index: Tile<i32, { [512] }>) -> PointerTile<*mut E, { [512] }> {
    pointer_to_tile(base).reshape(const_shape![1]).broadcast(const_shape![512]).offset_tile(index)
}

#[cutile::entry]
unsafe fn reverse<E: ElementType>(to: *mut E, from: *mut E) {
    let i: Tile<i32, { [512] }> = iota(const_shape![512]);
    let (x, _) = load_ptr_tko(lanes(from, 511 - i), ordering::Weak, None::<scope::Device>, None, None, None, Latency::<0>);
    let kept = ne_tile(i % 3, i * 0);
    store_ptr_tko(lanes(to, i), x, ordering::Weak, None::<scope::Device>, Some(kept), None, Latency::<0>);
}

#[cutile::entry]
fn product<E: ElementType, A: ElementType>(
    c: &mut Tensor<A, { [16, 16] }>, a: &Tensor<E, { [16, 32] }>, b: &Tensor<E, { [32, 16] }>,
) {
    c.store(mma(a.load_tile(const_shape![16, 32], [0, 0]), b.load_tile(const_shape![32, 16], [0, 0]), c.load()));
}
""")  # noqa: E501


def assert_same(found, wanted, name):
    with np.errstate(all="ignore"):
        wrong = ref.wrong_lanes(found, np.asarray(wanted), name)
    assert not wrong.any(), f"{found[wrong][:5]} are not {np.asarray(wanted)[wrong][:5]}"


@pytest.mark.parametrize("name", STORED)
def test_gather_and_scatter_keep_every_bit(backend, name):
    source = ref.conversion_operands(name, 512, np.random.default_rng(0))
    target = np.ones_like(source)
    wanted = np.where(np.arange(512) % 3, source[::-1], target)
    backend.run(KERNELS.reverse, tilery.pointer(target), tilery.pointer(source), grid=(1,))
    assert target.tobytes() == wanted.tobytes()


PADDINGS = {"Zero": 0.0, "NegZero": -0.0, "Nan": np.nan, "PosInf": np.inf, "NegInf": -np.inf}


@pytest.mark.parametrize("name", [*ref.FLOATS, "f8e5m2", "f8e4m3fn"])
def test_padding(backend, name):
    markers = list(PADDINGS)[: 3 if name == "f8e4m3fn" else None]
    stores = "".join(
        f"rows.store(make_partition_view(x, const_shape![4], padding::{marker}, dim_map::Identity,"
        f" get_tensor_token(x)).load([0]), [{row}]);"
        for row, marker in enumerate(markers)
    )
    kernel = tilery.loads(f"""
        #[cutile::entry]
        fn pad(z: &mut Tensor<{name}, {{ [{4 * len(markers)}] }}>, x: &Tensor<{name}, {{ [-1] }}>) {{
            let mut rows = z.partition_mut(const_shape![4]); {stores}
        }}""").pad  # noqa: E501
    z = np.ones(4 * len(markers), ref.DTYPES[name])
    backend.run(kernel, z, np.array([1, 2, 3], z.dtype))
    assert_same(z, [x for marker in markers for x in (1, 2, 3, PADDINGS[marker])], name)


def _as(kind, function):
    return lambda a, b: function(*(x.view(f"{kind}{x.itemsize}") for x in (a, b))).view(a.dtype)


def _float_sum(a, b):
    return ref.flushed(ref.flushed(a) + ref.flushed(b)) if a.dtype == np.float32 else a + b


ATOMICS = {
    "Add": (WORDS, np.add),
    "And": (WORDS, np.bitwise_and),
    "Or": (WORDS, np.bitwise_or),
    "Xor": (WORDS, np.bitwise_xor),
    "Max": (WORDS[::2], _as("i", np.maximum)),
    "Min": (WORDS[::2], _as("i", np.minimum)),
    "Umax": (WORDS, _as("u", np.maximum)),
    "Umin": (WORDS, _as("u", np.minimum)),
    "AddF": (ref.FLOATS, _float_sum),
    "Xchg": ((*WORDS, "f32", "f64"), lambda _, b: b),
    "Cas": ((*WORDS, "f32", "f64"), _as("u", lambda a, b: np.where(a == b, b[::-1], a))),
}


@cache
def _atomics(name):
    modes = [mode for mode, (types, _) in ATOMICS.items() if name in types]
    calls = [
        "atomic_cas_tko(p, b, c," if mode == "Cas" else f"atomic_rmw_tko(p, b, atomic::{mode},"
        for mode in modes
    ]
    body = "".join(
        f"let (old, _) = {call} ordering::Relaxed, scope::Device, None, None);"
        f" rows.store(old, [{row}]); let p = p.offset(512);"
        for row, call in enumerate(calls)
    )
    source = f"""
        #[cutile::entry]
        unsafe fn update<E: ElementType>(
            found: &mut Tensor<E, {{ [{512 * len(modes)}] }}>, cells: *mut E,
            b: &Tensor<E, {{ [512] }}>, c: &Tensor<E, {{ [512] }}>,
        ) {{
            let shape = const_shape![512];
            let i: Tile<i32, {{ [512] }}> = iota(shape);
            let p = pointer_to_tile(cells).reshape(const_shape![1]).broadcast(shape).offset_tile(i);
            let (b, c) = (b.load_tile(shape, [0]), c.load_tile(shape, [0]));
            let mut rows = found.partition_mut(shape); {body}
        }}"""
    return modes, tilery.loads(source).update


@pytest.mark.parametrize("name", [*WORDS, *ref.FLOATS])
def test_atomics(backend, name):
    modes, kernel = _atomics(name)
    a, b, _ = ref.operands(name, 512, np.random.default_rng(0))
    cells = np.tile(a, (len(modes), 1))
    found = np.zeros_like(cells)
    backend.run(kernel, found.reshape(-1), tilery.pointer(cells), b, b[::-1].copy())
    for mode, before, after in zip(modes, found, cells):
        assert_same(before, a, name)
        with np.errstate(all="ignore"):
            assert_same(after, ATOMICS[mode][1](a, b), name)


@pytest.mark.parametrize(
    ("name", "accumulator"),
    [
        *((name, wide) for name in ("f16", "f8e4m3fn", "f8e5m2") for wide in ("f16", "f32")),
        *(("bf16", "f32"), ("f32", "f32"), ("f64", "f64"), ("i8", "i32"), ("u8", "i32")),
    ],
)
def test_mma(backend, name, accumulator):
    """Every sum is exact, so its order does not matter."""
    rng, dtype = np.random.default_rng(0), ref.DTYPES[name]
    c = rng.integers(-9, 9, (16, 16)).astype(ref.DTYPES[accumulator])
    if name in ref.INTEGERS:
        a, b = rng.choice(ref.edges(name), (16, 32)), rng.choice(ref.edges(name), (32, 16))
        c[0], c[1] = ref.limits("i32")
    else:
        a, b = (rng.integers(-4, 5, shape).astype(dtype) for shape in ((16, 32), (32, 16)))
        a[0, 0], a[1, 1], c[2, 2] = np.nan, 4 if name == "f8e4m3fn" else np.inf, -np.inf
    with np.errstate(all="ignore"):
        wanted = c + (a.astype(c.dtype)[:, :, None] * b.astype(c.dtype)).sum(1, dtype=c.dtype)
    backend.run(KERNELS.product, c, a, b)
    assert_same(c, wanted, accumulator)
