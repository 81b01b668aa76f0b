"""Each use of what cuTile Rust lacks is named, and nothing else is."""

import pytest

from end_to_end.language.sources import entry
from tilery.frontend import Program, parse

PARAMETERS = "z: &mut Tensor<f32, {[8]}>, x: &Tensor<f32, {[-1]}>, n: i32"


def uses(body, items=""):
    program = Program([parse(entry(f"let t = load_tile_like(x, z);\n{body}", items, PARAMETERS))])
    (declaration,) = program.declarations
    return program.unportable(declaration, declaration.instantiate({}))


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("t < t;", "`<` on tiles"),
        ("t * 2.0;", "broadcasting in an operator"),
        ("z.store(0.0);", "a scalar in place of a tile"),
        ("select(lt_tile(t, t), t, 0.0);", "broadcasting in `select`"),
        ("t.exp();", "`.exp`"),
        ("erf(t);", "`erf`"),
        ("n as f32;", "`as` from `i32` to `f32`"),
        ("x[n];", "indexing"),
        ("let (mut a, mut b) = (1, 2); (a, b) = (b, a);", "several variables"),
        ("let mut a = 1; a += n;", "`+=`"),
        ("sort(t, 0);", "`sort`"),
        ("x.slice(0, 0, n);", "`.slice`"),
        ("reduce((t, t), 0, (0.0, 0.0), |a, _| a);", "several tiles"),
        ("for i in 0..n { break; }", "leaving a `for`"),
        ("shape![4 * 2];", "arithmetic in a shape"),
        ("fpowf(t, t);", "needs `unsafe`"),
        ("atomic::MaxF;", "`atomic::MaxF`"),
        ("i32::max(n, 1);", "`.max`"),
        ("std::f32::consts::PI;", "the constant `PI`"),
        ("let mut a = (1, 2); a.0 = n;", "anything but a variable"),
        ("let a = [1, 2]; a[n];", "not a constant"),
        ("loop { break n; };", "`break` with a value"),
        ("let f = |a: i32| a;", "closures"),
        ("fn f(n: i32) -> i32 { if n > 0 { return 1; } return 2; } f(n);", "early `return`"),
        ("fn f<E: Float>(a: E) {} f(1.0);", "the bound `Float`"),
        ("t.clone();", "`.clone`"),
        ("i64::from(n);", "`from`"),
        ("let a: i64 = n.into();", "`.into`"),
        ("fn f<const N: i32 = 4>() {} f();", "defaults"),
        ("fn f<S>(a: Tile<f32, S>) {} f(t);", "shapes of any rank"),
    ],
)
def test_named(body, named):
    (use,) = uses(body)
    assert (use.code, use.primary.span.line) == ("E0006", 5)
    assert named in use.message


def test_a_helper_is_searched_once():
    (use,) = uses("f(t); f(t);", "fn f(t: Tile<f32, {[8]}>) { -t; }")
    assert use.primary.span.line == 1


def test_an_associated_type_in_an_entry():
    text = """trait T { type A; } impl T for i8 { type A = i32; }
        #[cutile::entry] fn k<E>(n: E::A) {}"""
    program = Program([parse(text)])
    (declaration,) = program.declarations
    (use,) = program.unportable(declaration, declaration.instantiate({"E": "i8"}))
    assert "associated types" in use.message


def test_upstream_code_has_none():
    body = """
        let top: Tile<f32, {[1]}> = reduce_max(t, 0);
        for i in 0..max(n, 1) as usize as i32 { z.store(exp(t - top.broadcast(z.shape()))); }
        if x.shape()[0] == 0 { return; }
        reduce(t, 0, f32::NEG_INFINITY, |a, b| max(a, b));
        let shape = Shape::<{[-1]}> { dims: &[n] };
        if (n > 0).likely::<true>() { z.store(select(lt_tile(t, t), t, unsafe { fpowf(t, t) })); }
    """
    assert not uses(body)
