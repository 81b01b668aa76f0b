"""A C and a Rust program that call a library's functions as their standard input says.

Each line is a function's place, then its arguments as integers: a tensor's address, extents and
strides, or a scalar's bits. After the last function come `synchronize`, then `cuCtxSetCurrent`.
"""

import shutil
import subprocess

import pytest

from tilery.build import c, rust

C_FLAGS = "-Wall -Wextra -Wshadow -Wconversion -pedantic -Werror"

_C_MAIN = """
#include <stdio.h>
#include <string.h>
#include "library.c"
int cuCtxSetCurrent(uint64_t);
static uint64_t next(void) { unsigned long long n = 0; return scanf("%llu", &n) == 1 ? n : ~0u; }
#define READ(type, name) type name; { \\
    uint64_t words[16]; \\
    for (size_t k = 0; k < (sizeof name + 7) / 8; k++) words[k] = next(); \\
    memcpy(&name, words, sizeof name); }
int main(void) {
    for (;;) {
        tilery_status status = tilery_success();
        switch (next()) { CASES default: return 0; }
        printf("%d %s\\n", status.error, status.message);
    }
}
"""
_RUST_MAIN = """
mod library;
use library::*;
unsafe extern "C" { fn cuCtxSetCurrent(context: u64) -> i32; }
fn main() {
    let text = std::io::read_to_string(std::io::stdin()).unwrap();
    let mut words = text.split_whitespace().map(|word| word.parse::<u64>().unwrap());
    let (mut next, stream) = (|| words.next().unwrap_or(!0), std::ptr::null_mut());
    loop {
        let outcome = unsafe { match next() { CASES _ => return } };
        let Err(error) = outcome else { println!("0 "); continue };
        let kind = match error.kind {
            ErrorKind::BadArgument => 1,
            ErrorKind::UnsupportedDevice => 2,
            ErrorKind::DriverFailed(_) => 3,
            ErrorKind::KernelFailed => 4,
        };
        println!("{kind} {error}");
    }
}
"""


def require_rust():
    found = shutil.which("rustc") and subprocess.run(["rustc", "-V"], capture_output=True).stdout
    if not found or int(found.split(b".")[1]) < 85:
        pytest.skip("needs Rust 1.85 or later")


def compile_host(language, library, folder, libcuda):
    """With every warning an error, and every overflow fatal."""
    if language == "c":
        (folder / "library.c").write_text(c.whole(library))
        (folder / "main.c").write_text(_C_MAIN.replace("CASES", _c_cases(library)))
        sanitize = "-fsanitize=undefined -fsanitize-undefined-trap-on-error"
        command = f"cc -std=c99 {C_FLAGS} {sanitize} main.c -pthread -lcuda"
    else:
        require_rust()
        (folder / "library.rs").write_text(rust.source(library))
        (folder / "main.rs").write_text(_RUST_MAIN.replace("CASES", _rust_cases(library)))
        command = "rustc --edition 2021 -Dwarnings -Cprefer-dynamic -Crpath main.rs"
    done = subprocess.run(
        [*command.split(), "-L", libcuda, "-o", "host"], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return folder / "host"


def _c_cases(library):
    bodies = []
    for function in library.functions:
        reads = "".join(f"READ({c._type(p)}, a{k}) " for k, p in enumerate(function.parameters))
        passed = "".join(f", a{k}" for k in range(len(function.parameters)))
        bodies.append(f"{reads} status = {function.name}(NULL{passed});")
    bodies += [f"status = {library.name}_synchronize(NULL);", "cuCtxSetCurrent(next());"]
    return "\n".join(f"case {k}: {{ {body} break; }}" for k, body in enumerate(bodies))


def _rust_cases(library):
    calls = [
        f"{function.name}(stream, {', '.join(map(_rust_argument, function.parameters))})"
        for function in library.functions
    ]
    calls += ["synchronize(stream)", "{ cuCtxSetCurrent(next()); Ok(()) }"]
    return "\n".join(f"{k} => {call}," for k, call in enumerate(calls))


def _rust_argument(parameter):
    if parameter.kind == "tensor":
        sizes = f"[{'next() as _, ' * len(parameter.shape)}]"
        return f"Tensor::strided(next(), {sizes}, {sizes})"
    forms = {
        "bool": "next() != 0",
        "f16": "F16(next() as _)",
        "f32": "f32::from_bits(next() as _)",
        "f64": "f64::from_bits(next())",
    }
    is_pointer = parameter.kind == "pointer"
    return "Pointer::new(next())" if is_pointer else forms.get(parameter.element, "next() as _")
