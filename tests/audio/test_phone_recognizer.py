import io
import sys
import tempfile
from itertools import groupby

import numpy as np
import pytest
import soundfile
from scipy.signal import lfilter, resample

from sklearn_phonotactic import Lattice, NgramCountVectorizer, PhoneRecognizer
from sklearn_phonotactic.audio._phone_recognizer import PHONES

# Formant frequencies in Hz.
OPEN, CLOSE = (750, 1150, 2500), (280, 2300, 3000)
VOWEL_CLASSES = dict.fromkeys(["AA", "AO", "AH", "AW", "AY"], "a")
VOWEL_CLASSES |= dict.fromkeys(["IY", "IH", "Y"], "i")


def synthesize_vowels(*vowels):
    """Return a pulse train filtered by each vowel's formants, with pauses, at 8 kHz."""
    segments = [np.zeros(2400)]
    for formants in vowels:
        pulses = np.diff(np.floor(np.linspace(130, 110, 2001).cumsum() / 8000))
        sound = lfilter([1], [1, -0.9], pulses)
        for hertz in formants:
            sound = lfilter(
                [1], [1, -1.92 * np.cos(2 * np.pi * hertz / 8000), 0.96**2], sound
            )
        sound = np.diff(sound)
        segments += [0.4 * sound / np.abs(sound).max(), np.zeros(2400)]
    samples = np.concatenate(segments)
    return samples + np.random.default_rng(0).normal(0, 1e-3, len(samples))


def extract_vowel_classes(phones):
    """Return the sequence of vowel classes, with repeats merged."""
    classes = filter(None, map(VOWEL_CLASSES.get, phones.split()))
    return "".join(vowel_class for vowel_class, _ in groupby(classes))


def test_transform_decodes_vowels_at_any_rate_and_dtype():
    samples = synthesize_vowels(OPEN, CLOSE, OPEN, CLOSE)
    recordings = [
        (samples, 8000),
        (resample(samples, 2 * len(samples)), 16_000),
        (8000, (32768 * samples).astype(np.int32)),
    ]
    transcripts = PhoneRecognizer(n_jobs=1).transform(recordings)
    assert list(map(extract_vowel_classes, transcripts)) == ["aiai"] * 3


def test_string_output_is_independent_of_batch_and_n_jobs():
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 8000)
    batch = [
        (x, 8000)
        for x in (
            noise,
            synthesize_vowels(OPEN, CLOSE),
            np.ones(5),
            synthesize_vowels(CLOSE),
            np.zeros(0),
        )
    ]
    serial = PhoneRecognizer(n_jobs=1).fit_transform(batch)
    assert serial == PhoneRecognizer(n_jobs=2).transform(batch)
    assert serial[2::2] == ["", ""]
    assert PhoneRecognizer().transform([]) == []


def test_transform_reads_relative_paths_from_current_directory(tmp_path, monkeypatch):
    for name, formants in ("a", OPEN), ("i", CLOSE):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        soundfile.write("clip.wav", synthesize_vowels(formants), 8000)
        transcripts = PhoneRecognizer(n_jobs=2).transform(["clip.wav"] * 2)
        assert list(map(extract_vowel_classes, transcripts)) == [name] * 2


def test_transform_accepts_bytes_and_file_objects_with_workers(tmp_path):
    soundfile.write(path := tmp_path / "a.flac", synthesize_vowels(OPEN, CLOSE), 8000)
    with path.open("rb") as file:
        recordings = [path.read_bytes(), file, io.BytesIO(path.read_bytes()), file]
        transcripts = PhoneRecognizer(n_jobs=2).transform(recordings)
    assert list(map(extract_vowel_classes, transcripts)) == ["ai"] * 4


def test_transform_with_workers_error_names_unreadable_file(tmp_path):
    (path := tmp_path / "bad.wav").write_bytes(b"RIFF")
    with pytest.raises(ValueError, match=r"bad\.wav"):
        PhoneRecognizer(n_jobs=2).transform([(np.zeros(80), 8000)] * 3 + [path])


def test_lattice_output_has_alternatives_and_leaves_no_temporary_file(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    recognizer = PhoneRecognizer(output="lattice", n_jobs=1)
    (lattice,) = recognizer.transform(
        [(synthesize_vowels(OPEN, CLOSE, OPEN, CLOSE), 8000)]
    )
    assert extract_vowel_classes(" ".join(lattice.best_path())) == "aiai"
    phones = NgramCountVectorizer((1, 1)).fit([lattice]).get_feature_names_out()
    assert {"SIL", *lattice.best_path()} < set(phones) <= set(PHONES.split())
    assert len(lattice.labels) < 2000
    with pytest.raises(FileNotFoundError):
        recognizer.transform([tmp_path / "missing.wav"])
    assert not list(tmp_path.iterdir())


def test_lattice_output_is_independent_of_batch_and_n_jobs():
    formants = np.random.default_rng(3).uniform(
        (250, 900, 2300), (800, 2200, 3200), (4, 3, 3)
    )
    batch = [(synthesize_vowels(*vowels)[2000:-2000], 8000) for vowels in formants]
    batch.append((synthesize_vowels(OPEN)[2400:3200], 8000))  # Exactly MIN_SAMPLES.
    serial = PhoneRecognizer(output="lattice", n_jobs=1).transform(batch)
    parallel = PhoneRecognizer(output="lattice", n_jobs=2).transform(batch[::-1])[::-1]
    for expected, actual in zip(serial, parallel, strict=True):
        assert expected.best_path() == actual.best_path()
        np.testing.assert_array_equal(expected.scores(), actual.scores())


def test_lattice_output_is_empty_for_silence():
    batch = [(x, 8000) for x in (np.zeros(8000), synthesize_vowels(OPEN), np.ones(5))]
    lattices = PhoneRecognizer(output="lattice", n_jobs=1).transform(batch)
    assert [lattice.best_path() for lattice in lattices[::2]] == [[], []]
    assert Lattice.join(lattices).best_path() == lattices[1].best_path()


def test_transform_rejects_unknown_output():
    with pytest.raises(ValueError, match="'output'"):
        PhoneRecognizer(output="lattices").transform([])


def test_transform_without_pocketsphinx_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pocketsphinx", None)
    with pytest.raises(ImportError, match=r"\.\[phones\]"):
        PhoneRecognizer().transform([])
