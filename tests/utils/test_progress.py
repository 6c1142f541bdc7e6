import sys

import pytest

from sklearn_phonotactic._utils import progress


def report_counts(monkeypatch, total, is_enabled=True):
    """Complete one item every 3 s of a mock clock."""
    count = 0
    monkeypatch.setattr(progress, "monotonic", lambda: 3 * count)
    with progress.open_progress("Encoding", total, is_enabled=is_enabled) as report:
        for count in range(7):
            report(count)


@pytest.mark.parametrize(
    ("total", "expected"),
    [
        (6, ["2 of 6; about 0:00:12 left", "4 of 6; about 0:00:06 left"]),
        (None, ["2", "4", "6"]),
    ],
)
def test_log_file_gets_lines_at_intervals(total, expected, monkeypatch, capsys):
    report_counts(monkeypatch, total)
    assert capsys.readouterr() == ("", "".join(f"Encoding: {x}\n" for x in expected))


@pytest.mark.parametrize(("total", "expected"), [(9, "9/9"), (None, "6/?")])
def test_terminal_gets_bar_only_if_enabled(total, expected, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    report_counts(monkeypatch, total, is_enabled=False)
    assert capsys.readouterr() == ("", "")
    report_counts(monkeypatch, total)
    output = capsys.readouterr()
    assert expected in output.err
    assert not output.out
