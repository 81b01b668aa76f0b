"""Gathers the passes' notes by the op of the source that they concern, and ranks the slow ones."""

from dataclasses import dataclass, field

from mlir import ir

from tilery.compiler.analysis.memory import Memory
from tilery.compiler.ir.control_flow import loops_around
from tilery.compiler.ir.views import ATOMICS, MemoryOp, Multiply, operand
from tilery.compiler.notes import Note
from tilery.dialect import tile
from tilery.dialect.builder import Site, site_of
from tilery.dialect.contract.wording import shape_text
from tilery.dialect.definition import definition
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import walk
from tilery.dialect.types import TileType, type_of
from tilery.explain.costs import Cause, Cost

_UNMODELLED_SHARE = 1 / 8
"""What a refusal is taken to cost where `costs` sees no difference, of the time of its op. It
is a guess that puts such a refusal below any slow path that halves an op's speed."""
_OF_THE_OP = ("access", "atomics", "multiply", "overlap", "pipeline")
"""The topics that concern an op's own speed. Under others, an op is only the obstacle."""
_NEGLIGIBLE_SHARE = 1 / 100
"""Of the kernel's time. The estimate cannot tell less than this from nothing."""


@dataclass
class Finding:
    """All that is known of one site."""

    site: Site
    subject: str = ""
    """What the op is, if it is an access or a multiply."""
    loop: Site | None = None
    """That of the nearest loop around it in the source."""
    notes: list[Note] = field(default_factory=list)
    share: float = 0
    """Of the kernel's estimated time, that which its slow paths add."""
    slow: list[Note] = field(default_factory=list)
    """The notes that tell of those, the costliest first."""


def subjects_of(kernel: Kernel) -> dict[Site, Finding]:
    """A finding for each access and multiply, as the source wrote them."""
    memory, found = Memory(kernel), dict[Site, Finding]()
    for op in walk(kernel.body):
        if (subject := _subject(op, memory)) and (site := site_of(op)) not in found:
            loop = next(map(site_of, loops_around(op)), None)
            found[site] = Finding(site, subject, loop)
    return found


def _subject(op: ir.Operation, memory: Memory) -> str | None:
    if Multiply.of(op) or definition(op) is tile.MMAF_SCALED:
        factors = (_tile_text(type_of(operand(op, side))) for side in ("lhs", "rhs"))
        return f"multiply of {' by '.join(factors)}"
    if (access := MemoryOp.of(op)) is None:
        return None
    verb, way = ("store", "to") if access.writes else ("load", "from")
    names = sorted(f"`{root.name}`" for root in memory[access.address] if root.name)
    place = f" {way} {' or '.join(names)}" if names else ""
    return (
        f"{'atomic update' if access.row in ATOMICS else verb} of {_tile_text(access.type)}{place}"
    )


def _tile_text(kind: TileType) -> str:
    return f"{shape_text(kind.shape) or 'one'} {kind.element}"


def gather(
    subjects: dict[Site, Finding], notes: list[Note], costs: dict[Site, Cost]
) -> list[Finding]:
    """In the order of the kernel's own lines."""
    found = dict(subjects)
    for note in dict.fromkeys(notes):
        found.setdefault(note.site, Finding(note.site)).notes.append(note)
    total = sum(cost.cycles for cost in costs.values()) or 1
    for site, cost in costs.items():
        _weigh(found.setdefault(site, Finding(site)), cost.times(1 / total))
    for site, finding in subjects.items():
        if not finding.notes:
            finding.notes += _plain_notes(site, costs.get(site))
    with_notes = (finding for finding in found.values() if finding.notes)
    return sorted(with_notes, key=lambda finding: _order(finding.site))


def _weigh(finding: Finding, shares: Cost) -> None:
    """What the code shows to be slow is so, whether or not a pass has said it."""
    ranked = sorted(shares.excess.items(), key=lambda item: -item[1])
    for cause, share in ranked:
        if share >= _NEGLIGIBLE_SHARE:
            finding.share += share
            finding.slow += _notes_of(finding, cause)
    others = [note for note in finding.notes if _is_unmodelled(note, shares)]
    unmodelled = _UNMODELLED_SHARE * shares.cycles * bool(others)
    if finding.slow or unmodelled >= _NEGLIGIBLE_SHARE:
        finding.share = max(finding.share, unmodelled)
        finding.slow = list(dict.fromkeys([*finding.slow, *others]))


def _is_unmodelled(note: Note, cost: Cost) -> bool:
    """Whether it is a refusal that slows its op in a way that the cost does not count."""
    is_counted = any(c.topic == note.topic and c.phrase in note.text for c in cost.excess)
    return note.is_refusal and note.topic in _OF_THE_OP and not is_counted


def _notes_of(finding: Finding, cause: Cause) -> list[Note]:
    """What the passes said of the cause. If that is nothing, a new note."""
    related = [note for note in finding.notes if note.topic == cause.topic]
    if said := [note for note in related if note.is_refusal or cause.phrase in note.text]:
        return said
    finding.notes.append(Note(cause.topic, cause.text, finding.site, is_refusal=True))
    return finding.notes[-1:]


def _plain_notes(site: Site, cost: Cost | None) -> list[Note]:
    """For an op of which no pass has spoken, as when compiling starts from block IR."""
    if cost is None:
        return [Note("code", "none of its own: it is part of another op, or is not needed", site)]
    return [Note(cause.topic, cause.text, site) for cause in cost.excess]


def _order(site: Site) -> list[tuple[str, int, int, int]]:
    """By line, and within a line in the order of evaluation, which is that in which ops end."""
    return [(span.file, span.line, span.end_line, span.end_column) for span in reversed(site)]
