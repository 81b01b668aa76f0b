import numpy as np
import pytest

import tilery
from tilery.dialect.custom_ops import DEFINED
from tilery.frontend.builtins import FUNCTIONS


@pytest.fixture(autouse=True)
def forgetting_ops():
    yield
    for name in list(DEFINED):
        del DEFINED[name], FUNCTIONS[name]


def kernel_for(call, result, source):
    return tilery.loads(f"""
        #[cutile::entry()]
        fn apply(z: &mut Tensor<{result}, {{[64]}}>, x: &Tensor<{source}, {{[-1]}}>) {{
            let x = load_tile_like(x, z);
            z.store({call});
        }}
    """).apply


def define_larger(ptx="max.u32 $0, $1, $2;", numpy=np.maximum):
    return tilery.define_op("larger", ["u32", "u32"], "u32", ptx=ptx, numpy=numpy)


def test_ptx_and_numpy_agree_on_unsigned_operands(backend):
    define_larger()
    x, z = np.arange(64, dtype=np.uint32) << 26, np.zeros(64, np.uint32)
    backend.run(kernel_for("larger(x, !x)", "u32", "u32"), z, x)
    assert z.tolist() == np.maximum(x, ~x).tolist()


def test_ptx_may_have_registers_and_guards_of_its_own(backend):
    ptx = """
        .reg .pred below<2>;
        setp.lt.f32 below0, $1, 0f00000000;  // negative
        mov.s32 $0, 1;
        @below0 mov.s32 $0, -1;
    """
    tilery.define_op("side", ["f32"], "i32", ptx=ptx, numpy=lambda x: np.where(x < 0, -1, 1))
    x, z = np.linspace(-1, 1, 64, dtype=np.float32), np.zeros(64, np.int32)
    kernel = kernel_for("side(x) + side(x * x)", "i32", "f32")
    backend.run(kernel, z, x)
    assert z.tolist() == [0] * 32 + [2] * 32
    assert kernel.compile(arch="sm_80").cubin


def test_a_truth_value_from_16_bit_operands(backend):
    ptx = "setp.lt.f16 $0, $1, $2;"
    tilery.define_op("is_less", ["f16", "f16"], "bool", ptx=ptx, numpy=np.less)
    x, z = np.linspace(-2, 2, 64, dtype=np.float16), np.zeros(64, bool)
    kernel = kernel_for("is_less(x, x * x)", "bool", "f16")
    backend.run(kernel, z, x)
    assert z.tolist() == (x < x * x).tolist()
    assert kernel.compile(arch="sm_80").cubin


def test_a_function_of_libdevice(backend):
    tilery.define_op("cube_root", ["f32"], "f32", libdevice="__nv_cbrtf", numpy=np.cbrt)
    x, z = np.arange(-32, 32, dtype=np.float32) ** 3, np.zeros(64, np.float32)
    backend.run(kernel_for("cube_root(x)", "f32", "f32"), z, x)
    np.testing.assert_allclose(z, np.arange(-32, 32), rtol=2e-7)


@pytest.mark.parametrize(
    ("symbol", "message"),
    [("__nv_cbrt", "`__nv_cbrt` is `f64 -> f64`"), ("__nv_nothing", "libdevice has no")],
)
def test_a_call_that_libdevice_does_not_match_is_refused(symbol, message):
    tilery.define_op("root", ["f32"], "f32", libdevice=symbol, numpy=np.cbrt)
    with pytest.raises(tilery.CompileError, match=message):
        kernel_for("root(x)", "f32", "f32").compile()


def test_the_cache_follows_the_definition():
    for opcode in ("max.u32", "min.u32"):
        define_larger(f"{opcode} $0, $1, $2;")
        assert opcode in kernel_for("larger(x, !x)", "u32", "u32").compile().ptx


def test_ir_and_bundles_hold_the_code_but_not_the_meaning(tmp_path):
    define_larger()
    compiled = kernel_for("larger(x, !x)", "u32", "u32").compile()
    text = compiled.ir("tile")
    compiled.save(tmp_path / "k.bundle")
    del DEFINED["larger"], FUNCTIONS["larger"]
    assert "max.u32" in tilery.compile_ir(text).ptx
    loaded = tilery.load_compiled(tmp_path / "k.bundle")
    assert 'name="larger"' in loaded.ir("tile")
    with pytest.raises(tilery.CompileError, match="no NumPy meaning"):
        loaded(np.zeros(64, np.uint32), np.zeros(64, np.uint32)).sync()


def test_a_call_is_type_checked():
    define_larger()
    with pytest.raises(tilery.CompileError, match="mismatched types"):
        kernel_for("larger(x, x)", "u32", "f32").compile()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "exp"}, "built-in"),
        ({"name": "sigmoid"}, "built-in"),
        ({"name": "a b"}, "name"),
        ({"operands": "f32"}, "list"),
        ({"operands": ["f8e5m2"]}, "`f8e5m2` is not"),
        ({"ptx": "neg.f32 $0, $2;"}, r"only `\$1` to `\$1`"),
        ({"ptx": "neg.f32 $0, ${1:x};"}, "may read only"),
        ({"libdevice": "__nv_sinf"}, "either"),
        ({"ptx": "", "libdevice": "sinf"}, "names in libdevice"),
        ({"numpy": None}, "function of arrays"),
    ],
)
def test_a_wrong_definition_changes_nothing(changes, message):
    given = {"name": "flip", "operands": ["f32"], "result": "f32", "ptx": "neg.f32 $0, $1;"}
    with pytest.raises(ValueError, match=message):
        tilery.define_op(**given | {"numpy": np.negative} | changes)
    assert not DEFINED
