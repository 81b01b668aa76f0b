"""Bytecode of every version, and bytecode that is damaged."""

import os
import random

import numpy as np
import pytest

import tilery
from support.bytecode import VERSIONS, api, array, assembled, bc, ct, exported, flat, loaded
from tilery.dialect import session, verify
from tilery.frontend.tile_ir.bytecode import read_module
from tilery.frontend.tile_ir.tokens import alias_groups

MUTANTS = int(os.environ.get("TILERY_MUTANTS", "400"))


def halved(x):
    return x * 0.5


@ct.kernel(occupancy=2)
def sampler(x, out, count):
    """It has each op whose encoding differs between versions."""
    total = ct.zeros((2, 2), ct.float32)
    for k in range(count):
        piece = ct.load(x, (0, k), (2, 2), padding_mode=ct.PaddingMode.ZERO)
        total = ct.mma(piece, piece, total)
    while ct.sum(total) > 8:
        total = halved(total)
    whole = -ct.cumsum(total.astype(ct.int32), 1)
    if count > 1:
        ct.store(out, (0, 0), whole + ct.exp(total * 0) + ct.tanh(total * 0))
    ct.printf("%d\n", ct.gather(x, (0, 1)).astype(ct.int32))


def sample(version="13.5"):
    matrix = array(ct.float32, 2)
    return exported(sampler, matrix, matrix, api.ScalarConstraint(ct.int32), version=version)


def error_of(data):
    with pytest.raises(tilery.CompileError) as raised:
        loaded(data).entry.compile(arch="sm_90a")
    return raised.value.diagnostics[0]


@pytest.mark.parametrize("version", VERSIONS)
def test_each_version_computes_the_same(version, capfd):
    x, out = np.array([[1, 2, 3], [4, 0, 1]], np.float32), np.zeros((2, 2), np.float32)
    loaded(sample(version)).entry(*flat(x, out, 2), grid=1)
    # The products add up to [[18, 2], [7, 8]], which is halved three times.
    assert out.tolist() == [[-1, -1], [1, 0]]
    assert capfd.readouterr().out == "2\n"


def test_ops_know_where_they_were_written():
    entry = read_module(sample(), "k").entries["entry"]
    place = next(op.place for op in entry.body.walk() if op.name == "mulf")
    assert (place.span.file, place.span.line) == (__file__, halved.__code__.co_firstlineno + 1)
    assert (place.span.column, [caller.column for caller in place.callers]) == (12, [17])
    assert entry.hints == {"default": {"occupancy": 2}}
    assert f'"{__file__}"' in loaded(sample()).entry.compile(arch="sm_80").ptx


@pytest.mark.parametrize("version", [(13, 6), (14, 0), (13, 0)])
def test_other_versions_are_refused(version):
    error = error_of(sample()[:8] + bytes(version) + sample()[10:])
    assert error.code == "E0911"
    assert "is Tile IR {}.{}, but Tilery reads 13.1 to 13.5".format(*version) in error.message


def test_every_truncation_is_refused():
    data = sample()
    for length in range(len(data)):
        with pytest.raises(tilery.CompileError, match=r"E0910.*`k` is not valid Tile IR"):
            read_module(data[:length], "k")


@pytest.mark.parametrize("version", ["13.1", "13.5"])
def test_a_mutant_is_refused_or_gives_valid_ir(version, monkeypatch):
    monkeypatch.setenv("TILERY_CACHE", "off")
    original, rng, refused = sample(version), random.Random(version), 0
    code_ends = len(original) // 3
    for _ in range(MUTANTS):
        data = bytearray(original)
        for _ in range(rng.choice((1, 1, 2))):
            at = rng.randrange(rng.choice((code_ends, len(data))))
            near = (data[at] + rng.choice((-2, -1, 1, 2))) % 256
            data[at] = rng.choice((near, near, rng.randrange(128), 0, 0xFF))
        try:
            for kernel in loaded(data):
                with session():
                    verify(kernel.job(arch="sm_80").module(None))
        except tilery.CompileError as error:
            assert error.diagnostics[0].code != "E0900", str(error)
            refused += 1
    assert MUTANTS // 2 < refused < MUTANTS


@pytest.mark.parametrize("name", ["MultimemStoreViewTko", "PreviewCall"])
def test_unsupported_ops_are_located(name):
    with assembled(data := bytearray()) as made:
        if name == "PreviewCall":
            made.op(name, (), (), "helper", (), None, None)
        else:
            weak = bc.MemoryOrderingSemantics.WEAK
            made.op(name, made.types.Token, made.out, made.out, (), None, weak, None, ())
    error = error_of(data)
    assert (error.code, str(error.primary.span)) == ("E0912", "made.py:7:5")
    assert error.message.endswith("is not supported")


def test_an_op_with_wrong_operands_is_located():
    with assembled(data := bytearray()) as made:
        made.op("Sin", made.tile(), made.number(1))
    error = error_of(data)
    assert (error.code, error.primary.span.line) == ("E0912", 7)
    assert error.message == "cannot compile `sin`: the op does not take i32"


def test_deep_nesting_is_refused():
    def nest(depth):
        branch = made.op("If", (), condition)
        for is_deeper in (depth > 0, False):
            with branch.new_block(()):
                if is_deeper:
                    nest(depth - 1)
                made.op("Yield", ())
        branch.done()

    with assembled(data := bytearray()) as made:
        condition = made.op("Constant", made.tile(of="I1"), b"\xff")
        nest(150)
    assert error_of(data).code == "E0005"


@ct.kernel
def relay(a, b, c):
    for k in range(a.shape[0]):
        ct.store(b, (k,), ct.load(a, (k,), (1,)))
        if k > 2:
            ct.scatter(c, k, 1)


@pytest.mark.parametrize("sharing, apart", [("", 3), ("ab", 2), ("ac", 2), ("abc", 1)])
def test_tokens_say_which_pointers_may_overlap(sharing, apart):
    arrays = [array(ct.int32, 1, alias_groups=["g"] * (name in sharing)) for name in "abc"]
    entry = read_module(exported(relay, *arrays), "k").entries["entry"]
    groups = dict(zip("abc", list(alias_groups(entry).values())[::3]))
    assert len(set(groups.values())) == apart
    assert len({groups[name] for name in sharing}) <= 1


def test_a_promise_about_a_parameter_is_checked_at_launch():
    kernel = loaded(exported(relay, *[array(ct.int32, 1, aligned=True)] * 3)).entry
    memory = np.zeros(64, np.int32)
    start = -memory.ctypes.data % 16 // 4
    arrays = [memory[start + offset :][:16] for offset in (0, 16, 33)]
    with pytest.raises(tilery.LaunchError, match="`arg6` is aligned to 16 bytes"):
        kernel(*flat(*arrays), grid=1)
