"""Bytecode on the command line, and cubins for hosts that read no manifest."""

import re

import numpy as np
import pytest

import tilery
from support import SimulationError, aligned_zeros
from support.bytecode import VERSIONS, api, array, bc, ct, exported, flat, loaded
from support.simulator import Program
from tilery.cli import tileiras
from tilery.runtime.driver import local_arch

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
    assert compiled.cubin
    return Program(compiled.ptx).launch(manifest, bound.inputs, bound.regions, grid=grid)


@pytest.mark.parametrize("arch, tile", [("sm_80", 64), ("sm_90a", 64), ("sm_90a", 256)])
def test_a_product_runs_on_the_hosts_own_grid(arch, tile):
    rng = np.random.default_rng(0)
    a, b = aligned_zeros((16, 80, 64), np.float16), aligned_zeros((16, 64, 144), np.float16)
    a[:], b[:] = rng.integers(-3, 4, a.shape), rng.integers(-3, 4, b.shape)
    c, grid = aligned_zeros((16, 80, 144), np.float32), (-(-80 // tile), -(-144 // tile), 2)
    launch_as_cutile_does(matmul_bytecode(tile, tile), arch, grid, a, b, c)
    np.testing.assert_array_equal(c[:2], a[:2].astype(float) @ b[:2] + grid[1])
    assert not c[2:].any()


@ct.kernel
def persistent_matmul(a, b, c, TM: Int):
    for row in range(ct.bid(0), ct.num_tiles(a, 0, (TM, 32)), ct.num_blocks(0)):
        acc = ct.zeros((TM, 256), ct.float32)
        for k in range(ct.num_tiles(a, 1, (TM, 32))):
            acc = ct.mma(ct.load(a, (row, k), (TM, 32)), ct.load(b, (k, ct.bid(1)), (32, 256)), acc)
        ct.store(c, (row, ct.bid(1)), acc + ct.num_blocks(1))


@ct.kernel
def half_matmul(a, b, c):
    acc = ct.zeros((128, 256), ct.float32)
    for k in range(ct.num_tiles(a, 1, (128, 32))):
        acc = ct.mma(ct.load(a, (0, k), (128, 32)), ct.load(b, (k, 0), (32, 256)), acc)
    ct.store(c, (0, 0), acc.astype(ct.float16))


def persistent_bytecode(rows, hint):
    halves, floats = (array(dtype, 2, aligned=True) for dtype in (ct.float16, ct.float32))
    return exported(persistent_matmul.replace_hints(num_ctas=hint), halves, halves, floats, rows)


@pytest.mark.parametrize(
    "arch, rows, hint, cluster",
    [("sm_90a", 128, 2, 2), ("sm_90a", 512, 2, 2), ("sm_90a", 128, 1, 1), ("sm_80", 128, 2, 1)],
)
def test_num_ctas_makes_each_block_a_cluster(arch, rows, hint, cluster):
    rng, height = np.random.default_rng(0), 2 * rows + 16
    a, b = aligned_zeros((height, 32), np.float16), aligned_zeros((32, 272), np.float16)
    a[:], b[:] = rng.integers(-3, 4, a.shape), rng.integers(-3, 4, b.shape)
    c = aligned_zeros((height, 272), np.float32)
    report = launch_as_cutile_does(persistent_bytecode(rows, hint), arch, (2, 2, 1), a, b, c)
    assert (report.ctas, report.cluster_size) == (4 * cluster, cluster)
    np.testing.assert_array_equal(c, a.astype(float) @ b + 2)


def test_a_cluster_stops_at_an_output_whose_rows_overlap():
    a, b = aligned_zeros((256, 32), np.float16), aligned_zeros((32, 256), np.float16)
    c = np.lib.stride_tricks.as_strided(aligned_zeros((256, 256), np.float32), strides=(992, 4))
    launch_as_cutile_does(persistent_bytecode(128, 1), "sm_90a", (1, 1, 1), a, b, c)
    with pytest.raises(SimulationError, match="trapped"):
        launch_as_cutile_does(persistent_bytecode(128, 2), "sm_90a", (1, 1, 1), a, b, c)


@pytest.mark.parametrize("kind", ["plain", "repeated", "empty"])
def test_the_kernel_makes_its_own_tensor_maps(kind):
    data, rng = persistent_bytecode(128, 1), np.random.default_rng(0)
    assert "cp.async.bulk.tensor" in loaded(data).entry.compile(arch="sm_90a+bare").ptx
    a, b = aligned_zeros((144, 64), np.float16), aligned_zeros((64, 256), np.float16)
    a[:], b[:] = rng.integers(-3, 4, a.shape), rng.integers(-3, 4, b.shape)
    given = {"plain": b, "repeated": np.broadcast_to(b[0], b.shape), "empty": b[:0]}[kind]
    c = aligned_zeros((144, 256), np.float32)
    launch_as_cutile_does(data, "sm_90a", (2, 1, 1), a, given, c)
    np.testing.assert_array_equal(c, a[:, : len(given)].astype(float) @ given + 1)


@ct.kernel
def sliced_matmul(a, b, c, start):
    rows, acc = a.slice(0, start + ct.bid(0), a.shape[0]), ct.zeros((64, 64), ct.float32)
    for k in range(ct.num_tiles(a, 1, (64, 32))):
        lhs = ct.load(rows, (0, k), (64, 32), padding_mode=ct.PaddingMode.ZERO)
        acc = ct.mma(lhs, ct.load(b, (k, 0), (32, 64)), acc)
    ct.store(c, (0, 0), acc)


def test_its_own_map_may_float_and_is_given_back():
    halves, floats = (array(dtype, 2, aligned=True) for dtype in (ct.float16, ct.float32))
    data = exported(sliced_matmul, halves, halves, floats, api.ScalarConstraint(ct.int32))
    compiled = loaded(data).entry.compile(arch="sm_90a+bare", strided=True)
    assert "cp.async.bulk.tensor.4d" in compiled.ptx
    a, b = aligned_zeros((2, 64, 64), np.float16)
    a[:], b[:] = np.random.default_rng(0).integers(-3, 4, (2, 64, 64))
    c, program = aligned_zeros((64, 64), np.float32), Program(compiled.ptx)
    bound = compiled.check(*flat(a, b, c, 21), grid=1)
    program.launch(compiled.launch_manifest, bound.inputs, bound.regions)
    np.testing.assert_array_equal(c, np.pad(a[21:].astype(float) @ b, ((0, 21), (0, 0))))
    assert not any(pool[len(pool) // 2 :].any() for pool in program._buffers)


@pytest.mark.gpu
@pytest.mark.parametrize("hint", [1, 2])
@pytest.mark.parametrize("depth, stride", [(64, 256), (64, 0), (0, 256)])
def test_own_maps_and_clusters_on_the_gpu(hint, depth, stride):
    if local_arch() != "sm_90a":
        pytest.skip("needs Hopper")
    compiled = loaded(persistent_bytecode(128, hint)).entry.compile(
        arch="sm_90a+bare", strided=True
    )
    rng, rows = np.random.default_rng(0), 128 * 600
    for _ in range(3):  # Each time in the places of maps that were for other arrays.
        a, b = (rng.integers(-3, 4, shape).astype(np.float16) for shape in ((rows, 64), (64, 256)))
        arrays = tilery.asarray(a), tilery.asarray(b), tilery.zeros((rows, 256))
        layouts = (rows, 64, 64, 1), (depth, 256, stride, 1), (rows, 256, 256, 1)
        values = (x for each, sizes in zip(arrays, layouts) for x in (tilery.pointer(each), *sizes))
        compiled(*values, grid=500)
        seen = b if stride else np.broadcast_to(b[0], b.shape)
        expected = a[:, :depth].astype(np.float32) @ seen[:depth].astype(np.float32) + 1
        np.testing.assert_array_equal(arrays[2].numpy(), expected)


def test_a_check_does_not_slow_the_multiplies():
    compiled = loaded(persistent_bytecode(128, 2)).entry.compile(arch="sm_90a+bare")
    assert "trap;" in compiled.ptx
    assert "serialized" not in compiled.explain()


def test_a_product_leaves_through_shared_memory_in_whole_words():
    data = exported(half_matmul, *[array(ct.float16, 2, aligned=True)] * 3)
    ptx = loaded(data).entry.compile(arch="sm_90a+bare").ptx
    assert "st.shared" in ptx
    assert "st.shared.b16" not in ptx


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
