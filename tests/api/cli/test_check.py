import json
from pathlib import Path

import pytest

SOURCE = """#[cutile::module]
mod m {
    use cutile::core::*;
    fn helper() -> i32 { missing }
    #[cutile::entry()]
    fn good(z: &mut Tensor<f32, { [4] }>) { z.store(z.load()); }
    #[cutile::entry()]
    fn bad() { let x = helper(); }
    #[cutile::entry()]
    fn generic<E: ElementType, const S: [i32; 2]>(z: &mut Tensor<E, S>) { z.store(exp(z.load())); }
}
"""


def test_each_entry_gets_a_verdict(cli):
    outcome = cli("check -", stdin=SOURCE, status=1)
    assert [line.split(": ", 1)[1] for line in outcome.out.splitlines()] == [
        "m::good: ok",
        "m::bad: error",
        "m::generic: parsed; to type-check it, give -G E=TYPE -G S=N,N",
    ]
    assert "--> <stdin>:4:26" in outcome.err


def test_generics_decide_the_verdict(cli):
    cli("check - -k generic -G E=f32 -G S=4,4", stdin=SOURCE)
    cli("check - -k m::generic -G E=i32 -G S=4,4", stdin=SOURCE, status=1)


def test_json(cli):
    outcome = cli("check - --format json", stdin=SOURCE, status=1)
    document = json.loads(outcome.out)
    assert [(entry["status"], entry["needs"]) for entry in document["entries"]] == [
        ("ok", []),
        ("error", []),
        ("parsed", ["E", "S"]),
    ]
    assert ["missing" in found["message"] for found in document["diagnostics"]] == [True]
    assert not outcome.err


def test_a_syntax_error_shows_without_generics_and_other_files_are_still_checked(cli):
    Path("broken.rs").write_text(SOURCE.replace("exp(z.load())", "exp(z.load()) +"))
    outcome = cli("check broken.rs examples/add.rs", status=1)
    assert "--> broken.rs:10:" in outcome.err
    assert "vectors::add: parsed" in outcome.out


def test_unknown_names(cli):
    assert "the entries are `add`" in cli("check examples/add.rs -k sub", status=2).err
    assert "no generic `X`" in cli("check examples/add.rs -G X=1", status=2).err


def test_a_file_with_no_entries(cli):
    assert cli("check -", stdin="fn main() {}").out == "no entries\n"


def module(name, items):
    return f"#[cutile::module]\npub mod {name} {{\n    use cutile::core::*;\n{items}\n}}\n"


def generic_entry(body, items="", keys=""):
    head = f"#[cutile::entry({keys})] fn k<E: ElementType, const B: i32>"
    return module("m", f"{items}\n{head}(z: &mut Tensor<E, {{ [B] }}>) {{ {body} }}")


def diagnostics(cli, source, more=""):
    outcome = cli(f"check - --format json {more}", stdin=source, status=None)
    found = json.loads(outcome.out)["diagnostics"]
    assert outcome.status == bool(found)
    return [f"{each['code']} {each['message']}; {each['help']}" for each in found]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("let tile = z.load(); z.store(tiel);", "E0101 cannot find `tiel`; did you mean `tile`?"),
        ("z.store(expp(z.load()));", "E0101 cannot find `expp`; did you mean `exp`?"),
        ("let t: Tle<E, { [B] }> = z.load();", "E0101 cannot find `Tle`; did you mean `Tile`?"),
        ("let t: Tile<E, { [BB] }> = z.load();", "E0101 cannot find `BB`"),
        ("let s = const_shape![N];", "E0101 cannot find `N`"),
        ("let x = x;", "E0101 cannot find `x`"),
        ("{ let inner = 1; } inner;", "E0101 cannot find `inner`"),
        ("for i in 0..B {} i;", "E0101 cannot find `i`"),
        ("let f = |a: i32| a; a;", "E0101 cannot find `a`"),
        ("if false { nothing(); }", "E0101 cannot find `nothing`"),
        ("rsqrt(z.load(), ftz::Disabld);", "E0101 cannot find `ftz::Disabld`; did you mean"),
        ("Nobody::new(1);", "E0101 cannot find `Nobody::new`"),
        ("fn unused() { lost } ", "E0101 cannot find `lost`"),
        ("z.stor(z.load());", "E0102 no type has a method `stor`; did you mean `store`?"),
        ("E::NOTHING;", "E0102 no type has a member `NOTHING`"),
        ("mma(z.load(), z.load());", "E0202 `mma` takes 3 arguments, not 2"),
        ("z.partition();", "E0202 `partition` takes 1 argument, not 0"),
        ("twice(1, 2);", "E0202 `twice` takes 1 argument, not 2"),
        ("twice::<E, E>(1);", "E0202 `twice` takes 1 generic argument, not 2"),
        ('println!("x");', "E0004 `println!` is not supported"),
        ("let x = ;", "E0001 expected an expression"),
    ],
)
def test_what_is_wrong_for_any_generics(cli, body, expected):
    (found,) = diagnostics(cli, generic_entry(body, "fn twice<T>(x: T) -> T { x + x }"))
    assert found.startswith(expected)


def test_what_is_right_passes_without_generics(cli):
    items = """
        struct Pair<T> { a: T, b: T }
        impl<T> Pair<T> { const ONE: i32 = 1; fn new(a: T) -> Self { Self { a, b: a } }
                          fn first(&self) -> T { self.a } }
        fn never() -> i32 { unreachable!() }
        static COUNT: Global<i32, { [] }> = Global::new(0);
        mod inner { pub fn f(x: i32) -> i32 { super::Pair::new(x).first() } }"""
    body = """
        use inner::f as g;
        const HALF: i32 = B / 2;
        let (exp, [p, _]) = (|a: i32, b: i32| a + b, [1, 2]);
        let Pair { a, b: renamed } = Pair::new(exp(g(p), Pair::<i32>::ONE));
        for i in a..renamed + HALF { let least: E = E::ZERO; f32::MAX; i.min(1); }
        z.store(z.load().sigmoid());"""
    assert (
        diagnostics(cli, generic_entry(body, items, "preconditions = (dim(z, 0) % B == 0,)")) == []
    )


def test_preconditions_and_unused_items_are_checked_too(cli):
    source = generic_entry("", "fn unused() { lost }", "preconditions = (dim(y, 0) % B == 0,)")
    assert [found[:5] for found in diagnostics(cli, source)] == ["E0502", "E0101"]
    assert len(diagnostics(cli, source, "-k k")) == 1


def test_host_code_beside_bare_entries_is_left_alone(cli):
    cli("check -", stdin='#[cutile::entry] fn k() {}\nfn main() { println!("{}", host()); }')


def test_an_unknown_hint_is_ignored_with_a_warning(cli):
    keys = 'optimization_hints = (sm_90 = (ocupancy = 2, mode = "x",), tensor_dim_factor = 16,)'
    source = generic_entry("", keys=keys)
    warned = cli("check -", stdin=source).err
    assert "`ocupancy` is ignored; did you mean `occupancy`?" in warned
    assert warned.count("warning: <stdin>:5:") == 3
    assert ".entry k" in cli("compile - -G E=f32 -G B=8", stdin=source).out


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def user_of(name, path):
    return module(name, f"use {path}::one;\n#[cutile::entry] fn k() {{ one(); }}")


CRATE = {
    "src/lib.rs": """
        pub mod ops; mod util; // mod commented;
        #[cfg(test)] mod absent;
        #[path = "odd/place.rs"] mod moved;
        mod inline { pub(crate) mod deep; }
        macro_rules! make { () => { mod made; } }
        const TEXT: &str = "mod quoted;";""",
    "src/ops.rs": "mod sub;" + user_of("a", "crate::util::helpers"),
    "src/ops/sub.rs": user_of("b", "crate::inline::deep::helpers"),
    "src/util/mod.rs": module("helpers", "pub fn one() -> i32 { 1 }"),
    "src/odd/place.rs": user_of("c", "crate::util::helpers").replace("one()", "one() + 1"),
    "src/inline/deep.rs": module("helpers", "pub fn one() {}"),
    "src/stray.rs": module("core", "enum Broken {}"),
    "src/bindings.rs": "// " + "x" * 2**22,
    "target/built.rs": module("built", "?"),
}


def test_mod_is_followed_and_files_see_one_another(cli):
    write(CRATE)
    verdicts = [line.split(": ", 1)[1] for line in cli("check src/lib.rs").out.splitlines()]
    assert sorted(verdicts) == ["a::k: ok", "b::k: ok", "c::k: ok"]


def test_a_folder_is_checked_whole_and_a_broken_file_spoils_no_others(cli):
    write({f"crate/{name}": text for name, text in CRATE.items()})
    outcome = cli("check crate", status=1)
    assert outcome.out.count(": ok") == 3
    assert outcome.err.count("error[") == 1 and "crate/src/stray.rs:4:1" in outcome.err


def test_a_module_with_no_file(cli):
    write({"src/lib.rs": "mod gone;", "lone.rs": 'mod gone; #[path = "lone.rs"] mod again;'})
    error = cli("check src", status=1).err
    assert "error[E0105]" in error and "create `src/gone.rs` or `src/gone/mod.rs`" in error
    assert cli("check lone.rs").err == "warning: lone.rs:1:5: `gone` has no file\n"


@pytest.mark.parametrize("generics", ["", "-G E=f32 -G B=8"])
def test_portable(cli, generics):
    ours = generic_entry("let mut t = z.load(); t += t; z.store(t);")
    assert diagnostics(cli, ours, generics) == []
    assert diagnostics(cli, ours, f"--portable {generics}") == [
        "E0006 cuTile Rust lacks `+=`; None"
    ]
    assert diagnostics(cli, generic_entry("z.store(z.load());"), f"--portable {generics}") == []


def test_portable_asks_for_generics_that_it_cannot_guess(cli):
    source = generic_entry("let t: Tile<E, { [8] }> = z.load();")
    assert "give -G E=TYPE -G B=N" in cli("check - --portable", stdin=source, status=2).err
