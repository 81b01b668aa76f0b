"""A `libcuda.so.1` for other programs, whose every call is answered here, in Python.

The library is generated: each function sends its arguments down a pipe, then reads, writes and
allocates the program's memory as it is told. Kernels run in the simulator, when they are launched.
"""

import ctypes
import os
import struct
import subprocess
import tempfile
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from cuda.bindings import driver as real

from support.simulator import Program
from support.simulator.tensor_maps import EncodedMap, split_data_type
from tilery.dialect.contract.manifest import TENSOR_MAP_BYTES, Argument, Clusters, TensorMap
from tilery.dialect.elements import by_name

_MOST_ARGUMENTS = 12
_RETURN, _READ, _WRITE, _ALLOCATE = range(4)
_ELF_HEADER_BYTES = 64
_TIMEOUT = 120

_CALL = f"""
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
static int call(uint64_t *request) {{
    static FILE *in, *out;
    if (!in) {{
        in = fdopen(atoi(getenv("DRIVER_IN")), "r");
        out = fdopen(atoi(getenv("DRIVER_OUT")), "w");
    }}
    uint64_t order[3];
    fwrite(request, 8, {1 + _MOST_ARGUMENTS}, out);
    while (!fflush(out) && fread(order, 8, 3, in) == 3) {{
        void *memory = order[0] == {_ALLOCATE} ? malloc(order[2]) : (void *)order[1];
        if (order[0] == {_RETURN}) return order[1];
        if (order[0] == {_READ}) fwrite(memory, 1, order[2], out);
        if (order[0] == {_WRITE}) fread(memory, 1, order[2], in);
        if (order[0] == {_ALLOCATE}) fwrite(&memory, 8, 1, out);
    }}
    abort();
}}
"""


class Launched(NamedTuple):
    kernel: object
    ctas: int
    cluster_size: int
    arguments: tuple
    """Unsigned integers, and `TensorMap`s of numbers."""


def _int(word):
    """The upper half of a register that holds an `int` may hold anything."""
    return word & 0xFFFFFFFF


class RemoteDriver:
    """`kernels` are those whose cubins a program may load."""

    def __init__(self, kernels, capability=90, shared_kib=227, simulates=True):
        self.kernels, self.simulates = list(kernels), simulates
        self.attributes = {
            "COMPUTE_CAPABILITY_MAJOR": capability // 10,
            "COMPUTE_CAPABILITY_MINOR": capability % 10,
            "MULTIPROCESSOR_COUNT": 2,
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": shared_kib << 10,
        }
        self.context, self.launches, self.failures = 0, [], {}
        self.modules, self._maps, self._settings = [], [], {}
        self._memory, self._mirrors, self._variables = {}, {}, set()

    @classmethod
    def compile_into(cls, folder):
        parameters = ", ".join(f"uint64_t a{k}" for k in range(_MOST_ARGUMENTS))
        passed = parameters.replace("uint64_t ", "")
        stubs = "".join(
            f"int {name}({parameters}) {{ return call((uint64_t[]){{{number}, {passed}}}); }}\n"
            for number, name in enumerate(cls._functions())
        )
        command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-"]
        subprocess.run(
            [*command, "-o", folder / "libcuda.so.1"], input=_CALL + stubs, text=True, check=True
        )
        (folder / "libcuda.so").symlink_to("libcuda.so.1")

    @classmethod
    def _functions(cls):
        return [name for name in vars(cls) if name.startswith("cu")]

    def run(self, program, library_folder, stdin=""):
        """Returns what the program printed."""
        (requests, their_out), (their_in, orders) = os.pipe(), os.pipe()
        pipes = {"DRIVER_IN": str(their_in), "DRIVER_OUT": str(their_out)}
        with tempfile.TemporaryFile("w+") as given, tempfile.TemporaryFile("w+") as printed:
            given.write(stdin)
            given.seek(0)
            process = subprocess.Popen(
                [program],
                stdin=given,
                stdout=printed,
                stderr=printed,
                pass_fds=(their_in, their_out),
                env=pipes | {"LD_LIBRARY_PATH": str(library_folder)},
            )
            os.close(their_in)
            os.close(their_out)
            try:
                with open(requests, "rb") as self._in, open(orders, "wb") as self._out:
                    self._serve()
            finally:
                process.wait(_TIMEOUT)
            printed.seek(0)
            text = printed.read()
        assert process.returncode == 0, text
        return text

    def _serve(self):
        names = self._functions()
        while request := self._in.read(8 * (1 + _MOST_ARGUMENTS)):
            number, *arguments = np.frombuffer(request, np.uint64).tolist()
            method = getattr(self, names[number])
            count = method.__code__.co_argcount - 1
            status = self.failures.get(names[number]) or method(*arguments[:count])
            self._order(
                _RETURN, int(getattr(real.CUresult, f"CUDA_ERROR_{status}")) if status else 0
            )

    def _order(self, kind, address, size=0, data=b""):
        self._out.write(struct.pack("<3Q", kind, address, size) + data)
        self._out.flush()

    def _read(self, address, size):
        self._order(_READ, address, size)
        return self._in.read(size)

    def _get(self, form, address):
        return struct.unpack(f"<{form}", self._read(address, struct.calcsize(f"<{form}")))

    def _write(self, address, data):
        self._order(_WRITE, address, len(data), data)

    def _set(self, form, address, *values):
        self._write(address, struct.pack(f"<{form}", *values))

    def _give(self, place, data):
        """Leaves a pointer to a copy of the data."""
        self._order(_ALLOCATE, 0, len(data))
        (address,) = struct.unpack("<Q", self._in.read(8))
        self._write(address, data)
        self._set("Q", place, address)

    def allocate(self, size):
        block = np.full(size + 256, 0xAB, np.uint8)
        start = -block.ctypes.data % 256
        self._memory[block.ctypes.data + start] = block[start : start + size]
        return block.ctypes.data + start

    def cuInit(self):
        pass

    def cuGetErrorName(self, status, name):
        self._give(name, real.CUresult(_int(status)).name.encode() + b"\0")

    def cuGetErrorString(self, _, meaning):
        self._give(meaning, b"it went wrong\0")

    def cuDeviceGet(self, device):
        self._set("i", device, 0)

    def cuCtxGetDevice(self, device):
        self._set("i", device, 0)

    def cuDeviceGetAttribute(self, value, attribute):
        name = real.CUdevice_attribute(_int(attribute)).name.removeprefix("CU_DEVICE_ATTRIBUTE_")
        self._set("i", value, self.attributes[name])

    def cuDevicePrimaryCtxRetain(self, context):
        self._set("Q", context, 1)

    def cuCtxSetCurrent(self, context):
        self.context = context

    def cuCtxGetId(self, _, identity):
        return self._set("Q", identity, self.context) if self.context else "INVALID_CONTEXT"

    def cuThreadExchangeStreamCaptureMode(self):
        pass

    def cuCtxSynchronize(self):
        for host, device in self._mirrors.items():
            if self._memory[device].any():
                self._write(host, self._memory[device].tobytes())
                self._memory[device][:] = 0

    def cuStreamSynchronize(self):
        self.cuCtxSynchronize()

    def cuMemAlloc_v2(self, address, size):
        self._set("Q", address, self.allocate(size))

    def cuMemHostAlloc(self, memory, size):
        self._give(memory, b"\xab" * size)

    def cuMemHostGetDevicePointer_v2(self, address, host):
        self._mirrors[host] = device = self.allocate(8)
        self._memory[device][:] = 0
        self._set("Q", address, device)

    def cuMemsetD32_v2(self, address, word, count):
        ctypes.memmove(address, struct.pack("<I", _int(word)) * count, 4 * count)

    def cuMemcpyDtoH_v2(self, host, address, size):
        self._write(host, ctypes.string_at(address, size))

    def cuModuleLoadData(self, module, image):
        assert image % 8 == 0
        header = self._read(image, _ELF_HEADER_BYTES)
        alike = (kernel for kernel in self.kernels if kernel.cubin.startswith(header))
        kernel = next(each for each in alike if self._read(image, len(each.cubin)) == each.cubin)
        self.modules.append((self.context, kernel, self.simulates and Program(kernel.ptx)))
        self._set("Q", module, len(self.modules))

    def cuModuleGetFunction(self, function, module, name):
        symbol = self.modules[module - 1][1].launch_manifest.symbol.encode() + b"\0"
        assert self._read(name, len(symbol)) == symbol
        self._set("Q", function, module)

    def cuModuleGetGlobal_v2(self, address, _, module, name):
        program, text = self.modules[module - 1][2], b""
        while byte := self._read(name + len(text), 1).strip(b"\0"):
            text += byte
        variable = program.module.scope.find(text.decode())
        start = program.addresses[variable]
        self._variables.add((start, variable.size))
        self._set("Q", address, start)

    def cuMemcpyHtoDAsync_v2(self, address, host, size):
        ctypes.memmove(address, self._read(host, size), size)

    def cuStreamCreate(self, stream):
        self._set("Q", stream, 0x100)

    def cuStreamDestroy_v2(self):
        pass

    def cuFuncSetAttribute(self, function, attribute, value):
        name = real.CUfunction_attribute(_int(attribute)).name.removeprefix("CU_FUNC_ATTRIBUTE_")
        assert _int(value) <= self.attributes["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"]
        self._settings[function, name] = _int(value)

    def cuTensorMapEncodeTiled(
        self, place, kind, rank, address, extents, strides, box, steps, gaps, swizzle, l2, fill
    ):
        rank, width = _int(rank), real.CUtensorMapSwizzle(_int(swizzle)).name.rpartition("_")[2]
        assert place % 64 == 0 and self._get(f"{rank}I", steps) == (1,) * rank
        assert not _int(gaps) and not _int(fill)
        assert real.CUtensorMapL2promotion(_int(l2)).name.endswith("128B")
        size, float_type = split_data_type(real.CUtensorMapDataType(_int(kind)).name)
        fields = (
            size,
            address,
            self._get(f"{rank}Q", extents),
            self._get(f"{rank - 1}Q", strides),
            self._get(f"{rank}I", box),
            0 if width == "NONE" else int(width.removesuffix("B")),
            float_type,
        )
        EncodedMap(*fields)  # which knows the driver's limits
        self._maps.append(TensorMap(*fields))
        self._set("Q", place, len(self._maps) - 1)

    def cuLaunchKernelEx(self, place, function, pointers):
        context, kernel, program = self.modules[function - 1]
        manifest = kernel.launch_manifest
        config = self._copy(real.CUlaunchConfig, place, 56)
        assert context == self.context
        assert (config.gridDimY, config.gridDimZ, config.blockDimY, config.blockDimZ) == (1,) * 4
        assert config.blockDimX == manifest.threads
        shared_limit = self._settings[function, "MAX_DYNAMIC_SHARED_SIZE_BYTES"]
        assert config.sharedMemBytes == manifest.shared_bytes <= shared_limit
        size = self._cluster_size(manifest, self._get("Q", place + 40)[0], config.numAttrs)
        assert size == 1 or self._settings[function, "NON_PORTABLE_CLUSTER_SIZE_ALLOWED"]
        places = self._get(f"{len(manifest.arguments)}Q", pointers)
        passed = tuple(map(self._argument, manifest.arguments, places))
        ctas = config.gridDimX
        self.launches.append(Launched(kernel, ctas, size, tuple(a.value for a in passed)))
        if program:
            fixed = replace(manifest, arguments=passed, ctas=ctas, clusters=Clusters(size, ctas))
            regions = [(address, len(block)) for address, block in self._memory.items()]
            program.launch(fixed, lambda _: 1, [*regions, *self._variables])

    def _cluster_size(self, manifest, first, count):
        copies = [self._copy(real.CUlaunchAttribute, first + 72 * k, 72) for k in range(count)]
        given = {real.CUlaunchAttributeID(each.id).name: each.value for each in copies}
        dependent = given.pop("CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION", None)
        is_allowed = dependent is not None and dependent.programmaticStreamSerializationAllowed
        assert is_allowed == manifest.dependent_launch
        if not given:
            return 1
        sizes = given["CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION"].clusterDim
        assert sizes.y == sizes.z == 1
        return sizes.x

    def _copy(self, kind, address, size):
        """A structure, as NVIDIA's bindings lay it out."""
        copy = kind()
        ctypes.memmove(copy.getPtr(), self._read(address, size), size)
        if kind is real.CUlaunchConfig:  # the bindings would free the program's own pointer
            ctypes.memset(copy.getPtr() + 40, 0, 8)
        return copy

    def _argument(self, argument, place):
        if argument.type == "tensor_map":
            number = int.from_bytes(self._read(place, TENSOR_MAP_BYTES)[:8], "little")
            return replace(argument, value=self._maps[number])
        size = by_name(argument.type).bytes
        bits = int.from_bytes(self._read(place, size), "little")
        return Argument(f"u{8 * size}", argument.offset, bits)
