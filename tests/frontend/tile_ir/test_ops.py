"""Ops and forms of Tile IR that cuTile Python does not emit."""

import math
import struct

import numpy as np
import pytest

import tilery
from support.bytecode import assembled, bc, loaded

SIGNED, UNSIGNED = bc.Signedness.Signed, bc.Signedness.Unsigned
WRAPS = bc.IntegerOverflow.NONE


def results(backend, data, *initial):
    out = np.array(initial, np.int32)
    backend.run(loaded(data).entry, tilery.pointer(out), grid=1)
    return out.tolist()


def test_one_bit_integers_may_be_signed(backend):
    with assembled(data := bytearray()) as made:
        bit, less = made.tile(of="I1"), bc.ComparisonPredicate.LESS_THAN
        true, false = (
            made.op("TruncI", bit, made.load(made.element(made.out, k)), WRAPS) for k in (0, 1)
        )
        cases = [
            (true, SIGNED),
            (made.op("CmpI", bit, true, false, less, SIGNED), UNSIGNED),
            (made.op("CmpI", bit, true, false, less, UNSIGNED), UNSIGNED),
            (made.op("MaxI", bit, true, false, SIGNED), UNSIGNED),
            (made.op("AddI", bit, true, true, WRAPS), UNSIGNED),
            (made.op("SubI", bit, false, true, WRAPS), UNSIGNED),
        ]
        for k, (value, sign) in enumerate(cases):
            made.store(made.element(made.out, k), made.op("ExtI", made.tile(), value, sign))
    assert results(backend, data, 1, 0, 9, 9, 9, 9) == [-1, 1, 0, 0, 0, 1]


def test_an_unsigned_loop_crosses_the_sign_bit_and_may_continue_early(backend):
    with assembled(data := bytearray()) as made:
        bounds = made.load(made.out), made.number(2**32 - 1), made.number(2**30)
        loop = made.op("For", [made.tile()], *bounds, [made.number(0)], True)
        with loop.new_block([made.tile()] * 2) as (index, count):
            equal = bc.ComparisonPredicate.EQUAL
            is_skipped = made.op("CmpI", made.tile(of="I1"), index, made.number(5), equal, SIGNED)
            branch = made.op("If", (), is_skipped)
            with branch.new_block(()):
                made.op("Continue", [count])
            with branch.new_block(()):
                made.op("Yield", ())
            branch.done()
            made.op("Continue", [made.op("AddI", made.tile(), count, made.number(1), WRAPS)])
        made.store(made.out, *loop.done())
    assert results(backend, data, 5) == [3]


def test_private_memory_and_globals(backend):
    with assembled(data := bytearray()) as made:
        made.writer.global_section.define_global(
            "table", made.tile(4), struct.pack("4i", 2, 3, 5, 7)
        )
        made.writer.global_section.define_global("same", made.tile(4), struct.pack("i", -6))
        table, same = (made.op("GetGlobal", made.pointers(), name) for name in ("table", "same"))
        scratch = made.element(made.op("Alloca", made.pointers(), 8, 16, False), 7)
        made.store(scratch, made.load(made.element(table, 3)))
        made.op("MemoryFenceAliasTko", made.types.Token, made.op("MakeToken", made.types.Token))
        made.store(made.out, made.load(scratch))
        made.store(made.element(made.out, 1), made.load(made.element(same, 2)))
    assert results(backend, data, 0, 0) == [7, -6]


def test_the_error_functions(backend):
    with assembled(data := bytearray()) as made:
        real = made.tile(of="F32")
        half = made.op("Bitcast", real, made.load(made.out))
        for k, name in enumerate(("Erf", "Erfc")):
            bits = made.op("Bitcast", made.tile(), made.op(name, real, half))
            made.store(made.element(made.out, k), bits)
    found = np.array(results(backend, data, np.float32(0.5).view(np.int32), 0), np.int32)
    np.testing.assert_allclose(found.view(np.float32), [math.erf(0.5), math.erfc(0.5)], rtol=1e-6)


def copy_of_nibbles(order, stride=16):
    """Reads a 4 x 8 tile of a 3 x 6 tensor, and writes it at the start of a 4 x 8 one from word 8.
    Its elements, widened and row by row, go to the words from 16. `order` permutes the tile."""
    weak, shape = bc.MemoryOrderingSemantics.WEAK, [(4, 8)[axis] for axis in order]
    with assembled(data := bytearray()) as made:
        types, origin = made.types, [made.number(0)] * 2

        def view(word, name, extents, strides):
            element = types.simple(bc.SimpleType[name])
            pointer = types.tile(types.pointer(element, bc.PtrAttr.Missing), ())
            base = made.op("PtrToPtr", pointer, made.element(made.out, word))
            kind = types.tensor_view(element, extents, strides, bc.PtrAttr.Missing)
            cut = types.partition_view(shape, kind, order, bc.PaddingValue.Zero)
            return made.op("MakePartitionView", cut, made.op("MakeTensorView", kind, base, (), ()))

        def store(value, target):
            made.op("StoreViewTko", types.Token, value, target, origin, None, weak, None, None, ())

        source, kind = view(0, "F4E2M1FN", (3, 6), (stride, 1)), made.tile(*shape, of="F4E2M1FN")
        loaded, _ = made.op(
            "LoadViewTko", kind, types.Token, source, origin, None, weak, None, None, ()
        )
        store(loaded, view(8, "F4E2M1FN", (4, 8), (8, 1)))
        wide = made.op("FToF", made.tile(*shape, of="F32"), loaded, bc.RoundingMode.NEAREST_EVEN)
        store(wide, view(16, "F32", (4, 8), (8, 1)))
    return data


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_views_of_4_bit_elements(backend, order):
    rows = [0x77654321, 7, 0x77123456, 7, 0x77A90001, 7, 7, 7]
    out = np.array(results(backend, copy_of_nibbles(order), *rows, *[9] * 40), np.int32)
    assert out[8:13].tolist() == [0x654321, 0x123456, 0xA90001, 0, 9]
    wanted = [[0.5, 1, 1.5, 2, 3, 4], [4, 3, 2, 1.5, 1, 0.5], [0.5, 0, 0, 0, -0.5, -1]]
    found = out[16:].view(np.float32).reshape(4, 8)
    np.testing.assert_array_equal(found, np.pad(wanted, ((0, 1), (0, 2))))


def test_a_row_of_4_bit_elements_starts_on_a_byte(backend):
    with pytest.raises(tilery.TileryError, match="within a byte"):
        results(backend, copy_of_nibbles((0, 1), stride=7), *[0] * 48)
