"""The disk cache, and what a process has to import."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import tilery
from tilery import cache
from tilery.compilation import Job

SOURCE = """
#[cutile::module] mod scaling {
    use cutile::core::*;
    fn factor() -> f32 { %s }
    #[cutile::entry()] fn scale(x: &mut Tensor<f32, {[4]}>) { x.store(x.load() * factor()); }
}"""

USE_MOCK = f"""
import sys
sys.path.append({str(Path(__file__).parents[1])!r})
import tilery, tilery.runtime.driver
from support.mock_driver import MockDriver
tilery.runtime.driver.load_api = MockDriver
"""
LAUNCH = """
x = tilery.ones([4])
kernel(x)
print(x.numpy()[0], sorted({"mlir", "lark"} & sys.modules.keys()))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILERY_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def start(script):
    return subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True)


def output_of(script):
    return start(script).communicate()[0].strip()


def launching(factor):
    return f"{USE_MOCK}kernel = tilery.loads({SOURCE % factor!r}).scale{LAUNCH}"


def entries(folder):
    return sorted(folder.glob("??/*"))


def test_a_hit_imports_no_compiler_and_an_edit_misses():
    assert output_of(launching("2.0")).endswith("'mlir']")
    assert output_of(launching("2.0")) == "2.0 []"
    assert output_of(launching("3.0")).startswith("3.0 ['")


def test_a_bundle_launches_with_no_compiler_and_no_cache(tmp_path, monkeypatch):
    tilery.loads(SOURCE % "2.0").scale.compile().save(tmp_path / "bundle")
    monkeypatch.setenv("TILERY_CACHE", "off")
    script = f"{USE_MOCK}kernel = tilery.load_compiled({str(tmp_path / 'bundle')!r}){LAUNCH}"
    assert output_of(script) == "2.0 []"


def test_eight_processes_share_a_damaged_entry(folder, monkeypatch):
    monkeypatch.setattr(cache, "compiler_fingerprint", str)
    cache.write("key", b"x" * 100_000)
    (path,) = entries(folder)
    path.write_bytes(path.read_bytes()[:50_000])
    script = """
from tilery import cache
cache.compiler_fingerprint = str
for _ in range(50):
    assert cache.cached_bytes("key", lambda: b"x" * 100_000) == b"x" * 100_000
    cache.write("key", b"x" * 100_000)
print("fine")"""
    processes = [start(script) for _ in range(8)]
    assert [process.communicate()[0] for process in processes] == ["fine\n"] * 8
    assert (cache.read("key"), entries(folder)) == (b"x" * 100_000, [path])


def test_damaged_entries_are_made_again(folder):
    first = tilery.loads(SOURCE % "2.0").scale.compile()
    expected = first.ptx, first.cubin
    for path in entries(folder):
        path.write_bytes(path.read_bytes()[:-9])
    sizes = [path.stat().st_size for path in entries(folder)]
    second = tilery.loads(SOURCE % "2.0").scale.compile()
    assert (second.ptx, len(second.cubin)) == (expected[0], len(expected[1]))
    assert all(path.stat().st_size > size for path, size in zip(entries(folder), sizes))


def test_everything_that_affects_the_code_is_in_the_key(monkeypatch):
    compiles, original = [], Job._compile
    monkeypatch.setattr(Job, "_compile", lambda job: compiles.append(job) or original(job))
    variants = [
        lambda scale: scale.compile(arch="sm_90a"),
        lambda scale: scale.compile(arch="sm_80"),
        lambda scale: scale.compile(arch="sm_80", strided=True),
        lambda scale: scale.with_options(warps=2).compile(arch="sm_80"),
    ]
    for variant in variants * 2:
        variant(tilery.loads(SOURCE % "2.0").scale)
    assert len(compiles) == len(variants)
    monkeypatch.setattr(cache, "compiler_fingerprint", lambda: "another compiler")
    variants[0](tilery.loads(SOURCE % "2.0").scale)
    assert len(compiles) == len(variants) + 1


def test_a_folder_that_cannot_be_written_is_harmless(folder, monkeypatch):
    folder.write_text("a file is in the way")
    assert ".entry" in tilery.loads(SOURCE % "2.0").scale.compile().ptx
    monkeypatch.setenv("TILERY_CACHE", "off")
    monkeypatch.chdir(folder.parent)
    cache.write("key", b"value")
    assert (cache.read("key"), os.listdir()) == (None, ["cache"])


def test_the_size_is_bounded_and_other_files_are_left(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 256 * 300)
    cache.write(0, bytes(100))
    (stranger := entries(folder)[0].with_name("notes.txt")).write_bytes(bytes(1000))
    for key in range(1500):
        cache.write(key, bytes(100))
    assert sum(p.stat().st_size for p in entries(folder) if p != stranger) <= cache.MAX_BYTES
    assert stranger.exists() and cache.read(1499) == bytes(100)


@pytest.mark.parametrize(
    ("imported", "forbidden"),
    [
        ("tilery", "mlir lark cuda.bindings numpy tilery.runtime tilery.dialect"),
        (
            "tilery.runtime.*",
            "mlir lark cuda.bindings tilery.frontend tilery.compiler tilery.cache",
        ),
        ("tilery.dialect.*", "lark tilery.frontend tilery.compiler tilery.runtime tilery.cache"),
        ("tilery.frontend.*", "tilery.compiler tilery.runtime tilery.cache"),
        ("tilery.compiler.*", "lark tilery.frontend tilery.runtime tilery.cache"),
        ("tilery.kernels", "mlir lark cuda.bindings numpy"),
    ],
)
def test_import_rules(imported, forbidden):
    script = f"""
import importlib, pkgutil, sys
package = importlib.import_module({imported.removesuffix(".*")!r})
if {imported.endswith("*")}:
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        importlib.import_module(module.name)
print([name for name in {forbidden.split()} if name in sys.modules])"""
    assert output_of(script) == "[]"


@pytest.mark.parametrize("layer", ["dialect", "frontend", "compiler"])
def test_the_fingerprint_reads_every_layer(monkeypatch, layer):
    opened, real_open = [], open
    monkeypatch.setattr("builtins.open", lambda *how: opened.append(how[0]) or real_open(*how))
    cache.compiler_fingerprint.__wrapped__()
    assert any(Path(path).parts[-2:] == (layer, "__init__.py") for path in opened)
