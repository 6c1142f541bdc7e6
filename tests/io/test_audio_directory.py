"""Labels and speakers from the paths of recordings."""

import pytest

from sklearn_phonotactic.io import read_audio_directory


def create_files(root, names):
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("es/1.wav es/2.MP3 it/1.wav", None),
        ("es/clips/1.wav es/clips/2.wav it/1.wav", None),
        ("es/a/x/1.wav es/b/x/1.wav it/1.wav", ["a", "b", "it/"]),
        ("es/clips/a/1.wav es/clips/b/1.wav it/a/1.wav", ["a", "b", "it/"]),
        ("es/1.wav es/a/1.wav it/1.wav", ["es/", "a", "it/"]),
    ],
)
def test_read_audio_directory_finds_labels_and_speakers(tmp_path, names, expected):
    create_files(tmp_path, f"{names} README es/notes.txt es/._1.wav .trash/1.wav")
    ids, recordings, labels, groups = read_audio_directory(tmp_path)
    assert recordings == [tmp_path / name for name in names.split()]
    assert (len(set(ids)), labels, groups) == (3, ["es", "es", "it"], expected)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("1.wav 2.wav", "no recording is in a subdirectory"),
        ("es/1.wav 2.wav", "2.wav.*missing='drop'"),
        ("train/es/1.wav test/es/2.wav", "'train' is a subset"),
        ("es/1.wav es./2.wav", "Use one spelling"),
        ("es/1.txt", "no audio files"),
    ],
)
def test_read_audio_directory_rejects_other_layouts(tmp_path, names, message):
    with pytest.raises(ValueError, match=message):
        read_audio_directory(create_files(tmp_path, names))


def test_read_audio_directory_normalizes_labels_and_skips_other_entries(tmp_path):
    create_files(tmp_path, "1.wav franc\u0327ais/2.wav it/notes.txt")
    with pytest.warns(UserWarning, match="without audio files: it$"):
        corpus = read_audio_directory(tmp_path, missing="drop")
    assert (corpus.ids, corpus.labels) == (["2"], ["fran\xe7ais"])
