"""A wrong argument to any function is a `TileryError` that Python's own names also catch."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import tilery
from tilery import CompileError, LaunchError, TileryError

KERNELS = Path(__file__).parents[1] / "runtime" / "kernels.rs"
kernels = tilery.load(KERNELS)
x = np.ones(8, np.float32)


def ours():
    return tilery.zeros([8], device="cpu")


def compiled():
    return kernels.add.compile(E="f32", B=8, arch="sm_80")


@pytest.mark.parametrize(
    ("mistake", "builtin", "message"),
    [
        (lambda: tilery.load("missing.rs"), FileNotFoundError, "`missing.rs`: No such file"),
        (lambda: tilery.load(KERNELS.parent), OSError, "Is a directory"),
        (lambda: tilery.load(1), TypeError, "a file's path, found 1"),
        (lambda: tilery.load(KERNELS, with_=kernels), TypeError, "path, found Kernel"),
        (lambda: tilery.loads(KERNELS), TypeError, "`load` takes a path"),
        (lambda: tilery.load_compiled("missing"), FileNotFoundError, "No such file"),
        (lambda: compiled().save(KERNELS.parent), OSError, "Is a directory"),
        (lambda: compiled().ir("cubin"), ValueError, "stage must be"),
        (lambda: tilery.compile_ir(KERNELS), TypeError, "module or its text"),
        (lambda: tilery.autotune(kernels, B=[8]), TypeError, "an entry"),
        (lambda: tilery.zeros(2.5, device="cpu"), TypeError, "list of them, found 2.5"),
        (lambda: tilery.zeros([0, 2**70], device="cpu"), ValueError, "under 2"),
        (lambda: tilery.zeros([2], np.floating, "cpu"), TypeError, "not an element type"),
        (lambda: tilery.full([2], "1", device="cpu"), TypeError, "a number, found '1'"),
        (lambda: tilery.arange(2.0, device="cpu"), TypeError, "an integer, found 2.0"),
        (lambda: tilery.asarray([300], "cpu", "u8"), ValueError, "300"),
        (lambda: tilery.asarray([[1], [1, 2]], "cpu"), ValueError, "inhomogeneous"),
        (lambda: tilery.from_dlpack([1]), TypeError, "an array, found list"),
        (lambda: tilery.from_dlpack(np.ma.masked_less(x, 2)), BufferError, "mask"),
        (lambda: tilery.spec("f32", [2], align=2.0), TypeError, "an integer"),
        (lambda: tilery.partition(x, None), TypeError, "found None"),
        (lambda: tilery.partition(x, [8]).map([1], 1.5), TypeError, "found 1.5"),
        (lambda: ours().permute(1), ValueError, "axis 1"),
        (lambda: ours()[:3].view("f64"), ValueError, "larger dtype"),
        (lambda: tilery.Event().elapsed_time(3), TypeError, "`Event`"),
    ],
)
def test_functions(mistake, builtin, message):
    with pytest.raises(TileryError, match=message) as caught:
        mistake()
    assert isinstance(caught.value, builtin)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize(
    ("y", "keywords", "message"),
    [
        (x.astype(x.dtype.newbyteorder()), {}, "`y`: .* byte order; convert"),
        (np.ma.masked_less(x, 2), {}, "`y`: a kernel would ignore the array's mask"),
        (x, {"generics": np.arange(2)}, "must be a dict"),
        (x, {"stream": tilery.Stream}, "`stream` must be"),
    ],
)
def test_launches(y, keywords, message):
    z = np.zeros_like(x)
    with pytest.raises(LaunchError, match=message):
        kernels.add(z, x, y, B=8, **keywords)
    assert not z.any()


def test_rank_0_arrays_are_numbers():
    z = np.zeros_like(x)
    kernels.bump(tilery.partition(z, np.array(8)), np.array(2.5), grid=np.array(1))
    assert z.tolist() == [2.5] * 8


def test_the_cpu_does_not_write_through_a_pointer_to_read_only_memory():
    frozen = bytes(32)
    with pytest.raises(LaunchError, match="`start`, which is read-only"):
        kernels.fill(tilery.pointer(np.frombuffer(frozen, np.float32)), 8, 1.0, B=8, grid=1)
    assert not any(frozen)


@pytest.mark.parametrize(
    "options", [{"stages": (2, 3)}, {"stages": 0}, {"resident_ctas": 0}, {"resident_ctas": 100}]
)
def test_options(options):
    with pytest.raises(CompileError, match=f"`{next(iter(options))}` is"):
        kernels.add.with_options(**options).compile(E="f32", B=8)


def test_examples_may_give_only_the_generics():
    code = kernels.add.compile(tilery.partition(ours(), [8]), x, x, strided=True)
    z = np.zeros(5, np.float32)
    code(z, x[3:], x[::-1])
    assert z.tolist() == [2] * 5


def test_text_may_be_named_by_a_path_and_start_with_a_byte_order_mark():
    with pytest.raises(CompileError, match=r"a\.rs:1"):
        tilery.loads("#[cutile::entry] fn f( {}", path=Path("a.rs"))
    code = compiled()
    assert tilery.compile_ir("\ufeff" + code.ir("tile", generic=True)).ptx == code.ptx
