"""Random nests of branches, loops, exits and calls, written both in Rust and in Python."""

import os
import random

import numpy as np
import pytest

import tilery

SEEDS = range(int(os.environ.get("TILERY_PROGRAMS", 16)))
BLOCKS = 12


class Writer:
    def __init__(self, seed):
        self.rng, self.rust, self.python, self.names = random.Random(seed), [], [], 0

    def line(self, depth, rust, python):
        self.rust.append("    " * depth + rust)
        self.python.append("    " * depth + python)

    def function(self, number):
        self.callable = number
        self.line(0, f"fn f{number}(mut a: i32, mut b: i32) -> i32 {{", f"def f{number}(a, b):")
        self.block(1, in_loop=False)
        self.line(1, "a * 101 + b }", "return a * 101 + b")

    def condition(self):
        tests = [
            f"{self.rng.choice('ab')} % {self.rng.randint(2, 5)} {self.rng.choice(['==', '!='])} 0"
            for _ in range(self.rng.randint(1, 2))
        ]
        rust, python = self.rng.choice([(" && ", " and "), (" || ", " or ")])
        return rust.join(tests), python.join(tests)

    def nested(self, depth, rust, python, in_loop, first=None):
        self.line(depth, f"{rust} {{", f"{python}:")
        if first:
            self.line(depth + 1, f"{first[0]};", first[1])
        self.block(depth + 1, in_loop)
        self.line(depth, "}", "")

    def block(self, depth, in_loop):
        rng = self.rng
        for _ in range(rng.randint(1, 3)):
            self.statement(depth, in_loop, rng.randrange(9 if depth < 4 else 2))
        if depth > 1 and rng.random() < 0.35:
            leave = rng.choice(["return a + 2 * b", *["break", "continue"] * 2 * in_loop])
            self.line(depth, f"{leave};", leave)

    def statement(self, depth, in_loop, kind):
        rng, self.names = self.rng, self.names + 1
        i, x = f"i{self.names}_", rng.choice("ab")
        if kind < 2:
            value = (
                f"f{rng.randrange(self.callable)}(b, a)" if kind and self.callable else "a + 3 * b"
            )
            update = f"{x} = ({value} + {rng.randint(1, 9)}) % 97"
            self.line(depth, f"{update};", update)
        elif kind < 6:
            rust, python = self.condition()
            self.nested(depth, f"if {rust}", f"if {python}", in_loop)
            if kind == 5:
                self.nested(depth, "else", "else", in_loop)
        elif kind == 6:
            first = (f"{x} += {i}",) * 2
            self.nested(depth, f"for {i} in 0..a % 4", f"for {i} in range(a % 4)", True, first)
        else:
            self.line(depth, f"let mut {i} = 0;", f"{i} = 0")
            if kind == 7:
                self.nested(
                    depth, f"while {i} < b % 3", f"while {i} < b % 3", True, (f"{i} += 1",) * 2
                )
            else:
                first = f"{i} += 1; if {i} > 2 {{ break; }}", f"if ({i} := {i} + 1) > 2: break"
                self.nested(depth, "loop", "while True", True, first)


@pytest.mark.parametrize("seed", SEEDS)
def test_rust_and_python_agree(backend, seed):
    writer, functions = Writer(seed), {}
    for number in range(2):
        writer.function(number)
    exec("\n".join(writer.python), functions)
    source = (
        "\n".join(writer.rust)
        + """
        #[cutile::entry]
        fn kernel(z: &mut Tensor<i32, {[1]}>) {
            z.store(constant(f1(program_id(0), program_id(0) * 7 % 11), z.shape()));
        }"""
    )
    z = np.zeros(BLOCKS, np.int32)
    backend.run(tilery.loads(source).kernel, z)
    assert z.tolist() == [functions["f1"](k, k * 7 % 11) for k in range(BLOCKS)], source
