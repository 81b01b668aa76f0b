import ctypes
import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import tilery
from tilery.runtime import dlpack


class Producer:
    """A library of its own, which counts calls of its deleter."""

    def __init__(self, tensor, byte_offset=0, versioned=True, flags=0, major=1):
        self.tensor, self.deleted, self.streams = tensor, 0, []
        self._changes = byte_offset, versioned, flags, major

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __dlpack__(self, stream=None, **newer):
        byte_offset, versioned, flags, major = self._changes
        if newer and not versioned:
            raise TypeError("unexpected keyword")
        self.streams.append(stream)
        capsule = self.tensor.__dlpack__(stream=stream, **newer)
        managed = dlpack.contents(capsule)
        managed.tensor.byte_offset = byte_offset
        managed.tensor.shape[0] -= byte_offset // self.tensor.element.bytes
        original = dlpack.Deleter(ctypes.cast(managed.deleter, ctypes.c_void_p).value)

        def delete(address):
            self.deleted += 1
            original(address)

        managed.deleter = deleter = dlpack.Deleter(delete)
        dlpack.keep_forever(deleter)  # it is called after the producer is gone
        if versioned:
            managed.flags, managed.major = flags, major
        return capsule


@pytest.mark.parametrize("versioned", [True, False])
def test_byte_offset_counts_before_alignment_is_judged(device, kernels, versioned):
    producer = Producer(tilery.arange(16, "i32", device), byte_offset=12, versioned=versioned)
    z = tilery.zeros([13], "i32", device)
    kernels.add(z, producer, tilery.zeros([13], "i32", device), B=16).sync()
    assert z.numpy().tolist() == list(range(3, 16))
    assert producer.deleted == 1


def test_the_deleter_runs_once_after_the_kernel(gpu, kernels):
    z, side = tilery.zeros([64]), tilery.Stream()
    kernels.slow_copy(z, tilery.ones([64]), gpu.steps).sync()
    producer = Producer(tilery.ones([64]))
    launch = kernels.slow_copy(z, producer, gpu.steps, stream=side)
    producer.tensor = None
    nines = tilery.full([64], 9.0)
    assert producer.deleted == 0
    launch.sync()
    assert producer.deleted == 1
    assert (z.numpy().tolist(), nines.numpy()[0]) == ([1] * 64, 9)


def test_a_tensor_in_a_garbage_cycle_still_waits_for_its_kernel(gpu, kernels):
    z, producer = tilery.zeros([64]), Producer(tilery.ones([64]))
    gc.collect()
    cycle = [tilery.Stream(), tilery.from_dlpack(producer)]
    cycle.append(cycle)
    kernels.slow_copy(z, cycle[1], 5 * gpu.steps, stream=cycle[0])
    z = z.storage  # the output must not be what keeps the stream alive
    z.move_to(tilery.Stream())
    del cycle
    gc.collect()
    assert producer.deleted == 0
    tilery.synchronize()
    assert producer.deleted == 1


def test_the_producer_is_told_the_stream(gpu, kernels):
    producer, side = Producer(tilery.zeros([4])), tilery.Stream()
    kernels.bump(producer, 1.0, B=4).sync()
    kernels.bump(producer, 1.0, B=4, stream=side).sync()
    assert producer.streams == [1, side.handle]


def test_the_read_only_flag_travels_both_ways(device, kernels):
    tensor = tilery.from_dlpack(Producer(tilery.ones([4], device=device), flags=dlpack.READ_ONLY))
    with pytest.raises(tilery.LaunchError, match="read-only"):
        kernels.bump(tensor[1:], 1.0, B=4)
    capsule = tensor.__dlpack__(max_version=(1, 0))
    assert dlpack.contents(capsule).flags == dlpack.READ_ONLY
    with pytest.raises(BufferError):
        tensor.__dlpack__()
    del tensor, capsule
    tilery.synchronize()


def test_a_future_version_is_refused():
    producer = Producer(tilery.ones([4], device="cpu"), major=2)
    with pytest.raises(BufferError, match="version 2"):
        tilery.from_dlpack(producer)


def test_a_negative_stride_as_cupy_writes_it():
    capsule = np.arange(3, dtype=np.int32)[::-1].__dlpack__()
    dlpack.contents(capsule).tensor.strides[0] = (2**64 - 4) // 4
    assert tilery.from_dlpack(capsule).numpy().tolist() == [2, 1, 0]


def test_a_capsule_is_consumed_once():
    values = np.arange(4)
    capsule, alive = values.__dlpack__(), weakref.ref(values)
    tensor = tilery.from_dlpack(capsule)
    with pytest.raises(BufferError, match="consumed"):
        tilery.from_dlpack(capsule)
    del values, capsule
    assert tensor.numpy().tolist() == [0, 1, 2, 3]
    del tensor
    assert alive() is None


def test_export_describes_the_view_and_keeps_it_alive(device, no_collector):
    tensor = tilery.ones([4, 6], "bf16", device)[1:, ::2].T
    capsule, address, alive = tensor.__dlpack__(), tensor.address, weakref.ref(tensor)
    del tensor
    exported = dlpack.contents(capsule).tensor
    assert (exported.device_type, exported.device_id) == (1 if device == "cpu" else 2, 0)
    assert (exported.code, exported.bits, exported.lanes) == (4, 16, 1)
    assert (exported.data, exported.shape[:2], exported.strides[:2]) == (address, [3, 3], [2, 6])
    assert alive() is not None
    del capsule
    assert alive() is None


def test_numpy_shares_memory_both_ways():
    values = np.zeros((2, 3))
    # Written from this side, since NumPy 2.1 imports every capsule as read-only.
    shared = np.from_dlpack(tilery.from_dlpack(values).T)
    values[1, 2] = 5
    assert shared[2, 1] == 5
    assert not tilery.from_dlpack(
        tilery.from_dlpack(values).__dlpack__(max_version=(1, 0))
    ).readonly


def test_export_can_copy_to_the_host(gpu):
    assert np.from_dlpack(tilery.arange(3), device="cpu").tolist() == [0, 1, 2]
    with pytest.raises(BufferError, match="without a copy"):
        np.from_dlpack(tilery.arange(3), device="cpu", copy=False)


def test_cuda_array_interface_orders_after_the_producers_stream(gpu, kernels):
    x, side = tilery.zeros([64]), tilery.Stream()
    interface = x.__cuda_array_interface__
    assert (interface["typestr"], interface["strides"], interface["stream"]) == ("<f4", (4,), 1)
    kernels.slow_copy(x, tilery.full([64], 5.0), gpu.steps, stream=side)
    foreign = SimpleNamespace(__cuda_array_interface__=interface | {"stream": side.handle})
    kernels.bump(foreign, 1.0, B=64).sync()
    assert x.numpy().tolist() == [6] * 64
    assert not hasattr(x.to("cpu"), "__cuda_array_interface__")
