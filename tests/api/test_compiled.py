import json
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest

import tilery
from tilery import LaunchError, TileryError, spec
from tilery.compiler import lower, ptx_of
from tilery.dialect import session


@pytest.fixture(scope="module")
def kernels():
    return tilery.load(Path(__file__).parents[1] / "runtime" / "kernels.rs")


@pytest.fixture(scope="module")
def copy(kernels):
    return kernels.copy.compile(spec("f32", [4, 8]), spec("f32", [4, 8]), S=(4, 8), arch="sm_80")


def tensor(*shape):
    return tilery.arange(np.prod(shape), "f32", "cpu").reshape(shape)


def saved_and_loaded(compiled, folder):
    compiled.save(folder / "bundle")
    return tilery.load_compiled(folder / "bundle")


@pytest.mark.parametrize("travel", [lambda c, _: pickle.loads(pickle.dumps(c)), saved_and_loaded])
def test_everything_survives_the_trip(copy, tmp_path, travel):
    arrived = travel(copy, tmp_path)
    assert (arrived.ptx, arrived.cubin) == (copy.ptx, copy.cubin)
    assert arrived.manifest == json.loads(json.dumps(copy.manifest))
    assert "load_view" in arrived.ir("tile") and "llvm." in arrived.ir("llvm")
    assert "registers" in arrived.explain()
    z = tilery.zeros([8, 16], device="cpu")
    arrived(z, tensor(8, 16), S=[4, 8])
    assert z.numpy()[7, 15] == 127


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (lambda: tensor(4, 16)[:, 1:9], "`x` is aligned to 16 bytes, not 4"),
        (lambda: tensor(8, 8).T, "`x` has stride 1 on axis 1, not 8"),
        (lambda: tensor(4, 12)[:, :8], "stride of `x` on axis 0 is a multiple of 8, not 12"),
        (lambda: tensor(3, 8), "extent of `x` on axis 0 is a multiple of 4, not 3"),
        (lambda: tensor(4, 8)[::-1], "`x` has positive extents and strides"),
        (lambda: tensor(4, 8).view("i32"), "`x` must have elements of f32"),
    ],
)
def test_it_checks_its_assumptions(copy, x, message):
    with pytest.raises(LaunchError, match=message):
        copy(tensor(4, 8), x())


def test_generics_cannot_change(copy):
    with pytest.raises(LaunchError, match=r"compiled with `S` = \(4, 8\)"):
        copy(tensor(4, 8), tensor(4, 8), S=(8, 8))


def test_strided_code_assumes_nothing(kernels):
    z, x = tensor(3, 5), tensor(6, 3)[:0:-1].T
    kernels.copy.compile(E="f32", S=(4, 8), strided=True)(z, x)
    np.testing.assert_array_equal(z.numpy(), x.numpy())


def test_bind_follows_the_manifest(kernels):
    x = tensor(1000)
    compiled = kernels.bump.with_options(pack=(1, 1, 1)).compile(x, 0.0, B=128)
    grid, threads, shared_bytes, parameters = compiled.bind(x, 2.5)
    manifest = compiled.manifest
    assert (grid, threads, shared_bytes) == ((8, 1, 1), manifest["threads"], 0)
    offsets = {str(argument["value"]): argument["offset"] for argument in manifest["arguments"]}
    assert struct.unpack_from("Q", parameters, offsets["['address', 'x']"]) == (x.address,)
    assert struct.unpack_from("f", parameters, offsets["['value', 'amount']"]) == (2.5,)
    assert compiled.bind(x[:0], 2.5).grid[0] == 0


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a Tilery bundle"),
        (lambda data: pickle.dumps(data), "not a Tilery bundle"),
        (lambda data: data.replace(b" 1 ", b" 9 ", 1), "version 9"),
        (lambda data: data[:-100], "damaged"),
    ],
)
def test_bad_bundles(copy, tmp_path, damage, message):
    (tmp_path / "bundle").write_bytes(damage(copy.to_bundle()))
    with pytest.raises(TileryError, match=message):
        tilery.load_compiled(tmp_path / "bundle")


def test_compile_ir_resumes_from_any_stage(copy):
    for stage in ("tile", "block", "nvvm"):
        assert tilery.compile_ir(copy.ir(stage, generic=True), arch="sm_80").ptx == copy.ptx
    with pytest.raises(tilery.CompileError, match="lowered for sm_80"):
        tilery.compile_ir(copy.ir("block", generic=True), arch="sm_90a")
    for text in ("not IR", ""):
        with pytest.raises(tilery.CompileError):
            tilery.compile_ir(text)
    with pytest.raises(ValueError, match="stage must be"):
        copy.ir("sass")


def test_compiling_moves_to_fresh_contexts_and_leaves_the_callers_ir_alone(monkeypatch):
    monkeypatch.setattr("tilery.dialect.context.PRIVATE_SESSIONS", 1)
    source = "#[cutile::entry] fn k(z: &mut Tensor<f32, {[8]}>) { z.store(z.load() + 1.0); }"
    job = tilery.loads(source).k.job(arch="sm_90a")
    with session():
        held = job.module("tile")
    assert job.text("ptx") == job.text("ptx") == job.text("ptx")
    with session(is_private=True) as context:
        assert context is not held.context
    with session():
        lower(held, "sm_90a", "ptx")
        assert ptx_of(held) == job.text("ptx")
