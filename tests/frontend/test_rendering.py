import json
import re

from tilery.dialect.contract.errors import Diagnostic, Label, Span
from tilery.dialect.contract.rendering import render, to_json


def label(line, word, text="", number=1, file="a.rs"):
    column = line.index(word) + 1
    return Label(Span(file, number, column, number, column + len(word)), text, line)


def rows(*labels, **fields):
    return render(Diagnostic("E0001", "wrong", labels[0], labels[1:], **fields)).split("\n")


def test_labels_on_one_line_hang_from_stalks():
    line = "mma(q, key, acc)"
    labels = label(line, "key", "second"), label(line, "q", "first"), label(line, "acc", "third")
    assert rows(*labels, help="swap them") == [
        "error[E0001]: wrong",
        " --> a.rs:1:8",
        "  |",
        "1 | mma(q, key, acc)",
        "  |     -  ^^^  --- third",
        "  |     |  |",
        "  |     |  second",
        "  |     first",
        "  |",
        "  = help: swap them",
    ]


def test_carets_follow_tabs_wide_characters_and_combining_marks():
    assert rows(label("\t形状 e\u0301 幅x", "幅x"))[3:] == [
        "1 |     形状 e\u0301 幅x",
        "  |            ^^^",
    ]


def test_other_lines_and_files_follow():
    labels = label("a", "a", number=120), label("b", "b", number=9), label("c", "c", file="b.rs")
    assert rows(*labels)[1:] == [
        *("   --> a.rs:120:1", "    |", "  9 | b", "    | -", "...", "120 | a", "    | ^"),
        *("    |", "   ::: b.rs:1:1", "    |", "  1 | c", "    | -"),
    ]


def test_a_long_line_is_cut_around_the_error():
    shown, carets = rows(label("x" * 5000 + "oops" + "y" * 5000, "oops"))[3:]
    assert len(shown) < 160
    assert shown.index("oops") == carets.index("^^^^")


def test_source_cannot_drive_the_terminal():
    assert not re.search("[\x1b\x07\u202e]", "".join(rows(label("\x1b[2J\x07\u202e x", "x"))))


def test_a_label_with_no_source_keeps_its_text():
    assert rows(Label(Span("a.rs", 3, 1, 3, 2), "here"))[1:] == [
        " --> a.rs:3:1",
        "  |",
        "  = note: here",
    ]


def test_colour_adds_nothing_but_escapes():
    diagnostic = Diagnostic("E0001", "wrong", label("a b", "a", "x"), (label("a b", "b"),), ("n",))
    painted = render(diagnostic, color=True)
    assert painted != render(diagnostic) == re.sub(r"\x1b\[[\d;]*m", "", painted)


def test_json():
    diagnostic = Diagnostic("E0001", "wrong", label("let x", "x", "this"), help="fix")
    data = json.loads(json.dumps(to_json(diagnostic)))
    assert (data["code"], data["help"], data["rendered"]) == ("E0001", "fix", render(diagnostic))
    assert (data["primary"]["column"], data["primary"]["end_column"]) == (5, 6)
