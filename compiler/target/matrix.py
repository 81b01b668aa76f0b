"""The instructions that multiply matrices, and what each needs."""

from dataclasses import dataclass

from tilery.compiler.target import GROUP_WARPS, Target
from tilery.dialect.elements import F32, F64, Element
from tilery.dialect.types import TileType

STEP_BYTES = 32
"""How far along K one tensor-core instruction goes."""
PROMOTION_DEPTH = 128
"""The most products that go into a short sum before it is added to an `f32`, as in cuBLAS."""


@dataclass(frozen=True, eq=False)
class MatrixInstruction:
    """One way to multiply. The instances below are all that there are."""

    name: str
    """As the `instruction` attribute spells it."""
    warps: int = 1
    """How many issue it together."""
    least_rows: int = 1
    least_columns: int = 1
    columns: int = 8
    """Its products are a multiple of so many columns wide."""
    uses_tensor_cores: bool = True
    is_asynchronous: bool = False
    """Whether it runs on after it is issued, reading shared memory by itself."""

    def __str__(self) -> str:
        return self.name.replace("_", ".")

    def obstacle(self, lhs: TileType, rhs: TileType, target: Target) -> str | None:
        """Why it cannot multiply these operands on the target."""
        (rows, depth), columns = lhs.shape[-2:], rhs.shape[-1]
        if not self.uses_tensor_cores:
            return None
        if lhs.element is F32:
            return "f32 stays f32; convert to tf32 for the tensor cores"
        if depth * lhs.element.bytes < STEP_BYTES:
            return f"the tensor cores need {STEP_BYTES} bytes along K"
        if self.is_asynchronous and not target.has_wgmma:
            return f"{target.arch} has no {self}"
        if self.is_asynchronous and lhs.element is F64:
            return f"{self} has no f64"
        if rows < self.least_rows or columns < self.least_columns:
            return f"{self} needs {self.least_rows} rows and {self.least_columns} columns"
        return None

    def has_short_sums(self, element: Element, target: Target) -> bool:
        """Whether it keeps only 14 bits of an accumulator, with operands of this type."""
        is_fp8 = element.is_float and element.bits == 8
        return is_fp8 and self.uses_tensor_cores and target.has_short_fp8_sums


WGMMA = MatrixInstruction("wgmma", GROUP_WARPS, 64, 8, is_asynchronous=True)
MMA_SYNC = MatrixInstruction("mma_sync")
FMA = MatrixInstruction("fma", uses_tensor_cores=False)

INSTRUCTIONS = {instruction.name: instruction for instruction in (WGMMA, MMA_SYNC, FMA)}
"""By name, the fastest first."""
