"""Compiles a kernel while watching, and keeps what the reports need as plain data."""

import re
from dataclasses import dataclass
from functools import cached_property

from tilery import compiler
from tilery.compilation import Job
from tilery.compiler.notes import Note, collecting
from tilery.compiler.target import target
from tilery.dialect import session
from tilery.dialect.contract import wording
from tilery.dialect.contract.manifest import Manifest
from tilery.dialect.printer import Listing, listing_of
from tilery.explain.occupancy import occupancy

Place = tuple[str, int]
"""A file and a line."""


@dataclass(frozen=True)
class Inspection:
    sources: dict[str, list[str]]
    """The lines of each file whose text is at hand."""
    tile: Listing
    block: Listing
    ptx: str
    manifest: Manifest
    assembly: compiler.Assembly
    notes: list[Note]

    @property
    def title(self) -> str:
        return f"{wording.instance_text(self.manifest.signature)} for {self.manifest.arch}"

    def resources(self) -> dict[str, str]:
        manifest, machine = self.manifest, target(self.manifest.arch)
        usage = self.assembly.usage[manifest.symbol]
        held = occupancy(machine, manifest.threads, usage.registers, manifest.shared_bytes)
        return {
            "threads": f"{manifest.threads} in a thread block",
            "registers": f"{usage.registers} a thread",
            "spills": f"{usage.spill_bytes} bytes a thread" if usage.spill_bytes else "none",
            "shared memory": f"{manifest.shared_bytes} of {machine.shared_bytes} bytes",
            "occupancy": f"{held.warps / held.most_warps:.0%}: {held.warps} of {held.most_warps}"
            f" warps in {held.blocks} thread block{'s' * (held.blocks != 1)} a multiprocessor,"
            f" limited by {' and '.join(held.limits)}",
            "thread blocks": wording.expression_text(manifest.ctas),
        }

    def assumptions(self) -> list[str]:
        facts = map(wording.assumptions, self.manifest.signature.parameters)
        return [", ".join(of_parameter) for of_parameter in facts if of_parameter]

    def launch_checks(self) -> list[str]:
        checks = self.manifest.signature.checks
        return [f"{wording.expression_text(c.condition)}  ({c.location})" for c in checks]

    def warnings(self) -> list[str]:
        """What `ptxas` said besides its resource report, such as that it serialized `wgmma`."""
        return re.findall(r"^ptxas .*(?:warning|Performance Loss).*", self.assembly.log, re.M)

    @cached_property
    def remarks(self) -> dict[Place | None, list[tuple[str, str]]]:
        """Topics and texts in source order, each once; those with no place come first."""
        found: dict[Place | None, dict[tuple[str, str], None]] = {}
        for note in self.notes:
            place = (note.span.file, note.span.line) if note.span else None
            found.setdefault(place, {})[note.topic, note.text] = None
        return {place: list(found[place]) for place in sorted(found, key=lambda p: p or ("", 0))}


def inspect(job: Job) -> Inspection:
    """The job must hold one kernel."""
    listings = []
    with session(), collecting() as notes:
        module = job.module(None)
        with job.locating_errors():
            for stage in ("tile", "block"):
                compiler.lower(module, job.arch, stage, passes=job.passes)
                listings.append(listing_of(module))
            compiler.lower(module, job.arch, "ptx", passes=job.passes)
        ptx, manifest = compiler.ptx_of(module), compiler.manifests_of(module)[0]
    return Inspection(
        sources={path: re.split(r"\r?\n", text) for path, text in job.source_texts().items()},
        tile=listings[0],
        block=listings[1],
        ptx=ptx,
        manifest=manifest,
        assembly=compiler.assemble(ptx, job.arch),
        notes=notes,
    )
