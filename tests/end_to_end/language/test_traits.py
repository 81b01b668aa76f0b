"""Generics over any type, associated types, and the choice among `impl`s."""

import numpy as np
import pytest

import tilery
from end_to_end.language.helpers import ints, kernels_beside
from end_to_end.language.sources import entry, errors_in

kernels = kernels_beside(__file__)


def test_a_tag_chooses_the_impl_and_its_result_type(backend):
    z, x = np.zeros(10, np.int32), np.arange(8, dtype=np.int32).reshape(2, 4)
    backend.run(kernels.by_tag, z, x, grid=(1,))
    assert z.tolist() == [*x.sum(0), *x.sum(1), *x.sum(1), np.vstack([x, x]).trace(), 1]


def test_literals_results_bounds_and_own_methods_choose_as_in_rust(backend):
    z = np.zeros(6, np.int32)
    backend.run(kernels.by_rusts_rules, z, 0, grid=(1,))
    assert z.tolist() == [32, 64, 5, 1, 2, 3]


def test_a_type_parameter_takes_tensors_tiles_and_tuples(backend):
    z, x, y = np.zeros(4, np.int32), ints(1, 2, 3, 4), ints(5, 6, 7, 8)
    for n, wanted in ((-1, y), (3, 2 * x + 6)):
        backend.run(kernels.any_type, z, x, y, n)
        assert z.tolist() == wanted.tolist()


TWO_IMPLS = """trait T<A> { type Out; fn f(self, a: A) {} fn g(self) {} }
    impl T<bool> for i32 { type Out = i32; } impl T<f32> for i32 { type Out = f32; }
    fn h<X: T<A>, A>(x: X, a: A) -> X::Out { 1 }"""


@pytest.mark.parametrize(
    ("body", "code", "said"),
    [
        ("n.f(n);", "E0201", "no `impl` has a `f` that takes `(i32, i32)`"),
        ("n.g();", "E0203", "several `impl`s give `i32` a `g`"),
        ("let g = i32::g;", "E0203", "several"),
        ("let a: i32::Out = 1;", "E0203", "several"),
        ("h(n, n);", "E0102", "`i32` has no member `Out`"),
        ("h(true, true).abs();", "E0102", "`bool` has no member `Out`"),
        ("n.f(missing);", "E0101", "missing"),
    ],
)
def test_no_impl_or_several(body, code, said):
    (error,) = errors_in(entry(body, TWO_IMPLS))
    assert (error.code, error.primary.span.line) == (code, 6)
    assert said in error.message


def test_bounds_may_name_associated_types():
    items = """trait Sums { type Sum: Copy; }
        fn twice<T: Add<Output = T> + Copy>(x: T) -> T { x + x }"""
    assert tilery.loads(entry("twice(n);", items)).kernel.job().text("tile")
