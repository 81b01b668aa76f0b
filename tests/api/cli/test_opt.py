import os
import random
import re
import subprocess
import sys

import pytest

from tilery.dialect import parsing

SOFTMAX = "compile examples/yardstick.rs -k softmax -G E=f16 -G BM=2 -G BN=128 --generic"
TOKEN = re.compile(r"[%#!@]?[\w.]+|\\22|\S")


def opt_in_a_process(text, *options):
    command = [sys.executable, "-m", "tilery", "opt", "-", *options]
    environment = {**os.environ, "TILERY_TRACEBACK": ""}
    return subprocess.run(command, input=text, capture_output=True, text=True, env=environment)


def mutated(text, generator):
    """One token is dropped, doubled or replaced by one like it, or the text is cut short."""
    tokens = list(TOKEN.finditer(text))
    victim = generator.choice(tokens)
    alike = [t[0] for t in tokens if t[0][0] == victim[0][0] or (t[0] + victim[0]).isdecimal()]
    start, end = victim.span()
    replacement = generator.choice(["", victim[0] * 2, *generator.choices(alike, k=6), None])
    return text[:start] if replacement is None else text[:start] + replacement + text[end:]


@pytest.mark.parametrize("stage", ["tile", "block", "nvvm", "llvm"])
def test_damaged_ir_compiles_or_gives_a_diagnostic(cli, stage):
    text, generator = cli(f"{SOFTMAX} --emit {stage}").out, random.Random(stage)
    parts = "\n// -----\n".join(mutated(text, generator) for _ in range(40))
    done = opt_in_a_process(parts, "--split-input-file")
    assert done.returncode == 1
    assert "error[E0901]" in done.stderr
    assert not re.search("Traceback|internal error", done.stderr)


def test_ir_that_makes_llvm_abort_gives_a_diagnostic(cli):
    text = cli(f"{SOFTMAX} --emit llvm").out
    broken = re.sub(r'(asm_string = ")', r"\1$99 ", text, count=1)
    done = opt_in_a_process(broken)
    assert done.returncode == 1
    assert "error[E0903]" in done.stderr


def test_tile_ir_remembers_its_target_but_is_not_tied_to_it(cli):
    text = cli(f"{SOFTMAX} --emit tile --arch sm_86").out
    assert ".target sm_86" in cli("opt -", stdin=text).out
    assert ".target sm_89" in cli("opt - --arch sm_89", stdin=text).out


def test_block_ir_is_tied_to_its_target_and_cannot_go_back(cli):
    text = cli(f"{SOFTMAX} --emit block --arch sm_86").out
    assert "lowered for sm_86" in cli("opt - --arch sm_89", stdin=text, status=1).err
    assert "cannot go back" in cli("opt - --emit tile", stdin=text, status=2).err


def test_every_pass_by_name_gives_the_same_ptx(cli):
    names = [line.split()[1] for line in cli("opt --list-passes").out.splitlines()]
    text = cli(f"{SOFTMAX} --emit tile").out
    later = names[cli("opt --list-passes").out.count("tile  ") :]
    for count in (len(later) - 2, len(later) - 1, len(later)):
        outcome = cli(f"opt - --passes {','.join(later[:count])} --emit ptx", stdin=text)
        assert outcome.out == cli(SOFTMAX).out


def test_a_pass_of_the_wrong_stage_is_refused(cli):
    first, *_, last = (line.split()[1] for line in cli("opt --list-passes").out.splitlines())
    text = cli(f"{SOFTMAX} --emit nvvm").out
    assert "nvvm stage" in cli(f"opt - --passes {first}", stdin=text, status=2).err
    assert "llvm stage" in cli(f"opt - --passes {last}", stdin="module {}", status=2).err


@pytest.mark.parametrize("stage", ["tile", "block"])
def test_damaged_readable_ir_compiles_or_gives_a_located_diagnostic(cli, stage):
    text = cli(f"{SOFTMAX.removesuffix('--generic')} --emit {stage}").out
    generator = random.Random(stage)
    parts = "\n// -----\n".join(mutated(text, generator) for _ in range(60))
    done = opt_in_a_process(parts, "--split-input-file")
    assert done.returncode == 1
    assert done.stderr.count("error[E0901]") > 20
    assert not re.search(r"Traceback|internal error|E0901.*\n(?! *--> <stdin>)", done.stderr)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("module {\n" * 5000, "<stdin>:201:8"),
        ("module attributes {tile.x = " + "[" * 100_000, "nests deeper"),
        (b"\xff\xfe\x00ML", "error[E0901]"),
        (b"ML\xefR\x0d", "error[E0901]"),
        ('module attributes {tile.stage = "cake"} {}', "`tile.stage` is `cake`"),
        ("module attributes {tile.arch = 90} {}", "must be a string"),
        ("module {}", "no kernel"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_text_that_is_not_a_kernel(cli, text, message):
    assert message in cli("opt -", stdin=text, status=1).err


def test_brackets_in_strings_and_comments_do_not_nest(cli):
    many = "(" * 2 * parsing.MAX_NESTING
    text = (
        f'// {many}\nfunc.func @k() {{ "tile.print"() {{text = "\\"{many}"}} : () -> () return }}'
    )
    assert many in cli("opt - --passes=", stdin=text).out


def test_ir_past_the_size_limit_is_refused(cli, monkeypatch):
    monkeypatch.setattr(parsing, "MAX_CHARACTERS", 10)
    assert "longer than the limit" in cli("opt -", stdin="module { module {} }", status=1).err


def test_an_unknown_pass_is_a_usage_error(cli):
    assert "--list-passes" in cli("opt - --passes zzz", stdin="module {}", status=2).err
