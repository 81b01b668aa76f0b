from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

ADD = "run examples/add.rs -G B=4"
SOURCE = """
#[cutile::module]
mod m {
    use cutile::core::*;

    #[cutile::entry()]
    fn scale(z: &mut Tensor<i32, { [4] }>, by: i32, negate: bool) {
        z.store(z.load() * if negate { -by } else { by });
    }

    #[cutile::entry()]
    fn mapped<const B: i32>(mut z: MappedPartitionMut<f32, { [B] }, { [1] }>) {
        let id: f32 = convert_scalar(get_tile_block_id().0);
        for index in z.iter_indices() {
            z.store(id.broadcast(const_shape![B]), index);
        }
    }

    #[cutile::entry()]
    unsafe fn ids(out: *mut i32) {
        let id = get_tile_block_id().0;
        let at: PointerTile<*mut i32, { [] }> = addptr(pointer_to_tile(out), id);
        let value: Tile<i32, { [] }> = scalar_to_tile(id);
        store_ptr_tko(at, value, ordering::Weak, Some(scope::Device), None, None, Latency::<0>);
    }

    #[cutile::entry()]
    fn positive(z: &mut Tensor<f32, { [4] }>) {
        cuda_tile_assert!(gt_tile(z.load(), constant(0.0, z.shape())), "not positive");
    }
}
"""


def test_outputs_are_printed(cli):
    assert cli(f"{ADD} z=zeros:6 x=arange:6 y=ones:6").out == "z: 6xf32\n[1. 2. 3. 4. 5. 6.]\n"


def test_options_may_stand_between_values(cli):
    out = cli("run examples/add.rs z=zeros:2 -G B=4 x=[250,1] -G E=u8 y=[9,2] --device cpu").out
    assert out == "z: 2xu8\n[3 3]\n"


def test_scalars(cli):
    assert "[  0 -16 -32]" in cli("run - -k scale z=arange:3 by=0x10 negate=true", stdin=SOURCE).out


def test_pointers_are_printed(cli):
    assert "[0 1 2 0]" in cli("run - -k ids out=zeros:4 --grid 3", stdin=SOURCE).out


def test_the_grid_gives_a_mapped_partition_its_blocks(cli):
    out = cli("run - -k mapped -G B=2 z=ones:6 --grid 2", stdin=SOURCE).out
    assert "[0. 0. 1. 1. 0. 0.]" in out


def test_a_file_gives_the_element_type(cli):
    np.save("x.npy", np.arange(5, dtype=">i2"))
    assert not cli(f"{ADD} z=zeros:5 x=x.npy y=ones:5 --save z=sum").out
    np.testing.assert_array_equal(np.load("sum"), np.arange(1, 6, dtype=np.int16), strict=True)


def test_bf16_round_trips_through_a_file(cli):
    cli(f"{ADD} -G E=bf16 z=zeros:3 x=[0.5,1,2] y=ones:3 --save z=z.npy")
    assert np.load("z.npy").view(ml_dtypes.bfloat16).tolist() == [1.5, 2, 3]
    assert "[3 4 6]" in cli(f"{ADD} -G E=bf16 z=zeros:3 x=z.npy y=z.npy").out


def test_random_values_follow_the_seed(cli):
    line = f"{ADD} z=zeros:4 x=random:4 y=zeros:4"
    assert cli(line).out == cli(f"{line} --seed 0").out != cli(f"{line} --seed 1").out


def test_a_failed_check_names_its_line_and_saves_nothing(cli):
    outcome = cli("run - -k positive z=arange:4 --save z=z.npy", stdin=SOURCE, status=1)
    assert "<stdin>:29" in outcome.err and "not positive" in outcome.err
    assert not Path("z.npy").exists()


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        (f"{ADD} z=zeros:4 x=ones:4", 2, "give a value for `y`"),
        (f"{ADD} z=zeros:4 x=ones:4 y=ones:4 w=1", 2, "no parameter `w`"),
        (f"{ADD} z=zeros:4 x=ones:4 y=1", 2, "`y` takes an array"),
        (f"{ADD} z=zeros:4 x=ones:4 y=ones:-4", 2, "`y` takes an array"),
        (f"{ADD} z=zeros:4 x=ones:4 y=[[1],2]", 2, "is not an array of f32"),
        (f"{ADD} z=zeros:4 x=ones:4 y=[300] -G E=u8", 2, "outside u8's range"),
        (f"{ADD} z=zeros:4 x=ones:4 y=ones:{'9' * 30}", 2, "is not an array of f32"),
        (f"{ADD} z=zeros:4 x=ones:4 y=ones:4 --device tpu", 2, "the device must be"),
        (f"{ADD} z=zeros:4 x=ones:4 y=ones:4 --grid 1,1,1,1", 2, "at most three axes"),
        ("run examples/add.rs z=zeros:4 x=ones:4 y=ones:4", 2, "needs -G B=N"),
        ("run - -k scale z=ones:4 by=two negate=true", 2, "`by` takes a number"),
        ("run - -k scale z=ones:4 by=1 negate=true --save by=b.npy", 2, "nothing to save"),
        ("run - -k scale z=ones:4 by=1.5 negate=true", 1, "`by`"),
        ("run - -k ids out=zeros:4", 1, "grid"),
        (f"{ADD} z=zeros:4 x=ones:4 y=ones:4x4", 1, "`y` must have"),
        (f"{ADD} z=zeros:4 x=ones:4 y=missing.npy", 1, "No such file"),
        (f"{ADD} z=zeros:4 x=ones:4 y=text.npy", 1, "not a .npy file"),
        (f"{ADD} z=zeros:4 x=ones:4 y=unclosed.npy", 1, "not a .npy file"),
        (f"{ADD} z=zeros:4 x=ones:4 y=[null]", 2, "expected a number"),
        (f"{ADD} z=zeros:4 x=ones:4 y=objects.npy", 1, "not a .npy file of numbers"),
        (f"{ADD} z=zeros:4 x=ones:4 y=complex.npy", 1, "not an element type"),
        (f"{ADD} z=zeros:4 x=ones:4 y=doubles.npy -G E=f32", 1, "`y` must have elements of f32"),
    ],
)
def test_mistakes(cli, line, status, message):
    Path("text.npy").write_text("1 2 3 4")
    for name, dtype in (("objects", object), ("complex", complex), ("doubles", float)):
        np.save(name, np.ones(4, dtype))
    Path("unclosed.npy").write_bytes(Path("doubles.npy").read_bytes().replace(b"}", b" ", 1))
    assert message in cli(line, stdin=SOURCE, status=status).err
