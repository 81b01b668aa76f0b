"""What can be known about a kernel without running it. Nothing here changes IR."""

from tilery.compiler.analysis.integers.facts import Facts
from tilery.compiler.analysis.memory import Memory

__all__ = ["Facts", "Memory"]
