"""The bytes that a kernel receives, laid out as its manifest says."""

import ctypes
from typing import NamedTuple

from tilery.dialect.contract.conditions import cta_limit
from tilery.dialect.contract.expressions import evaluate
from tilery.dialect.contract.manifest import (
    CLUSTER_SIZE,
    TENSOR_MAP_BYTES,
    Argument,
    Manifest,
    TensorMap,
)
from tilery.runtime.binding import Reader, require
from tilery.runtime.driver import Driver
from tilery.runtime.dtypes import encode


class Binding(NamedTuple):
    """What `cuLaunchKernel` needs. Each parameter lies at its offset in the manifest."""

    grid: tuple[int, int, int]
    """In thread blocks. Launch nothing if it holds a 0."""
    threads: int
    shared_bytes: int
    parameters: bytes


def encode_argument(argument: Argument, read: Reader, cuda: Driver | None) -> bytes:
    """A tensor map takes the driver, with a context current."""
    if not isinstance(argument.value, TensorMap):
        return encode(argument.type, evaluate(argument.value, read))
    assert cuda is not None
    api, described = cuda.api, argument.value
    swizzle = f"{described.swizzle_bytes}B" if described.swizzle_bytes else "NONE"
    tensor_map = cuda.cuTensorMapEncodeTiled(
        getattr(api.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{described.data_type}"),
        len(described.extents),
        evaluate(described.address, read),
        [api.cuuint64_t(evaluate(extent, read)) for extent in described.extents],
        # The driver refuses a null list, even at rank 1 where it reads nothing from it.
        [api.cuuint64_t(evaluate(stride, read)) for stride in described.strides or (16,)],
        [api.cuuint32_t(size) for size in described.box],
        [api.cuuint32_t(1) for _ in described.box],
        api.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(api.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
        api.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        api.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    return ctypes.string_at(tensor_map.getPtr(), TENSOR_MAP_BYTES)


def count_ctas(manifest: Manifest, read: Reader) -> int:
    """How many thread blocks to launch. Raises `LaunchError` if they are too many."""
    require(manifest.signature.name, [cta_limit(manifest)], read)
    ctas: int = evaluate(manifest.ctas, read)
    return ctas


def count_clustered_ctas(manifest: Manifest, read: Reader) -> tuple[int, int]:
    """As `count_ctas` for a host that launches clusters, and their size."""
    ctas = count_ctas(manifest, read)
    if manifest.clusters is None:
        return ctas, 1
    size = evaluate(manifest.clusters.size, read)
    return evaluate(manifest.clusters.ctas, lambda x: size if x == CLUSTER_SIZE else read(x)), size


def bind_parameters(manifest: Manifest, read: Reader, cuda: Driver | None) -> Binding:
    """For a grid that is not empty."""
    buffer = bytearray(manifest.parameter_bytes)
    for argument in manifest.arguments:
        bits = encode_argument(argument, read, cuda)
        buffer[argument.offset : argument.offset + len(bits)] = bits
    grid = (count_ctas(manifest, read), 1, 1)
    return Binding(grid, manifest.threads, manifest.shared_bytes, bytes(buffer))
