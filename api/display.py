"""Text that a notebook shows as it would be printed, and in colour if it is code."""

from typing import Any

_STYLES = {
    "comment": "opacity:.6",
    "string": "color:#2e8b57",
    "keyword": "color:#3b78d8;font-weight:bold",
    "op": "font-weight:bold",
    "value": "color:#1591a5",
    "type": "color:#a85cc0",
    "number": "color:#c07a12",
}
"""Each is legible on light and on dark pages."""


class Text(str):
    """A `str` in every other way. `stage` says what code it is; a report has none."""

    stage: str | None

    def __new__(cls, text: str, stage: str | None = None) -> "Text":
        made = super().__new__(cls, text)
        made.stage = stage
        return made

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(self)

    def _repr_html_(self) -> str:
        from html import escape

        from tilery.explain.highlighting import language_of, pieces

        parts = (
            f'<span style="{_STYLES[kind]}">{escape(piece)}</span>' if kind else escape(piece)
            for kind, piece in pieces(self, language_of(self.stage))
        )
        # The classes keep MathJax away from PTX's dollar signs.
        return f'<pre class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</pre>'
