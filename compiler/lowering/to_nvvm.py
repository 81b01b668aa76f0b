"""`lower-to-nvvm`: one walk turns each kernel into the code of a thread, and its manifest."""

from dataclasses import replace

from mlir import ir

from tilery.compiler.analysis import Memory
from tilery.compiler.ir.settings import Decisions
from tilery.compiler.lowering import (  # noqa: F401  (importing them registers their rules)
    bulk,
    clusters,
    control,
    counters,
    matrix,
    memory,
    own_maps,
    reductions,
    reports,
    rings,
    roles,
    shapes,
    shared,
    values,
    widening,
)
from tilery.compiler.lowering.emitter import Emitter, attribute, type_name
from tilery.compiler.lowering.results import set_manifests
from tilery.compiler.lowering.state import Lowering
from tilery.compiler.target import Target
from tilery.dialect.contract.manifest import (
    TENSOR_MAP_ALIGNMENT,
    TENSOR_MAP_BYTES,
    Argument,
    Clusters,
    Manifest,
)
from tilery.dialect.contract.signature import LaunchCheck
from tilery.dialect.elements import by_name
from tilery.dialect.kernel import Kernel, kernels_in
from tilery.dialect.traversal import is_unused, ops_in
from tilery.dialect.verifier import error_at

_TENSOR_MAP = (
    f"{{llvm.byval = !llvm.array<{TENSOR_MAP_BYTES} x i8>,"
    f" llvm.align = {TENSOR_MAP_ALIGNMENT}, nvvm.grid_constant}}"
)


def lower_to_nvvm(module: ir.Module, target: Target) -> None:
    """Replaces the module's kernels with one `gpu.module`."""
    functions = ops_in(module.body)
    body = _define("gpu.module", "kernels", module.body)
    set_manifests(module, [_lower_kernel(kernel, body, target) for kernel in kernels_in(module)])
    for function in functions:
        function.erase()


def _define(name: str, symbol: str, parent: ir.Block) -> ir.Block:
    """Appends an op with this symbol, and returns its empty body."""
    attributes = {"sym_name": ir.StringAttr.get(symbol)}
    op = ir.Operation.create(name, attributes=attributes, regions=1, ip=ir.InsertionPoint(parent))
    return op.regions[0].blocks.append()


def _lower_kernel(kernel: Kernel, container: ir.Block, target: Target) -> Manifest:
    decided = Decisions(kernel)
    if not decided.compute_warps or decided.ctas is None:
        raise error_at(kernel.op, "E0901", "only the `block` stage can be lowered to NVVM")
    symbol = values.ptx_name(kernel.name)
    with kernel.op.location:
        entry = _define("llvm.func", symbol, container)
        low = Lowering(kernel, Emitter(target, container, entry), entry)
    for argument, (name, element) in zip(kernel.body.arguments, kernel.signature.inputs()):
        if target.is_bare or not is_unused(argument):
            low.values[argument] = [low.argument(name, element)]
    producers = decided.producer_warps
    if not producers:
        roles.await_previous_kernel(low)
    low.lower_block(kernel.body)
    if target.is_bare:
        own_maps.free_all(low)
    low.emit.create("llvm.return", [], [])
    threads = 32 * (low.warps + producers)
    _declare(entry, low, threads)
    arguments, size = _arguments(low)
    manifest = Manifest(
        symbol,
        target.arch,
        kernel.signature,
        arguments,
        size,
        threads,
        decided.shared_bytes,
        decided.ctas,
        tuple(low.faults),
        dependent_launch=target.has_dependent_launch,
        writes=Memory(kernel).written_parameters(),
        statics=() if target.is_bare else values.statics_of(kernel),
        clusters=_clusters(decided),
    )
    return _for_a_bare_host(kernel, manifest) if target.is_bare else manifest


def _clusters(decided: Decisions) -> Clusters | None:
    size, ctas = decided.cluster_size, decided.cluster_ctas
    return None if size is None or ctas is None else Clusters(size, ctas)


def _for_a_bare_host(kernel: Kernel, manifest: Manifest) -> Manifest:
    """A host that does read the manifest launches along x, so it can run only such grids."""
    signature = manifest.signature
    if len(manifest.arguments) != len(signature.inputs()):
        raise error_at(kernel.op, "E0901", "the kernel needs a value that a bare host cannot give")
    is_a_line = ("eq", ("mul", ("grid", 1), ("grid", 2)), 1)
    check = LaunchCheck(is_a_line, "a manifest launches bare code only along x", kernel.name)
    checked = replace(signature, checks=(*signature.checks, check))
    return replace(manifest, signature=checked, shared_bytes=0)


def _declare(entry: ir.Block, low: Lowering, threads: int) -> None:
    types = ", ".join(type_name(value.type) for value in entry.arguments)
    passing = (_TENSOR_MAP if name == "tensor_map" else "{}" for name, _ in low.arguments.values())
    attributes = {
        "function_type": f"!llvm.func<void ({types})>",
        "gpu.kernel": "unit",
        "nvvm.kernel": "unit",
        "nvvm.reqntid": f"array<i32: {threads}>",
    }
    if low.arguments:
        attributes["arg_attrs"] = f"[{', '.join(passing)}]"
    if (size := low.decided.fixed_cluster) > 1:
        attributes["nvvm.cluster_dim"] = f"array<i32: {size}, 1, 1>"
        if low.emit.target.is_bare:  # The driver then takes the host's grid to count clusters.
            attributes["nvvm.blocksareclusters"] = "unit"
    if resident := low.decided.residency:
        attributes["nvvm.minctasm"] = f"{resident} : i32"
    for name, text in attributes.items():
        entry.owner.attributes[name] = attribute(text)


def _arguments(low: Lowering) -> tuple[tuple[Argument, ...], int]:
    arguments, end = [], 0
    for value, (name, _) in low.arguments.items():
        is_map = name == "tensor_map"
        size = TENSOR_MAP_BYTES if is_map else by_name(name).bytes
        end += -end % (TENSOR_MAP_ALIGNMENT if is_map else size)
        arguments.append(Argument(name, end, value))
        end += size
    return tuple(arguments), end
