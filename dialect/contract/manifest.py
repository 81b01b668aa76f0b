"""Plain data that tells any host how to launch a compiled kernel."""

from dataclasses import field

from tilery.dialect.contract.expressions import Expr
from tilery.dialect.contract.frozen import frozen
from tilery.dialect.contract.records import OMITTED_IF_DEFAULT
from tilery.dialect.contract.signature import Parameter, Signature

FORMAT_VERSION = 2
"""The newest. A manifest gives the oldest version whose hosts would launch it rightly."""

STATIC_OFFSET_SUFFIX = "$offset"

TENSOR_MAP_BYTES = 128
TENSOR_MAP_ALIGNMENT = 64
FLOAT_MAP_TYPES = {"f16": "FLOAT16", "bf16": "BFLOAT16", "f32": "FLOAT32", "tf32": "TFLOAT32"}


@frozen
class TensorMap:
    """The arguments of `cuTensorMapEncodeTiled`, innermost axis first.

    Element strides are 1, nothing is interleaved, L2 promotion is 128 bytes, and whatever lies
    outside the tensor reads as zero.
    """

    element_bytes: int
    address: Expr
    extents: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    """In bytes, for every axis but the innermost."""
    box: tuple[int, ...]
    swizzle_bytes: int
    """0, 32, 64 or 128."""
    float_type: str = field(default="", metadata=OMITTED_IF_DEFAULT)
    """One of `FLOAT_MAP_TYPES`, where the copy engine rounds or adds the elements."""

    @property
    def data_type(self) -> str:
        """The name in `CUtensorMapDataType`."""
        return self.float_type or f"UINT{8 * self.element_bytes}"


@frozen
class Argument:
    """One PTX parameter, `offset` bytes into the parameter buffer."""

    type: str
    """An element type's name, `ptr` or `tensor_map`. Integers wrap to their width."""
    offset: int
    value: Expr | TensorMap


@frozen
class Fault:
    """A check that stayed in the kernel.

    The first one to fail changes the fault record from 0 to `tag << 32 | index + 1`, where
    `index` is its place in `Manifest.faults`.
    """

    message: str
    location: str


CLUSTER_SIZE = ("cluster_size",)
"""The input by which `Clusters.ctas` reads the value of `Clusters.size`."""


@frozen
class Clusters:
    """A faster way to launch a kernel. A host that ignores it still launches rightly."""

    size: Expr
    """Thread blocks in a cluster, along x. Above 8, the function must allow non-portable sizes."""
    ctas: Expr
    """Replaces `Manifest.ctas`, and equals it for a size of 1."""


@frozen
class Manifest:
    symbol: str
    arch: str
    signature: Signature
    arguments: tuple[Argument, ...]
    parameter_bytes: int
    threads: int
    shared_bytes: int
    """Dynamic shared memory."""
    ctas: Expr
    """How many thread blocks to launch, all along x. Launch nothing if the grid is empty."""
    faults: tuple[Fault, ...] = ()
    dependent_launch: bool = False
    """The kernel waits for the one before it in the stream before it touches memory, so it may be
    launched with programmatic stream serialization. That is optional, and saves time."""
    version: int = 1
    writes: tuple[str, ...] | None = None
    """The parameters through which the kernel may write; None if it may write anywhere."""
    statics: tuple[str, ...] = field(default=(), metadata=OMITTED_IF_DEFAULT)
    """The module's variables that outlive a launch. The code finds each at its own address plus
    the 64 bits of the variable `<name>$offset`, so a host can have modules share one copy."""
    clusters: Clusters | None = field(default=None, metadata=OMITTED_IF_DEFAULT)

    def __post_init__(self) -> None:
        signature = self.signature
        is_new = signature.folded_output() or any(map(_needs_version_2, signature.parameters))
        maps = (each.value for each in self.arguments if isinstance(each.value, TensorMap))
        if self.version == 1 and (is_new or any(each.float_type for each in maps)):
            object.__setattr__(self, "version", 2)


def _needs_version_2(parameter: Parameter) -> bool:
    is_positive_integer = parameter.kind == "scalar" and parameter.regular
    return parameter.disjoint or parameter.is_one or is_positive_integer
