"""The report that `tilery explain` prints."""

from collections.abc import Iterator
from itertools import groupby

from tilery.explain.findings import Finding
from tilery.explain.inspection import Inspection

_MOST_RANKED = 8
"""A screenful. The rest are marked at their lines."""


def report(inspection: Inspection) -> str:
    sections = [
        ("Slow paths, the costliest first", list(_slow_paths(inspection)) or ["none found"]),
        ("Resources", [f"{name:15}{value}" for name, value in inspection.resources().items()]),
        ("Assumed of the arguments", inspection.assumptions()),
        ("Checked at launch", inspection.launch_checks()),
        ("Warnings", inspection.warnings()),
    ]
    width = max((len(n.topic) for each in inspection.findings for n in each.notes), default=0)
    for heading, found in groupby(inspection.findings, lambda each: _heading(inspection, each)):
        # Notes of no op in particular come first, so that none seems to belong to the one above.
        listed = sorted(found, key=lambda each: bool(each.subject or each.site[1:]))
        groups = [tuple(_lines(inspection, finding, width)) for finding in listed]
        sections.append((heading, [line for group in dict.fromkeys(groups) for line in group]))
    lines = [inspection.title]
    for heading, body in sections:
        if body:
            lines += ["", heading, *(f"  {line}" for line in body)]
    return "".join(f"{line}\n" for line in lines)


def _slow_paths(inspection: Inspection) -> Iterator[str]:
    ranked = inspection.slow_paths()
    for rank, (headline, *reasons) in enumerate(ranked[:_MOST_RANKED], 1):
        yield f"{rank}. {headline}"
        yield from (f"     {reason}" for reason in reasons)
    if rest := ranked[_MOST_RANKED:]:
        yield f"and {len(rest)} more, marked `slow` below"


def _heading(inspection: Inspection, finding: Finding) -> str:
    """The line of the kernel itself, whatever helper the op is in."""
    return inspection.quoted(finding.site[-1]) if finding.site else "Decisions"


def _lines(inspection: Inspection, finding: Finding, width: int) -> Iterator[str]:
    titles = [finding.subject] * bool(finding.subject)
    titles += [f"in {inspection.quoted(span)}" for span in finding.site[:-1][:1]]
    if titles:
        yield ", ".join(titles)
    for note in finding.notes:
        mark = "slow: " * (note in finding.slow)
        yield f"{'  ' * bool(titles)}{note.topic:{width}}  {mark}{note.text}"
