import re
import subprocess
import sys
from pathlib import Path

import pytest

from end_to_end.language.sources import emit_all, entry, errors_in
from tilery import CompileError
from tilery.frontend import Program, parse, syntax
from tilery.frontend.parser import tables

YARDSTICK = (Path(__file__).parents[2] / "examples" / "yardstick.rs").read_text(encoding="utf-8")
MODULE = "#[cutile::module]\nmod real { #[cutile::entry] fn kernel() {} }\n"
DECOY = "#[cutile::module] mod decoy { #[cutile::entry] fn kernel() {} }"


def paths_in(text, path="kernels.rs"):
    return [declaration.path for declaration in Program([parse(text, path)]).declarations]


@pytest.mark.parametrize(
    "host",
    [
        f"// {DECOY}",
        f"/* outer /* nested */ {DECOY} */",
        f'const S: &str = "\\" {DECOY}";',
        f'const S: &str = r##"a "# {DECOY}"##;',
        f'const S: &[u8] = br"\\"; // {DECOY}',
        """fn f<'a>(x: &'a str) -> [char; 4] { ['"', '{', '\\'', '\\u{7d}'] }""",
        f"macro_rules! make {{ ($name:ident) => {{ {DECOY} }} }}",
        "async fn main() -> Result<(), Box<dyn Error>> { match x { _ => y? } }",
    ],
)
def test_host_code_is_skipped(host):
    assert paths_in(f"{host}\n{MODULE}{host}\n") == ["real::kernel"]


def test_module_may_be_nested_in_host_code_and_have_more_attributes():
    text = "mod tests { #[cutile::module] #[allow(x)] pub(crate) mod m { #![allow(y)] "
    assert paths_in(text + "#[inline] #[cutile::entry()] pub fn k() {} } }") == ["m::k"]


def test_bare_entries_make_a_module_named_after_the_file():
    text = "use std::io;\n#[cutile::entry] fn k() {}\nfn main() { match 1 { _ => () } }"
    assert paths_in(text, "dir/my_file.rs") == ["my_file::k"]


def test_lazy_parsing_leaves_a_body_alone_until_it_is_used():
    text = "#[cutile::module] mod m { fn broken() { let = ; } }"
    (function,) = parse(text, lazy=True).modules[0].items
    for attempt in (lambda: function.body, lambda: parse(text)):
        with pytest.raises(CompileError, match="expected a pattern"):
            attempt()


def bracketed(node):
    match node:
        case syntax.Binary():
            return f"({bracketed(node.lhs)} {node.operator} {bracketed(node.rhs)})"
        case syntax.Assign():
            return f"({bracketed(node.target)} {node.operator}= {bracketed(node.value)})"
        case syntax.Range():
            return f"({bracketed(node.start)} .. {bracketed(node.stop)})"
        case syntax.Cast():
            return f"({bracketed(node.operand)} as {node.type.place.text})"
        case syntax.Unary():
            return f"({node.operator}{bracketed(node.operand)})"
    return node.place.text


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("a - b - c * d", "((a - b) - (c * d))"),
        ("a & b == c | d", "((a & b) == (c | d))"),
        ("a << b + c >> d", "((a << (b + c)) >> d)"),
        ("a || b && !c ^ d", "(a || (b && ((!c) ^ d)))"),
        ("-a as u8 * b.0.1", "(((-a) as u8) * b.0.1)"),
        ("a >>= b = 0..n + 1", "(a >>= (b = (0 .. (n + 1))))"),
        ("-2.max(a) - -1", "((-2.max(a)) - -1)"),
        ("f::<Option<T>>(x) >= S { a }.a", "(f::<Option<T>>(x) >= S { a }.a)"),
    ],
)
def test_precedence(source, expected):
    assert bracketed(parse(entry(source)).modules[0].items[0].body.tail) == expected


def test_a_brace_ends_a_statement_and_a_condition():
    body = parse(entry("if a { b } else { c } -1")).modules[0].items[0].body
    assert isinstance(body.statements[0], syntax.If)
    assert body.tail.value == -1


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("    ", "\t"),
        lambda text: text.replace(";\n", "; // Größe, 形状, שלום, 🙂 \" ' {\n"),
        lambda text: text.replace("tile_like(x, z)", "tile_like(/* 入力 */ x, z)").rstrip(),
        lambda text: text.replace("weights", "веса"),
    ],
)
def test_files_as_people_save_them(resave):
    def without_columns(ir):
        return re.sub(r"(\.rs:\d+):\d+", r"\1", ir)

    assert without_columns(emit_all(resave(YARDSTICK))) == without_columns(emit_all(YARDSTICK))


def test_columns_ignore_a_byte_order_mark_and_lines_their_carriage_return():
    (error,) = errors_in("\ufeff#[cutile::entry] fn k() { oops; }\r\n")
    assert str(error.primary.span) == "kernel.rs:1:27"
    assert error.primary.source_line.endswith("}")


def test_reading_declarations_imports_no_mlir():
    code = (
        "import sys; from tilery.frontend import Program, parse;"
        "assert Program([parse(sys.stdin.read())]).declarations and 'mlir' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code], input=YARDSTICK.encode()).returncode == 0


def test_tables_are_cached_and_rebuilt_when_damaged(tmp_path, monkeypatch):
    builds, built = [], tables.tables()
    monkeypatch.setattr(tables, "build", lambda _: builds.append(1) or built)
    (tmp_path / "file").touch()
    folders = [tmp_path / "file" / "cannot-be-written", tmp_path / "cache"]
    assert tables.load(folders).actions == tables.load(folders).actions
    assert len(builds) == 1
    (stored,) = folders[1].iterdir()
    stored.write_bytes(stored.read_bytes()[:1000])
    assert tables.load(folders).actions == tables.load(folders).actions
    assert len(builds) == 2
