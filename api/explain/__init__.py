"""What the compiler chose for a kernel, and why: as text, or as a page that shows every stage.

Both compile the kernel afresh, since the cache keeps neither IR nor reasons.
"""

from typing import Protocol

from tilery.compilation import Job


class Compiled(Protocol):
    """A `CompiledKernel`, which imports this package."""

    job: Job


def explain(compiled: Compiled) -> str:
    """Registers, spills, shared memory and occupancy, then the decisions by source line."""
    from tilery.display import Text
    from tilery.explain.inspection import inspect
    from tilery.explain.text import report

    return Text(report(inspect(compiled.job)))


def explain_html(compiled: Compiled) -> str:
    """One self-contained page, with source, both stages of IR and PTX side by side."""
    from tilery.explain.inspection import inspect
    from tilery.explain.page import page

    return page(inspect(compiled.job))
