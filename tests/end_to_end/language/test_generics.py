"""Defaults of generics, associated types in an entry, `clone`, `from` and `into`."""

import numpy as np
import pytest

import tilery
from end_to_end.language.helpers import kernels_beside
from end_to_end.language.sources import entry, errors_in

kernels = kernels_beside(__file__)


def test_defaults_of_aliases_structs_traits_and_functions(backend):
    z = np.zeros(8, np.int32)
    backend.run(kernels.defaults, z, 5, grid=(1,))
    assert z.tolist() == [20, 2, 20, 5, 25, 24, 192, 32]


def test_an_entrys_default_yields_to_the_caller_and_the_arguments(backend):
    z = np.zeros(8, np.float32)
    backend.run(kernels.fill, z)
    assert set(z) == {6}
    backend.run(kernels.fill, tilery.partition(z, [8]), UP=False, S=(3,))
    assert set(z) == {5}
    assert kernels.fill.instance({}).signature.generics == {
        "E": "i64",
        "B": 4,
        "S": (2,),
        "UP": True,
    }


@pytest.mark.parametrize(("narrow", "wide"), [(np.float16, np.float32), (np.int8, np.int32)])
def test_an_associated_type_in_an_entrys_parameters(backend, narrow, wide):
    z = np.zeros(1, wide)
    backend.run(kernels.total, z, narrow([100, 101, 102, 103]), 4001)
    assert z[0] == 4407


def test_arguments_must_agree_with_an_associated_type():
    with pytest.raises(tilery.LaunchError, match=r"`z`.*i32"):
        kernels.total(np.zeros(1, np.float32), np.zeros(4, np.int8), 0)
    with pytest.raises(tilery.CompileError, match="only where `E` is one of i8, f16"):
        kernels.total(np.zeros(1), np.zeros(4), 0)


def test_clone_from_and_into(backend):
    z = np.zeros(6, np.int64)
    backend.run(kernels.conversions, z, np.uint8([200, 100]), 7, grid=(1,))
    assert z.tolist() == [693, 700, 20001, 201, 100, 300]


@pytest.mark.parametrize(
    ("source", "targets"),
    [
        ("bool", "bool i8 u8 i16 u16 i32 u32 i64 u64 f16 bf16 f32 f64"),
        ("u8", "u8 i16 u16 i32 u32 i64 u64 f16 bf16 f32 f64"),
        ("i8", "i8 i16 i32 i64 f16 bf16 f32 f64"),
        ("u16", "u16 i32 u32 i64 u64 f32 f64"),
        ("i32", "i32 i64 f64"),
        ("u64", "u64"),
        ("f8e4m3fn", "f16 bf16 f32 f64"),
        ("f8e8m0fnu", "bf16 f32 f64"),
        ("f16", "f16 f32 f64"),
        ("bf16", "bf16 f32 f64"),
        ("f32", "f32 f64"),
    ],
)
def test_from_loses_nothing(source, targets):
    every = [
        "bool",
        *(f"{s}{n}" for n in (8, 16, 32, 64) for s in "iu"),
        "f16",
        "bf16",
        "f32",
        "f64",
    ]
    accepted = [each for each in every if not errors_in(entry(f"{each}::from({source}::ONE);"))]
    assert accepted == targets.split()


SIZES = """trait T { const N: i32; }
    impl T for f16 { const N: i32 = 2; } impl T for f32 { const N: i32 = 4; }"""


@pytest.mark.parametrize(
    ("text", "code", "said"),
    [
        (entry("let a: i8 = n.into();"), "E0201", "`i8` cannot be made from `i32`"),
        (entry("let a: (i32,) = n.into();"), "E0201", "cannot be made from"),
        (entry("n.into();"), "E0203", "cannot infer"),
        (
            entry("let mut y = x.clone(); y[0] = 1;", "", "x: &Tensor<i32, {[-1]}>"),
            "E0402",
            "shared",
        ),
        (entry("let a: A<i32, i32, i32> = 0;", "type A<X, Y = X> = Y;"), "E0202", "1 to 2 generic"),
        (entry("let a: A = 0;", "type A<X = A> = X;"), "E0005", "inlined"),
        (entry("let a: A = 0;", "type A<X = Missing> = X;"), "E0101", "Missing"),
        ("#[cutile::entry] fn k<const M: i32, const N: i32 = M>() {}", "E0503", "cannot be `M`"),
        ("#[cutile::entry] fn k<const N: i32 = true>() {}", "E0503", "cannot be `true`"),
        ("#[cutile::entry] fn k<E = (i32, i32)>() {}", "E0503", "cannot be"),
        (SIZES + "#[cutile::entry] fn k<E>(x: &Tensor<E, {[E::N]}>) {}", "E0501", "depend on `E`"),
        (SIZES + "#[cutile::entry] fn k<E>(x: E::B) {}", "E0102", "no member `B`"),
    ],
)
def test_refused(text, code, said):
    (error,) = errors_in(text)
    assert error.code == code
    assert said in error.message
