"""Runs the block stage again, with less ambition each time, until a kernel fits.

The passes plan by estimates. A plan that overruns shared memory is first made again with the
overrun taken off; then the options that a user could try are tried for them. So whatever compiles
with some option compiles with none.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.ir.settings import Decisions
from tilery.dialect.contract.errors import CompileError
from tilery.dialect.kernel import Kernel, kernels_in

_CORRECTIONS = 2
"""An estimate that is still wrong after so many is blind to the cause."""
_PLAINEST = {"stages": 1, "privatize": 0, "pack": 1}
_FALLBACKS: tuple[dict[str, int], ...] = (
    {"stages": 1},
    *({**_PLAINEST, "warps": warps} for warps in (4, 8, 1)),
    *({**_PLAINEST, "chunk": chunk} for chunk in (16384, 4096, 1024, 64)),
)
"""Options, in the order of the speed that they give up. The user's own stay as they are."""


class DoesNotFit(CompileError):
    """A kernel needs more registers or shared memory, as planned, than a thread block has."""

    kernel_name: str
    excess_bytes: int

    @classmethod
    def of(cls, kernel: Kernel, error: CompileError, excess_bytes: int = 0) -> "DoesNotFit":
        found = cls(error.diagnostics)
        found.kernel_name, found.excess_bytes = kernel.name, excess_bytes
        return found


class _Retreat:
    """What has been given up for one kernel."""

    def __init__(self) -> None:
        self.errors: list[DoesNotFit] = []
        self._shortfall = 0
        self._options: dict[str, int] = {}
        self._fallbacks: Iterator[dict[str, int]] = iter(_FALLBACKS)

    def step(self, error: DoesNotFit) -> bool:
        """False if nothing is left to give up."""
        self.errors.append(error)
        if error.excess_bytes and len(self.errors) <= _CORRECTIONS:
            self._shortfall += error.excess_bytes
            return True
        self._options = next(self._fallbacks, {})
        return bool(self._options)

    def apply(self, kernel: Kernel) -> None:
        Decisions(kernel).shared_shortfall = self._shortfall
        chosen = {name: value for name, value in self._options.items() if kernel.get(name) is None}
        for name, value in chosen.items():
            kernel.set(name, value)
        how = ", ".join(f"{name}={value}" for name, value in chosen.items())
        cause = self.errors[0].diagnostics[0].message
        notes.refuse(kernel.op, "resources", f"planned again, with {how or 'less room'}", cause)


def stepping_down(module: ir.Module, run: Callable[[], None]) -> None:
    """Calls `run`, which compiles the module. If nothing makes it fit, raises the first error."""
    originals = {kernel.name: kernel.op.clone(ip=False) for kernel in kernels_in(module)}
    retreats: dict[str, _Retreat] = defaultdict(_Retreat)
    while True:
        try:
            with notes.discarded_on_error():
                for kernel in kernels_in(module):
                    if kernel.name in retreats:
                        retreats[kernel.name].apply(kernel)
                return run()
        except DoesNotFit as error:
            retreat = retreats[error.kernel_name]
            if not retreat.step(error):
                raise CompileError(retreat.errors[0].diagnostics) from None
        for kernel in kernels_in(module):
            originals[kernel.name].clone(ir.InsertionPoint(kernel.op))
            kernel.op.erase()
