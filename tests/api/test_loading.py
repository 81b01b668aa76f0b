import pickle

import numpy as np
import pytest

import tilery

ENTRY = """
#[cutile::module] mod %s {
    use cutile::core::*;
    #[cutile::entry(%s)] fn %s(z: &mut Tensor<i32, {[4]}>, %s: i32) {
        z.store(%s.broadcast(const_shape![4]));
    }
}"""


def entry(module="m", keys="", name="fill", scalar="n"):
    return ENTRY % (module, keys, name, scalar, scalar)


def test_entries_by_attribute_name_and_iteration():
    kernels = tilery.loads(entry("a") + entry("b") + entry("c", name="other"))
    assert [kernel.name for kernel in kernels] == ["fill", "fill", "other"]
    assert kernels.other is kernels["c::other"]
    assert "z: &mut Tensor" in kernels["a::fill"].signature
    with pytest.raises(AttributeError, match="ambiguous; use `a::fill` or `b::fill`"):
        _ = kernels.fill
    with pytest.raises(KeyError, match="did you mean `other`"):
        kernels["othr"]


def test_files_as_people_save_them(tmp_path):
    path = tmp_path / "kérnel.rs"
    path.write_bytes(f"\ufeff// 核\n{entry()}".replace("\n", "\r\n").encode() + b"// \xe9\n")
    z = np.zeros(4, np.int32)
    pickle.loads(pickle.dumps(tilery.load(path))).fill(z, 3)
    assert z[0] == 3


def test_imports_from_other_files(tmp_path):
    helper = tmp_path / "helper.rs"
    helper.write_text("#[cutile::module] mod helper { pub fn twice(n: i32) -> i32 { n * 2 } }")
    text = entry().replace("use cutile", "use crate::helper::twice; use cutile")
    z = np.zeros(4, np.int32)
    tilery.loads(text.replace("n.broad", "twice(n).broad"), with_=[helper]).fill(z, 3)
    assert z[0] == 6


@pytest.mark.parametrize("name", ["grid", "stream", "generics", "arch"])
def test_a_parameter_may_be_named_like_an_option(name):
    z = np.zeros(4, np.int32)
    tilery.loads(entry(scalar=name)).fill(z, **{name: 5})
    assert z[0] == 5


def test_print_ir_and_dump_mlir_dir_are_honoured_on_a_cache_hit_too(tmp_path, capsys):
    text = entry(keys=f'print_ir = true, dump_mlir_dir = "{tmp_path}/dump"')
    for _ in range(2):
        tilery.loads(text).fill.compile()
        assert "store_view" in capsys.readouterr().err
        dump = tmp_path / "dump" / "m.fill.tile.mlir"
        assert tilery.compile_ir(dump.read_text()).signature.name == "fill"
        dump.unlink()


def test_options():
    fill = tilery.loads(entry()).fill
    assert fill.with_options(warps=2).compile().manifest["threads"] == 64
    assert fill.with_options(warps=2).with_options(warps=None).options == {}
    with pytest.raises(tilery.CompileError, match="no option `wraps`"):
        fill.with_options(wraps=2).compile()
    with pytest.raises(tilery.CompileError, match="whole number"):
        fill.with_options(warps="many")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_source_that_is_not_utf_8_is_named_so(tmp_path, encoding):
    path = tmp_path / "k.rs"
    path.write_text("// café\n#[cutile::entry] fn k() {}", encoding)
    with pytest.raises(tilery.CompileError, match=r"k\.rs` is not UTF-8"):
        tilery.load(path)
