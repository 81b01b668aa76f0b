"""`tilery build`, and the options of `tilery compile` that serve builds."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import tilery
from tilery.build import products
from tilery.build.project import read_project
from tilery.dialect.contract.expressions import evaluate

TOP = 'arch = ["sm_80", "sm_90"]\nemit = ["c", "rust", "bundle"]\n'
ADD = '[[kernel]]\nfile = "src/add.rs"\ngenerics = { E = "f32", B = 128 }\n'
GEMM = "compile examples/yardstick.rs -k gemm -G E=bf16 -G BM=64 -G BN=64 -G BK=64 --arch sm_90"
COMPILE_ADD = "compile examples/add.rs -G E=f32 -G B=128"
TMA_STORE = "global.shared::cta"


@pytest.fixture
def project(cli):
    def write(text=TOP + ADD, folder="."):
        Path(folder, "src").mkdir(parents=True, exist_ok=True)
        shutil.copy("examples/add.rs", Path(folder, "src"))
        Path(folder, "tilery.toml").write_text(text)

    write()
    return write


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def times_in(folder):
    return {path.name: path.stat().st_mtime_ns for path in Path(folder).iterdir()}


def test_what_a_build_writes(cli, project):
    assert cli("build tilery.toml -o out") == (0, "", "")
    outputs = ["add.sm_80.tilery", "add.sm_90a.tilery", "kernels.h", "kernels.c", "kernels.rs"]
    assert set(files_in("out")) == {*outputs, "kernels.d", ".kernels.stamp"}
    targets = " ".join(f"out/{name}" for name in outputs)
    assert Path("out/kernels.d").read_text() == f"{targets}: \\\n  tilery.toml \\\n  src/add.rs\n"
    z, ones = tilery.zeros([5], device="cpu"), tilery.ones([5], device="cpu")
    tilery.load_compiled("out/add.sm_80.tilery")(z, ones, ones).sync()
    assert z.numpy().tolist() == [2] * 5


def test_the_same_sources_give_the_same_bytes_anywhere(cli, project, monkeypatch):
    cli("build -o out -j 1")
    project(folder="some where/else")
    monkeypatch.setenv("TILERY_CACHE", "off")
    cli("build -j 3 -o other", "some where/else/tilery.toml")
    first, second = files_in("out"), files_in("other")
    assert first.pop("kernels.d") != second["kernels.d"]
    assert b"some\\ where/else/src/add.rs" in second.pop("kernels.d")
    assert first == second


def test_only_what_has_changed_is_made_again(cli, project, monkeypatch):
    cli("build -o out")
    before = times_in("out")
    with monkeypatch.context() as patch:
        patch.delattr(products, "make")
        os.utime("src/add.rs")
        cli("build -o out")
    assert times_in("out") == before

    Path("out/kernels.c").write_text("damaged")
    Path("out/kernels.rs").unlink()
    cli("build -o out")
    assert {name for name, time in times_in("out").items() if time != before[name]} == {
        "kernels.c",
        "kernels.rs",
    }

    source, old = Path("src/add.rs"), files_in("out")
    source.write_text(source.read_text().replace(" + ", " - "))
    cli("build -o out")
    assert files_in("out")["kernels.c"] != old["kernels.c"]
    assert times_in("out")["kernels.h"] == before["kernels.h"]


def test_old_outputs_go_unless_they_were_edited(cli, project):
    cli("build -o out")
    Path("out/kernels.rs").write_text("mine")
    project('arch = "sm_80"\nemit = ["manifest", "ptx", "cubin"]\nline_info = false\n' + ADD)
    cli("build -o out")
    made = {f"add.sm_80.{suffix}" for suffix in ("json", "ptx", "cubin")}
    assert set(files_in("out")) == {*made, "kernels.rs", "kernels.d", ".kernels.stamp"}
    assert b"add.rs" not in files_in("out")["add.sm_80.cubin"]


def test_a_failed_build_changes_nothing(cli, project):
    cli("build -o out")
    before, source = files_in("out"), Path("src/add.rs")
    source.write_text(source.read_text().replace("(y, z)", "(w, z)"))
    assert cli("build -o out -j 2", status=1).err.count("cannot find `w`") == 1
    assert files_in("out") == before


def test_a_source_is_never_overwritten(cli, project):
    project('name = "add"\n' + TOP + ADD)
    assert "`src/add.rs` is a source file" in cli("build -o src", status=1).err
    assert files_in("src") == {"add.rs": Path("examples/add.rs").read_bytes()}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("arch = ", "tilery.toml is not valid TOML"),
        (ADD, "`arch` is missing"),
        (TOP, "`kernel` is missing"),
        ("arch = 90\n" + ADD, "`arch` must be a string, or a list of them, not 90"),
        ('arch = "sm_75"\n' + ADD, "unknown target `sm_75`"),
        ('name = "../x"\n' + TOP + ADD, "the name '../x' must be made of ASCII letters"),
        ('arch = "sm_80"\nemit = ["rst"]\n' + ADD, "unknown output 'rst'; did you mean `rust`?"),
        (TOP + ADD + "entri = 1", "kernel 1: unknown key 'entri'; did you mean `entry`?"),
        (TOP + ADD + 'entry = "ad"', "kernel 1: src/add.rs has no entry `ad`"),
        (TOP + ADD + ADD, "kernel 2: an earlier kernel is named `add` too"),
        (TOP + ADD + 'name = "free"', "kernel 1: in C, `free` would replace the C library's own"),
        (TOP + ADD.replace("add.rs", "no.rs"), "kernel 1: `src/no.rs`: No such file"),
        (TOP + ADD.replace(", B = 128", ""), "nothing gives a value to `B`"),
        (TOP + ADD.replace("128", "true"), "generic `B`: expected an integer"),
        (TOP + ADD + 'like = { w = "8" }', "kernel 1: `add` has no parameter `w`"),
        (TOP + ADD + 'like = { x = "8x8" }', "`x` must have shape [any], but has [8, 8]"),
        (TOP + ADD + "options = { wraps = 4 }", "there is no option `wraps`"),
    ],
)
def test_a_wrong_project(cli, project, text, message):
    project(text)
    assert message in cli("build -o out", status=1).err
    assert not Path("out").exists()


def test_a_file_as_windows_saves_it(cli, project):
    Path("tilery.toml").write_bytes(f"\ufeff# 核\n{TOP}{ADD}".replace("\n", "\r\n").encode())
    cli("build -o out")


def test_progress_shows_on_a_terminal(cli, project, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    shown = cli("build -o out -j 1").err
    assert "Compiling [" in shown and "Assembling [" in shown and "100%" in shown


def variants_of(text):
    Path("tilery.toml").write_text(text)
    ((built,),) = products.compile_project(read_project("tilery.toml"), processes=1)
    return built


def body_of(compiled):
    return compiled.ptx[compiled.ptx.index(".version") :]


def test_a_build_has_the_code_that_a_launch_from_python_gets(cli):
    built = variants_of(
        'arch = "sm_90"\n[[kernel]]\nfile = "examples/yardstick.rs"\nentry = "gemm"\n'
        'generics = { E = "bf16", BM = 64, BN = 64, BK = 64 }\nlike = { c = "4096x4096" }'
    )
    matrices = [tilery.spec("bf16", (4096, 4096))] * 3
    gemm = tilery.load("examples/yardstick.rs").gemm
    launched = body_of(gemm.compile(*matrices, BM=64, BN=64, BK=64, arch="sm_90"))
    assert body_of(built.variants[0]) == body_of(built.alone) == launched
    assert cli(f"{GEMM} --like c=4096x4096").out.endswith(launched)
    assert all(part in launched for part in ("wgmma", TMA_STORE))
    assert "assumes" not in built.variants[-1].ptx


def test_without_examples_round_sizes_get_the_same_code(cli):
    gemm, tiles = tilery.load("examples/yardstick.rs").gemm, {"BM": 64, "BN": 64, "BK": 64}
    recipe = products.recipe_for(gemm, {"E": "bf16", **tiles}, "gemm")
    built = tilery.CompiledKernel(recipe.job(recipe.variants[0], "sm_90a"))
    # So few blocks may share their sums, as a build's must be ready to.
    matrices = [tilery.spec("bf16", (128, 128))] * 3
    assert body_of(built) == body_of(gemm.compile(*matrices, **tiles, arch="sm_90a"))


def test_examples_come_first_and_the_same_code_is_kept_once(cli, project):
    built = variants_of(f'arch = "sm_80"\n{ADD}like = [{{ x = "64:4" }}, {{ z = 64 }}]')
    assert built.alone.signature == built.variants[0].signature
    assert built.alone.signature.parameter("x").unit_axes == ()
    assert built.variants[1].signature.parameter("z").extent_divisors[0] > 1
    assert len({body_of(variant) for variant in built.variants}) == len(built.variants) > 2
    assert len(variants_of(f'arch = "sm_80"\n{ADD}strided = true').variants) == 1


def test_like_gives_the_tma_store_and_sm_90_gives_wgmma(cli):
    ptx = cli(f"{GEMM} --like c=4096x4096 --name gemm_bf16").out
    assert all(part in ptx for part in (".target sm_90a", "wgmma", TMA_STORE, ".entry gemm_bf16("))


def test_the_manifest_states_every_condition(cli):
    manifest = json.loads(cli(f"{COMPILE_ADD} --emit manifest --like x=64:2 --name plus").out)
    assert (manifest["symbol"], manifest["version"]) == ("plus", 1)

    def refusal(**changed):
        inputs = {"address": 256, "extent": 64, "stride": 1, "grid": 1, "stride_x": 2} | changed

        def read(name):
            return inputs.get(f"{name[0]}_{name[1]}", inputs[name[0]])

        failed = (each for each in manifest["conditions"] if not evaluate(each["holds"], read))
        parts = next(failed, {"message": []})["message"]
        return "".join(p if isinstance(p, str) else str(evaluate(p, read)) for p in parts)

    assert not refusal()
    assert refusal(extent_y=2**31).startswith("`y` has extents [2147483648], but the limit")
    assert "limit of 2147483647 blocks" in refusal(grid=2**11)
    assert "`z` is aligned to 16 bytes, not 4" in refusal(address_z=260)


def test_without_line_info(cli):
    cli(f"{COMPILE_ADD} --emit cubin -o with.cubin")
    cli(f"{COMPILE_ADD} --emit cubin -o without.cubin --no-line-info")
    for trace in (b"add.rs", b".debug_line", b".nv_debug_ptx_txt"):
        assert trace in Path("with.cubin").read_bytes()
        assert trace not in Path("without.cubin").read_bytes()
    assert ".loc" not in cli(f"{COMPILE_ADD} --no-line-info").out


def test_compile_writes_launchers_too(cli):
    assert (
        "tilery_status plus(tilery_stream stream, "
        in cli(f"{COMPILE_ADD} --emit c --name plus").out
    )
    assert "pub unsafe fn add(stream: Stream, z: " in cli(f"{COMPILE_ADD} --emit rust").out


def test_a_file_of_ir_is_its_only_variant(cli):
    cli(f"{COMPILE_ADD} --emit tile -o add.tile")
    assert cli("compile add.tile --emit rust --name plus").out.count('symbol: b"plus') == 1


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--arch sm_80 --arch sm_90", "--arch: it is given twice"),
        ("-o a -o b", "it is given twice"),
        ("--strided --strided", "it is given twice"),
        ("--like x=8 --like x=9", "`x` is given twice"),
        ("--like x=8 --strided", "not allowed with"),
        ("--like w=8", "there is no parameter `w`"),
        ("--like x=8by8", "expected extents like `64x128`"),
        ("--like x=8:1x1", "strides [1, 1] do not match shape [8]"),
        ("--like x=2147483648", "the limit for each is"),
        ("--like z=8:0", "overlap itself"),
        ("--name a;b", "must be made of ASCII letters"),
    ],
)
def test_wrong_usage(cli, more, message):
    assert message in cli(f"{COMPILE_ADD} {more}", status=2).err
