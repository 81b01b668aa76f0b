"""The facts found at launch: which earn a variant, and how they are checked ahead of time."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest

import tilery
from tilery import LaunchError
from tilery.compilation import Job
from tilery.dialect.contract.conditions import conditions_of, first_failure

SOURCE = """
unsafe fn matrix(base: *mut f16, n: i32) -> Tensor<f16, {[-1, -1]}> {
    let shape = Shape::<{[-1, -1]}> { dims: &[n, n] };
    let strides = Array::<{[-1, 1]}> { dims: &[n] };
    make_tensor_view(pointer_to_tile(base), shape, strides, new_token_unordered())
}

unsafe fn product<const B: i32>(
    c: &Tensor<f16, {[-1, -1]}>, a: &Tensor<f16, {[-1, -1]}>, b: &Tensor<f16, {[-1, -1]}>,
) {
    let (i, j, _) = get_tile_block_id();
    let mut acc = constant(0.0f32, shape![B, B]);
    for k in 0..ceil_div(a.shape()[1], 64) {
        acc = mma(a.load_tile(shape![B, 64], [i, k]), b.load_tile(shape![64, B], [k, j]), acc);
    }
    c.partition_full_mut(shape![B, B]).store(convert_tile(acc), [i, j]);
}

#[cutile::entry]
unsafe fn shared<const B: i32>(
    c: &Tensor<f16, {[-1, -1]}>, a: &Tensor<f16, {[-1, -1]}>, b: &Tensor<f16, {[-1, -1]}>,
) {
    product::<B>(c, a, b);
}

#[cutile::entry]
unsafe fn raw<const B: i32>(
    c: *mut f16, a: &Tensor<f16, {[-1, -1]}>, b: &Tensor<f16, {[-1, -1]}>, n: i32,
) {
    product::<B>(&matrix(c, n), a, b);
}
"""

WALKS = """
/// Each trip adds 1 to `x[0]`, and puts that in `z[0]`.
#[cutile::entry]
unsafe fn by_tensors(z: &Tensor<f32, {[-1]}>, x: &Tensor<f32, {[-1]}>, trips: i32) {
    for _ in 0..trips {
        z.partition_full_mut(shape![4]).store(x.load_tile(shape![4], [0]) + 1.0, [0]);
    }
}

unsafe fn vector(base: *mut f32, step: i32) -> Tensor<f32, {[-1]}> {
    let (shape, strides) = (Shape::<{[-1]}> { dims: &[4] }, Array::<{[-1]}> { dims: &[step] });
    make_tensor_view(pointer_to_tile(base), shape, strides, new_token_unordered())
}

/// Likewise, but `x` is read `back` elements before its pointer.
#[cutile::entry]
unsafe fn by_pointers(z: *mut f32, x: *mut f32, back: i32, trips: i32) {
    let x = vector(tile_to_pointer(pointer_to_tile(x).offset(-back)), 1);
    for _ in 0..trips {
        vector(z, 1).partition_full_mut(shape![4]).store(x.load_tile(shape![4], [0]) + 1.0, [0]);
    }
}

#[cutile::entry]
unsafe fn stepping(z: &mut Tensor<f32, {[4]}>, x: *mut f32, step: i32, amount: i32) {
    let amount: f32 = convert_scalar(amount);
    z.store(vector(x, step).load_tile(shape![4], [0]) + amount);
}

#[cutile::entry]
unsafe fn once(z: &Tensor<f32, {[-1]}>, x: &Tensor<f32, {[-1]}>) {
    z.partition_full_mut(shape![4]).store(x.load_tile(shape![4], [0]), [0]);
}

#[cutile::entry(optimization_hints = (sm_90 = (max_divisibility = 4,),))]
fn modest(z: &mut Tensor<f32, {[256]}>) { z.store(z.load() + 1.0); }

#[cutile::entry]
fn paged(
    z: &mut Tensor<f32, {[1, 256]}>,
    pages: &Tensor<f32, {[-1, 256]}>,
    table: &Tensor<i32, {[-1, -1]}>,
) {
    let mut sum = constant(0.0f32, shape![1, 256]);
    for j in 0..table.shape()[1] {
        let page = table.load_tile(shape![1, 1], [get_tile_block_id().0, j]);
        sum = sum + pages.load_tile(shape![1, 256], [tile_to_scalar(page.reshape(shape![])), 0]);
    }
    z.store(sum);
}
"""
MATRIX = tilery.spec("f16", [256, 256])


@pytest.fixture
def walks():
    return tilery.loads(WALKS)


@pytest.fixture(scope="module")
def products():
    return tilery.loads(SOURCE)


@pytest.fixture(autouse=True)
def fresh_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("tilery.cache.cache_folder", lambda: tmp_path)


def assumed(job, field):
    return [each.name for each in job.instances[0].signature.parameters if getattr(each, field)]


def launched(kernel, *args, **keywords):
    return kernel.job_for(kernel.dispatcher.parse(args, keywords), "sm_90a")


def test_writing_a_shared_tensor_or_a_pointer_leaves_the_inputs_their_tensor_maps(products):
    c, a = (tilery.zeros([256, 256], "f16", "cpu") for _ in range(2))
    options = {"B": 128, "arch": "sm_90a"}
    for compiled in (
        products.shared.compile(MATRIX, MATRIX, MATRIX, **options),
        products.raw.compile(c.device_pointer(), MATRIX, MATRIX, 256, **options),
    ):
        maps = [
            each["value"] for each in compiled.manifest["arguments"] if each["type"] == "tensor_map"
        ]
        assert {"a", "b"} <= {each["address"][1] for each in maps}
        assert compiled.manifest["version"] == 2
    assert assumed(products.shared.job(c, a, a, **options), "disjoint") == ["c"]
    assert assumed(products.shared.job(c, c, a, **options), "disjoint") == ["b"]


def test_a_large_tile_written_through_a_pointer_is_cut_up_with_no_launch_check(products):
    compiled = products.raw.compile(
        MATRIX, MATRIX, MATRIX, 512, B=512, arch="sm_90a", disjoint=True
    )
    assert not [check for check in compiled.signature.checks if "overlap" in check.message]


def test_overlapping_tensors_get_program_order(device, walks, repeats):
    for overlaps in [False] * repeats + [True] * repeats + [False, True]:
        z, x = tilery.zeros([4], device=device), tilery.zeros([4], device=device)
        walks.by_tensors(z, z if overlaps else x, 3, grid=1)
        assert z.numpy()[0] == (3 if overlaps else 1)


def test_pointers_into_one_allocation_get_program_order(gpu, walks, repeats):
    for overlaps in [False] * repeats + [True] * repeats + [False, True]:
        z, x = tilery.zeros([8]), tilery.zeros([8])
        source = (z if overlaps else x)[4:]
        walks.by_pointers(z[:4].device_pointer(), source.device_pointer(), 4, 3, grid=1)
        assert z.numpy()[0] == (3 if overlaps else 1)


@pytest.mark.parametrize(
    "library", ["fake_torch", pytest.param("cuda_torch", marks=pytest.mark.gpu)]
)
def test_torchs_pointers_are_judged_by_their_storage(request, library, walks, repeats):
    torch = request.getfixturevalue(library)
    for overlaps in [False] * repeats + [True, False, True]:
        if library == "fake_torch":
            z, x = tilery.zeros([8]), tilery.zeros([8])
            views = map(torch.Tensor, (z[:4], (z if overlaps else x)[4:]))
        else:
            z, x = torch.zeros(8, device="cuda"), torch.zeros(8, device="cuda")
            views = z[:4], (z if overlaps else x)[4:]
        walks.by_pointers(*map(tilery.pointer, views), 4, 3, grid=1)
        assert z[0].item() == (3 if overlaps else 1)


def test_careful_code_is_not_kept_for_arguments_that_lie_apart(mock, walks, repeats):
    z, x = tilery.zeros([4]), tilery.zeros([4])
    for source in [z] * repeats + [x]:
        walks.by_tensors(z, source, 3, grid=1)
    assert b"lies apart" in mock.images[-1]


def test_a_kernel_that_cannot_gain_assumes_nothing(walks):
    z, x = np.zeros(4, np.float32), np.zeros(4, np.float32)
    request = walks.once.dispatcher.parse((z, x), {"grid": 1})
    assert not assumed(walks.once.job_for(request, "sm_90a"), "disjoint")
    assert not request.aliasing


def test_ahead_of_time_every_host_checks_that_tensors_lie_apart(walks):
    compiled, whole = walks.by_tensors.compile(), tilery.zeros([12], device="cpu")
    compiled(whole[:4], whole[4:8], 2, grid=1)
    with pytest.raises(LaunchError, match="assumes that `z` and `x` lie apart"):
        compiled(whole[:8], whole[4:], 2, grid=1)
    inputs = compiled.check(whole[:4], whole[4:8], 2, grid=1).inputs | {("processors",): 1}
    conditions = conditions_of(compiled.launch_manifest)
    assert first_failure(conditions, inputs.__getitem__) is None
    assert "lie apart" in first_failure(conditions, (inputs | {("extent", "z", 0): 5}).__getitem__)
    for careful in (
        walks.by_tensors.compile(disjoint=False),
        walks.by_tensors.compile(strided=True),
    ):
        assert careful.manifest["version"] == 1
        careful(whole, whole, 2, grid=1)


def test_ahead_of_time_pointers_lie_apart_only_on_the_users_word(walks, tmp_path):
    example, whole = tilery.spec("f32", [4]), tilery.zeros([8], device="cpu")
    assert not assumed(walks.by_pointers.job(), "disjoint")
    assert not assumed(walks.by_pointers.job(example, example, 0, 2), "disjoint")
    walks.by_pointers.compile(disjoint=True).save(tmp_path / "k.tilery")
    promised = tilery.load_compiled(tmp_path / "k.tilery")
    assert promised.signature.parameter("z").disjoint
    promised(whole[:4].device_pointer(), whole[4:].device_pointer(), 0, 2, grid=1)
    assert whole.numpy().tolist() == [1] * 4 + [0] * 4


def test_a_stride_of_1_is_specialised_on(device, walks, repeats):
    z, x = tilery.zeros([4], device=device), tilery.arange(80, "f32", device)
    for step in [1] * repeats + [17, 1]:
        walks.stepping(z, x.device_pointer(), step, 1)
        assert z.numpy().tolist() == [1 + step * k for k in range(4)]
    compiled = walks.stepping.compile(z, x.device_pointer(), 1, 1)
    assert assumed(compiled.job, "is_one") == ["step"]
    with pytest.raises(LaunchError, match="`step` is 1, not 17"):
        compiled(z, x.device_pointer(), 17, 1)


def test_the_size_of_a_raw_view_is_known_to_be_positive(products):
    for n, expected in ((256, ["n"]), (0, []), (-16, [])):
        job = products.raw.job(MATRIX, MATRIX, MATRIX, n, B=128)
        assert assumed(job, "regular") == ["a", "b", *expected]


def test_max_divisibility_is_honoured(walks):
    z = tilery.zeros([4096], device="cpu")
    for job in (walks.modest.job(arch="sm_90a"), launched(walks.modest, z)):
        (parameter,) = job.instances[0].signature.parameters
        assert max(parameter.divisor, *parameter.extent_divisors, *parameter.stride_divisors) == 4
    assert walks.modest.job(z, arch="sm_80").instances[0].signature.parameters[0].divisor == 16
    assert "is met" in walks.modest.compile(arch="sm_90a").explain()


def test_batch_sizes_and_table_widths_share_code(mock, walks, monkeypatch):
    compiles, original = [], Job._compile
    monkeypatch.setattr(Job, "_compile", lambda job: compiles.append(job) or original(job))
    pages = tilery.ones([16, 256])
    for loaded in (walks, tilery.loads(WALKS)):
        for batch, width in [(4, 4), (1, 1), (2, 3), (3, 8), (1, 16), (2, 1)]:
            z, table = tilery.zeros([batch, 256]), tilery.zeros([batch, width], "i32")
            loaded.paged(z, pages, table)
            assert (z.numpy() == width).all()
    assert len(compiles) == 2


def test_seven_batch_sizes_and_seven_table_widths_take_at_most_four_variants():
    decode = tilery.load(Path(__file__).parents[2] / "examples/serving.rs").paged_decode
    cache, jobs = tilery.spec("bf16", [4096, 8 * 128]), set()
    for batch, width in product((1, 2, 3, 4, 8, 16, 33), (1, 2, 3, 8, 12, 64, 100)):
        outputs = [tilery.spec("f32", [8 * batch, 4, 4, *head]) for head in ([128], [])]
        table, lengths = tilery.spec("i32", [batch, width]), tilery.spec("i32", [batch])
        inputs = tilery.spec("bf16", [8 * batch, 4, 128]), cache, cache, table, lengths
        jobs.add(repr(launched(decode, *outputs, *inputs, 0.1, G=16, BN=64)))
    assert len(jobs) <= 4


def test_thirty_shapes_of_attention_take_two_variants(yardstick):
    jobs = set()
    for heads in (1, 2, 3, 12, 32):
        for length in (1024, 1000, 77, 130, 516, 1):
            tensors = [tilery.spec("bf16", [heads, length, 64])] * 4
            jobs.add(repr(launched(yardstick.attention, *tensors, 0.1, BM=128, BN=64, CAUSAL=True)))
    assert len(jobs) == 2


def test_alignment_that_widens_an_access_still_earns_a_variant(yardstick):
    def divisors(length, align):
        x = tilery.spec("f32", [length], align=align)
        found = launched(yardstick.add, x, x, x, B=1024).instances[0].signature.parameters[0]
        return found.divisor, *found.extent_divisors

    shapes = [(1001, 4), (1001, 16), (4096, 16), (1004, 16), (1002, 16)]
    assert [divisors(*shape) for shape in shapes] == [(4, 1), (16, 1), (16, 4), (16, 4), (16, 2)]
