"""Lattice, count and symbol files are refused, or read, before they fill the memory."""

import threading
import tracemalloc
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pytest

from sklearn_phonotactic import NgramCountVectorizer, io
from sklearn_phonotactic._utils.errors import FileError
from sklearn_phonotactic.io import _lattices, _ngram_counts, _saved_counts, _symbols

ARCHIVE = "u\n0 1 a 1,1,\n1\n\n"
SLF = "UTTERANCE=u\nN=2 L=1\n\nJ=0 S=0 E=1 W=a\n"


@pytest.fixture
def path(tmp_path, monkeypatch):
    """Return a path to write to, and scale the blocks down to a few kilobytes."""
    monkeypatch.setattr(_lattices, "BLOCK_BYTES", 8192)
    monkeypatch.setattr(_lattices, "MAX_LINE_BYTES", 8192)
    monkeypatch.setattr(_lattices, "LOOKBEHIND_BYTES", 512)
    return tmp_path / "input.txt"


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("limit", "first_entry", "header", "line", "message"),
    [
        ("MAX_ARCS", ARCHIVE, "v\n", "0 1 a\n", "arcs"),
        ("MAX_ARCS", SLF, "UTTERANCE=v\nN=2 L=1\n", "J=0 S=0 E=1\n", "arcs"),
        ("MAX_ARCS", SLF, "UTTERANCE=v\nN=2 L=1\n", "I=0\n", "nodes"),
        ("MAX_LATTICE_BYTES", ARCHIVE, "v\n", "0 1 a\n", "MB"),
    ],
)
def test_read_lattices_stops_at_limit(
    path, monkeypatch, limit, first_entry, header, line, message
):
    monkeypatch.setattr(_lattices, limit, 2000)
    path.write_text(first_entry + header + line * 50_000 + "never parsed\n")
    with pytest.raises(FileError, match=f"line 5, utterance 'v': .*{message}. Prune"):
        dict(io.read_lattices(path))


def test_read_lattices_error_stops_threads(path):
    path.write_text("u\n?\n" + "0 1 a\n" * 50_000)
    threads = set(threading.enumerate())
    with pytest.raises(FileError) as error:  # The traceback keeps the frames alive.
        dict(io.read_lattices(path))
    assert error.value.line == 2
    assert set(threading.enumerate()) <= threads


def test_read_lattices_limits_each_lattice_separately(path, monkeypatch):
    monkeypatch.setattr(_lattices, "MAX_ARCS", 3000)
    links = "J=0 S=0 E=1 W=a\n" * 2990
    path.write_text("".join(f"U={i}\nN=2 L=2990\n{links}" for i in range(5)))
    assert [len(x.labels) for _, x in io.read_lattices(path)] == [2992] * 5


@pytest.mark.parametrize("text", [ARCHIVE, SLF])
def test_read_lattices_rejects_long_line(path, text):
    path.write_text(text + "a" * 8193 + "\n")
    with pytest.raises(FileError, match="line 5: the line is over"):
        dict(io.read_lattices(path))


@pytest.mark.parametrize("text", [ARCHIVE, SLF])
def test_read_lattices_blank_lines_take_no_memory(path, text):
    blank_lines = "\n" * 1_000_000
    content = blank_lines + text.replace("\n\n", "\n" + blank_lines) + blank_lines
    path.write_text(content)
    lattices, peak = measure_peak_bytes(lambda: dict(io.read_lattices(path)))
    assert lattices["u"].best_path() == ["a"]
    assert peak < 3e6
    path.write_text(content + "? ?\n")
    with pytest.raises(FileError, match=f"line {content.count('\n') + 1}[,:]"):
        dict(io.read_lattices(path))


def test_read_lattices_large_lattice_takes_little_memory_per_arc(path):
    n = 30_000
    links = (f"J={i} S={i} E={i + 1} W=a v=1 a=-12.25 l=-1.5\n" for i in range(n))
    path.write_text(f"N={n + 1} L={n}\n" + "".join(links))
    lattices, peak = measure_peak_bytes(lambda: dict(io.read_lattices(path)))
    assert len(lattices["input"].labels) == n + 2
    assert peak < 300 * n


def test_read_ngram_counts_repeated_lines_take_no_memory(path):
    path.write_text("a\t1\n" * 100_000)
    io.read_ngram_counts(path)  # The first call imports modules.
    (_, counts), peak = measure_peak_bytes(lambda: io.read_ngram_counts(path))
    assert counts.toarray().tolist() == [[100_000]]
    assert peak < 2e6  # One block of lines takes half of that.


@pytest.mark.parametrize(
    ("read_file", "module", "limit"),
    [
        (io.read_ngram_counts, _ngram_counts, "MAX_FILE_NGRAMS"),
        (io.read_ngram_counts, _ngram_counts, "MAX_FILE_CHARACTERS"),
        (io.read_symbols, _symbols, "MAX_SYMBOLS"),
        (io.read_symbols, _symbols, "MAX_SYMBOL_CHARACTERS"),
    ],
)
def test_read_table_stops_at_limit(path, monkeypatch, read_file, module, limit):
    monkeypatch.setattr(module, limit, 2)
    path.write_text("a 1\na 1\nb 2\nc 3\nd 4\n")
    with pytest.raises(FileError, match=r"line 4: .* over "):
        read_file(path)


@pytest.mark.parametrize("name", [*_saved_counts.SCHEMA, "unknown"])
def test_load_counts_does_not_decompress_oversized_array(path, monkeypatch, name):
    monkeypatch.setattr(_saved_counts, "SIZE_MARGIN_BYTES", 1000)
    io.save_counts(path, NgramCountVectorizer().fit_transform(["a b"]))
    with ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    np.save(buffer := BytesIO(), np.zeros(100_000, np.int64))
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for member, data in (members | {f"{name}.npy": buffer.getvalue()}).items():
            archive.writestr(member, data)
    if name == "unknown":
        assert measure_peak_bytes(lambda: io.load_counts(path))[1] < 500_000
    else:
        with pytest.raises(FileError, match=f"{name}.npy .*more than the shape"):
            io.load_counts(path)
