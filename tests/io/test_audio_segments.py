import pickle

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_phonotactic import MFCCExtractor, PhoneRecognizer
from sklearn_phonotactic.io import AudioSegment, _audio_decoding
from sklearn_phonotactic.io._audio import check_recording, iter_signals, load_recording

RATE = 8000
NOISE = np.random.default_rng(0).normal(0, 0.1, (10 * RATE, 2))


@pytest.fixture
def wav_path(tmp_path):
    soundfile.write(tmp_path / "call.wav", NOISE, RATE)
    return tmp_path / "call.wav"


@pytest.fixture
def decoded_sizes(monkeypatch):
    """The number of samples of each block that is decoded."""
    sizes, convert_frame = [], _audio_decoding._convert_frame

    def record_size(frame):
        sizes.append(frame.samples)
        return convert_frame(frame)

    monkeypatch.setattr(_audio_decoding, "_convert_frame", record_size)
    return sizes


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.wav", {}),
        ("a.wav", {"subtype": "PCM_24"}),
        ("a.wav", {"subtype": "IMA_ADPCM"}),
        ("a.aiff", {}),
        ("a.au", {}),
        ("a.caf", {}),
        ("a.w64", {}),
        ("a.flac", {}),
        ("a.ogg", {}),
        ("a.opus", {"format": "OGG", "subtype": "OPUS"}),
        ("a.sph", {"format": "NIST"}),
        ("a.mp3", {}),
        ("a.gsm", {"format": "RAW", "subtype": "GSM610"}),
    ],
)
def test_segments_are_sample_accurate_and_decoded_once(
    tmp_path, decoded_sizes, name, options
):
    soundfile.write(path := tmp_path / name, np.tile(NOISE[:, 0], 3), RATE, **options)
    rate = 48_000 if name == "a.opus" else RATE
    all_samples = load_recording(path, 0, rate, None)
    times = [(25.0137, 26), (0, 1), (29, None), (0.5, 4.2), (25.5, 28.31), (14, 15)]
    group = list(enumerate(AudioSegment(path, *t) for t in times))
    decoded_sizes.clear()
    for index, blocks in iter_signals(group, rate, None):
        start, end = times[index]
        expected = all_samples[round(start * rate) : end and round(end * rate)]
        assert_allclose(np.concatenate(list(blocks)), expected, atol=20)
    assert sum(decoded_sizes) < 1.2 * len(all_samples)


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.ogg"])
def test_late_segment_is_reached_by_seeking(tmp_path, decoded_sizes, name):
    soundfile.write(path := tmp_path / name, np.tile(NOISE[:, 0], 8), RATE)
    MFCCExtractor().transform([AudioSegment(path, 60, 61)])
    assert sum(decoded_sizes) < 20 * RATE


@pytest.mark.parametrize("convert", [list, iter])
def test_transform_of_shuffled_segments_decodes_each_file_once(
    tmp_path, decoded_sizes, convert
):
    paths = [tmp_path / f"{index}.mp3" for index in range(3)]
    for path in paths:
        soundfile.write(path, NOISE[:, 0], RATE)
    starts = np.random.default_rng(0).uniform(0, 9, 40)
    segments = [AudioSegment(p, start, start + 1) for start in starts for p in paths]
    features = MFCCExtractor().transform(convert(segments))
    assert sum(decoded_sizes) == 3 * len(NOISE)
    assert_array_equal(features[50], MFCCExtractor().transform([segments[50]])[0])


def test_segments_that_overlap_beyond_history_restart_decoding(tmp_path, monkeypatch):
    monkeypatch.setattr(_audio_decoding, "HISTORY_BLOCKS", 1)
    soundfile.write(path := tmp_path / "a.mp3", NOISE, RATE)
    sides = [AudioSegment(path, channel=channel) for channel in (0, 1)]
    _, right = MFCCExtractor().transform(sides)
    assert_array_equal(right, MFCCExtractor(channel=1).transform([path])[0])


def test_segment_channel_overrides_estimator_channel(wav_path):
    extractor = MFCCExtractor(channel=0)
    overridden, default = extractor.transform(
        [AudioSegment(wav_path, channel=1), wav_path]
    )
    assert_array_equal(overridden, MFCCExtractor(channel=1).transform([wav_path])[0])
    assert_array_equal(default, extractor.transform([AudioSegment(wav_path)])[0])


def test_segment_end_may_exceed_duration_by_half_a_second(wav_path):
    assert len(MFCCExtractor().transform([AudioSegment(wav_path, 9, 10.4)])[0]) == 98
    for times in (9, 10.6), (10, 10.1), (11, None), (1e308, None):
        with pytest.raises(ValueError, match=r"call\.wav: the file ends by 10\.00 s"):
            MFCCExtractor().transform([AudioSegment(wav_path, *times)])
        with pytest.raises(ValueError, match=r"call\.wav: the file ends by 10\.00 s"):
            check_recording(AudioSegment(wav_path, *times), None)


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.ogg", "a.mp3"])
def test_transform_rejects_segment_of_truncated_file(tmp_path, name):
    soundfile.write(path := tmp_path / name, NOISE, RATE)
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(ValueError, match="truncated"):
        MFCCExtractor().transform([AudioSegment(path, 1, 2)])


def test_segment_pickles_under_public_path_and_decodes_in_subprocess(wav_path):
    segment = AudioSegment(wav_path, 1, 1.5, 0)
    assert pickle.dumps(segment).count(b"sklearn_phonotactic.io") == 1
    assert b"sklearn_phonotactic.io." not in pickle.dumps(segment)
    pair = soundfile.read(wav_path)[0][RATE : RATE * 3 // 2, 0], RATE
    from_segment, from_samples = PhoneRecognizer(n_jobs=2).transform([segment, pair])
    assert from_segment == from_samples
