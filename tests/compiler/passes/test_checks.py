"""Where checks end up, for kernels as people write them, and that they fail when they should."""

import textwrap
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilery
from support import Interpreter
from tilery.dialect import session, tile
from tilery.dialect.kernel import kernels_in
from tilery.dialect.traversal import find_all

yardstick = tilery.load(Path(__file__).parents[3] / "examples" / "yardstick.rs")


def kernel(body, keys="", output="z: &mut Tensor<f32, { [4] }>"):
    """The body adds tiles of `x`, which `p` cuts up, to `sum`."""
    ending = "" if "Mapped" in output else "z.store(sum);"
    source = f"""\
        #[cutile::entry({keys})]
        fn probe({output}, x: &Tensor<f32, {{ [-1] }}>, ids: &Tensor<i32, {{ [-1] }}>, n: i32) {{
            let p = x.partition(const_shape![4]);
            let (id, first) = (get_tile_block_id().0, ids.load_tile(const_shape![1], [0]));
            let data: i32 = tile_to_scalar(first.reshape(const_shape![]));
            let mut sum: Tile<f32, {{ [4] }}> = constant(0.0, const_shape![4]);
            {body}
            {ending}
        }}"""
    return tilery.loads(textwrap.dedent(source)).probe


def launch(backend, probe, blocks, tiles, n):
    z = np.full(4 * blocks, -1, np.float32)
    try:
        backend.run(probe, z, np.ones(4 * tiles, np.float32), np.array([n], np.int32), n)
    except tilery.LaunchError:
        assert_array_equal(z, -1)
        raise
    return z


def add(index):
    return f"sum = sum + p.load([{index}]);"


DENY = "deny_in_kernel_checks = true"

# The body; then (blocks, tiles of x, n) for launches that just pass, and for one that just fails.
AT_LAUNCH = {
    "block id": (add("id"), [(3, 3, 0)], (4, 3, 0)),
    "argument": (add("n"), [(1, 3, 2), (1, 3, 0)], (1, 3, -1)),
    "twice the id": (add("2 * id + 1"), [(3, 6, 0)], (3, 5, 0)),
    "id times argument": (add("id * n"), [(3, 5, 2), (1, 1, -7)], (3, 4, 2)),
    "id divided": (add("id / n"), [(6, 2, 3), (6, 1, 0)], (7, 2, 3)),
    "wraps and comes back": (add("id + 2147483647 - 2147483647"), [(3, 3, 0)], (4, 3, 0)),
    "loop": (f"for i in 0..n {{ {add('i')} }}", [(1, 3, 3), (1, 0, 0), (1, 0, -5)], (1, 3, 4)),
    "stepped": (f"for i in (1..n).step_by(3) {{ {add('i')} }}", [(1, 5, 7)], (1, 5, 8)),
    "descending": (f"for i in 0..n {{ {add('2 - i')} }}", [(1, 3, 3)], (1, 3, 4)),
    "blocked": (f"for i in 0..4 {{ {add('4 * id + i')} }}", [(2, 8, 0)], (2, 7, 0)),
    "triangle": (f"for i in 0..id {{ {add('i')} }}", [(4, 3, 0), (1, 0, 0)], (5, 3, 0)),
    "grid stride": (
        f"for i in (id..n).step_by(get_num_tile_blocks().0 as usize) {{ {add('i')} }}",
        [(2, 5, 5), (7, 5, 5)],
        (2, 5, 6),
    ),
    "empty loop": (f"for i in 0..n {{ {add('id')} }}", [(9, 1, 0)], (9, 1, 1)),
    "guard": (f"if id < n {{ {add('id')} }}", [(9, 3, 3), (3, 3, 9)], (9, 3, 4)),
    "one block": (f"if id == 2 {{ {add('n')} }}", [(2, 1, 5), (3, 1, 0)], (3, 1, 5)),
    "early return": (
        f"if id >= n || n > 8 {{ return; }} {add('id')}",
        [(9, 3, 3), (9, 3, 9)],
        (9, 3, 4),
    ),
    "assert": ('cuda_tile_assert!(id < n, "`x` is short");', [(3, 1, 3)], (4, 1, 3)),
}

IN_KERNEL = {
    "data": (add("data"), [(1, 3, 2)], (1, 3, 3)),
    "data as bound": (f"for i in 0..data {{ {add('i')} }}", [(1, 3, 3), (1, 0, 0)], (1, 3, 4)),
    "data as offset": (f"for i in 0..2 {{ {add('i + data')} }}", [(1, 3, 1)], (1, 3, -1)),
    "descending data": (f"for i in 0..3 {{ {add('data - i')} }}", [(1, 3, 2)], (1, 3, 1)),
    "shifted data": (f"for i in 0..2 {{ {add('(i << 1) + (data & 7)')} }}", [(1, 4, 1)], (1, 4, 2)),
    "data as guard": (f"if data > 0 {{ {add('id')} }}", [(5, 1, 0)], (5, 1, 1)),
    "break": (f"for i in 0..9 {{ if i == data {{ break; }} {add('i')} }}", [(1, 3, 3)], (1, 3, 4)),
}


@pytest.mark.parametrize("case", AT_LAUNCH)
def test_moves_to_launch_exactly(case):
    body, passing, failing = AT_LAUNCH[case]
    probe, cpu = kernel(body, DENY), Interpreter()
    for arguments in passing:
        launch(cpu, probe, *arguments)
    with pytest.raises(tilery.LaunchError, match=r"(?s)(?=.*:7:\d+)(?=.*`x`)"):
        launch(cpu, probe, *failing)


@pytest.mark.parametrize("case", IN_KERNEL)
def test_stays_in_the_kernel(backend, case):
    body, passing, failing = IN_KERNEL[case]
    probe = kernel(body)
    with pytest.raises(tilery.KernelError, match=r":7:\d+.*`x`"):
        launch(backend, probe, *failing)
    for arguments in passing:
        launch(backend, probe, *arguments)


@pytest.mark.parametrize("case", IN_KERNEL)
def test_a_check_in_the_kernel_can_be_denied(case):
    with pytest.raises(tilery.CompileError, match="E0702"):
        placement(kernel(IN_KERNEL[case][0], DENY))


def placement(entry, **generics):
    """How many checks moved to launch, and how many stayed."""
    job = entry.job(arch="sm_90a", **generics)
    with session():
        modules = job.module(None), job.module("tile")
        (before,), (after,) = map(kernels_in, modules)
        moved = len(after.signature.checks) - len(before.signature.checks)
        return moved, len(find_all(after.body, tile.ASSERT))


@pytest.mark.parametrize(
    ("body", "keys"),
    [
        (f"for i in 0..num_tiles(&p, 0) {{ {add('i')} }}", ""),
        (f"for i in 1..num_tiles(&p, 0) {{ {add('i - 1')} }}", ""),
        (f"for i in 0..x.shape()[0] / 4 {{ {add('i')} }}", ""),
        (f"for i in 0..min(data, num_tiles(&p, 0)) {{ {add('i')} }}", ""),
        (f"let t = num_tiles(&p, 0); for i in 0..t {{ {add('t - 1 - i')} }}", ""),
        (f"let t = num_tiles(&p, 0); for i in 0..t {{ {add('(i + 1) % t')} }}", ""),
        (f"if data >= 0 && data < num_tiles(&p, 0) {{ {add('data')} }}", ""),
        (add("id"), "preconditions = (dim(z, 0) == dim(x, 0),)"),
        (add("id / 2"), "preconditions = (dim(z, 0) == dim(x, 0),)"),
    ],
)
def test_proved(body, keys):
    assert placement(kernel(body, keys)) == (0, 0)


def test_a_deep_check_moves_only_if_it_must():
    body = "".join(f"if n > {k} {{" for k in range(20)) + add("id") + "}" * 20
    assert placement(kernel(body)) == (0, 1)
    assert placement(kernel(body, DENY)) == (1, 0)


def test_refuted_only_if_certain_to_run():
    with pytest.raises(tilery.CompileError, match=r"(?s)E0701.*:7:"):
        placement(kernel(add("-1")))
    assert placement(kernel(f"if n > 0 {{ {add('-1')} }}")) == (1, 0)
    assert placement(kernel(f"if data > 0 {{ {add('-1')} }}")) == (0, 1)


def test_mapped_index_moves_to_launch():
    body = "for index in z.iter_indices() { z.store(p.load([index.coords()[0]]), index); }"
    probe = kernel(body, DENY, "mut z: MappedPartitionMut<f32, { [4] }, { [1] }>")
    z, ids = np.zeros(20, np.float32), np.zeros(1, np.int32)
    mapped = tilery.partition(z, [4]).map([1], 2)
    with pytest.raises(tilery.LaunchError, match="`x`"):
        probe(mapped, np.ones(16, np.float32), ids, 0)
    probe(mapped, np.ones(17, np.float32), ids, 0)
    assert z.sum() == 17


@pytest.mark.parametrize(("start", "length", "tiles"), [(0, 5, 5), (1, 2, 3), (4, 0, 0)])
def test_mapped_sub_range_needs_only_its_own_tiles(start, length, tiles):
    body = f"""for index in z.iter_indices_within([({start}, n), (0, -1)]) {{
        z.store(p.load([index.coords()[0]]).reshape(const_shape![1, 4]), index);
    }}"""
    probe = kernel(body, DENY, "mut z: MappedPartitionMut<f32, { [1, 4] }, { [2, 1] }>")
    z, ids = np.zeros((5, 12), np.float32), np.zeros(1, np.int32)
    mapped = tilery.partition(z, [1, 4]).map([2, 1], 4)
    probe(mapped, np.ones(4 * tiles, np.float32), ids, length)
    assert z.sum() == 12 * length
    with pytest.raises(tilery.LaunchError, match="`x`"):
        probe(mapped, np.ones(4 * max(tiles - 1, 0), np.float32), ids, max(length, 1))


@pytest.mark.parametrize(
    ("name", "generics", "moved"),
    [
        ("add", {"B": 1024}, 2),
        ("transpose", {"BM": 64, "BN": 64}, 2),
        ("softmax", {"BM": 1, "BN": 1024}, 2),
        ("rms_norm", {"BM": 1, "BN": 1024}, 3),
        ("gemm", {"BM": 128, "BN": 256, "BK": 64}, 0),
        ("attention", {"BM": 128, "BN": 128, "D": 128, "CAUSAL": False}, 1),
        ("attention", {"BM": 128, "BN": 64, "D": 64, "CAUSAL": True}, 1),
    ],
)
def test_no_check_stays_in_a_yardstick_kernel(name, generics, moved):
    assert placement(yardstick[name], E="bf16", **generics) == (moved, 0)


@pytest.mark.parametrize(("n", "first"), [(0, "one"), (1, "two"), (2, "three"), (3, "four")])
def test_scalar_checks_share_a_report_and_the_first_to_fail_is_named(backend, n, first):
    probe = kernel("""
        cuda_tile_assert!(data > 0, "one");
        cuda_tile_assert!(data > 1, "two");
        cuda_tile_assert!(iota(shape![4]) + data > 2, "three");
        cuda_tile_assert!(data > 3, "four");""")
    assert probe.compile(arch="sm_90a").ptx.count("atom.relaxed.gpu.global.cas") == 3
    z, x = np.zeros((2, 4), np.float32)
    with pytest.raises(tilery.KernelError, match=first):
        backend.run(probe, z, x, np.array([n], np.int32), n)
