"""Reads Tile IR's bytecode into the records of `model`. It trusts nothing in the file."""

from tilery.frontend.tile_ir.bytecode.sections import read_module

__all__ = ["read_module"]
