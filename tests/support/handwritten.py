"""Wraps a few lines of PTX as a kernel that the simulator and the GPU can both run."""

import re

import tilery
from tilery.compiled import CompiledKernel
from tilery.dialect.contract.manifest import TENSOR_MAP_BYTES, Argument, Manifest
from tilery.dialect.contract.signature import Parameter, Signature

_PROLOGUE = """
.version 8.4
.target sm_90a
.address_size 64
.file 1 "example.rs"
.extern .shared .align 1024 .b8 smem[];
{declarations}
.visible .entry example({parameters}) .reqntid {threads} .minnctapersm 1
{{
.reg .pred %p<16>; .reg .b16 %h<16>; .reg .b32 %r<256>; .reg .b64 %d<32>;
.reg .b32 %t, %s; .reg .b64 %x, %y, %map, %tw;
.loc 1 7 3
mov.u32 %t, %tid.x; cvt.u64.u32 %tw, %t; mov.u32 %s, smem;
ld.param.b64 %x, [x]; ld.param.b64 %y, [y];
cvta.to.global.u64 %x, %x; cvta.to.global.u64 %y, %y;
"""


def handwritten(body, threads=64, shared_bytes=4096, tensor_map=None, declarations=""):
    """A kernel of two byte pointers, `%x` and `%y`, which starts with the thread's number in `%t`
    and `%tw`, the address of shared memory in `%s`, and that of the tensor map in `%map`.

    `[%x + 4t]` is short for an address that many bytes further on for each thread.
    """
    parameters = [".param .b64 x", ".param .b64 y"]
    arguments = [Argument("ptr", 8 * k, ("address", name)) for k, name in enumerate("xy")]
    if tensor_map:
        parameters.append(f".param .align 64 .b8 map[{TENSOR_MAP_BYTES}]")
        arguments.append(Argument("tensor_map", 64, tensor_map))
        body = f"mov.b64 %map, map; cvta.param.u64 %map, %map;\n{body}"
    prologue = _PROLOGUE.format(
        declarations=declarations, parameters=", ".join(parameters), threads=threads
    )
    body = re.sub(r"([^;\n]*)\[%([xys]) \+ (\d+)t(?: \+ (\d+))?\]", _per_thread, body)
    signature = Signature("example", tuple(Parameter(name, "pointer", "u8") for name in "xy"))
    size = 64 + TENSOR_MAP_BYTES if tensor_map else 16
    manifest = Manifest(
        "example", "sm_90a", signature, tuple(arguments), size, threads, shared_bytes, ("grid", 0)
    )
    return CompiledKernel._restore(manifest, f"{prologue}{body}\nret;\n}}\n", None, None)


def _per_thread(match):
    before, base, stride, offset = match.groups("0")
    if base == "s":
        return f"mad.lo.u32 %r255, %t, {stride}, %s; {before}[%r255+{offset}]"
    return f"mad.lo.u64 %d31, %tw, {stride}, %{base}; {before}[%d31+{offset}]"


def run_on(backend, kernel, x, y, ctas=1):
    """`x` and `y` are contiguous arrays of any type."""
    pointers = (tilery.pointer(array.reshape(-1).view("u1")) for array in (x, y))
    return backend.run(kernel, *pointers, grid=(ctas,))
