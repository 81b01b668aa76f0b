"""A compiled kernel as a file: one header line with the version and a checksum, then JSON."""

import binascii
import hashlib
import json
from dataclasses import dataclass, replace

from tilery.compilation import Job
from tilery.dialect.contract import records
from tilery.dialect.contract.conditions import manifest_data
from tilery.dialect.contract.errors import TileryError
from tilery.dialect.contract.manifest import FORMAT_VERSION, Manifest

MAGIC = b"tilery-bundle"


@dataclass(frozen=True)
class Bundle:
    """The JSON that follows the header."""

    manifest: Manifest
    ptx: str
    cubin: str
    """In base 64."""
    job: Job
    """What the code was compiled from. Launching on a GPU does not use it."""


def pack(manifest: Manifest, ptx: str, cubin: bytes, job: Job) -> bytes:
    """The contents of a bundle's file."""
    bundle = Bundle(
        manifest, ptx, binascii.b2a_base64(cubin, newline=False).decode(), job.portable()
    )
    body = json.dumps(records.to_data(bundle) | {"manifest": manifest_data(manifest)}).encode()
    checksum = hashlib.sha256(body).hexdigest().encode()
    return b"%s %d %s\n%s" % (MAGIC, manifest.version, checksum, body)


def unpack(contents: bytes, name: str) -> tuple[Manifest, str, bytes, Job]:
    """The manifest, PTX, cubin and job. Errors call the file `name`."""
    header, _, body = contents.partition(b"\n")
    words = header[:200].split()
    if len(words) != 3 or words[0] != MAGIC:
        raise TileryError(f"`{name}` is not a Tilery bundle; make one with `--emit bundle`")
    if words[1] not in (b"%d" % (version + 1) for version in range(FORMAT_VERSION)):
        raise TileryError(
            f"`{name}` is a bundle of version {words[1].decode(errors='replace')}, but this"
            f" Tilery reads versions up to {FORMAT_VERSION}; compile it again"
        )
    try:
        if hashlib.sha256(body).hexdigest().encode() != words[2]:
            raise ValueError("its checksum is wrong")
        match data := json.loads(body):
            case {"manifest": dict(fields)}:
                fields.pop("conditions", None)  # they follow from the rest
        bundle = records.from_data(Bundle, data)
        manifest = bundle.manifest
        if "writes" not in data["manifest"]:
            manifest = replace(manifest, writes=_likely_writes(bundle))
        return manifest, bundle.ptx, binascii.a2b_base64(bundle.cubin), bundle.job
    except (ValueError, RecursionError) as error:
        raise TileryError(f"`{name}` is damaged ({error}); compile it again") from None


def _likely_writes(bundle: Bundle) -> tuple[str, ...]:
    """Release 0.1.0 did not record them. Its tensors count if there is any sign of raw writes."""
    arrays = [each for each in bundle.manifest.signature.parameters if each.kind != "scalar"]
    has_outputs = any(each.is_output for each in arrays)
    is_safe = has_outputs and not any("unsafe" in source.text for source in bundle.job.sources)
    return tuple(p.name for p in arrays if p.is_output or p.kind == "pointer" or not is_safe)
