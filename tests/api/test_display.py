"""What notebooks and `help` show."""

import inspect
import pickle
from types import SimpleNamespace

import pytest

import tilery

SOURCE = """
#[cutile::module]
mod m {
    /// Not this one.
    fn helper() {}

    /// Fills `z`.
    ///
    ///     an example; {indented}
    #[cutile::entry(
        print_ir = false, // no
    )]
    /** And a block. */
    //// not documentation
    pub fn fill<const B: i32>(z: &mut Tensor<f32, {[B]}>, lambda: f32) {
        cuda_tile_assert!(lambda > 0.0, "<script>");
        z.store(lambda.broadcast(z.shape()));
    }

    #[cutile::entry()]
    fn bare() {}
}
"""


def test_a_kernel_has_its_doc_comment_and_its_signature():
    kernels = tilery.loads(SOURCE.replace("\n", "\r\n"))
    comment = "Fills `z`.\n\n    an example; {indented}\nAnd a block."
    assert inspect.getdoc(kernels.fill) == f"{comment}\n\n{kernels.fill.signature}"
    assert kernels.bare.__doc__ == "fn bare()"
    names = list(inspect.signature(kernels.fill).parameters)
    assert names == ["z", "lambda_", "B", "grid", "stream"]
    assert tilery.Kernel.__doc__.startswith("An entry.")


def test_ir_and_reports_show_as_they_print():
    compiled = tilery.loads(SOURCE).fill.compile(B=32)
    for text in (compiled.ir("tile"), compiled.explain()):
        shown = []
        text._repr_pretty_(SimpleNamespace(text=shown.append), False)
        assert shown == [text] == [pickle.loads(pickle.dumps(text))]
        assert "&lt;script&gt;" in text._repr_html_() and "<script>" not in text._repr_html_()


def test_an_error_shows_its_diagnostic_in_place_of_a_traceback():
    with pytest.raises(tilery.CompileError) as caught:
        tilery.loads(SOURCE.replace("lambda.b", "lamda.b")).fill.compile(B=32)
    lines = caught.value._render_traceback_()
    assert "error[" in lines[0] and any("lamda.broadcast" in line for line in lines)
