"""The front end: Rust source to the `tile` dialect.

    parser/      skips host code, and parses device modules into the tree of `syntax`
    inference/   decides every type, once for each instantiation of a function
    emission/    inlines calls and builds the IR
    builtins/    the library, as rows that both of those read

MLIR is imported only when a kernel is emitted.
"""

from tilery.frontend.parser import parse
from tilery.frontend.program import Program
from tilery.frontend.syntax import SourceFile

__all__ = ["Program", "SourceFile", "parse"]
