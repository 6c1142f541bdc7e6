"""Token tables read back exactly, and open as text in a spreadsheet."""

import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sklearn_phonotactic.io import read_labels, read_transcripts, write_transcripts

WORDS = st.text("a1\xe9=+-@#'\",;|", min_size=1, max_size=3)
IDS = st.lists(WORDS, min_size=1, max_size=2).map(" ".join)
TRANSCRIPTS = st.dictionaries(
    IDS, st.lists(WORDS, max_size=4).map(" ".join), min_size=1
)


@pytest.mark.parametrize("filename", ["tokens.csv", "tokens.tsv", "tokens.gz"])
@given(transcripts=TRANSCRIPTS)
def test_write_transcripts_round_trips(tmp_path_factory, filename, transcripts):
    path = tmp_path_factory.getbasetemp() / filename
    write_transcripts(path, list(transcripts), transcripts.values())
    assert read_transcripts(path) == transcripts


def test_write_transcripts_escapes_formulas_reversibly(tmp_path):
    path = tmp_path / "tokens.csv"
    write_transcripts(path, ["-a", "b"], ["+NSN+ AH", [1, 2]], labels=["=x", "y"])
    rows = list(csv.reader(path.read_text("utf-8").splitlines()))
    assert rows[1:] == [["\ufeff-a", "\ufeff=x", "\ufeff+NSN+ AH"], ["b", "y", "1 2"]]
    assert read_labels(path) == {"-a": "=x", "b": "y"}


@pytest.mark.parametrize(
    ("tokens", "labels", "message"),
    [([0.5], None, "not a token"), ([" "], None, "whitespace"), ("a", [], "one per")],
)
def test_write_transcripts_keeps_old_file_on_error(tmp_path, tokens, labels, message):
    (path := tmp_path / "tokens.tsv").write_text("old")
    with pytest.raises(ValueError, match=message):
        write_transcripts(path, ["u1"], [tokens], labels=labels)
    assert path.read_text() == "old"
