import shlex
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from sklearn_phonotactic._cli.main import main

FREQUENT_PHONES = {"cs": "abc", "es": "cde", "fr": "efa"}


def sample_transcript(rng, language):
    weights = np.array([1 + 4 * (p in FREQUENT_PHONES[language]) for p in "abcdef"])
    return " ".join(rng.choice(list("abcdef"), 40, p=weights / weights.sum()))


@pytest.fixture(scope="session")
def corpus_directory(tmp_path_factory):
    """A directory with train and test transcripts, their labels and a model."""
    directory, rng = tmp_path_factory.mktemp("corpus"), np.random.default_rng(0)
    for subset, size in ("train", 10), ("test", 5):
        rows = [(f"{x}{subset}{n}", x) for x in FREQUENT_PHONES for n in range(size)]
        text = "".join(f"{name} {sample_transcript(rng, x)}\n" for name, x in rows)
        (directory / f"{subset}.txt").write_text(text)
        (directory / f"{subset}.lang").write_text(
            "".join(f"{n} {x}\n" for n, x in rows)
        )
    files = [str(directory / name) for name in ("train.txt", "train.lang", "model")]
    assert main(["train", files[0], "-l", files[1], "-o", files[2], "-q"]) == 0
    return directory


@pytest.fixture
def run_cli(corpus_directory, tmp_path, monkeypatch, capsys):
    """Run a command and assert its exit status, in a copy of the corpus."""
    monkeypatch.chdir(shutil.copytree(corpus_directory, tmp_path / "work"))

    def run_command(command, expected_status=0):
        capsys.readouterr()
        try:
            status = main(shlex.split(command))
        except SystemExit as exit:
            status = exit.code
        out, err = capsys.readouterr()
        assert status == expected_status, err
        rows = [line.split("\t") for line in out.splitlines()]
        return SimpleNamespace(out=out, err=err, rows=rows)

    return run_command


@pytest.fixture
def get_error(run_cli):
    """Run a command that must fail with one line, and return that line."""

    def run_failing_command(command, status=1):
        result = run_cli(f"{command} -q", status)
        assert not result.out
        (line,) = result.err.splitlines()
        assert line.startswith("sklearn-phonotactic: ")
        return line

    return run_failing_command
