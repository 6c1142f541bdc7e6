"""Downmixing and resampling of audio, one block at a time."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, groupby, islice
from math import ceil, gcd

import numpy as np
from numpy.typing import NDArray
from scipy import fft, special

from .._utils.errors import InputError, Parameter
from ._audio_decoding import Block

FULL_SCALE = 32768  # Samples are floats on the scale of 16-bit audio.
MAX_AMPLITUDE = 1e15 / FULL_SCALE  # Larger samples overflow a float32 power spectrum.
# Channels cancel if their sum has under this fraction of their total power. For two
# channels of equal power, that is a correlation below -0.75.
CANCELLATION_RATIO = 0.25
# The low-pass edge is a Gaussian step, in units of the lower Nyquist frequency.
CUTOFF, CUTOFF_DEVIATION = 0.96, 0.01
FILTER_RADIUS = 192  # Six deviations of its impulse response, at the lower rate.


def convert_to_mono(
    blocks: Iterable[Block], sample_rate: int, channel: int | None
) -> Iterator[NDArray]:
    """Yield one channel, or the mean of all, as float32 at ``sample_rate``."""
    for (source_rate, channel_count), group in groupby(
        blocks, lambda block: (block.sample_rate, len(block.samples))
    ):
        check_channel(channel, channel_count)
        rows = slice(None) if channel is None else slice(channel, channel + 1)
        selected = (_check_amplitude(block.samples[rows]) for block in group)
        if channel is None and channel_count > 1:
            mono = _average_channels(selected, source_rate)
        else:
            mono = (FULL_SCALE * samples[0] for samples in selected)
        yield from resample_blocks(mono, source_rate, sample_rate)


def check_channel(channel: int | None, channel_count: int) -> None:
    """Raise `InputError` if ``channel`` is not below ``channel_count``."""
    if channel is not None and channel >= channel_count:
        raise InputError(
            t"it has {channel_count} channel(s), so no "
            t"{Parameter('channel', int(channel))} exists. Channel indices start at 0."
        )


def resample_blocks(
    blocks: Iterable[NDArray], source_rate: int, target_rate: int
) -> Iterator[NDArray]:
    """Resample consecutive float32 blocks of shape (n_samples,) as one signal."""
    if source_rate == target_rate:
        yield from blocks
        return
    # A period is the shortest time that is a whole number of samples at both rates.
    divisor = gcd(source_rate, target_rate)
    source_period, target_period = source_rate // divisor, target_rate // divisor
    min_period = min(source_period, target_period)
    margin = ceil(FILTER_RADIUS / min_period)  # In periods.

    def resample_window(window: NDArray, output_size: int) -> NDArray:
        n_periods = fft.next_fast_len(ceil(len(window) / source_period) + margin)
        gains = _compute_low_pass(n_periods * min_period)
        spectrum = fft.rfft(window, n_periods * source_period, norm="forward")
        spectrum = spectrum[: len(gains)] * gains
        output = fft.irfft(spectrum, n_periods * target_period, norm="forward")
        return output[margin * target_period :][:output_size]

    # Overlap-save: each window starts and ends with a margin that is discarded.
    window = np.zeros(margin * source_period, np.float32)
    for block in blocks:
        if (n_periods := len(window) // source_period - 2 * margin) > 0:
            yield resample_window(window, n_periods * target_period)
            window = window[n_periods * source_period :]
        window = np.concatenate([window, block])
    remainder = len(window) - margin * source_period
    yield resample_window(window, ceil(remainder * target_period / source_period))


@lru_cache(64)
def _compute_low_pass(size: int) -> NDArray:
    """Return the gain of each frequency in the real FFT of ``size`` samples."""
    frequencies = 2 * fft.rfftfreq(size)
    return special.ndtr((CUTOFF - frequencies) / CUTOFF_DEVIATION).astype(np.float32)


def _check_amplitude(samples: NDArray) -> NDArray:
    if not -MAX_AMPLITUDE < samples.min() <= samples.max() < MAX_AMPLITUDE:
        raise InputError("it has samples that are NaN, infinite or too large.")
    return samples


def _average_channels(blocks: Iterator[NDArray], sample_rate: int) -> Iterator[NDArray]:
    """Yield the mean of each block of shape (n_channels, n_samples), on full scale."""
    # A segment's first and last blocks can be too short to estimate a correlation.
    first_block = np.hstack(list(islice(blocks, 2)))
    signs = _compute_channel_signs(first_block)
    for samples in chain([first_block], blocks):
        if samples is not first_block and samples.shape[1] >= sample_rate // 10:
            signs = _compute_channel_signs(samples)
        yield np.dot(signs * (FULL_SCALE / len(signs)), samples)


def _compute_channel_signs(samples: NDArray) -> NDArray:
    """Return -1 for each channel whose inverted polarity cancels the others, else 1."""
    signs = np.ones(len(samples), np.float32)
    centered = samples - samples.mean(axis=1, keepdims=True)
    covariance = centered @ centered.T
    if covariance.sum() < CANCELLATION_RATIO * covariance.trace():
        signs[covariance[covariance.diagonal().argmax()] < 0] = -1
    return signs * signs[0]  # The first channel keeps its sign in every block.
