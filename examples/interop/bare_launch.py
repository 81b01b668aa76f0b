"""Launch Tilery's PTX from bare cuda-python, knowing only the manifest (docs/manifest.md).

Only `build` uses Tilery. The rest is what a host in any language has to do.
"""

import ctypes
import json
import operator
import struct
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

M, N, K = 200, 136, 96


def build() -> tuple[str, str]:
    import tilery

    if not tilery.has_gpu():
        raise SystemExit("this example needs a GPU")
    gemm = tilery.load(Path(__file__).parents[1] / "yardstick.rs").gemm
    compiled = gemm.compile(E="f16", BM=128, BN=128, BK=64)
    return compiled.ptx, json.dumps(compiled.manifest)


def divide(a: int, b: int) -> int:
    return b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


OPERATORS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "eq", "ne", "lt", "le")},
    **{"and": operator.and_, "or": operator.or_, "xor": operator.xor, "min": min, "max": max},
    **{"shl": operator.lshift, "shr": operator.rshift, "bit_length": int.bit_length},
    "div": divide,
    "rem": lambda a, b: a - b * divide(a, b),
    "ceil_div": lambda a, b: b and -(-a // b),
    "select": lambda condition, a, b: a if condition else b,
    "signed": lambda a, bits: (a + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1),
    "unsigned": lambda a, bits: a % 2**bits,
}


def evaluate(expression: Any, inputs: dict[tuple, Any]) -> Any:
    if isinstance(expression, int):
        return expression
    if expression[0] not in OPERATORS:
        return inputs[tuple(expression)]
    return OPERATORS[expression[0]](*(evaluate(part, inputs) for part in expression[1:]))


def ok(reply: tuple) -> Any:
    if reply[0]:
        raise RuntimeError(reply[0].name)
    return reply[-1]


def encode(argument: dict[str, Any], inputs: dict[tuple, Any]) -> bytes:
    kind, value = argument["type"], argument["value"]
    if kind in ("f16", "f32", "f64"):
        return struct.pack({"f16": "e", "f32": "f", "f64": "d"}[kind], evaluate(value, inputs))
    if kind != "tensor_map":
        # The driver reads only as many bytes as the parameter has.
        return (evaluate(value, inputs) % 2**64).to_bytes(8, "little")
    element = value.get("float_type", f"UINT{8 * value['element_bytes']}")
    swizzle = (0, 32, 64, 128).index(value["swizzle_bytes"])
    tensor_map = ok(
        cu.cuTensorMapEncodeTiled(
            getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element}"),
            len(value["box"]),
            evaluate(value["address"], inputs),
            [cu.cuuint64_t(evaluate(extent, inputs)) for extent in value["extents"]],
            [cu.cuuint64_t(evaluate(stride, inputs)) for stride in value["strides"]],
            [cu.cuuint32_t(size) for size in value["box"]],
            [cu.cuuint32_t(1) for _ in value["box"]],
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            cu.CUtensorMapSwizzle(swizzle),
            cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )
    return ctypes.string_at(tensor_map.getPtr(), 128)


def launch(ptx: str, manifest: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """The arrays are row-major, with rows of a multiple of 16 bytes, as the manifest assumes."""
    ok(cu.cuInit(0))
    device = ok(cu.cuDeviceGet(0))
    ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(device))))
    module = ok(cu.cuModuleLoadData(ptx.encode() + b"\0"))
    function = ok(cu.cuModuleGetFunction(module, manifest["symbol"].encode()))
    limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    ok(cu.cuFuncSetAttribute(function, limit, manifest["shared_bytes"]))

    def upload(array: np.ndarray) -> int:
        address = int(ok(cu.cuMemAlloc(array.nbytes)))
        ok(cu.cuMemcpyHtoD(address, array.ctypes.data, array.nbytes))
        return address

    processors = cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
    record = np.zeros(1, np.uint64)
    inputs = {("grid", axis): 1 for axis in range(3)}
    inputs["processors",] = ok(cu.cuDeviceGetAttribute(processors, device))
    inputs["fault_record",], inputs["fault_tag",] = upload(record), 0
    results = {inputs["fault_record",]: record}
    for parameter in manifest["signature"]["parameters"]:
        name, array = parameter["name"], arrays[parameter["name"]]
        inputs["address", name] = upload(array)
        for axis, (extent, stride) in enumerate(zip(array.shape, array.strides)):
            inputs["extent", name, axis] = extent
            inputs["stride", name, axis] = stride // array.itemsize
            if parameter["tile"]:
                inputs["grid", axis] = -(-extent // parameter["tile"][axis])
                results[inputs["address", name]] = array
    for check in manifest["signature"]["checks"]:
        if not evaluate(check["condition"], inputs):
            raise ValueError(f"{check['location']}: {check['message']}")

    values = [ctypes.create_string_buffer(encode(each, inputs)) for each in manifest["arguments"]]
    pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    sizes = (evaluate(manifest["ctas"], inputs), 1, 1, manifest["threads"], 1, 1)
    shared_bytes = manifest["shared_bytes"]
    ok(cu.cuLaunchKernel(function, *sizes, shared_bytes, 0, ctypes.addressof(pointers), 0))
    for address, array in results.items():
        ok(cu.cuMemcpyDtoH(array.ctypes.data, address, array.nbytes))
    if record[0]:
        raise RuntimeError(manifest["faults"][int(record[0]) % 2**32 - 1])


def main() -> None:
    ptx, manifest_text = build()
    manifest, draw = json.loads(manifest_text), np.random.default_rng(0)
    a, b, c = (draw.integers(-3, 4, shape).astype("f2") for shape in ((M, K), (K, N), (M, N)))
    launch(ptx, manifest, {"a": a, "b": b, "c": c})
    np.testing.assert_array_equal(c, a.astype("f4") @ b.astype("f4"))
    maps = sum(argument["type"] == "tensor_map" for argument in manifest["arguments"])
    print(f"the product is right, with {maps} tensor maps")


if __name__ == "__main__":
    main()
