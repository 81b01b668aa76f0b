"""The CPU device: a job's IR at the `tile` stage, run by the interpreter."""

from tilery.compilation import Job
from tilery.compiler.analysis import Memory
from tilery.compiler.interpreter import Interpreter
from tilery.compiler.user_passes import passes_due
from tilery.dialect.context import session
from tilery.dialect.contract.errors import LaunchError
from tilery.dialect.kernel import kernels_in
from tilery.runtime.binding import Bound
from tilery.runtime.dispatch import HostLaunch
from tilery.runtime.modules import Statics
from tilery.runtime.request import Request


class HostFunction:
    """A kernel on the CPU."""

    def __init__(self, job: Job, statics: Statics) -> None:
        with session(is_private=not job.passes):
            module = job.module("tile")
            stage = module.operation.attributes["tile.stage"].value
            if stage != "tile":
                raise LaunchError(f"IR at the `{stage}` stage runs only on a GPU")
            for name in passes_due(module):
                raise LaunchError(
                    f"pass `{name}` comes after the tile stage, so runs only for a GPU"
                )
            (kernel,) = kernels_in(module)
            self.signature = kernel.signature
            self.writes = Memory(kernel).written_parameters()
            with job.locating_errors():
                self._interpreter = Interpreter(kernel, statics.on_cpu)

    def prepare(self, request: Request) -> HostLaunch:
        """Checks the arguments, and gives the launch."""
        bound = Bound(self.signature, request)

        def run() -> None:
            if not bound.is_empty:
                writable, read_only = map(bound.regions_that_are, (False, True))
                self._interpreter.run(bound.values, bound.grid, writable, read_only)

        return HostLaunch(run, self.writes)
