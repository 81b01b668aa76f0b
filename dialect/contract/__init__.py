"""What the compiler and a host agree on, as plain data: signatures, manifests and errors.

Nothing here imports MLIR, so a program that only launches never loads it.
"""
