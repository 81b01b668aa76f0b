"""Operands that are unpacked, converted or transposed on their way to the tensor cores."""

from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16, float4_e2m1fn, float8_e4m3fn

import tilery
from tilery.compiler import assemble

FP8 = float8_e4m3fn
kernels = tilery.load(Path(__file__).with_name("operand_kernels.rs"))


def quantised(packing, dtype, rows, columns, depth):
    """The arguments of `nibbles` or `words`, and their product."""
    rng = np.random.default_rng(0)
    a, levels = rng.integers(-3, 4, (rows, depth)), rng.integers(-8, 8, (columns, depth))
    scales = rng.integers(-3, 4, (depth // 128, columns))
    if packing == "nibbles":
        w = (levels[:, ::2] & 15 | levels[:, 1::2] << 4).astype(np.uint8)
    else:
        w = sum(levels[:, i::8] + 8 << 4 * i for i in range(8)).astype(np.int32).T.copy()
    c = np.zeros((rows, columns), np.float32)
    return (c, a.astype(dtype), w, scales.astype(dtype)), a @ (levels.T * scales.repeat(128, 0))


@pytest.mark.parametrize("packing", ["nibbles", "words"])
@pytest.mark.parametrize(
    ("arch", "dtype", "tile"),
    [
        ("sm_90a", bfloat16, (16, 64)),
        ("sm_90a", np.float16, (32, 256)),
        ("sm_90a", bfloat16, (64, 32)),
        ("sm_80", np.float16, (16, 64)),
    ],
    ids=str,
)
def test_four_bit_weights(backend, packing, arch, dtype, tile):
    arguments, expected = quantised(packing, dtype, tile[0] - 3, tile[1] + 16, 384)
    backend.run(getattr(kernels, packing), *arguments, arch=arch, BM=tile[0], BN=tile[1])
    np.testing.assert_array_equal(arguments[0], expected)


@pytest.mark.parametrize("packing", ["nibbles", "words"])
def test_four_bit_weights_never_return_to_shared_memory(packing):
    arguments, _ = quantised(packing, bfloat16, 256, 128, 256)
    kernel = getattr(kernels, packing).with_options(cluster=1)
    compiled = kernel.compile(*arguments, arch="sm_90a", BM=256, BN=128)
    assert "store_shared" not in compiled.ir("block")
    assert "cvt.rn" not in compiled.ptx
    assembly = assemble(compiled.ptx, "sm_90a")
    assert assembly.usage[packing].spill_bytes == 0
    assert "serialized" not in assembly.log


def test_weights_that_must_be_stored_again_go_in_vectors():
    arguments, _ = quantised("nibbles", bfloat16, 64, 32, 256)
    ptx = kernels.nibbles.compile(*arguments, arch="sm_90a", BM=64, BN=32).ptx
    assert "st.shared.v4.b32" in ptx
    assert "st.shared.b16" not in ptx


@pytest.mark.parametrize(
    ("arch", "types", "tile", "orders", "apart"),
    [
        ("sm_90a", (bfloat16, np.int8, "bf16", np.float32), (32, 256, 64), "CC", False),
        ("sm_80", (bfloat16, np.int8, "bf16", np.float32), (16, 128, 32), "CC", False),
        ("sm_90a", (np.float16, np.uint8, "f16", np.float32), (16, 64, 32), "CF", False),
        ("sm_90a", (bfloat16, np.int8, "bf16", np.float32), (128, 256, 32), "CC", True),
        ("sm_90a", (bfloat16, bfloat16, "bf16", np.float32), (128, 256, 16), "FC", True),
        ("sm_90a", (np.int8, np.int8, "i8", np.int32), (32, 128, 64), "CC", False),
        ("sm_80", (np.int8, np.int8, "i8", np.int32), (64, 16, 64), "FF", False),
        ("sm_90a", (np.int8, np.int8, "i8", np.int32), (64, 64, 64), "FC", False),
        ("sm_90a", (FP8, FP8, "f8e4m3fn", np.float32), (128, 256, 32), "CC", False),
        ("sm_90a", (np.float32, np.float32, "tf32", np.float32), (32, 256, 32), "CC", False),
        ("sm_80", (np.float32, np.float32, "tf32", np.float32), (64, 32, 16), "FF", False),
    ],
    ids=str,
)
def test_converted_or_in_either_order(backend, arch, types, tile, orders, apart):
    (left, right, element, acc), (rows, columns, depth) = types, tile
    rng = np.random.default_rng(1)
    limits = np.iinfo(right) if np.dtype(right).kind in "iu" else None
    a = rng.integers(-3, 4, (rows, 3 * depth))
    b = rng.integers(*((limits.min, limits.max + 1) if limits else (-3, 4)), (3 * depth, columns))
    c = rng.integers(-9, 9, (rows, columns)).astype(acc)
    expected = c + (a @ b) * (1 + apart)
    a, b = a.astype(left, order=orders[0]), b.astype(right, order=orders[1])
    generics = {"E": element, "BM": rows, "BN": columns, "BK": depth, "APART": apart}
    backend.run(kernels.converted, c, a, b, arch=arch, **generics)
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize("order", "CF")
def test_tf32_is_rounded_to_nearest_even_on_its_way_in(backend, order):
    last_bits = np.arange(64 * 64).reshape(64, 64) % 9 * 2.0**-12
    a, b = (1 + last_bits).astype(np.float32), np.eye(64, dtype=np.float32, order=order)
    generics = {"E": "tf32", "BM": 64, "BN": 64, "BK": 32, "APART": False}
    for left, right in ((a, b), (b, a)):
        c = np.zeros_like(a)
        backend.run(kernels.converted, c, left, right, **generics)
        np.testing.assert_array_equal(c, 1 + np.rint(last_bits * 2**10) / 2**10)


def test_every_pair_of_fp4_codes_widens_exactly(backend):
    x, z = np.arange(256, dtype=np.uint8), np.zeros(512, bfloat16)
    backend.run(kernels.widen_fp4, z, x)
    codes = np.stack([x & 15, x >> 4], axis=1).view(float4_e2m1fn)
    assert z.tobytes() == codes.astype(np.float32).astype(bfloat16).tobytes()


def test_signs_follow_their_operands(backend):
    a, b = np.random.default_rng(2).integers(-128, 128, (2, 128, 128), np.int8)
    c = np.zeros((64, 64), np.int32)
    backend.run(kernels.mixed_signs, c, a, b)
    np.testing.assert_array_equal(c, a[:64].view(np.uint8).astype(int) @ b[:, :64])


@pytest.mark.parametrize("result", [np.float16, bfloat16])
@pytest.mark.parametrize("source", [np.int8, np.uint8])
def test_every_byte_widens_exactly(backend, source, result):
    x, z = np.arange(256).astype(source), np.zeros(256, result)
    backend.run(kernels.widen, z, x)
    assert z.tobytes() == x.astype(result).tobytes()


@pytest.mark.parametrize("result", [np.float16, bfloat16])
@pytest.mark.parametrize(("mask", "less"), [(1, 0), (127, 64), (255, 9), (255, 128), (1023, -1)])
def test_every_field_widens_exactly(backend, result, mask, less):
    x, z = np.arange(-1024, 1024, dtype=np.int32) * 0x10001, np.zeros(2048, result)
    backend.run(kernels.widen_field, z, x, MASK=mask, LESS=less)
    assert z.tobytes() == ((x & mask) - less).astype(result).tobytes()
