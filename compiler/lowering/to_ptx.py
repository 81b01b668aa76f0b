"""The last two stages, which are MLIR's and LLVM's own passes."""

import ctypes
import json
import re
from functools import cache

from mlir import ir
from mlir.passmanager import PassManager

from tilery.compiler.lowering.results import manifests_of, set_ptx
from tilery.compiler.target import Target
from tilery.dialect import builder
from tilery.dialect.contract import wording
from tilery.dialect.contract.errors import CompileError, Diagnostic
from tilery.dialect.contract.manifest import Manifest
from tilery.dialect.traversal import ops_in

_FILE_NAME = re.compile(r'(\t\.file\t\d+ ")(.*)(?=")')
_TO_LLVM = "convert-scf-to-cf,convert-cf-to-llvm,convert-arith-to-llvm"
_TO_PTX = (
    "ensure-debug-info-scope-on-llvm-func{emission-kind=DebugDirectivesOnly},"
    "gpu-module-to-binary{format=isa}"
)
_SUPERLINEAR_PASSES = ("slsr", "nary-reassociate")
"""Their time is quadratic, or worse, in the length of a chain of integer ops. They save at most
a few instructions, before `ptxas` optimises again."""


def lower_to_llvm(module: ir.Module) -> None:
    """Turns structured control flow into branches."""
    _run(module, _TO_LLVM)


def llvm_ir_of(module: ir.Module) -> str:
    """LLVM's own text for a module at the `llvm` stage, before LLVM optimises it."""
    from mlir._mlir_libs._mlirDialectsLLVM import translate_module_to_llvmir

    container = _container(module)
    container.attributes["llvm.target_triple"] = ir.StringAttr.get("nvptx64-nvidia-cuda")
    try:
        return str(translate_module_to_llvmir(container))
    finally:
        del container.attributes["llvm.target_triple"]


def emit_ptx(module: ir.Module, target: Target) -> None:
    """Leaves a `gpu.binary`, and the text with its header as the module's `tile.ptx`."""
    from mlir._mlir_libs._mlirDialectsGPU import ObjectAttr

    header = "".join(map(_header, manifests_of(module)))
    container = _container(module)
    container.attributes["targets"] = ir.Attribute.parse(_target(container, target))
    _disable_superlinear_passes()
    _run(module, _TO_PTX)
    binary = next(op for op in ops_in(module.body) if op.name == "gpu.binary")
    code = bytes(ObjectAttr(binary.attributes["objects"][0]).object).rstrip(b"\0")
    set_ptx(module, header + _FILE_NAME.sub(_without_quotes, code.decode("utf-8", "replace")))


@cache
def _disable_superlinear_passes() -> None:
    """MLIR has no switch for LLVM's passes, so this sets an option of the LLVM that it links."""
    from mlir._mlir_libs import _mlir

    arguments = [b"tilery", f"-opt-disable={','.join(_SUPERLINEAR_PASSES)}".encode()]
    argv = (ctypes.c_char_p * len(arguments))(*arguments)
    ctypes.CDLL(_mlir.__file__).LLVMParseCommandLineOptions(len(arguments), argv, None)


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
        raise CompileError(Diagnostic("E0804", f"LLVM refused the kernel: {error}")) from None


def _target(container: ir.Operation, target: Target) -> str:
    # Higher levels take longer and change nothing, since `ptxas` optimises again.
    options = f'chip = "{target.arch}", features = "+ptx{target.ptx_version}", O = 1'
    symbols = (op.attributes["sym_name"].value for op in ops_in(builder.body_of(container)))
    # Linking libdevice takes longer than all the rest of a small kernel.
    if any(symbol.startswith("__nv_") for symbol in symbols):
        from cuda.pathfinder import find_bitcode_lib

        options += f", link = [{ir.StringAttr.get(find_bitcode_lib('device'))}]"
    return f"[#nvvm.target<{options}>]"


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
