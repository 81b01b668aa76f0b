"""Every backend prints the same text."""

import numpy as np
import pytest

import tilery
from end_to_end.numerics import reference as ref
from tilery.dialect import printf
from tilery.dialect.elements import F32, I32


def printed(backend, capfd, statements, x):
    shape = ", ".join(map(str, x.shape))
    kernel = tilery.loads(f"""
        #[cutile::entry]
        fn show<E: ElementType>(x: &Tensor<E, {{ [{shape}] }}>) {{
            let t = x.load_tile(const_shape![{shape}], [0; {x.ndim}]); {statements}
        }}""").show
    backend.run(kernel, x, grid=(1,))
    return capfd.readouterr().out


@pytest.mark.parametrize("name", [*ref.INTEGERS, *ref.FLOATS, "f8e5m2", "f8e4m3fn", "bool"])
def test_each_type(backend, capfd, name):
    x = np.resize(ref.edges(name), 16)
    items = (f"{n:f}" if name in ref.ALL_FLOATS else f"{n:d}" for n in ref.numbers(x))
    assert printed(backend, capfd, 'cuda_tile_print!("{}", t);', x) == f"[{', '.join(items)}]"


@pytest.mark.parametrize("shape", [(1,), (2, 1, 4), (32,), (2, 8, 4)])
def test_a_tile_prints_as_nested_lists(backend, capfd, shape):
    x = np.arange(np.prod(shape), dtype=np.int32).reshape(shape) - 3
    text = printed(backend, capfd, 'cuda_tile_print!("{} and {}\\n", t, t + 1);', x)
    assert text == f"{x.tolist()} and {(x + 1).tolist()}\n"


def test_text_stays_text(backend, capfd):
    statement = r'cuda_tile_print!("100%s %n \"é\" $0 <out> \\ {{}} {}\n", 7i32);'
    assert (
        printed(backend, capfd, statement, np.zeros(1, "i4")) == '100%s %n "é" $0 <out> \\ {} 7\n'
    )


@pytest.mark.parametrize(
    ("conversion", "x", "wanted"),
    [
        ("%+8.2f", np.array([1.5, -np.inf], "f2"), "[   +1.50,     -inf]"),
        ("%e", np.array([1e300, -np.nan], "f8"), "[1.000000e+300, nan]"),
        ("%#x", np.array([-1, 26], "i4"), "[0xffffffff, 0x1a]"),
        ("%03d", np.array([-(2**40), 7], "i8"), "[-1099511627776, 007]"),
        ("%o", np.array([8, 255], "u1"), "[10, 377]"),
    ],
)
def test_c_conversions(backend, capfd, conversion, x, wanted):
    assert printed(backend, capfd, f'print_tko("{conversion}", t, None);', x) == wanted


@pytest.mark.parametrize("conversion", ["%s", "%n", "%*d", "%lld", "%d%d", "d", "", "%9999d", "%f"])
def test_the_dialect_refuses_a_conversion_that_printf_could_misread(conversion):
    assert not printf.suits(conversion, I32)
    assert printf.suits(conversion, F32) == (conversion == "%f")
