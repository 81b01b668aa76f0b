import json
from pathlib import Path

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
