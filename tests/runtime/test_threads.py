"""Threads that share tensors, streams and kernels, and processes forked among them."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import tilery
from tilery import KernelError
from tilery.runtime.streams import PER_THREAD_HANDLE


def elsewhere(function, *args, **keywords):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args, **keywords).result()


def test_a_launch_overtaken_by_another_thread_is_still_waited_for(mock, kernels, repeats):
    """While one thread is inside the driver, another takes the tensor to its own stream."""
    slow, quick = tilery.Stream(), tilery.Stream()
    x, z, other = tilery.ones([4], stream=slow), tilery.zeros([4], stream=slow), tilery.zeros([4])
    for value, warm_up in ((1, 0), (2, repeats)):
        for _ in range(warm_up):
            kernels.add(z, x, x, B=4, stream=slow)
        mock.before_next_launch = partial(elsewhere, kernels.add, other, x, x, B=4, stream=quick)
        kernels.add(z, x, x, B=4, stream=slow)
        kernels.bump(x, 1.0, B=4, stream=quick).sync()
        assert z.numpy()[0] == 2 * value


@pytest.mark.gpu
@pytest.mark.parametrize("then", ["overwrite", "drop"])
def test_threads_read_one_tensor_on_their_own_streams(real_gpu, kernels, then):
    streams = [tilery.Stream() for _ in range(4)]
    outputs = [tilery.zeros([64], stream=stream) for stream in streams]
    start = threading.Barrier(4)

    def read(index, x):
        start.wait()
        kernels.slow_copy(outputs[index], x, 16_000 * (1 + index), stream=streams[index])

    with ThreadPoolExecutor(4) as pool:
        for value in range(100):
            x = tilery.full([64], float(value))
            list(pool.map(read, range(4), [x] * 4))
            if then == "overwrite":
                kernels.bump(x, 1000.0, B=64)
            x = tilery.full([64], -1.0)
            assert [z.numpy()[0] for z in outputs] == [value] * 4


class PerThread:
    cuda_stream = PER_THREAD_HANDLE


@pytest.mark.parametrize("stream", [PER_THREAD_HANDLE, PerThread()], ids=["handle", "object"])
def test_each_thread_has_its_own_per_thread_stream(gpu, kernels, repeats, stream):
    x, z, twos = tilery.zeros([64]), tilery.zeros([64]), tilery.full([64], 2.0)
    for _ in range(repeats):
        kernels.add(z, x, x, B=64, stream=stream).sync()
    kernels.slow_copy(x, twos, gpu.steps, stream=stream)
    elsewhere(kernels.add, z, x, x, B=64, stream=stream).sync()
    assert z.numpy()[0] == 4


def test_a_new_threads_per_thread_stream_does_not_inherit_a_failure(gpu, kernels):
    z, x, negative = tilery.zeros([4]), tilery.zeros([4]), tilery.full([4], -1.0)
    failed = elsewhere(kernels.positive, z, negative, B=4, stream=PER_THREAD_HANDLE)
    failed.stream.block()
    elsewhere(kernels.bump, x, 1.0, B=4, stream=PER_THREAD_HANDLE).sync()
    with pytest.raises(KernelError, match="negative"):
        failed.sync()


@pytest.mark.parametrize("streams", ["own", "default"])
def test_a_failed_check_stays_with_its_launch(device, kernels, repeats, streams):
    def stream():
        return tilery.Stream(device) if streams == "own" else None

    z, x = tilery.zeros([4], device=device), tilery.zeros([4], device=device)
    failed = kernels.positive(z, tilery.full([4], -1.0, device=device), B=4, stream=stream())
    failed.stream.block()

    def innocent(side):
        for _ in range(repeats):
            kernels.bump(x, 1.0, B=4, stream=side).sync()
        return x.numpy()[0]

    assert elsewhere(innocent, stream()) == repeats
    if streams == "own":
        assert innocent(tilery.Stream(device)) == 2 * repeats
    with pytest.raises(KernelError, match="negative"):
        failed.sync()
    tilery.synchronize()


@pytest.mark.parametrize("notice", ["stream", "output", "derived", "all"])
def test_another_thread_learns_of_a_failure_that_it_depends_on(device, kernels, repeats, notice):
    side = tilery.Stream(device)
    derived = tilery.zeros([4], device=device)

    def work():
        for value in [1.0] * repeats + [-1.0]:
            z, x = tilery.zeros([4], stream=side), tilery.full([4], value, stream=side)
            kernels.positive(z, x, B=4, stream=side)
        return z

    z = elsewhere(work)
    notices = {
        "stream": side.synchronize,
        "output": z.numpy,
        "derived": lambda: kernels.add(derived, z, z, B=4) and derived.numpy(),
        "all": tilery.synchronize,
    }
    with pytest.raises(KernelError, match="negative"):
        notices[notice]()
    tilery.synchronize()


def test_a_failure_outlives_its_stream_and_its_kernel(device, request):
    source = (request.path.parent / "kernels.rs").read_text()
    z, x = tilery.zeros([4], device=device), tilery.full([4], -1.0, device=device)
    tilery.loads(source).positive(z, x, B=4, stream=tilery.Stream(device))
    del z, x
    with pytest.raises(KernelError, match="negative"):
        tilery.synchronize()


@pytest.mark.parametrize("notice", ["launch", "stream", "output"])
def test_a_failure_in_a_graph(device, kernels, notice):
    z, x = tilery.zeros([4], device=device), tilery.full([4], -1.0, device=device)
    with tilery.capture() as graph:
        kernels.positive(z, x, B=4)
    launch = graph.replay(side := tilery.Stream(device))
    del graph
    with pytest.raises(KernelError, match="negative"):
        {"launch": launch.sync, "stream": side.synchronize, "output": z.numpy}[notice]()
    tilery.synchronize()


def run_script(text):
    command = [sys.executable, "-W", "ignore", "-c", text]
    return subprocess.run(command, capture_output=True, text=True, timeout=100)


def test_a_fork_while_another_thread_makes_its_first_launch():
    done = run_script("""
import os, signal, sys, threading, time, tilery
import logging  # Its own hook holds a lock throughout a fork.
import numpy as np

def use(n):
    source = "#[cutile::entry] fn k(z: &mut Tensor<i32, {[8]}>, n: i32) { z.store(z.load() + n); }"
    tilery.loads(source).k(z := np.zeros(8, np.int32), n)
    return z[0]

threading.Thread(target=use, args=(2,)).start()
while "mlir" not in sys.modules:
    time.sleep(0.001)
if os.fork() == 0:
    signal.alarm(60)
    print(use(3))
else:
    os.wait()
""")
    assert (done.stdout, done.stderr) == ("3\n", "")


def test_asking_for_a_gpu_does_not_start_the_driver(mock):
    assert tilery.has_gpu()
    assert not mock.calls["cuInit"]


@pytest.mark.gpu
def test_a_child_forked_after_asking_for_a_gpu_can_use_it():
    done = run_script("""
import os, tilery
if tilery.has_gpu() and os.fork() == 0:
    ones = tilery.ones([1])
    print(ones.device, ones.item())
else:
    os.wait()
""")
    assert done.stdout == "cuda:0 1.0\n", done.stderr
