"""Whisper's log-mel spectrogram, on a signal's own length."""

import numpy as np
import torch
from torch import Tensor

from ._windows import FRAME_SAMPLES, SAMPLE_RATE

FFT_SIZE, HOP_SAMPLES = 400, 160
MIN_POWER, DYNAMIC_RANGE = 1e-10, 8  # The range is in powers of ten.


def make_mel_filters(n_mels: int) -> Tensor:
    """Return triangles of equal area on Slaney's scale, of shape (n_mels, n_bins)."""
    # The scale is linear up to 15 mel at 1 kHz. Above, 27 mel are a factor of 6.4.
    mels = np.linspace(0, 15 + 27 * np.emath.logn(6.4, SAMPLE_RATE / 2000), n_mels + 2)
    edges = 1000 * np.where(mels < 15, mels / 15, 6.4 ** ((mels - 15) / 27))
    frequencies = np.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE)
    filters = [
        np.interp(frequencies, corners, [0, 2 / np.ptp(corners), 0])
        for corners in np.lib.stride_tricks.sliding_window_view(edges, 3)
    ]
    return torch.tensor(np.array(filters), dtype=torch.float32)


def compute_log_mel(samples: Tensor, filters: Tensor) -> Tensor:
    """Return features of shape (2 * n_frames, n_mels), where a frame is 20 ms."""
    samples = torch.nn.functional.pad(samples, (0, -len(samples) % FRAME_SAMPLES))
    window = torch.hann_window(FFT_SIZE, device=samples.device)
    spectra = torch.stft(
        samples, FFT_SIZE, HOP_SAMPLES, window=window, return_complex=True
    ).T[:-1]
    power = spectra.real.square() + spectra.imag.square()
    log_power = (power @ filters.T).clamp_min(MIN_POWER).log10()
    return torch.maximum(log_power, log_power.max() - DYNAMIC_RANGE) / 4 + 1
