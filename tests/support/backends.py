"""The interpreter, the simulator and the GPU behind one call."""

import ctypes
import sys

from support.simulator import Program
from support.staging import Staging
from tilery.compiled import CompiledKernel
from tilery.dialect.contract.targets import DEFAULT_ARCH
from tilery.runtime.devices import ordinal_of
from tilery.runtime.faults import fault_error
from tilery.runtime.streams import default_stream


class Backend:
    name: str
    device = "cpu"

    def __repr__(self):
        return self.name

    def run(self, kernel, /, *args, arch=None, **keywords):
        """Like `kernel(*args, **keywords).sync()`: NumPy arrays change in place, even if a
        `KernelError` follows. Writing anything else, or a read-only array, fails the test."""
        staging = Staging([*args, *keywords.values()], self.device)
        args = [staging.place(argument) for argument in args]
        keywords = {name: staging.place(argument) for name, argument in keywords.items()}
        try:
            return self.launch(kernel, args, keywords, arch)
        finally:
            staging.copy_back()

    def launch(self, kernel, args, keywords, arch):
        # The stream names the device even to a kernel that takes no array.
        stream = default_stream(ordinal_of(self.device))
        kernel(*args, **{"stream": stream, **keywords}).sync()


def _compile(kernel, args, keywords, arch):
    if isinstance(kernel, CompiledKernel):
        return kernel
    return kernel.compile(*args, arch=arch, **keywords)


class Interpreter(Backend):
    """The CPU device. It runs the `tile` stage, so `arch` means nothing to it."""

    name = "interpreter"


class Simulator(Backend):
    """Takes the fields of `simulator.Options`. `run` returns a `simulator.Report`."""

    name = "simulator"

    def __init__(self, **options):
        self.options, self.programs = options, {}

    def launch(self, kernel, args, keywords, arch):
        compiled = _compile(kernel, args, keywords, arch or DEFAULT_ARCH)
        bound, manifest = compiled.check(*args, **keywords), compiled.launch_manifest
        if compiled not in self.programs:
            self.programs[compiled] = Program(compiled.ptx)
        program = self.programs[compiled]
        report = program.launch(manifest, bound.inputs, bound.regions, **self.options)
        sys.stdout.write(report.printed)
        if report.fault is not None:
            raise fault_error(manifest, report.fault)
        return report


class Gpu(Backend):
    name = "gpu"
    device = "cuda"

    def launch(self, kernel, args, keywords, arch):
        if arch is not None:
            kernel = _compile(kernel, args, keywords, arch)
        try:
            super().launch(kernel, args, keywords, arch)
        finally:
            # The driver prints through C's buffered standard output.
            ctypes.CDLL(None).fflush(None)
