"""Compiles a kernel while watching, and keeps what the reports need as plain data."""

import re
from dataclasses import dataclass
from functools import cached_property

from tilery import compiler
from tilery.compilation import Job
from tilery.compiler.notes import collecting
from tilery.compiler.target import target
from tilery.dialect import session
from tilery.dialect.builder import Site, site_of
from tilery.dialect.contract import wording
from tilery.dialect.contract.errors import Span
from tilery.dialect.contract.manifest import Manifest
from tilery.dialect.kernel import kernels_in
from tilery.dialect.printer import Listing, listing_of
from tilery.explain.costs import Cost, cost_of_spills, costs_by_site
from tilery.explain.findings import Finding, gather, subjects_of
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
    findings: list[Finding]

    @property
    def title(self) -> str:
        return f"{wording.instance_text(self.manifest.signature)} for {self.manifest.arch}"

    def resources(self) -> dict[str, str]:
        manifest, machine = self.manifest, target(self.manifest.arch)
        usage = self.assembly.usage[manifest.symbol]
        shared_bytes = manifest.shared_bytes + usage.static_shared_bytes
        held = occupancy(machine, manifest.threads, usage.registers, shared_bytes)
        return {
            "threads": f"{manifest.threads} in a thread block",
            "registers": f"{usage.registers} a thread",
            "spills": f"{usage.spill_bytes} bytes a thread" if usage.spill_bytes else "none",
            "shared memory": f"{shared_bytes} of {machine.shared_bytes} bytes",
            "occupancy": f"{held.warps / held.most_warps:.0%}: {held.warps} of {held.most_warps}"
            f" warps in {held.blocks} thread block{'s' * (held.blocks != 1)} a multiprocessor,"
            f" limited by {' and '.join(held.limits)}",
            "thread blocks": wording.expression_text(manifest.ctas),
        }

    def slow_paths(self) -> list[list[str]]:
        """A headline and the reasons for each, the costliest first."""
        found = []
        if any("serialized" in warning for warning in self.warnings()):
            found.append(["every `wgmma`", "`ptxas` makes each wait for the last; see its warning"])
        slow = [finding for finding in self.findings if finding.slow]
        for finding in sorted(slow, key=lambda finding: -finding.share):
            reasons = (f"{note.topic}: {note.text}" for note in finding.slow)
            found.append([self._headline(finding), *reasons])
        return found

    def _headline(self, finding: Finding) -> str:
        """For example "moe.rs:41: load of 128x64 bf16 from `x`, in the loop at line 38"."""
        if not finding.site:
            return finding.subject or "the kernel"
        call = finding.site[-1]
        if not finding.subject:
            return self.quoted(call)
        headline = f"{call.file}:{call.line}: {finding.subject}"
        for loop in (finding.loop or ())[:1]:
            place = f"line {loop.line}" if loop.file == call.file else f"{loop.file}:{loop.line}"
            headline += f", in the loop at {place}"
        return headline

    def quoted(self, span: Span) -> str:
        """A place, and its line of source if that is at hand."""
        source = "".join(self.sources.get(span.file, [])[span.line - 1 : span.line]).strip()
        return f"{span.file}:{span.line}{f': {source}' * bool(source)}"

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
        """Topics and texts, at the line of their op and of each call that leads to it."""
        found: dict[Place | None, dict[tuple[str, str], None]] = {}
        for finding in self.findings:
            lead = f"{finding.subject}: " * bool(finding.subject)
            places: list[Place | None] = [(span.file, span.line) for span in finding.site]
            for place in places or [None]:
                remarks = ((note.topic, lead + note.text) for note in finding.notes)
                found.setdefault(place, {}).update(dict.fromkeys(remarks))
        return {place: list(remarks) for place, remarks in found.items()}


def inspect(job: Job) -> Inspection:
    """The job must hold one kernel."""
    subjects, costs, own = {}, {}, Site()
    with session(), collecting() as notes:
        module = job.module("tile")
        tile = listing_of(module)
        for kernel in kernels_in(module):
            subjects, own = subjects_of(kernel), site_of(kernel.op)
        with job.locating_errors():
            compiler.lower(module, job.arch, "block", passes=job.passes)
            block = listing_of(module)
            for kernel in kernels_in(module):
                costs = costs_by_site(kernel, target(job.arch))
            compiler.lower(module, job.arch, "ptx", passes=job.passes)
        ptx, manifest = compiler.ptx_of(module), compiler.manifests_of(module)[0]
    assembly = compiler.assemble(ptx, job.arch)
    if spill_bytes := assembly.usage[manifest.symbol].spill_bytes:
        has_loop = any(finding.loop is not None for finding in subjects.values())
        spills = cost_of_spills(spill_bytes, manifest.threads, has_loop)
        costs[own] = costs.get(own, Cost()) + spills
    return Inspection(
        sources={path: re.split(r"\r?\n", text) for path, text in job.source_texts().items()},
        tile=tile,
        block=block,
        ptx=ptx,
        manifest=manifest,
        assembly=assembly,
        findings=gather(subjects, notes, costs),
    )
