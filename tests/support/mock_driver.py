"""A stand-in for `cuda.bindings.driver` with two GPUs, whose kernels run in the simulator.

Work runs as late as the rules allow: only when something waits for it. So a missing dependency
between streams gives a wrong result every time. Freed memory is poisoned, and reused at once.
"""

import ctypes
import itertools
import threading
from collections import Counter, deque
from dataclasses import dataclass, field, replace
from functools import partial, wraps
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver as real

from support.simulator import Program
from support.simulator.tensor_maps import split_data_type
from tilery.dialect.contract.manifest import (
    TENSOR_MAP_BYTES,
    Argument,
    Clusters,
    Manifest,
    TensorMap,
)
from tilery.dialect.contract.signature import Signature

DEVICES = 2
MEMORY_BYTES = 1 << 26
MAX_PITCH = 1 << 16
PER_THREAD = 2
_FIRST_CONTEXT = 0x100
_ARITIES = {
    b"cuCtxGetCurrent": 1,
    b"cuStreamIsCapturing": 2,
    b"cuTensorMapReplaceAddress": 2,
    b"cuLaunchKernelEx": 4,
}
_ATTRIBUTES = {
    "COMPUTE_CAPABILITY_MAJOR": 9,
    "COMPUTE_CAPABILITY_MINOR": 0,
    "MULTIPROCESSOR_COUNT": 2,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 227 << 10,
}


class Refusal(Exception):
    """Makes the call return the error of this name."""


def require(condition, status):
    if not condition:
        raise Refusal(status)


@dataclass
class Queue:
    context: int
    pending: deque = field(default_factory=deque)
    finished: int = 0
    recording: list | None = None
    capture: int | None = None
    spare: dict = field(default_factory=dict)

    @property
    def end(self):
        return self.finished + len(self.pending)

    def add(self, work):
        (self.pending if self.recording is None else self.recording).append(work)

    def run_until(self, position):
        while self.finished < position:
            self.finished += 1
            self.pending.popleft()()


def _bytes_at(address, size):
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))


class MockDriver:
    def __init__(self):
        self.version = 13000
        self.attributes = dict(_ATTRIBUTES)
        self.calls = Counter()
        self.images = []
        self.launched_on = []
        self.attributes_given = []
        self.runs_kernels = True
        self.before_next_launch = None
        self.live = {}
        """The size and device of each allocation, by address."""
        self.objects = {}
        self.queues = {}
        self.modules = {}
        self.crashes = []
        self._memory, self._host_regions = [], []
        self._handles = itertools.count(0x1000)
        self._tensor_maps = []
        self._thread = threading.local()
        self._lock = threading.RLock()
        self._callbacks = {}

    def __getattr__(self, name):
        if not name.startswith("cu") or name.startswith("cuuint"):
            return getattr(real, name)
        body = getattr(self, f"_{name[2:]}")

        @wraps(body)
        def call(*arguments):
            with self._lock:
                self.calls[name] += 1
                try:
                    result = body(*arguments)
                except Refusal as refusal:
                    return (getattr(real.CUresult, f"CUDA_ERROR_{refusal}"), None)[
                        : 1 + _yields(name)
                    ]
            results = result if isinstance(result, tuple) else (result,) * (result is not None)
            return (real.CUresult.CUDA_SUCCESS, *results)

        return call

    def _new(self, value):
        self.objects[handle := next(self._handles)] = value
        return handle

    # Devices and contexts

    @property
    def contexts(self):
        return self._thread.__dict__.setdefault("contexts", [0])

    def _context(self):
        require(self.contexts[-1], "INVALID_CONTEXT")
        return self.contexts[-1]

    def _Init(self, flags):
        pass

    def _DriverGetVersion(self):
        return self.version

    def _DeviceGetCount(self):
        return DEVICES

    def _DeviceGet(self, ordinal):
        return ordinal

    def _DeviceGetName(self, length, device):
        return b"Mock GPU\0\0"

    def _DeviceGetAttribute(self, attribute, device):
        return self.attributes[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def _DevicePrimaryCtxRetain(self, device):
        return _FIRST_CONTEXT + device

    def _CtxGetCurrent(self):
        return self.contexts[-1]

    def _CtxGetDevice(self):
        return self._context() - _FIRST_CONTEXT

    def _CtxSetCurrent(self, context):
        self.contexts[-1] = context

    def _CtxPushCurrent(self, context):
        self.contexts.append(context)

    def _CtxPopCurrent(self):
        return self.contexts.pop()

    def _ThreadExchangeStreamCaptureMode(self, mode):
        return mode

    def _CtxSynchronize(self):
        for queue in list(self.queues.values()):
            if queue.context == self._context():
                self._drain(queue)

    # Streams, events and graphs

    def _queue(self, stream):
        context = self._context()
        if stream == PER_THREAD:
            stream = self._thread.__dict__.setdefault("stream", object())
            self.queues.setdefault(stream, Queue(context))
        queue = self.queues[stream] if stream else self.queues.setdefault(-context, Queue(context))
        require(queue.context == context, "INVALID_HANDLE")
        return queue

    def _drain(self, queue):
        require(queue.recording is None, "STREAM_CAPTURE_UNSUPPORTED")
        queue.run_until(queue.end)

    def _StreamCreate(self, flags):
        self.queues[handle := self._new("stream")] = Queue(self._context())
        return handle

    def _StreamDestroy(self, stream):
        del self.objects[stream]
        self.queues[object()] = self.queues.pop(stream)  # its work still runs

    def _StreamSynchronize(self, stream):
        self._drain(self._queue(stream))

    def _StreamIsCapturing(self, stream):
        return int(self._queue(stream).recording is not None)

    def _StreamBeginCapture(self, stream, mode):
        queue = self._queue(stream)
        queue.recording = []
        queue.capture = self._new(SimpleNamespace(work=queue.recording, leases=[]))

    def _StreamGetCaptureInfo(self, stream):
        graph = self._queue(stream).capture
        return 1, graph, graph

    def _StreamEndCapture(self, stream):
        queue = self._queue(stream)
        queue.recording = None
        return queue.capture

    def _GraphInstantiate(self, graph, flags):
        return self._new(self.objects[graph])

    def _GraphLaunch(self, graph, stream):
        for work in self.objects[graph].work:
            self._queue(stream).add(work)

    def _UserObjectCreate(self, pointer, destroy, count, flags):
        return partial(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(destroy), pointer)

    def _GraphRetainUserObject(self, graph, destroy, count, flags):
        self.objects[graph].leases.append(destroy)

    def _GraphDestroy(self, handle):
        graph = self.objects.pop(handle)
        if not any(other is graph for other in self.objects.values()):
            for destroy in graph.leases:
                destroy()

    _GraphExecDestroy = _GraphDestroy

    def _EventDestroy(self, event):
        del self.objects[event]

    def _EventCreate(self, flags):
        return self._new(None)

    def _EventRecord(self, event, stream):
        queue, mark = self._queue(stream), SimpleNamespace()
        mark.queue, mark.position = queue, queue.end
        mark.is_captured = queue.recording is not None
        self.objects[event] = mark

    def _StreamWaitEvent(self, stream, event, flags):
        queue, mark = self._queue(stream), self.objects[event]
        require(mark.is_captured == (queue.recording is not None), "STREAM_CAPTURE_ISOLATION")
        queue.add(lambda: mark.queue.run_until(mark.position))

    def _EventQuery(self, event):
        mark = self.objects[event]
        require(mark.queue.finished >= mark.position, "NOT_READY")

    def _EventSynchronize(self, event):
        mark = self.objects[event]
        mark.queue.run_until(mark.position)

    def _EventElapsedTime(self, start, end):
        return 0.5

    # Memory

    def _block(self, size):
        self._memory.append(block := np.full(size + 256, 0xFF, np.uint8))
        return block.ctypes.data + -block.ctypes.data % 256

    def _MemHostAlloc(self, size, flags):
        self._host_regions.append((address := self._block(size), size))
        return address

    def _MemHostGetDevicePointer(self, address, flags):
        return address

    def _MemPoolCreate(self, properties):
        return _FIRST_CONTEXT + properties.location.id

    def _MemPoolSetAttribute(self, pool, attribute, value):
        pass

    def _MemPoolTrimTo(self, pool, size):
        pass

    def _MemGetInfo(self):
        return MEMORY_BYTES - sum(size for size, _ in self.live.values()), MEMORY_BYTES

    def _MemAllocFromPoolAsync(self, size, pool, stream):
        queue = self._queue(stream)
        require(queue.recording is None and pool == queue.context, "INVALID_VALUE")
        require(size <= self._MemGetInfo()[0], "OUT_OF_MEMORY")
        address = queue.spare.pop(size, None) or self._block(size)
        self.live[address] = (size, self._CtxGetDevice())
        return address

    def _MemFreeAsync(self, address, stream):
        queue = self._queue(stream)
        require(queue.recording is None, "INVALID_VALUE")
        size, _ = self.live.pop(address)
        queue.spare[size] = address
        queue.add(lambda: _bytes_at(address, size).fill(0xFF))

    def _MemAlloc(self, size):
        return self._MemAllocFromPoolAsync(size, self._context(), 0)

    def _MemcpyHtoD(self, *arguments):
        self._MemcpyDtoDAsync(*arguments, 0)
        self._StreamSynchronize(0)

    _MemcpyDtoH = _MemcpyHtoD

    def _PointerGetAttribute(self, attribute, address):
        return next(d for start, (size, d) in self.live.items() if start <= address < start + size)

    def _MemcpyDtoDAsync(self, target, source, size, stream):
        self._queue(stream).add(lambda: ctypes.memmove(target, source, size))

    _MemcpyHtoDAsync = _MemcpyDtoHAsync = _MemcpyDtoDAsync

    def _Memcpy2DAsync(self, copy, stream):
        require(copy.srcPitch < MAX_PITCH, "INVALID_VALUE")
        for row in range(copy.Height):
            target = int(copy.dstDevice) + row * copy.dstPitch
            source = int(copy.srcDevice) + row * copy.srcPitch
            self._MemcpyDtoDAsync(target, source, copy.WidthInBytes, stream)

    def _set(self, address, pitch, dtype, value, count, stream):
        memory = _bytes_at(address, pitch * (count - 1) + np.dtype(dtype).itemsize)
        self._queue(stream).add(lambda: np.ndarray(count, dtype, memory, 0, (pitch,)).fill(value))

    def _MemsetD8Async(self, address, *rest):
        self._set(address, 1, "u1", *rest)

    def _MemsetD16Async(self, address, *rest):
        self._set(address, 2, "u2", *rest)

    def _MemsetD32Async(self, address, *rest):
        self._set(address, 4, "u4", *rest)

    def _MemsetD2D32Async(self, address, pitch, value, width, height, stream):
        assert width == 1
        self._set(address, pitch, "u4", value, height, stream)

    # Code

    def _ModuleLoadData(self, image):
        self.images.append(image)
        require(not image.startswith(b"\x7fELF"), "NO_BINARY_FOR_GPU")
        program = Program(image.removesuffix(b"\0").decode())
        self.modules[handle := next(self._handles)] = (self._context(), program)
        return handle

    def _ModuleUnload(self, module):
        self._CtxSynchronize()
        self.modules.pop(module)[1].is_unloaded = True

    def _ModuleGetGlobal(self, module, name):
        addresses = self.modules[module][1].addresses
        return next((at, each.size) for each, at in addresses.items() if each.name == name.decode())

    def _ModuleGetFunction(self, module, name):
        return self._new((*self.modules[module], name.decode()))

    def _FuncSetAttribute(self, function, attribute, value):
        pass

    def _TensorMapEncodeTiled(
        self, kind, rank, address, extents, strides, box, _, __, swizzle, *rest
    ):
        size, float_type = split_data_type(kind.name)
        width = swizzle.name.rpartition("_")[2].replace("NONE", "0").removesuffix("B")
        extents, strides, box = (tuple(map(int, part)) for part in (extents, strides, box))
        self._tensor_maps.append(
            TensorMap(size, 0, extents, strides[: rank - 1], box, int(width), float_type)
        )
        words = (ctypes.c_uint64 * (TENSOR_MAP_BYTES // 8))(address, len(self._tensor_maps) - 1)
        return SimpleNamespace(getPtr=lambda: ctypes.addressof(words))

    def _TensorMapReplaceAddress(self, tensor_map, address):
        require(tensor_map % 64 == 0 and address % 16 == 0, "INVALID_VALUE")
        ctypes.c_uint64.from_address(tensor_map).value = address

    def _LaunchKernelEx(self, config_address, function, pointers, extra):
        config = real.CUlaunchConfig(_ptr=config_address)
        self.attributes_given, cluster = [], 1
        first = ctypes.c_uint64.from_address(config_address + 40).value
        for index in range(config.numAttrs):
            given = real.CUlaunchAttribute(_ptr=first + 72 * index)
            name, value = real.CUlaunchAttributeID(given.id).name, given.value
            if name.endswith("CLUSTER_DIMENSION"):
                assert value.clusterDim.y == value.clusterDim.z == 1
                number = cluster = value.clusterDim.x
            else:
                number = value.programmaticStreamSerializationAllowed
            self.attributes_given.append((name, number))
        grid = config.gridDimX, config.gridDimY, config.gridDimZ
        block = config.blockDimX, config.blockDimY, config.blockDimZ
        rest = config.sharedMemBytes, int(config.hStream), pointers, extra
        self._LaunchKernel(function, *grid, *block, *rest, cluster=cluster)

    def _LaunchKernel(self, function, ctas, y, z, threads, *rest, cluster=1):
        block_y, block_z, shared_bytes, stream, pointers, _ = rest
        context, program, symbol = self.objects[function]
        require(context == self._context(), "INVALID_HANDLE")
        assert y == z == block_y == block_z == 1
        arguments, end = [], 0
        for index, parameter in enumerate(program.module.scope.find(symbol).parameters):
            place = ctypes.c_uint64.from_address(pointers + 8 * index).value
            offset = end + -end % parameter.alignment
            arguments.append(self._argument(ctypes.string_at(place, parameter.size), offset))
            end = offset + parameter.size
        sizes = (end, threads, shared_bytes, ctas)
        manifest = Manifest(
            symbol,
            "",
            Signature(symbol, ()),
            tuple(arguments),
            *sizes,
            clusters=Clusters(cluster, ctas),
        )
        regions = [(start, size) for start, (size, _) in self.live.items()] + self._host_regions
        for _, other in self.modules.values():
            regions += [(at, each.size) for each, at in other.addresses.items() if other != program]
        self.launched_on.append((context - _FIRST_CONTEXT, stream))

        def run():
            assert not hasattr(program, "is_unloaded")
            program.launch(manifest, lambda _: 1, regions)

        if self.runs_kernels:
            self._queue(stream).add(run)

    def _argument(self, bits, offset):
        if len(bits) != TENSOR_MAP_BYTES:
            return Argument(f"u{8 * len(bits)}", offset, int.from_bytes(bits, "little"))
        address, index = np.frombuffer(bits, np.uint64)[:2].tolist()
        return Argument("tensor_map", offset, replace(self._tensor_maps[index], address=address))

    def _GetProcAddress(self, name, version, flags):
        method = getattr(self, name.decode())
        arity = _ARITIES[name]

        def entry(*arguments):
            try:
                if name == b"cuCtxGetCurrent":
                    ctypes.c_uint64.from_address(arguments[0]).value = self.contexts[-1]
                    return 0
                if name == b"cuLaunchKernelEx" and (interruption := self.before_next_launch):
                    self.before_next_launch = None
                    interruption()
                if name != b"cuStreamIsCapturing":
                    return int(method(*arguments)[0])
                status, is_capturing = method(arguments[0])
                ctypes.c_int.from_address(arguments[1]).value = is_capturing or 0
                return int(status)
            except Exception as error:  # ctypes would print it and carry on
                self.crashes.append(error)
                return int(real.CUresult.CUDA_ERROR_UNKNOWN)

        callback = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * arity)(entry)
        return ctypes.cast(self._callbacks.setdefault(name, callback), ctypes.c_void_p).value


def _yields(name):
    return name not in ("cuEventQuery", "cuCtxSynchronize")
