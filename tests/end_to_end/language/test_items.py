import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilery
from end_to_end.language.helpers import kernels_beside

kernels = kernels_beside(__file__)


def test_structs_traits_and_aliases(backend):
    z, x = np.zeros(8, np.float32), np.arange(-16, 16, dtype=np.float32)
    backend.run(kernels.mean_row, z, x)
    mean = x.reshape(4, 8).mean(0)
    assert_array_equal(z, (np.maximum(mean, mean / 4) + 0.25) * 2 + 1)


def test_an_entry_passes_its_generics_to_the_aliases_of_its_parameters(backend):
    source = """
        type Out<E: ElementType, const S: [i32; 2]> = Tensor<E, S>;
        type Rows<E, const N: i32, const UNUSED: bool> = Tensor<E, { [-1, N] }>;

        #[cutile::entry]
        fn left_half<E: ElementType, const S: [i32; 2], const F: bool>(
            z: &mut Out<E, S>,
            x: &Rows<E, { S[1] * 2 }, F>,
        ) {
            z.store(load_tile_like(x, z));
        }
    """
    kernel = tilery.loads(source).left_half
    z, x = np.zeros((2, 4), np.float32), np.arange(16, dtype=np.float32).reshape(2, 8)
    backend.run(kernel, z, x, S=(2, 4), F=True)
    assert_array_equal(z, x[:, :4])


def test_imports_closures_and_arithmetic_in_shapes(backend):
    z = np.zeros(8, np.int32)
    backend.run(kernels.imports, z, B=4)
    assert z.tolist() == [38, 39, 40, 41] * 2


def test_a_later_use_decides_a_type(backend):
    z = np.zeros(4, np.uint8)
    backend.run(kernels.later_use_decides, z, np.array([250, 300, -5, 9], np.float32))
    assert z.tolist() == [125, 128, 2, 7]


@pytest.mark.parametrize(
    ("imported", "name"),
    [
        ("use crate::maths::reduce::reduce;", "reduce"),
        ("use super::reduce::*;", "reduce"),
        ("use crate::reduce as r;", "r::reduce"),
        ("", "super::reduce::reduce"),
    ],
)
def test_imports_from_another_file(tmp_path, imported, name):
    (tmp_path / "library.rs").write_text(
        "#[cutile::module] mod reduce { fn base() -> i32 { 40 } pub fn reduce() -> i32 { base() } }"
    )
    (tmp_path / "main.rs").write_text(f"""
        #[cutile::module] mod constant {{
            {imported}
            fn base() -> i32 {{ 2 }}
            #[cutile::entry]
            fn k(z: &mut Tensor<i32, {{[1]}}>) {{
                z.store(constant({name}() + base(), z.shape()));
            }}
        }}""")
    z = np.zeros(1, np.int32)
    tilery.load(tmp_path / "main.rs", with_=[tmp_path / "library.rs"]).k(z).sync()
    assert z[0] == 42


def test_editing_a_callee_changes_the_result():
    source = """fn gain() -> i32 { 2 }
        #[cutile::entry] fn k(z: &mut Tensor<i32, {[1]}>) { z.store(z.load() * gain()); }"""
    z = np.ones(1, np.int32)
    for text in (source, source.replace("{ 2 }", "{ 3 }")):
        tilery.loads(text).k(z).sync()
    assert z[0] == 6
