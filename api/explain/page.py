"""The page that `tilery explain --html` writes: every stage side by side, in one file.

Each line of each pane carries the key of the source line that it came from, `<file>-<line>`, and
the page's script lights up the lines that share a key.
"""

import re
from collections.abc import Iterable, Iterator
from html import escape
from importlib.resources import files
from string import Template

from tilery.dialect.printer import Listing
from tilery.explain.highlighting import Language, pieces
from tilery.explain.inspection import Inspection, Place
from tilery.explain.pictures import picture

_PTX_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"(.*)"', re.MULTILINE)
_PTX_LOCATION = re.compile(r"\s*\.loc\s+(\d+)\s+(\d+)")
_ALIAS = re.compile(r"#(?:layout|shared)\d+")


def page(inspection: Inspection) -> str:
    keys = _Keys()
    panes = {
        "tile": _listing_rows(inspection.tile, keys),
        "block": _listing_rows(inspection.block, keys),
        "ptx": "".join(_row(text, "ptx", keys.of(at)) for text, at in _ptx_lines(inspection)),
    }
    facts = {
        "slow paths": ["; ".join(lines) for lines in inspection.slow_paths()],
        **{name: [value] for name, value in inspection.resources().items()},
        "assumed": inspection.assumptions(),
        "checked at launch": inspection.launch_checks(),
        "warnings": inspection.warnings(),
        "decisions": [
            f"{topic}: {text}"
            for place, remarks in inspection.remarks.items()
            if place is None or place[0] not in inspection.sources
            for topic, text in remarks
        ],
    }
    template = Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    return template.substitute(
        panes,
        title=escape(inspection.title),
        facts="".join(
            f"<div><dt>{name}</dt>{''.join(f'<dd>{escape(value)}</dd>' for value in values)}</div>"
            for name, values in facts.items()
            if values
        ),
        source="".join(_source_rows(inspection, keys)),
        layouts="".join(picture(*item) for item in inspection.block.layouts.items()),
    )


class _Keys:
    def __init__(self) -> None:
        self._files: dict[str, int] = {}
        self.used: set[Place] = set()

    def of(self, place: Place | None) -> str | None:
        if place is None:
            return None
        self.used.add(place)
        return f"{self._files.setdefault(place[0], len(self._files))}-{place[1]}"


def _source_rows(inspection: Inspection, keys: _Keys) -> Iterator[str]:
    for path, lines in inspection.sources.items():
        yield f"<h3>{escape(path)}</h3>"
        for number, text in enumerate(lines, 1):
            place = path, number
            key = keys.of(place) if place in keys.used or place in inspection.remarks else None
            yield _row(text, "rust", key, number)
            for topic, remark in inspection.remarks.get(place, ()):
                yield f'<p data-key="{key}"><b>{escape(topic)}</b> {escape(remark)}</p>'


def _listing_rows(listing: Listing, keys: _Keys) -> str:
    return "".join(
        _row(line.text, "ir", keys.of((line.span.file, line.span.line) if line.span else None))
        for line in listing.lines
    )


def _ptx_lines(inspection: Inspection) -> Iterable[tuple[str, Place | None]]:
    """The PTX less its `.loc` directives, which place the lines after them instead."""
    paths = {number: _unescape(name) for number, name in _PTX_FILE.findall(inspection.ptx)}
    place = None
    for text in inspection.ptx.split("\n"):
        if found := _PTX_LOCATION.match(text):
            place = (paths[found[1]], int(found[2])) if int(found[2]) else None
            continue
        if text == "}":
            place = None
        yield text, place


def _unescape(name: str) -> str:
    """The source path that a `.file` directive spells, in ASCII with octal escapes."""
    return name.encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")


def _row(text: str, language: Language, key: str | None, number: int | None = None) -> str:
    parts = []
    for kind, piece in pieces(text, language):
        shown = escape(piece, quote=False)
        if kind == "type" and language == "ir":
            shown = _ALIAS.sub(r'<a href="\g<0>">\g<0></a>', shown)
        parts.append(f'<i class="{kind}">{shown}</i>' if kind else shown)
    attributes = f' data-key="{key}"' * bool(key) + f' data-line="{number}"' * bool(number)
    return f"<div{attributes}>{''.join(parts)}</div>\n"
