import re
from pathlib import Path

import numpy as np
import pytest

import tilery

ADD = "compile examples/add.rs -G E=f32 -G B=1024"
TWO_MODULES = """
fn main() { println!("host code is skipped {}", '}'); }

#[cutile::module]
mod first {
    use cutile::core::*;
    #[cutile::entry()]
    fn fill<const S: [i32; 2], const ON: bool>(z: &mut Tensor<f32, S>) {
        z.store(constant(if ON { 1.0 } else { 2.0 }, z.shape()));
    }
}

#[cutile::module]
mod second {
    use cutile::core::*;
    #[cutile::entry()]
    fn fill(z: &mut Tensor<i32, { [32] }>) { z.store(iota(const_shape![32])); }
}
"""
KERNELS = {
    "add": "-G E=bf16 -G B=4",
    "softmax": "-G E=f16 -G BM=4 -G BN=256 --strided",
    "gemm": "-G E=bf16 -G BM=128 -G BN=128 -G BK=64",
    "attention": "-G E=f16 -G BM=64 -G BN=64 -G D=64 -G CAUSAL=true --arch sm_80",
}


def entries(ptx):
    return re.findall(r"\.entry (\w+)", ptx)


def test_ptx_is_the_default(cli):
    ptx = cli(ADD, "--arch", "sm_86").out
    assert entries(ptx) == ["add"]
    assert ".target sm_86" in ptx


def test_strided_assumes_nothing(cli):
    assert "given address(x) % 16 == 0, stride(x, 0) == 1" in cli(f"{ADD} --emit tile").out
    assert "given" not in cli(f"{ADD} --emit tile --strided").out


def test_every_entry_goes_into_one_module(cli):
    ptx = cli("compile - -G S=4,8 -G ON=true", stdin=TWO_MODULES).out
    assert entries(ptx) == ["first__fill", "second__fill"]


def test_an_entry_is_chosen_by_its_path(cli):
    text = cli("compile - -k first::fill -G S=4,8 -G ON=false --emit tile", stdin=TWO_MODULES).out
    assert "kernel @fill<S = [4, 8], ON = false>" in text
    assert "constant 2.0 : tile<4x8xf32>" in text


def test_with_adds_modules(cli):
    Path("library.rs").write_text(
        "#[cutile::module] mod library { use cutile::core::*;"
        " pub fn grow(x: Tile<f32, {[8]}>) -> Tile<f32, {[8]}> { exp(x) } }"
    )
    source = """#[cutile::module] mod user { use cutile::core::*; use crate::library::grow;
        #[cutile::entry()] fn k(z: &mut Tensor<f32, {[8]}>) { z.store(grow(z.load())); } }"""
    assert "= exp" in cli("compile - --with library.rs --emit tile", stdin=source).out
    assert "library" in cli("compile -", stdin=source, status=1).err


def test_files_as_people_save_them(cli):
    text = Path("examples/add.rs").read_text().replace("    ", "\t").replace("\n", " // ядро\r\n")
    Path("my kernels ü.rs").write_text(text, encoding="utf-8-sig", newline="")
    cli("compile -G E=f32 -G B=128 --emit cubin -o add.cubin", "my kernels ü.rs")
    assert Path("add.cubin").read_bytes().startswith(b"\x7fELF")


def test_a_bundle_launches(cli):
    cli(f"{ADD} --emit bundle -o add.bundle")
    x, z = np.arange(8, dtype=np.float32), np.zeros(8, np.float32)
    tilery.load_compiled("add.bundle")(z, x, x).sync()
    np.testing.assert_array_equal(z, 2 * x)


def test_set_overrides_the_compiler(cli):
    assert "set warps=2" in cli(f"{ADD} --set warps=2 --emit block").out


@pytest.mark.parametrize("name", KERNELS)
def test_every_stage_resumes_to_the_same_ptx(cli, name):
    command = f"compile examples/yardstick.rs -k {name} {KERNELS[name]}"
    direct = cli(command).out
    for stage in ("tile", "block", "nvvm", "llvm"):
        generic = cli(f"{command} --emit {stage} --generic").out
        assert cli("opt -", stdin=generic).out == direct, stage


def test_timing_and_printing_cover_every_pass_even_when_cached(cli):
    ptx = cli(ADD).out
    names = [line.split()[1] for line in cli("opt --list-passes").out.splitlines()]
    timed, printed = cli(f"{ADD} --timing"), cli(f"{ADD} --print-after-all")
    assert re.findall(r"% +(.+)", timed.err) == ["front end", *names, "total"]
    assert re.findall(r"^// after (.+)", printed.err, re.M) == ["the front end", *names]
    assert timed.out == printed.out == ptx


def test_print_ir_and_dump_mlir_dir(cli):
    text = Path("examples/add.rs").read_text()
    text = text.replace("entry()", 'entry(print_ir = true, dump_mlir_dir = "dumps")')
    outcome = cli("compile - -G E=f32 -G B=128", stdin=text)
    assert "= addf" in outcome.err
    assert cli("opt dumps/vectors.add.block.mlir").out == outcome.out


def test_an_error_leaves_the_output_file_alone(cli):
    Path("out.ptx").write_text("before")
    outcome = cli("compile examples/add.rs -G E=f32 -G B=100 -o out.ptx", status=1)
    assert re.match(r"error\[E\d+\]: .*\n *--> examples/add.rs:\d+:\d+\n(.*\n)*.*\^", outcome.err)
    assert Path("out.ptx").read_text() == "before"


@pytest.mark.parametrize(
    "line",
    [
        "compile add.rs -G E=f32 -G B=4 -o ./add.rs",
        "explain add.rs -G E=f32 -G B=4 --html add.rs",
        "run add.rs -G B=4 z=ones:4 x=ones:4 y=ones:4 --save z=add.rs",
    ],
)
def test_the_source_is_never_overwritten(cli, line):
    text = Path("examples/add.rs").read_text()
    Path("add.rs").write_text(text)
    assert "would be overwritten" in cli(line, status=2).err
    assert Path("add.rs").read_text() == text


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "required: COMMAND"),
        ("frobnicate", 2, "invalid choice"),
        (f"{ADD} --emit sass", 2, "invalid choice"),
        ("compile examples/add.rs", 2, "needs -G E=TYPE -G B=N"),
        ("compile examples/add.rs -G E", 2, "expected NAME=VALUE"),
        ("compile examples/add.rs -G E=float -G B=8", 2, "`float` is not an element type"),
        ("compile examples/add.rs -G E=f32 -G B=x", 2, "`B` takes integers"),
        ("compile examples/add.rs -G E=f32 -G B=8,8", 2, "expected an integer"),
        ("compile examples/add.rs -G E=f32 -G B=9999999999", 2, "outside i32's range"),
        (f"{ADD} -G B=8", 2, "`B` is given twice"),
        (f"{ADD} -G C=8", 2, "there is no generic `C`"),
        (f"{ADD} -k ad", 2, "did you mean `add`"),
        ("compile examples/yardstick.rs --emit bundle", 2, "choose with -k"),
        ("explain examples/yardstick.rs", 2, "choose with -k"),
        (f"{ADD} --arch sm_70", 1, "unknown target `sm_70`"),
        (f"{ADD} --arch sm_70 --emit tile", 1, "unknown target `sm_70`"),
        (f"{ADD} --set wraps=2", 1, "there is no option `wraps`"),
        (f"{ADD} --set warps=3", 1, "warps"),
        (f"{ADD} --set warps=2,2", 1, "warps"),
        (f"{ADD} -o missing/out.ptx", 1, "`missing/out.ptx`: No such file"),
        ("compile missing.rs", 1, "`missing.rs`: No such file"),
        ("compile examples", 1, "Is a directory"),
        ("compile -", 1, "<stdin> has no function marked"),
    ],
)
def test_mistakes(cli, line, status, message):
    outcome = cli(line, status=status)
    assert message in outcome.err
    assert not outcome.out


def test_code_with_calls_is_the_same_each_time():
    source = """#[cutile::entry]
    fn sine(z: &mut Tensor<f64, { [64] }>, x: &Tensor<f64, { [-1] }>) {
        z.store(sin(load_tile_like(x, z)));
    }"""
    job = tilery.loads(source).sine.job(arch="sm_90a")
    assert "call" in job.text("ptx")
    assert job.text("ptx") == job.text("ptx")


def test_an_error_in_llvms_back_end_is_a_diagnostic(cli):
    text = cli(f"{ADD} --emit llvm").out
    with pytest.raises(tilery.CompileError, match=r"E0804.*constraint 'Z'"):
        tilery.compile_ir(text.replace('"=&r,', '"=Z,'))
