"""Mel-frequency cepstra with Kaldi's conventions, deltas and speech detection."""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.fft import dct, rfft

FRAME_SECONDS, SHIFT_SECONDS = 0.025, 0.010
PRE_EMPHASIS = 0.97
N_MEL_BANDS = 23
LIFTER = 22
BLOCK_FRAMES = 512  # The spectra of one block fit in the CPU cache.
ENERGY_FLOOR = np.finfo(np.float32).eps
REFERENCE_QUANTILE, SILENCE_THRESHOLD_DB = 0.95, -30


class CepstralAnalyzer:
    """The window, mel filter bank and DCT matrix for one set of parameters."""

    def __init__(
        self, sample_rate: int, band: tuple[float, ...], n_coefficients: int
    ) -> None:
        self.frame_length = int(sample_rate * FRAME_SECONDS)
        self.frame_shift = int(sample_rate * SHIFT_SECONDS)
        self.fft_size = 1 << (self.frame_length - 1).bit_length()
        self.window = (np.hanning(self.frame_length) ** 0.85).astype(np.float32)

        mels = _to_mel(np.arange(self.fft_size // 2 + 1) * sample_rate / self.fft_size)
        low_mel, high_mel = _to_mel(np.array(band))
        edges = np.linspace(low_mel, high_mel, N_MEL_BANDS + 2)
        triangles = 1 - np.abs(mels[:, None] - edges[1:-1]) / (edges[1] - edges[0])
        # Rows are repeated for the real and imaginary parts, so a product sums power.
        self.filter_bank = triangles.clip(0).repeat(2, axis=0).astype(np.float32)

        orders = np.arange(1, n_coefficients + 1)
        lifter = 1 + LIFTER / 2 * np.sin(np.pi * orders / LIFTER)
        dct_matrix = dct(np.eye(N_MEL_BANDS), norm="ortho")[:, orders]
        self.liftered_dct = (dct_matrix * lifter).astype(np.float32)

    def analyze_blocks(self, blocks: Iterable[NDArray]) -> tuple[NDArray, NDArray]:
        """Return the cepstra and the power of each complete frame of a signal.

        Their shapes are (n_frames, n_coefficients) and (n_frames,).
        """
        samples = np.zeros(0, np.float32)
        cepstra = [np.zeros((0, self.liftered_dct.shape[1]), np.float32)]
        power = [np.zeros(0, np.float32)]
        for block in blocks:
            samples = np.concatenate([samples, block])
            energies = self._compute_mel_energies(samples)
            samples = samples[len(energies) * self.frame_shift :]
            power.append(energies.sum(axis=1))
            log_energies = np.log(np.maximum(energies, ENERGY_FLOOR))
            cepstra.append(log_energies @ self.liftered_dct)
        return np.concatenate(cepstra), np.concatenate(power)

    def _compute_mel_energies(self, samples: NDArray) -> NDArray:
        """Return energies of shape (n_frames, N_MEL_BANDS), for complete frames."""
        length, shift = self.frame_length, self.frame_shift
        if len(samples) < length:
            return np.zeros((0, N_MEL_BANDS), np.float32)
        frames = sliding_window_view(samples, length)[::shift]
        # window[0] is 0, so the first sample of a frame needs no special case.
        emphasized = np.append(samples[:1], samples[1:] - PRE_EMPHASIS * samples[:-1])
        emphasized = sliding_window_view(emphasized, length)[::shift]
        energies = np.empty((len(frames), N_MEL_BANDS), np.float32)
        for start in range(0, len(frames), BLOCK_FRAMES):
            rows = slice(start, start + BLOCK_FRAMES)
            dc_offsets = (1 - PRE_EMPHASIS) * frames[rows].mean(axis=1, keepdims=True)
            block = emphasized[rows] - dc_offsets
            block *= self.window
            spectra = rfft(block, self.fft_size).view(np.float32)
            np.matmul(np.square(spectra, out=spectra), self.filter_bank, energies[rows])
        return energies


def append_shifted_deltas(
    cepstra: NDArray, spread: int, shift: int, block_count: int
) -> NDArray:
    """Append c[t + i * shift + spread] - c[t + i * shift - spread] for each block i."""
    frame_count, feature_count = cepstra.shape
    features = np.empty((frame_count, 1 + block_count, feature_count), cepstra.dtype)
    features[:, 0] = cepstra
    for block_index in range(block_count):
        indices = np.arange(frame_count) + shift * block_index
        later = cepstra.take(indices + spread, axis=0, mode="clip")
        earlier = cepstra.take(indices - spread, axis=0, mode="clip")
        np.subtract(later, earlier, out=features[:, 1 + block_index])
    return features.reshape(frame_count, (1 + block_count) * feature_count)


def detect_speech(power: NDArray) -> NDArray:
    """Return a mask of the frames within 30 dB of the 95th percentile of power."""
    has_signal = power > N_MEL_BANDS * ENERGY_FLOOR
    if not has_signal.any():
        return has_signal
    reference_power = np.quantile(power[has_signal], REFERENCE_QUANTILE)
    return has_signal & (power >= reference_power * 10 ** (SILENCE_THRESHOLD_DB / 10))


def _to_mel(hertz: NDArray) -> NDArray:
    return 1127 * np.log1p(hertz / 700)
