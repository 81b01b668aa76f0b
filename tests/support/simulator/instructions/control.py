"""Branches, calls and exits, and the instructions that have no effect here."""

import re
import struct

import numpy as np

from support.simulator.decoding import ORDERS, SPACES, instruction, items
from support.simulator.errors import SimulationError, require
from support.simulator.instructions.barriers import release_if_full
from support.simulator.memory import WINDOWS

_CONVERSION = re.compile(rb"%([-+ #0]*\d*(?:\.\d*)?)(hh|h|ll|l|z)?(.?)", re.S)


@instruction("bra", "uni")
def branch(at):
    team, site = at.team, at.find(at.operands[0])

    def step(mask):
        team.resume(site, mask)
        return True

    return step


@instruction("brx.idx", "uni")
def branch_by_index(at):
    index, sites = at.source(0, "u32"), [at.find(label) for label in at.find(at.operands[1])]

    def step(mask):
        require(not (mask & (index >= len(sites))).any(), "illegal", "the index has no label")
        for k, site in enumerate(sites):
            at.team.resume(site, mask & (index == k))
        return True

    return step


def _call_parts(scope, text):
    """The callee, and the caller's variables for its results and its arguments."""
    pattern = r"call(?:\.uni)?\s*(\([^)]*\))?[\s,]*([$\w]+)[\s,]*(\([^)]*\))?"
    results, name, arguments = re.search(pattern, text).groups("()")
    return scope.find(name), *([scope.find(v) for v in items(x)] for x in (results, arguments))


def _pass_values(at, mask, sources, targets):
    frames, threads = at.cta.local.data, at.team.threads[at.team.lanes(mask)]
    for source, target in zip(sources, targets, strict=True):
        values = frames[threads, source.offset : source.offset + source.size]
        frames[threads, target.offset : target.offset + target.size] = values


@instruction("call", "uni")
def call(at):
    team = at.team
    callee, _, arguments = _call_parts(at.statement.scope, at.statement.text)
    if callee.name == "vprintf":
        return lambda mask: _print(at, mask, *arguments)
    if callee.name == "__assertfail":
        return trap(at)
    require(callee.start is not None, "unknown instruction", f"`{callee.name}` has no body")
    return_sites = team.return_sites.setdefault(callee, np.zeros(team.width, int))

    def step(mask):
        _pass_values(at, mask, arguments, callee.parameters)
        np.copyto(return_sites, at.site, where=mask)
        team.resume(callee.start, mask)
        return True

    return step


@instruction("ret exit", "uni")
def leave(at):
    team, cta, function = at.team, at.cta, at.statement.function

    def exit_kernel(mask):
        team.alive &= np.logical_not(mask)
        for barrier in list(cta.barriers.values()):
            release_if_full(cta, barrier)
        cta.wake()
        cta.cluster.pass_barrier_if_full()
        return True

    def return_to_caller(mask):
        sites = team.return_sites[function]
        for site in np.unique(sites[team.lanes(mask)]).tolist():
            caller, returning = cta.module.statements[site], mask & (sites == site)
            _pass_values(at, returning, function.results, _call_parts(caller.scope, caller.text)[1])
            team.resume(site + 1, returning)
        return True

    return exit_kernel if at.name == "exit" or function is cta.entry else return_to_caller


def _print(at, mask, format_variable, buffer_variable):
    for thread in at.team.threads[at.team.lanes(mask)]:
        frame = at.cta.local.data[thread].tobytes()
        (text,) = struct.unpack_from("q", frame, format_variable.offset)
        (buffer,) = struct.unpack_from("q", frame, buffer_variable.offset)
        values = frame[buffer - WINDOWS["local"] :] if buffer else b""
        at.cta.cluster.printed.append(_format(at.cta.globals, text, values))


def _format(memory, address, values):
    """C's `printf`, reading arguments from a buffer in which each is aligned to its size."""
    offset = count = 0

    def convert(match):
        nonlocal offset, count
        flags, length, letter = match.groups(b"")
        if letter == b"%":
            return b"%"
        count += 1
        require(count <= 32, "illegal", "printf takes at most 32 arguments")
        require(letter and letter in b"diuoxXcspeEfFgG", "illegal", f"printf has no {match[0]}")
        code = "q" if length in (b"l", b"ll", b"z") or letter in b"sp" else "i"
        code = "d" if letter in b"eEfFgG" else code if letter in b"di" else code.upper()
        offset += -offset % struct.calcsize(code)
        (value,) = struct.unpack_from(code, values, offset)
        offset += struct.calcsize(code)
        if letter == b"s":
            value = memory.string(value)
        if code == "d" and not np.isfinite(value):
            flags = re.sub(rb"^([-+ #]*)0+", rb"\1", flags)
        if letter in b"oxX" and b"#" in flags and (letter == b"o" or value == 0):
            # C gives zero no prefix, and makes an octal number's prefix one more digit.
            width, _, precision = flags.replace(b"#", b"").partition(b".")
            if letter == b"o" and value and not re.match(rb"[-+ ]*0", width):
                precision = b"%d" % max(int(precision or 0), len(f"0{value:o}"))
            flags = width + b"." * bool(precision) + precision
        return (b"%#x" if letter == b"p" else b"%" + flags + letter) % value

    return _CONVERSION.sub(convert, memory.string(address))


@instruction("trap brkpt")
def trap(at):
    def step(mask):
        raise SimulationError("illegal", "the kernel trapped, which destroys the CUDA context")

    return step


@instruction("fence membar", f"{ORDERS} gl proxy alias")
@instruction("prefetch prefetchu", f"{SPACES} L1 L2 L2::evict_last L2::evict_normal tensormap")
@instruction("cp.async.bulk.prefetch", "tensor 1d 2d 3d 4d 5d L2 global tile L2::cache_hint")
@instruction("pmevent", "mask")
@instruction("griddepcontrol nanosleep", "launch_dependents wait")
def nothing(at):
    return lambda mask: None


@instruction(
    "createpolicy.fractional", "L2::evict_last L2::evict_normal L2::evict_first L2::evict_unchanged"
)
def create_policy(at):
    return at.assign("b64", lambda: 0)
