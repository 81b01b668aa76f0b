import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tilery.runtime.driver import local_arch

EXAMPLES = Path(__file__).parents[2] / "examples" / "interop"


def test_dlpack_round_trip(device, capsys, monkeypatch):
    monkeypatch.setattr("tilery.runtime.devices.default_device", lambda: device)
    runpy.run_path(str(EXAMPLES / "dlpack_round_trip.py"))
    assert capsys.readouterr().out.splitlines() == [
        "scaled in place and transposed a matrix with strides (73, 1)",
        f"device : {'kDLCPU' if device == 'cpu' else 'kDLCUDA'} (ordinal 0)",
        "rank   : 2",
        "dtype  : code=2 bits=32 lanes=1",
        "shape  : [70, 45]",
        "strides: [45, 1]",
    ]


def test_bare_launch(gpu, request, capsys, monkeypatch):
    if gpu.is_mock:
        monkeypatch.setattr("cuda.bindings.driver", request.getfixturevalue("mock"))
    runpy.run_path(str(EXAMPLES / "bare_launch.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "right" in printed
    assert "with 0 tensor maps" not in printed or local_arch() != "sm_90a"


def output_of(*arguments):
    pytest.importorskip("torch")
    return subprocess.check_output([sys.executable, *arguments], text=True, timeout=300)


def test_torch_op():
    assert "forward and backward match" in output_of(EXAMPLES / "torch_op.py")


def test_torchrun():
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launcher += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    assert "2 ranks sum to 6.0" in output_of(*launcher, EXAMPLES / "distributed.py")
