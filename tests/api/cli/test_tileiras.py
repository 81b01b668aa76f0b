"""Bytecode on the command line, and cubins for hosts that read no manifest."""

import re

import numpy as np
import pytest

from support import SimulationError, aligned_zeros
from support.bytecode import VERSIONS, api, array, bc, ct, exported, flat, loaded
from support.simulator import Program
from tilery.cli import tileiras

Int = ct.Constant[int]


@ct.kernel
def matmul(a, b, c, TM: Int, TN: Int):
    batch, acc = ct.bid(2), ct.zeros((1, TM, TN), ct.float32)
    for k in range(ct.num_tiles(a, 2, (1, TM, 32))):
        lhs = ct.load(a, (batch, ct.bid(0), k), (1, TM, 32))
        acc = ct.mma(lhs, ct.load(b, (batch, k, ct.bid(1)), (1, 32, TN)), acc)
    ct.store(c, (batch, ct.bid(0), ct.bid(1)), acc + ct.num_blocks(1))


def matmul_bytecode(rows=64, columns=64):
    halves, floats = (array(dtype, 3, aligned=True) for dtype in (ct.float16, ct.float32))
    return exported(matmul, halves, halves, floats, rows, columns)


@ct.kernel
def increment(x, out, limit, TILE: Int):
    ct.assert_(x.shape[0] < limit, "too long")
    ct.store(out, (ct.bid(0),), ct.load(x, (ct.bid(0),), (TILE,)) + 1)


def increment_bytecode(tile):
    vector = array(ct.int32, 1)
    return exported(increment, vector, vector, api.ScalarConstraint(ct.int32), tile)


def launch_as_cutile_does(data, arch, grid, *arguments):
    compiled = loaded(data).entry.compile(arch=f"{arch}+bare", strided=True)
    manifest, bound = compiled.launch_manifest, compiled.check(*flat(*arguments), grid=1)
    own_parameters = [name for name, _ in compiled.signature.inputs()]
    assert [argument.value for argument in manifest.arguments] == own_parameters
    assert manifest.shared_bytes == 0
    Program(compiled.ptx).launch(manifest, bound.inputs, bound.regions, grid=grid)


@pytest.mark.parametrize("arch, tile", [("sm_80", 64), ("sm_90a", 64), ("sm_90a", 256)])
def test_a_product_runs_on_the_hosts_own_grid(arch, tile):
    rng = np.random.default_rng(0)
    a, b = aligned_zeros((16, 80, 64), np.float16), aligned_zeros((16, 64, 144), np.float16)
    a[:], b[:] = rng.integers(-3, 4, a.shape), rng.integers(-3, 4, b.shape)
    c, grid = aligned_zeros((16, 80, 144), np.float32), (-(-80 // tile), -(-144 // tile), 2)
    launch_as_cutile_does(matmul_bytecode(tile, tile), arch, grid, a, b, c)
    np.testing.assert_array_equal(c[:2], a[:2].astype(float) @ b[:2] + grid[1])
    assert not c[2:].any()


def test_explain_counts_static_shared_memory():
    compiled = loaded(matmul_bytecode()).entry.compile(arch="sm_90a+bare")
    declared = re.search(r"\.shared .*\[(\d+)\]", compiled.ptx)[1]
    assert f"shared memory  {declared} of" in compiled.explain()


@pytest.mark.parametrize("tile", [4, 16384])
def test_blocks_are_neither_joined_nor_added(tile):
    x, out = np.arange(2 * tile + 1, dtype=np.int32), np.zeros(2 * tile + 1, np.int32)
    launch_as_cutile_does(increment_bytecode(tile), "sm_90a", (2, 1, 1), x, out, 2**20)
    np.testing.assert_array_equal(out, [*(x[:-1] + 1), 0])


def test_a_check_stays_in_the_kernel():
    x = np.zeros(4, np.int32)
    with pytest.raises(SimulationError, match="trapped"):
        launch_as_cutile_does(increment_bytecode(4), "sm_90a", (1, 1, 1), x, x.copy(), 4)


@pytest.mark.parametrize(
    "line",
    [
        "--gpu-name sm_80 --opt-level 3 --device-debug --sanitize=memcheck -o k.cubin k.bc",
        "k.bc -o k.cubin --gpu-name sm_90 -O3 --lineinfo --remark-format=yaml --remarks=all"
        " --remarks-output-file=remarks.yaml",
    ],
    ids=["rust", "python"],
)
def test_the_command_lines_of_the_hosts(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.bc").write_bytes(increment_bytecode(4))
    assert tileiras.main(line.split()) == 0
    cubin = (tmp_path / "k.cubin").read_bytes()
    assert cubin.startswith(b"\x7fELF")
    assert b".text.entry\0" in cubin


def test_the_probes_of_the_hosts(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert tileiras.main(["--list-versions"]) == tileiras.main(["--version"]) == 0
    *versions, identity = capsys.readouterr().out.splitlines()
    assert (versions, identity.split()[0]) == (VERSIONS, "tilery-tileiras")
    for version, status in ((bc.BytecodeVersion.V_13_6, 1), (bc.BytecodeVersion.V_13_5, 0)):
        with bc.write_bytecode(0, probe := bytearray(), version):
            pass
        (tmp_path / "probe").write_bytes(probe)
        assert tileiras.main(["probe", "-o", "out", "--gpu-name", "sm_120"]) == status
        assert (tmp_path / "out").exists() == (status == 0)


@ct.kernel
def spins(x):
    ct.store(x, (0, 0), ct.permute(ct.load(x, (0, 0), (4096, 4096)), (1, 0)))


def test_an_error_points_at_the_python(tmp_path, capsys):
    (tmp_path / "k.bc").write_bytes(exported(spins, array(ct.float32, 2)))
    out = tmp_path / "k.cubin"
    assert tileiras.main([str(tmp_path / "k.bc"), "--gpu-name", "sm_90", "-o", str(out)]) == 1
    printed = capsys.readouterr().err
    assert f"--> {__file__}:" in printed
    assert "|     ct.store(x, (0, 0), ct.permute(" in printed
    assert not out.exists()


def test_the_other_commands_take_bytecode(cli, tmp_path):
    (tmp_path / "k.tileirbc").write_bytes(matmul_bytecode())
    assert cli("check k.tileirbc").out.endswith("k::entry: ok\n")
    assert ".entry entry(" in cli("compile - --emit ptx", stdin=matmul_bytecode()).out
    explained = cli("explain k.tileirbc --arch sm_90a").out
    assert "acc = ct.mma(lhs, " in explained
    assert "wgmma" in explained
    (tmp_path / "k.tileirbc").write_text("fn main() {}")
    assert "E0910" in cli("check k.tileirbc", status=1).err
