"""Ops and forms of Tile IR that cuTile Python does not emit."""

import math
import struct

import numpy as np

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
