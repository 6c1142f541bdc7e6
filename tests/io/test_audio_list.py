from pathlib import Path

import pytest

from sklearn_phonotactic.io import AudioSegment, read_audio_list
from sklearn_phonotactic.io._audio_list import find_audio_files


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_lines(scp, segments=None):
    Path("wav.scp").write_text(scp)
    if segments:
        Path("segments").write_text(segments)
    return read_audio_list("wav.scp", segments=segments and "segments")


@pytest.mark.parametrize(
    ("command", "name", "fields"),
    [
        ("sph2pipe -f wav -p -c 1 a.sph |", "a.sph", (0, None, 0)),
        ("$KALDI_ROOT/tools/sph2pipe -c2 -pf rif a.sph|", "a.sph", (0, None, 1)),
        ("sph2pipe 'my calls/a.sph' -c 2 -f wav |", "my calls/a.sph", (0, None, 1)),
        ("sph2pipe -f wav -t 1.5:4 a.sph |", "a.sph", (1.5, 4, None)),
        ("sph2pipe -f wav a.sph |", "a.sph", None),
    ],
)
def test_read_audio_list_parses_sph2pipe(command, name, fields):
    path = Path.cwd() / name
    expected = AudioSegment(path, *fields) if fields else path
    assert read_lines(f"call {command}\n") == {"call": expected}


@pytest.mark.parametrize(
    "command",
    [
        "sph2pipe -f wav -c 1 a.sph | sox - -t wav - speed 0.9 |",
        "sph2pipe -f wav -c 3 a.sph |",
        "sph2pipe -f wav -s 0:800 a.sph |",
        "sph2pipe -f wav $DATA/a.sph |",
        "sph2pipe -f wav a.sph b.wav |",
        "sph2pipe 'a.sph |",
        "sox a.sph -t wav - remix 2 |",
        "|",
    ],
)
def test_read_audio_list_rejects_other_commands(command):
    with pytest.raises(ValueError, match=r"line 1, utterance 'call'.*never run"):
        read_lines(f"call {command}\n")


def test_read_audio_list_applies_segments_to_output_of_sph2pipe():
    scp = "A sph2pipe -f wav -p -c 1 a.sph |\nB sph2pipe -c 2 -t 10:20 a.sph |\n"
    path = Path.cwd() / "a.sph"
    assert read_lines(scp, "a A 1 2\nb B 1 2 0\nc B 5 -1\n") == {
        "a": AudioSegment(path, 1, 2, 0),
        "b": AudioSegment(path, 11, 12, 1),
        "c": AudioSegment(path, 15, 20, 1),
    }
    with pytest.raises(ValueError, match=r"segments, line 1.*channel 1 does not"):
        read_lines(scp, "a A 1 2 1\n")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a.wav", "a.mp3", "talk.mp4", "notes.pdf"], {"a.wav", "a.mp3", "talk"}),
        (["x/a.wav", "x/a.mp3", "y/b.wav"], {"a.wav", "a.mp3", "b"}),
        (["x/a.wav", "x/a.mp3", "y/a.wav"], {"x/a.wav", "x/a.mp3", "y/a"}),
        (["cafe\u0301.wav"], {"caf\u00e9"}),
    ],
)
def test_find_audio_files_gives_distinct_normalized_ids(names, expected):
    for path in map(Path, names):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    assert set(find_audio_files([Path()])) == expected
