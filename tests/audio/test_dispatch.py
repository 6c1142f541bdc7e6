import os
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_array_equal

from sklearn_phonotactic import MFCCExtractor
from sklearn_phonotactic._utils.errors import FileError
from sklearn_phonotactic.audio import _dispatch
from sklearn_phonotactic.io import AudioSegment

NAMES = [f"{index}.wav" for index in range(20)]


@pytest.fixture(autouse=True)
def force_processes(monkeypatch):
    monkeypatch.setattr(_dispatch, "MIN_PROCESS_SECONDS", 0)


def write_corpus(directory, seed, monkeypatch):
    directory.mkdir(exist_ok=True)
    monkeypatch.chdir(directory)
    rng = np.random.default_rng(seed)
    for name in NAMES:
        soundfile.write(name, rng.normal(0, 0.1, 800), 8000)


def test_transform_in_processes_follows_working_directory(tmp_path, monkeypatch):
    X = [*NAMES, AudioSegment(NAMES[1], 0.02, 0.08)]
    for seed in 0, 1:
        write_corpus(tmp_path / str(seed), seed, monkeypatch)
        actual, expected = (MFCCExtractor(n_jobs=n).transform(X) for n in (2, 1))
        assert_array_equal(np.vstack(actual), np.vstack(expected))


@pytest.mark.parametrize("has_bytes", [False, True])
def test_map_uses_processes_only_for_files(tmp_path, monkeypatch, has_bytes):
    write_corpus(tmp_path, 0, monkeypatch)
    recordings = [*NAMES[:-1], b"RIFF" if has_bytes else NAMES[-1]]
    groups = [[pair] for pair in enumerate(recordings)]
    process_ids = set(_dispatch.map_recording_groups(lambda _: os.getpid(), groups, 2))
    assert (process_ids == {os.getpid()}) == has_bytes


def test_transform_in_processes_names_unreadable_file(tmp_path, monkeypatch):
    write_corpus(tmp_path, 0, monkeypatch)
    Path(NAMES[1]).write_bytes(Path(NAMES[1]).read_bytes()[:500])
    with pytest.raises(FileError, match=r"/1\.wav: the file is truncated"):
        MFCCExtractor(n_jobs=2).transform(NAMES)
