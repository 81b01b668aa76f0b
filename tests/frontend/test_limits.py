"""Past a limit the answer is E0005, never a `RecursionError` or an exponential search."""

import sys

import pytest

from end_to_end.language.sources import emit_all, entry, errors_in
from tilery.frontend import limits


def chain(count, link, first):
    return first + "".join(link.format(this=k + 1, last=k) for k in range(count))


def calls(count, body):
    link = "fn f{this}(x: i32) -> i32 {{ " + body + " }}\n"
    return entry(f"f{count}(n);", chain(count, link, "fn f0(x: i32) -> i32 { x + 1 }\n"))


DEEP = 3000
PAST = {
    "file": (limits.FILE_SIZE, entry("") + " " * limits.FILE_SIZE.most),
    "parentheses": (limits.BRACKETS, entry("(" * DEEP + "1" + ")" * DEEP)),
    "blocks": (limits.BRACKETS, entry("{" * DEEP + "}" * DEEP)),
    "prefixes": (limits.NESTING, entry("!" * 10_000 + "true;")),
    "sum": (limits.NESTING, entry("n" + " + n" * DEEP + ";")),
    "methods": (limits.NESTING, entry("n" + ".min(n)" * DEEP + ";")),
    "sum in a shape": (limits.NESTING, entry("shape![0" + " + 0" * DEEP + "];")),
    "sum in a signature": (
        limits.NESTING,
        entry("", parameters="x: &Tensor<i32, {[0" + " + 0" * DEEP + "]}>"),
    ),
    "references": (limits.NESTING, entry("let a: " + "& " * 1100 + "i32 = 1;")),
    "nesting through calls": (limits.NESTING, calls(40, "f{last}(x)" + " + x" * 40)),
    "branches": (limits.BRANCHES, entry("if n > 0 {" * 110 + "}" * 110)),
    "parameters": (
        limits.PARAMETERS,
        entry("", parameters=", ".join(f"p{k}: i32" for k in range(DEEP))),
    ),
    "call chain": (limits.INLINING, calls(500, "f{last}(x)")),
    "doubling calls": (limits.EXPRESSIONS, calls(60, "f{last}(f{last}(x))")),
    "doubling closures": (
        limits.INDIRECT_CALLS,
        entry(
            chain(60, "let f{this} = || {{ f{last}(); f{last}() }};", "let f0 = || ();") + "f60()"
        ),
    ),
    "doubling instances": (
        limits.INSTANCES,
        entry(
            "f::<1>();",
            "fn f<const N: i32>() { if N < 1 << 29 { f::<{ 2 * N }>(); f::<{ 2 * N + 1 }>(); } }",
        ),
    ),
    "constant chain": (
        limits.INLINING,
        entry("C500;", chain(500, "const C{this}: i32 = C{last};", "const C0: i32 = 1;")),
    ),
    "doubling tuples": (limits.TYPE_SIZE, entry("let a = 1;" + "let a = (a, a);" * 100)),
    "doubling through generics": (
        limits.TYPE_SIZE,
        entry("let a = 1;" + "let a = twice(a);" * 100, "fn twice<T>(x: T) -> (T, T) { (x, x) }"),
    ),
    "doubling structs": (
        limits.TYPE_SIZE,
        entry("let a = 1;" + "let a = P { x: a, y: a };" * 60, "struct P<T> { x: T, y: T }"),
    ),
    "doubling aliases": (
        limits.TYPE_SIZE,
        entry("let a: A50 = 1;", chain(50, "type A{this} = (A{last}, A{last});", "type A0 = i32;")),
    ),
    "doubling from the outside in": (
        limits.TYPE_SIZE,
        entry(
            chain(
                60,
                "let mut a{this} = None; a{last} = Some((a{this}, a{this}));",
                "let mut a0 = None;",
            )
        ),
    ),
    "borrows of borrows": (limits.TYPE_SIZE, entry("let a = 1;" + "let a = &a;" * 1100)),
    "long statement": (limits.STATEMENT, entry("n" + " + n" * 400_000 + ";")),
    "long array": (limits.TYPE_SIZE, entry("[0; 2000000000];")),
    "nested arrays": (limits.TYPE_SIZE, entry("[[[0; 1000]; 1000]; 1000];")),
    "rank": (limits.RANK, entry("shape![1, 1, 1, 1, 1, 1, 1];")),
}
WITHIN = {
    "parentheses": entry("(" * 120 + "1" + ")" * 120 + ";"),
    "sum": entry("n" + " + n" * 990 + ";"),
    "methods": entry("n" + ".min(n)" * 990 + ";"),
    "branches": entry('if n > 0 { cuda_tile_print!("");' * 99 + "}" * 99),
    "call chain": calls(63, "f{last}(x)" + " + x" * 10),
    "long chain of constants": entry("let a = 1i32;" + "let a = a + 1;" * DEEP + "if a > 0 {}"),
    "long chain of unknowns": entry("let a = 1;" + "let a = a + 1;" * DEEP + "let b: u64 = a;"),
    "doubling constants": entry(
        "C60; shape![C60];",
        chain(60, "const C{this}: i32 = C{last} & C{last};", "const C0: i32 = 1;"),
    ),
}


@pytest.mark.parametrize("name", PAST)
def test_refused_past_a_limit(name):
    limit, source = PAST[name]
    (error,) = errors_in(source)
    assert (error.code, error.message) == ("E0005", f"more than {limit.most:,} {limit.what}")


@pytest.mark.parametrize("name", WITHIN)
def test_accepted_within_the_limits(name):
    before = sys.getrecursionlimit()
    assert "func.func @kernel" in emit_all(WITHIN[name])
    assert sys.getrecursionlimit() == before


def test_errors_stop_at_twenty():
    assert len(errors_in(entry("oops;" * 100))) == limits.MAX_ERRORS
