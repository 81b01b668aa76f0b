"""What a release has saved must work in every later one, so never write tests/data again.

For a new format, add a file. Each holds the kernel `shift`, whose source is in the bundle.
"""

from pathlib import Path

import pytest

import tilery

DATA = Path(__file__).parents[1] / "data"
OPENERS = {
    ".tilery": tilery.load_compiled,
    ".mlir": lambda path: tilery.compile_ir(path.read_text()),
}


@pytest.mark.parametrize("path", sorted(DATA.glob("shift-*")), ids=lambda path: path.name)
def test_it_opens_runs_and_keeps_its_checks(device, path):
    shift = OPENERS[path.suffix](path)
    z, x = tilery.zeros([6], device=device), tilery.arange(6, "f32", device)
    shift(z, x, 0.25)
    assert z.numpy().tolist() == [3.5, 4.5, 5.5, 6.5, 9.5, 10.5]
    with pytest.raises(tilery.LaunchError, match=r"shift\.rs:3"):
        shift(z, x[:4], 0.25)
    with pytest.raises(tilery.KernelError, match=r"shift\.rs:4.*a negative element"):
        shift(z, tilery.full([6], -1.0, device=device), 0.25).sync()
    assert "reduce" in shift.ir("tile")


def reading(element):
    """Saved IR whose loads and stores are of `f32`, though its tensors are of this type."""
    tensor = r"\22tensor\22,\22element\22:\22"
    return (DATA / "shift-0.1.0.mlir").read_text().replace(f"{tensor}f32", tensor + element)


def test_old_ir_may_recast_a_tensor_but_not_overrun_it():
    assert "load_view" in tilery.compile_ir(reading("i32")).ir("tile")
    with pytest.raises(tilery.CompileError, match="holds f16"):
        tilery.compile_ir(reading("f16"))


@pytest.mark.parametrize(("version", "error"), [(2, "holds i32"), (3, "version up to 2")])
def test_ir_of_a_later_version_is_not_migrated(version, error):
    text = reading("i32").replace("attributes {", f"attributes {{tile.version = {version}, ", 1)
    with pytest.raises(tilery.CompileError, match=error):
        tilery.compile_ir(text.replace(" {fusible}", ""))
