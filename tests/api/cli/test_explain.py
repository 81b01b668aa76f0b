import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote

import pytest

import tilery
from tilery.compiler.target import target
from tilery.dialect.elements import F16, F32
from tilery.dialect.types import Layout, SharedLayout, TileType
from tilery.explain import explain_html
from tilery.explain.occupancy import Occupancy, occupancy
from tilery.explain.pictures import picture

HOSTILE = "</div><script>document.title = 'ran'</script> & <img src=x> $tile ünï"
SOURCE = f"""#[cutile::module]
mod m {{
    use cutile::core::*;
    // {HOSTILE}
    #[cutile::entry()]
    fn flip(y: &mut Tensor<f32, {{ [64, 64] }}>, x: &Tensor<f32, {{ [-1, -1] }}>, row: i32) {{
        let tile = x.load_tile(const_shape![64, 64], [row, 0]);
        cuda_tile_assert!(eq_tile(tile, tile), "{HOSTILE}");
        let grown = exp(tile);
        y.store(grown.transpose());
    }}
}}
"""
PATH = '<b> "ü".rs'
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def html(cli):
    Path(PATH).write_text(SOURCE, encoding="utf-8")
    cli("explain --html page.html", PATH)
    return Path("page.html").read_text(encoding="utf-8")


def test_the_report_gives_resources_then_decisions_by_line(cli):
    out = cli("explain - --arch sm_80", stdin=SOURCE).out
    assert out.startswith("flip for sm_80\n")
    for line in (r"registers +\d+ a thread", "spills +none", r"shared memory +[1-9]\d* of 166912"):
        assert re.search(line, out)
    assert re.search(r"occupancy +\d+%: \d+ of 64 warps", out)
    assert re.search(r"<stdin>:7: let tile = x.load_tile.*\n +\w+", out)
    assert re.search(r"<stdin>:8: cuda_tile_assert.*\n(  .*\n)*? +check", out)


def test_python_gives_the_same_reports(cli, html):
    compiled = tilery.load(PATH).flip.compile()
    assert compiled.explain() == cli("explain", PATH).out
    assert explain_html(compiled) == html


def test_a_kernel_made_from_ir_can_be_explained():
    compiled = tilery.compile_ir(tilery.loads(SOURCE).flip.compile().ir("tile", generic=True))
    assert "<string>:7" in compiled.explain()
    assert "Block IR" in explain_html(compiled)


def test_the_page_is_self_contained_and_source_stays_text(html):
    page = Page(html)
    assert page.tags.count("script") == 1 and "img" not in page.tags
    assert page.links and all(f'id="{link[1:]}"' in html for link in page.links)
    assert PATH in page.text
    assert all(line in page.text for line in SOURCE.splitlines())


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_a_click_lights_up_the_line_in_every_pane(html, tmp_path):
    probe = """<script>
        document.querySelector('#source [data-line="9"]').click();
        const lit = pane => [...pane.querySelectorAll(".chosen")];
        const isInView = (line, pane) => line.offsetTop >= pane.scrollTop
            && line.offsetTop < pane.scrollTop + pane.clientHeight;
        const panes = [...document.querySelectorAll(".code")].map(pane => ({
            text: lit(pane).map(line => line.textContent).join(),
            seen: lit(pane).some(line => isInView(line, pane)),
        }));
        document.body.dataset.result = encodeURIComponent(JSON.stringify([document.title, panes]));
    </script>"""
    Path("probed.html").write_text(html + probe, encoding="utf-8")
    flags = "headless disable-gpu no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update disable-quic window-size=1600,900 dump-dom"
    flags += " no-sandbox" * (os.geteuid() == 0)
    command = [CHROMIUM, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}/u"]
    address = (tmp_path / "probed.html").as_uri()
    done = subprocess.run([*command, address], capture_output=True, text=True, timeout=120)
    title, panes = json.loads(unquote(re.search(r'data-result="(.*?)"', done.stdout)[1]))
    assert title.startswith("flip for sm_")
    for pane, expected in zip(panes, ("exp(tile)", "= exp", "= exp", "ex2.approx"), strict=True):
        assert expected in pane["text"] and "store" not in pane["text"]
        assert pane["seen"]


def titles(tile):
    return re.findall(r'<td [^>]*title="(.*?)"', picture("#layout0", [tile]))


def test_a_picture_names_the_first_holder_of_each_element():
    # Warps copy one another; a thread holds two rows, and the lanes go along the columns.
    tile = TileType((2, 32), F32, Layout((32,), (1, 2, 4, 8, 16), (0,)))
    expected = [f"warp 0, lane {lane}, register {row}" for row in (0, 1) for lane in range(32)]
    assert titles(tile) == expected
    assert "held 2 times" in picture("#layout0", [tile])


def test_a_picture_shows_a_swizzle():
    # Offsets 2 and 3 hold the second row, backwards.
    tile = TileType((2, 2), F16, SharedLayout((1, 3)))
    assert titles(tile) == ["byte 0", "byte 2", "byte 6", "byte 4"]


@pytest.mark.parametrize(
    ("arch", "threads", "registers", "shared", "expected"),
    [
        ("sm_90a", 128, 16, 0, Occupancy(16, 64, 64, ("threads",))),
        ("sm_90a", 128, 33, 0, Occupancy(12, 48, 64, ("registers",))),
        ("sm_90a", 32, 16, 0, Occupancy(32, 32, 64, ("block slots",))),
        ("sm_90a", 384, 168, 200_000, Occupancy(1, 12, 64, ("registers", "shared memory"))),
        ("sm_80", 128, 32, 41 * 1024, Occupancy(3, 12, 64, ("shared memory",))),
        ("sm_86", 64, 16, 0, Occupancy(16, 32, 48, ("block slots",))),
    ],
)
def test_occupancy(arch, threads, registers, shared, expected):
    assert occupancy(target(arch), threads, registers, shared) == expected
