"""The HTML report is self-contained, and escapes ids and labels."""

from base64 import b64decode
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

NAMES = {"cs": "<script>&amp;", "es": r"_$\frac{$", "fr": "日本\x1b"}
ESCAPED_NAMES = {"<script>&amp;", r"_$\frac{$", r"日本\x1b"}


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = set(), set(), []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.add(data)


def test_report_escapes_markup_in_names(run_cli):
    rows = [line.split() for line in Path("train.lang").read_text().splitlines()]
    Path("labels").write_text("".join(f"{i} {NAMES[x]}\n" for i, x in rows), "utf-8")
    run_cli("train train.txt -l labels -o '<b>'")
    with Path("train.txt").open("a") as text, Path("labels").open("a") as labels:
        text.write("<i>wrong c d e d c e d\n")
        labels.write(f"<i>wrong {NAMES['cs']}\n")
    result = run_cli("evaluate '<b>' train.txt -l labels --report r.html")
    assert "\x1b" not in result.out

    page = ParsedPage("r.html")
    assert not page.tags & {"script", "b", "i", "link"}
    assert ESCAPED_NAMES | {"<i>wrong", "Evaluation of <b>"} <= page.texts
    assert len(page.links) == 2
    for link in page.links:
        assert link.startswith("data:image/svg+xml;base64,")
        plot = ElementTree.fromstring(b64decode(link.split(",")[1]))
        assert set(plot.itertext()) >= ESCAPED_NAMES


def test_report_for_one_utterance_has_no_plots(run_cli):
    Path("one").write_text("cstest0 cs\n")
    run_cli("evaluate model test.txt -l one --missing drop --report r.html")
    assert not ParsedPage("r.html").links
