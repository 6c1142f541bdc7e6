import os
import sys
import tracemalloc

import kaldi_native_fbank as kaldi
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter, resample

from sklearn_phonotactic import MFCCExtractor
from sklearn_phonotactic._utils.errors import FileError, PythonAdvice, render_message


def synthesize_vowels(seed=0, n_samples=8000):
    """Return noise in [-0.5, 0.5], filtered by a resonator that changes halfway."""
    halves = np.array_split(np.random.default_rng(seed).normal(size=n_samples), 2)
    samples = np.concatenate(
        [lfilter([1], [1, a, 0.8], x) for a, x in zip((-1.5, 0.6), halves, strict=True)]
    )
    return 0.5 * samples / np.abs(samples).max()


def extract_features(recording, **parameters):
    return MFCCExtractor(**parameters).transform([recording])[0]


@given(
    st.integers(0, 99),
    st.integers(1200, 100_000),
    st.sampled_from([8000, 11_025, 16_000]),
)
def test_transform_matches_kaldi(seed, n_samples, rate):
    samples = synthesize_vowels(seed, n_samples) + 0.1
    options = kaldi.MfccOptions()
    options.frame_opts.samp_freq, options.frame_opts.dither = rate, 0
    options.mel_opts.high_freq, options.num_ceps = 0.925 * rate / 2, 11
    reference = kaldi.OnlineMfcc(options)
    reference.accept_waveform(rate, 32768 * samples)
    reference.input_finished()
    expected = [reference.get_frame(i)[1:] for i in range(reference.num_frames_ready)]
    assert_allclose(
        extract_features((samples, rate), sample_rate=rate), expected, atol=0.01
    )


@pytest.mark.parametrize("rate", [16_000, 22_050, 44_100])
def test_transform_is_nearly_invariant_to_source_rate(rate):
    expected = extract_features((synthesize_vowels(), 8000))
    assert (
        np.abs(
            extract_features((resample(synthesize_vowels(), rate), rate)) - expected
        ).mean()
        < 0.02 * expected.std()
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: (x, 8000),
        lambda x: (8000, x),
        lambda x: (x.astype(np.int32) << 16, 8000.0),
        lambda x: (x.tolist(), 8000),
        lambda x: (x.astype(np.float32), 8000),
        lambda x: ((x.astype(int) + 32768).astype(np.uint16), 8000),
        lambda x: (np.column_stack([x, x]), 8000),
    ],
)
def test_transform_is_invariant_to_dtype_and_pair_order(convert):
    integers = np.rint(32768 * synthesize_vowels()).astype(np.int16)
    assert_allclose(
        extract_features(convert(integers)),
        extract_features((integers / 32768, 8000)),
        atol=1e-3,
    )


@pytest.mark.parametrize(
    ("name", "options", "tolerance"),
    [
        ("a.wav", {}, 0.01),
        ("á b.flac", {}, 0.01),
        ("a.sph", {"format": "NIST", "subtype": "ULAW"}, 0.1),
        ("a.ogg", {}, 0.4),
        ("a.mp3", {}, 0.4),
        ("a.gsm", {"format": "RAW", "subtype": "GSM610"}, 0.4),
    ],
)
def test_transform_decodes_each_file_format(tmp_path, name, options, tolerance):
    soundfile.write(tmp_path / name, synthesize_vowels(), 8000, **options)
    expected = extract_features((synthesize_vowels(), 8000))
    assert (
        np.abs(extract_features(tmp_path / name) - expected).mean()
        < tolerance * expected.std()
    )


def test_transform_selects_or_averages_channels(tmp_path):
    left, right = synthesize_vowels(0), synthesize_vowels(1)
    path = str(tmp_path / "call.wav")
    soundfile.write(path, np.column_stack([left, right]), 8000, "FLOAT")
    for channel, samples in (0, left), (1, right), (None, (left + right) / 2):
        assert_allclose(
            extract_features(path, channel=channel),
            extract_features((samples, 8000)),
            atol=1e-3,
        )
    with pytest.raises(ValueError, match=r"call\.wav: it has 2 channel.*channel=2"):
        extract_features(path, channel=2)


@pytest.mark.parametrize("remove_silence", [False, True])
@pytest.mark.parametrize(
    ("n_samples", "n_frames"), [(0, 0), (199, 0), (200, 1), (8000, 98)]
)
def test_transform_of_silent_or_short_recording_is_near_zero(
    remove_silence, n_samples, n_frames
):
    options = {"normalize": "mean_variance", "shifted_deltas": (1, 3, 2)}
    actual = extract_features(
        (np.zeros(n_samples), 8000), remove_silence=remove_silence, **options
    )
    assert actual.shape == (0 if remove_silence else n_frames, 30)
    assert np.abs(actual).max(initial=0) < 0.1


def test_remove_silence_keeps_only_high_energy_frames():
    samples = np.concatenate(
        [synthesize_vowels(1) / 1000, synthesize_vowels(), np.zeros(80_000)]
    )
    assert len(extract_features((samples, 8000), remove_silence=True)) == pytest.approx(
        100, abs=3
    )


def test_normalize_centers_and_scales_features():
    unnormalized = extract_features((synthesize_vowels(), 8000))
    centered = unnormalized - unnormalized.mean(axis=0)
    assert_allclose(
        extract_features((synthesize_vowels(), 8000), normalize="mean"),
        centered,
        atol=1e-4,
    )
    assert_allclose(
        extract_features((synthesize_vowels(), 8000), normalize="mean_variance"),
        centered / unnormalized.std(axis=0),
        atol=1e-4,
    )


def test_shifted_deltas_match_definition_and_clip_at_last_frame():
    mfcc = extract_features((synthesize_vowels(), 8000), n_coefficients=7)
    actual = extract_features(
        (synthesize_vowels(), 8000), n_coefficients=7, shifted_deltas=(1, 3, 2)
    )
    assert_array_equal(
        actual[10], np.concatenate([mfcc[10], mfcc[11] - mfcc[9], mfcc[14] - mfcc[12]])
    )
    assert_array_equal(
        actual[-1], np.concatenate([mfcc[-1], mfcc[-1] - mfcc[-2], np.zeros(7)])
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "Copy it again"),
        (b"RIFF" + bytes(99), "Copy it again"),
        (
            b"NIST_1A\n   1024\nsample_coding -s27 ulaw,embedded-shorten-v2.00\n".ljust(
                2000
            ),
            "sph2pipe",
        ),
    ],
)
def test_transform_error_names_corrupt_or_missing_file(tmp_path, content, message):
    (tmp_path / "bad.sph").write_bytes(content)
    with pytest.raises(ValueError, match=rf"bad\.sph.*{message}"):
        extract_features(tmp_path / "bad.sph")
    with pytest.raises(FileNotFoundError, match=r"absent\.wav"):
        extract_features(tmp_path / "absent.wav")


def test_corrupt_file_error_marks_sample_pair_as_python_advice(tmp_path):
    (path := tmp_path / "bad.wav").write_bytes(b"RIFF")
    with pytest.raises(FileError, match=r"pass \(samples, sample_rate\)") as raised:
        extract_features(path)
    without_advice = render_message(
        raised.value.message, lambda x: "" if isinstance(x, PythonAdvice) else x
    )
    assert without_advice.endswith("convert it to WAV.")


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ("a.wav", "Expected a list of recordings"),
        ([np.zeros(800)], r"Recording 0 is a ndarray.*\(samples, sample_rate\)"),
        ([(np.zeros(800), 8)], "must be an integer"),
        ([(np.zeros((2, 800)), 8000)], "Transpose"),
        ([(np.full(800, np.nan), 8000)], "NaN"),
        ([("a.wav", 8000)], "not a numeric array"),
    ],
)
def test_transform_rejects_invalid_recordings(X, message):
    with pytest.raises(ValueError, match=message):
        MFCCExtractor().transform(X)


@pytest.mark.parametrize(
    "parameter",
    [{"band": (0, 5000)}, {"shifted_deltas": (1, 3)}, {"n_coefficients": 23}],
)
def test_fit_rejects_invalid_parameter(parameter):
    with pytest.raises(ValueError, match=next(iter(parameter))):
        MFCCExtractor(**parameter).fit([])


def test_transform_memory_does_not_scale_with_samples(tmp_path):
    path = tmp_path / "long.wav"
    soundfile.write(path, np.zeros((1, 2)), 48_000)
    os.truncate(path, 44 + 4 * 48_000 * 200)  # Sparse silence, with a stale header.
    extract_features((np.zeros(8000), 48_000))  # Completes the lazy imports.
    tracemalloc.start()
    try:
        assert len(extract_features(path)) == 19_998
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < path.stat().st_size * 1.25  # As float32, it has twice the size.


def test_transform_consumes_iterator_in_batches():
    recordings = iter([(synthesize_vowels(), 8000), "absent.wav"] * 500)
    with pytest.raises(FileNotFoundError):
        MFCCExtractor().transform(recordings)
    assert len(list(recordings)) > 900


def test_transform_requires_pyav_only_for_files(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    assert len(extract_features((synthesize_vowels(0, 16_000), 16_000))) == 98
    soundfile.write(tmp_path / "a.wav", synthesize_vowels(), 8000)
    with pytest.raises(ImportError, match=r"\.\[audio\]"):
        extract_features(tmp_path / "a.wav")
