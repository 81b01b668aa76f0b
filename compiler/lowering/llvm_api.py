"""LLVM's C API, in the copy of LLVM that MLIR's bindings have loaded.

MLIR's own way to PTX offers only LLVM's standard pipelines, and its bindings cannot read bitcode.
"""

import ctypes
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from mlir import ir
from mlir._mlir_libs import _mlir

TRIPLE = "nvptx64-nvidia-cuda"

_SUPERLINEAR_PASSES = ("slsr", "nary-reassociate")
"""Of the back end. Their time is quadratic, or worse, in the length of a chain of integer ops.
They save at most a few instructions, before `ptxas` optimises again."""
# Members of the C API's enums.
_LESS_OPTIMISATION, _DEFAULT, _ASSEMBLY_FILE = 1, 0, 0
_LINK_ONCE, _INTERNAL, _ERROR = 3, 8, 0

_library = ctypes.CDLL(_mlir.__file__)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class LlvmError(Exception):
    """LLVM's own message."""


def _call(name: str, *arguments: Any) -> c_void_p:
    """For a function that returns a pointer, or nothing."""
    function = _library[name]
    function.restype = c_void_p
    return c_void_p(function(*arguments))


def _message(text: c_void_p) -> str:
    """Takes a string that LLVM has allocated."""
    message = ctypes.string_at(text).decode(errors="replace")
    _call("LLVMDisposeMessage", text)
    return message


@contextmanager
def _context() -> Iterator[c_void_p]:
    """It owns every module that is made in it. Without a handler, an error ends the process."""
    context, errors = _call("LLVMContextCreate"), list[str]()

    def keep(diagnostic: int, _: int) -> None:
        if _library.LLVMGetDiagInfoSeverity(c_void_p(diagnostic)) == _ERROR:
            errors.append(_message(_call("LLVMGetDiagInfoDescription", c_void_p(diagnostic))))

    handler = ctypes.CFUNCTYPE(None, c_void_p, c_void_p)(keep)
    _call("LLVMContextSetDiagnosticHandler", context, handler, None)
    try:
        yield context
    finally:
        _call("LLVMContextDispose", context)
    if errors:
        raise LlvmError(errors[0])


def compile_to_ptx(container: ir.Operation, chip: str, features: str, passes: Sequence[str]) -> str:
    """Translates a `gpu.module` of `llvm` ops, and runs the passes on each of its functions."""
    pipeline = f"function({','.join(passes)})"
    with _machine(chip, features) as machine, _context() as context:
        module = _translated(container, context)
        layout = _call("LLVMCreateTargetDataLayout", machine)
        _call("LLVMSetModuleDataLayout", module, layout)
        _call("LLVMDisposeTargetData", layout)
        _call("LLVMSetTarget", module, TRIPLE.encode())
        # Linking libdevice takes longer than all the rest of a small kernel.
        if any(_name(function).startswith("__nv_") for function in _functions(module)):
            _link_libdevice(module, context)
            pipeline = "default<O1>"  # which inlines, and resolves libdevice's `__nvvm_reflect`
        _optimise(module, machine, pipeline)
        return _emitted(module, machine)


@cache
def libdevice_types(symbol: str) -> list[str]:
    """As LLVM spells them: the result's, then the operands'. Empty if there is no such function."""
    with _context() as context:
        if not (function := _call("LLVMGetNamedFunction", _libdevice(context), symbol.encode())):
            return []
        printed = _call("LLVMPrintTypeToString", _call("LLVMGlobalGetValueType", function))
        return re.findall(r"\w+", _message(printed))


@cache
def _start_back_end() -> c_void_p:
    for part in ("TargetInfo", "Target", "TargetMC", "AsmPrinter"):
        _call(f"LLVMInitializeNVPTX{part}")
    arguments = [b"tilery", f"-opt-disable={','.join(_SUPERLINEAR_PASSES)}".encode()]
    argv = (ctypes.c_char_p * len(arguments))(*arguments)
    _call("LLVMParseCommandLineOptions", len(arguments), argv, None)
    return _call("LLVMGetTargetFromName", b"nvptx64")


@contextmanager
def _machine(chip: str, features: str) -> Iterator[c_void_p]:
    """One for each module, since it numbers calls, and the same kernel must give the same PTX."""
    names = (text.encode() for text in (TRIPLE, chip, features))
    # Higher levels take longer and change nothing, since `ptxas` optimises again.
    levels = _LESS_OPTIMISATION, _DEFAULT, _DEFAULT
    machine = _call("LLVMCreateTargetMachine", _start_back_end(), *names, *levels)
    try:
        yield machine
    finally:
        _call("LLVMDisposeTargetMachine", machine)


def _translated(container: ir.Operation, context: c_void_p) -> c_void_p:
    messages: list[str] = []

    def keep(diagnostic: ir.Diagnostic) -> bool:
        messages.append(diagnostic.message)
        return True

    op = c_void_p(_capsule_pointer(container._CAPIPtr, b"mlir.ir.Operation._CAPIPtr"))
    with container.context.attach_diagnostic_handler(keep):
        if not (module := _call("mlirTranslateModuleToLLVMIR", op, context)):
            raise LlvmError("; ".join(messages))
    return module


def _functions(module: c_void_p) -> Iterator[c_void_p]:
    function = _call("LLVMGetFirstFunction", module)
    while function:
        yield function
        function = _call("LLVMGetNextFunction", function)


def _name(function: c_void_p) -> str:
    return ctypes.string_at(_call("LLVMGetValueName2", function, byref(c_size_t()))).decode()


@cache
def _bitcode() -> bytes:
    from cuda.pathfinder import find_bitcode_lib

    return Path(find_bitcode_lib("device")).read_bytes()


def _libdevice(context: c_void_p) -> c_void_p:
    """Bodies are read only when they are linked."""
    bitcode, module = _bitcode(), c_void_p()
    size = c_size_t(len(bitcode))
    buffer = _call("LLVMCreateMemoryBufferWithMemoryRange", bitcode, size, b"libdevice", 0)
    _call("LLVMGetBitcodeModuleInContext2", context, buffer, byref(module))
    return module


def _link_libdevice(module: c_void_p, context: c_void_p) -> None:
    """The linker takes a `linkonce` function only if it is called."""
    library = _libdevice(context)
    for function in _functions(library):
        if not _library.LLVMIsDeclaration(function):
            _call("LLVMSetLinkage", function, _LINK_ONCE)
    _call("LLVMSetTarget", library, TRIPLE.encode())
    _call("LLVMSetModuleDataLayout", library, _call("LLVMGetModuleDataLayout", module))
    _call("LLVMLinkModules2", module, library)
    for function in _functions(module):
        if _library.LLVMGetLinkage(function) == _LINK_ONCE:
            _call("LLVMSetLinkage", function, _INTERNAL)


def _optimise(module: c_void_p, machine: c_void_p, pipeline: str) -> None:
    options = _call("LLVMCreatePassBuilderOptions")
    error = _call("LLVMRunPasses", module, pipeline.encode(), machine, options)
    _call("LLVMDisposePassBuilderOptions", options)
    assert not error, f"LLVM does not know the pipeline {pipeline}"


def _emitted(module: c_void_p, machine: c_void_p) -> str:
    error, buffer = c_void_p(), c_void_p()
    outputs = byref(error), byref(buffer)
    if _library.LLVMTargetMachineEmitToMemoryBuffer(machine, module, _ASSEMBLY_FILE, *outputs):
        raise LlvmError(_message(error))
    size = _call("LLVMGetBufferSize", buffer).value or 0
    text = ctypes.string_at(_call("LLVMGetBufferStart", buffer), size)
    _call("LLVMDisposeMemoryBuffer", buffer)
    return text.decode(errors="replace")
