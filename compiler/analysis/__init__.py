"""What can be known about a kernel without running it. Nothing here changes IR."""

from tilery.compiler.analysis.integers.facts import Facts, launch_expression
from tilery.compiler.analysis.memory import Aliases, may_alias, may_be_written

__all__ = ["Aliases", "Facts", "launch_expression", "may_alias", "may_be_written"]
