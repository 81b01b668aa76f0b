"""One generic launcher in machine code, made with MLIR's `ExecutionEngine` for hot kernels.

It repeats launches that the Python path has already made, and declines anything else, so it
decides nothing and reports no errors.
"""
