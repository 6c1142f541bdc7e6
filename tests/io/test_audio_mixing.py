import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_phonotactic.io._audio import load_recording

LEFT, RIGHT = np.random.default_rng(0).normal(0, 0.1, (2, 20 * 8000))


def convert_samples(samples, rate=8000):
    return load_recording((samples, rate), 0, 8000, None) / 32768


def synthesize_tone(hertz, rate):
    return np.sin(2 * np.pi * hertz * np.arange(9 * rate) / rate)


@pytest.mark.parametrize("rate", [11_025, 16_000, 44_100, 48_000])
@pytest.mark.parametrize("hertz", [4050, 4300])
def test_resampling_suppresses_aliases(rate, hertz):
    alias = convert_samples(synthesize_tone(hertz, rate), rate)[400:-400]
    assert 20 * np.log10(np.abs(alias).max()) < -80


@pytest.mark.parametrize("rate", [11_025, 48_000])
@pytest.mark.parametrize(
    ("hertz", "tolerance"), [(100, 1e-4), (3400, 2e-3), (3700, 0.03)]
)
def test_resampling_preserves_passband_across_blocks(rate, hertz, tolerance):
    actual = convert_samples(synthesize_tone(hertz, rate), rate)
    expected = synthesize_tone(hertz, 8000)
    assert_allclose(actual[400:-400], expected[400:-400], atol=tolerance)


@pytest.mark.parametrize(
    ("channels", "expected"),
    [
        ([LEFT, -LEFT], LEFT),
        ([LEFT + 0.5, 0.5 - LEFT], LEFT),
        ([0.9 * LEFT, -LEFT], 0.95 * LEFT),
        ([LEFT, -LEFT, 0 * LEFT, 0 * LEFT], LEFT / 2),
        ([LEFT, np.where(np.arange(len(LEFT)) < 12 * 8000, LEFT, -LEFT)], LEFT),
        ([LEFT, RIGHT], (LEFT + RIGHT) / 2),
        ([LEFT, 0 * LEFT], LEFT / 2),
    ],
)
def test_downmix_inverts_only_channels_that_cancel(channels, expected):
    assert_allclose(convert_samples(np.column_stack(channels)), expected, atol=1e-6)
