"""The second front end: NVIDIA's Tile IR, as cuTile Python, Rust and Julia emit it.

    bytecode/    reads the file into plain records, from a table of op formats
    emission/    turns one entry into the `tile` dialect
    tokens.py    finds the pointers whose accesses are never ordered
    program.py   the entries as a caller sees them

MLIR is imported only when a kernel is emitted.
"""

from tilery.frontend.tile_ir.program import BytecodeProgram

__all__ = ["BytecodeProgram"]
