"""Breaks what the compiler made of real kernels, one op at a time."""

from pathlib import Path

import numpy as np
import pytest

import tilery
from tilery.compiler import kernel_pass, lower, pipeline
from tilery.compiler.ir.editing import replace, with_layout
from tilery.compiler.ir.settings import Decisions
from tilery.compiler.verifier import verify, verifying
from tilery.compiler.verifier.postconditions import POSTCONDITIONS
from tilery.dialect import block_ops, session, tile
from tilery.dialect.kernel import kernels_in
from tilery.dialect.traversal import find_all
from tilery.dialect.types import type_of

YARDSTICK = tilery.load(Path(__file__).parents[3] / "examples" / "yardstick.rs")
GENERICS = {
    "gemm": {"E": "bf16", "BM": 128, "BN": 128, "BK": 64},
    "attention": {"E": "bf16", "BM": 128, "BN": 64, "D": 64, "CAUSAL": True},
    "transpose": {"E": "f32", "BM": 64, "BN": 64},
    "softmax": {"E": "f32", "BM": 8, "BN": 1024},
}


def module_of(name, arch, stage="block"):
    return YARDSTICK[name].job(arch=arch, **GENERICS[name]).module(stage)


def broken_versions(name, arch, row, damage):
    """The error for each op of this kind, with that op damaged."""
    with session():
        module = module_of(name, arch)
        verify(module)
        (original,) = kernels_in(module)
        saved, count = original.op.clone(ip=False), len(find_all(original.body, row))
        assert count
        for position in range(count):
            (kernel,) = kernels_in(module)
            damage(find_all(kernel.body, row)[position])
            with pytest.raises(tilery.CompileError, match="E0900") as error:
                verify(module)
            yield str(error.value)
            kernel.op.erase()
            module.body.append(saved.clone(ip=False))


def remove(op):
    replace(op, *op.operands)


@pytest.mark.parametrize(
    ("name", "arch", "row"),
    [
        *(("gemm", "sm_90a", row) for row in (block_ops.RING_FILL, block_ops.RING_RELEASE)),
        *(("gemm", "sm_90a", row) for row in (block_ops.MMA_WAIT, block_ops.MMA_DRAIN)),
        *(("gemm", "sm_80", row) for row in (block_ops.RING_FILL, block_ops.RING_COMMIT)),
        *(("gemm", "sm_80", row) for row in (block_ops.RING_WAIT, block_ops.MMA_WAIT)),
        *(("attention", "sm_90a", row) for row in (block_ops.RING_RELEASE, block_ops.MMA_WAIT)),
    ],
)
def test_no_step_of_a_protocol_may_be_left_out(name, arch, row):
    assert all(broken_versions(name, arch, row, remove))


def swap_lanes(op):
    layout = type_of(op.result).layout
    with_layout(op.result, layout._replace(lanes=layout.lanes[::-1]))


@pytest.mark.parametrize(
    ("name", "row"),
    [("transpose", tile.PERMUTE), ("softmax", tile.BROADCAST), ("gemm", block_ops.MMA_START)],
)
def test_no_result_may_have_another_layout(name, row):
    assert all(broken_versions(name, "sm_90a", row, swap_lanes))


def test_the_warp_count_is_that_of_the_layouts():
    with session():
        module = module_of("softmax", "sm_80")
        Decisions(kernels_in(module)[0]).compute_warps *= 2
        with pytest.raises(tilery.CompileError, match=r"its layout has \d+ warps, not"):
            verify(module)


def test_postconditions_name_passes_in_their_order():
    names = [step.name for step in pipeline("sm_90a")]
    assert [name for name in names if name in POSTCONDITIONS] == list(POSTCONDITIONS)


@pytest.mark.parametrize("name", ["specialize-warps", "map-blocks", "allocate-shared"])
def test_a_pass_that_does_nothing_is_blamed(name):
    idle = kernel_pass(name, "block", lambda kernel: None)
    passes = [idle if step.name == name else step for step in pipeline("sm_90a")]
    with session(), pytest.raises(tilery.CompileError, match=f"after `{name}`"):
        module = module_of("gemm", "sm_90a", None)
        lower(module, "sm_90a", "block", verifying(module), passes)


RECAST = tilery.loads("""
#[cutile::entry()]
unsafe fn recast(z: &mut Tensor<i32, {[8]}>, x: &Tensor<f32, {[16]}>) {
    let bits: PointerTile<*mut i32, {[]}> = ptr_to_ptr(pointer_to_tile(x.as_ptr()));
    let strides = Array::<{[1]}> { dims: &[] };
    let y: Tensor<i32, {[16]}> = make_tensor_view(bits, shape![16], strides, new_token_unordered());
    z.partition_full_mut(shape![16]).store(y.load_tile(shape![16], [0]), [program_id(0)]);
}
""").recast


def test_source_may_recast_a_tensor_on_purpose():
    x, z = np.arange(16, dtype=np.float32), np.zeros(8, np.int32)
    tilery.compile_ir(RECAST.compile(z, x).ir("tile", generic=True))(z, x)
    np.testing.assert_array_equal(z, x[:8].view(np.int32))


SHARED_ROW = tilery.loads("""
#[cutile::entry()]
fn k(z: &mut Tensor<u8, {[1, 2048]}>, x: &Tensor<u8, {[-1, -1]}>) {
    let row = load_tile_like(x, z);
    z.store(row - reduce(row, 1, 0, |p, q| p ^ q).reshape(shape![1, 1]).broadcast(row.shape()));
}
""").k


def test_a_combiner_has_the_type_of_the_tile_and_not_of_the_mailbox():
    with session():
        module = SHARED_ROW.with_options(cluster=2).job(arch="sm_90a").module("block")
        assert find_all(kernels_in(module)[0].body, block_ops.CLUSTER_REDUCE)
        verify(module)
