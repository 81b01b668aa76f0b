"""Emission of the `tile` dialect from checked functions, with every call inlined."""
