"""Files appear whole or not at all, and a machine's fault is not blamed on a kernel."""

import os
import resource
import signal
import stat
from contextlib import contextmanager

import pytest

import tilery
from tilery.cli import main
from tilery.compiler import assemble
from tilery.files import write_file

SOURCE = "#[cutile::entry] fn k(z: &mut Tensor<f32, {[64]}>) { z.store(z.load() + 1.0); }"


@pytest.fixture(scope="module")
def compiled():
    kernel = tilery.loads(SOURCE).k.compile(arch="sm_90a")
    assert kernel.cubin
    return kernel


@contextmanager
def room_for(size, signal_is_blocked=True):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGXFSZ] * signal_is_blocked)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def test_a_failed_save_leaves_the_old_bundle(compiled, tmp_path):
    compiled.save(path := tmp_path / "k.tilery")
    with pytest.raises(tilery.TileryError, match=r"k\.tilery"), room_for(100):
        compiled.save(path)
    assert tilery.load_compiled(path).ptx == compiled.ptx
    assert os.listdir(tmp_path) == ["k.tilery"]


def test_a_failed_command_leaves_the_old_output(tmp_path, capsys):
    (source := tmp_path / "k.rs").write_text(SOURCE)
    (output := tmp_path / "k.ptx").write_text("old")
    with room_for(100):
        assert main(["compile", str(source), "-o", str(output)]) != 0
    assert output.read_text() == "old"
    assert "k.ptx" in capsys.readouterr().err


def test_a_reader_keeps_the_file_that_it_opened(tmp_path):
    write_file(path := tmp_path / ("\N{SNOWMAN}" * 80), b"old")
    with open(path, "rb") as reader:
        write_file(path, b"new")
        assert (reader.read(), path.read_bytes()) == (b"old", b"new")


def test_links_permissions_and_pipes_stay(tmp_path):
    (real := tmp_path / "real").write_bytes(b"old")
    real.chmod(0o640)
    (link := tmp_path / "link").symlink_to(real)
    write_file(link, b"new")
    assert link.is_symlink() and real.read_bytes() == b"new"
    assert stat.S_IMODE(real.stat().st_mode) == 0o640
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_file(pipe, b"through")
    assert os.read(reader, 99) == b"through"
    os.close(reader)


@pytest.mark.parametrize("signal_is_blocked", [False, True])
def test_a_full_temporary_folder_is_named(compiled, signal_is_blocked):
    for size in (100, len(compiled.ptx) + 100, len(compiled.cubin) - 200):
        full = room_for(size, signal_is_blocked)
        with pytest.raises(tilery.TileryError, match=r"too large.*TMPDIR") as caught, full:
            assemble(compiled.ptx, "sm_90a")
        assert not isinstance(caught.value, tilery.CompileError)
