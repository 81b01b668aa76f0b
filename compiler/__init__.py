"""Passes from the `tile` dialect to PTX, and the CPU interpreter."""

from tilery.compiler.assembler import Assembly, assemble
from tilery.compiler.ir.settings import OPTIONS
from tilery.compiler.lowering.results import manifests_of, ptx_of
from tilery.compiler.pass_manager import STAGES, Pass, kernel_pass, run_passes
from tilery.compiler.pipeline import lower, pipeline

__all__ = [
    "OPTIONS",
    "STAGES",
    "Assembly",
    "Pass",
    "assemble",
    "kernel_pass",
    "lower",
    "manifests_of",
    "pipeline",
    "ptx_of",
    "run_passes",
]
