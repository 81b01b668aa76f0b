"""`explain` opens with what costs most, and accounts for each op at its caller's line."""

import re

import pytest

SOURCE = """#[cutile::module]
mod m {
    use cutile::core::*;

    fn square<E: ElementType>(x: &Tensor<E, {[-1, -1]}>, i: i32, j: i32) -> Tile<E, {[64, 64]}> {
        x.load_tile(const_shape![64, 64], [i, j])
    }

    #[cutile::entry(preconditions = (dim(c, 1) % 8 == 0,))]
    fn product<E: ElementType>(
        c: &mut Tensor<f32, { [64, 64] }>, a: &Tensor<E, { [-1, -1] }>, b: &Tensor<E, { [-1, -1] }>,
    ) {
        let (i, j, _) = get_tile_block_id();
        let mut acc: Tile<f32, { [64, 64] }> = constant(0.0, const_shape![64, 64]);
        for k in 0..ceil_div(a.shape()[1], 64) {
            let left = square(a, i, k);
            let right = square(b, k, j);
            acc = mma(left, right, acc);
        }
        c.store(acc);
    }
}
"""


def sections(report):
    return {part.partition("\n")[0]: part for part in report.split("\n\n")}


def slow_paths(report):
    heading, *lines = report.split("\n\n")[1].split("\n")
    assert heading == "Slow paths, the costliest first"
    return re.split(r"(?m)^  \d\. ", "\n".join(lines))[1:]


@pytest.fixture
def explain(cli):
    return lambda flags, text=SOURCE: cli(f"explain - --arch sm_90a {flags}", stdin=text).out


def test_each_copy_of_a_helper_is_at_its_callers_line(explain):
    report = explain("-G E=f16")
    assert not slow_paths(report)
    found = sections(report)
    for line, name in (
        ("16: let left = square(a, i, k);", "a"),
        ("17: let right = square(b, k, j);", "b"),
    ):
        section = found[f"<stdin>:{line}"]
        assert f"load of 64x64 f16 from `{name}`, in <stdin>:6: x.load_tile" in section
        assert "fetched ahead by TMA" in section
    multiply = found["<stdin>:18: acc = mma(left, right, acc);"]
    assert re.search(r"multiply of 64x64 f16 by 64x64 f16\n(.*\n)* +multiply +wgmma", multiply)


def test_one_slow_copy_of_a_helper_is_told_from_the_other(explain):
    (only,) = slow_paths(report := explain("-G E=f16 --like b=4096x4095"))
    assert only.startswith("<stdin>:17: load of 64x64 f16 from `b`, in the loop at line 15")
    assert "not a multiple of 16 bytes" in only
    assert "slow: " not in sections(report)["<stdin>:16: let left = square(a, i, k);"]


def test_the_costliest_comes_first(explain):
    first, *rest = slow_paths(explain("-G E=f32 --strided"))
    assert first.startswith("<stdin>:18: multiply") and "tf32" in first
    assert any("load of 64x64 f32" in each for each in rest)


def test_a_slow_path_shows_even_if_no_pass_records_it(cli, explain):
    block = cli("compile - -G E=f32 --arch sm_90a --emit block", stdin=SOURCE).out
    assert "multiply: fma" in slow_paths(explain("", block))[0]
