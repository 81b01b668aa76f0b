"""The last two stages, which are MLIR's and LLVM's own passes."""

import json
import re

from mlir import ir
from mlir.passmanager import PassManager

from tilery.compiler.lowering import llvm_api
from tilery.compiler.lowering.results import manifests_of, set_ptx
from tilery.compiler.target import Target
from tilery.dialect.contract import wording
from tilery.dialect.contract.errors import CompileError, Diagnostic
from tilery.dialect.contract.manifest import Manifest
from tilery.dialect.traversal import ops_in

_FILE_NAME = re.compile(r'(\t\.file\t\d+ ")(.*)(?=")')
_TO_LLVM = "convert-scf-to-cf,convert-cf-to-llvm,convert-arith-to-llvm"
_ADD_LINE_INFO = "ensure-debug-info-scope-on-llvm-func{emission-kind=DebugDirectivesOnly}"


def lower_to_llvm(module: ir.Module) -> None:
    """Turns structured control flow into branches."""
    _run(module, _TO_LLVM)


def llvm_ir_of(module: ir.Module) -> str:
    """LLVM's own text for a module at the `llvm` stage, before LLVM optimises it."""
    from mlir._mlir_libs._mlirDialectsLLVM import translate_module_to_llvmir

    container = _container(module)
    container.attributes["llvm.target_triple"] = ir.StringAttr.get(llvm_api.TRIPLE)
    try:
        return str(translate_module_to_llvmir(container))
    finally:
        del container.attributes["llvm.target_triple"]


def emit_ptx(module: ir.Module, target: Target) -> None:
    """Leaves the text, with its header, as the module's `tile.ptx`."""
    header = "".join(map(_header, manifests_of(module)))
    container, features = _container(module), f"+ptx{target.ptx_version}"
    _run(module, _ADD_LINE_INFO)
    try:
        code = llvm_api.compile_to_ptx(container, target.arch, features, _llvm_passes(target))
    except llvm_api.LlvmError as error:
        raise _refusal(error) from None
    container.erase()
    set_ptx(module, header + _FILE_NAME.sub(_without_quotes, code))


def _llvm_passes(target: Target) -> list[str]:
    """Those of `default<O1>` that change the PTX of real kernels, in two thirds of its time."""
    combine = "instcombine<no-verify-fixpoint>"
    return [
        *("nvvm-intr-range", "sroa", "early-cse", "sccp", combine),
        *("simplifycfg", "early-cse<memssa>", combine, "reassociate"),
        *("loop-mssa(licm<no-allowspeculation>,loop-rotate,licm<allowspeculation>)", combine),
        *("loop(indvars,loop-deletion,loop-unroll-full)", "sccp", "bdce"),
        "simplifycfg<no-keep-loops;hoist-common-insts;sink-common-insts>",
        *(["slp-vectorizer"] if target.has_paired_f32 else []),
        *("loop-unroll<O1>", combine, "loop-mssa(licm<allowspeculation>)", "div-rem-pairs"),
    ]


def _container(module: ir.Module) -> ir.Operation:
    containers = [op for op in ops_in(module.body) if op.name == "gpu.module"]
    if len(containers) != 1:
        raise CompileError(Diagnostic("E0901", "expected one `gpu.module`"))
    return containers[0]


def _without_quotes(directive: re.Match[str]) -> str:
    """`ptxas` ends a string at any quote, even one that LLVM has escaped."""
    return directive[1] + directive[2].replace('\\"', "\\042")


def _run(module: ir.Module, passes: str) -> None:
    manager = PassManager.parse(f"builtin.module({passes})")
    manager.enable_verifier(False)
    try:
        manager.run(module.operation)
    except ir.MLIRError as error:
        raise _refusal(error) from None


def _refusal(error: Exception) -> CompileError:
    return CompileError(Diagnostic("E0804", f"LLVM refused the kernel: {error}"))


def _header(manifest: Manifest) -> str:
    signature = manifest.signature
    facts = (fact for parameter in signature.parameters for fact in wording.assumptions(parameter))
    lines = [
        f"{wording.instance_text(signature)}: {manifest.threads} threads,"
        f" {manifest.shared_bytes} bytes of dynamic shared memory",
        *(f"  assumes {fact}" for fact in facts),
    ]
    # PTX is ASCII, and a line break in a name must not end the comment.
    return "".join(f"// {json.dumps(line)[1:-1]}\n" for line in lines)
