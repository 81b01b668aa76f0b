"""Passes that place each tile in registers and shared memory, and order the threads."""
