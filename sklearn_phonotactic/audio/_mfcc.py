"""Extraction of cepstral features from recordings."""

from collections.abc import Iterable
from contextlib import closing
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._base import register_public_class
from .._utils.upstream import Interval, StrOptions
from ..io._audio import RecordingGroup, iter_recording_batches, iter_signals
from ._base import AudioTransformer
from ._cepstra import (
    N_MEL_BANDS,
    CepstralAnalyzer,
    append_shifted_deltas,
    detect_speech,
)
from ._dispatch import map_recording_groups

DEFAULT_LOW_HERTZ = 20
PASSBAND_FRACTION = 0.925  # Of the Nyquist frequency. Above it, resamplers differ.
MIN_STD = 1e-3

_get_analyzer = lru_cache(8)(CepstralAnalyzer)


@register_public_class()
class MFCCExtractor(AudioTransformer):
    """Compute mel-frequency cepstral coefficients of 25 ms frames, every 10 ms.

    The defaults are those of Penagarikano et al., and the conventions are Kaldi's,
    without dither. Reading files requires the ``audio`` extra.

    Parameters
    ----------
    n_coefficients : int, default=10
        Number of coefficients, starting at 1. Coefficient 0 (energy) is never kept.
    sample_rate : int, default=8000
        Rate in Hz to which every recording is resampled.
    channel : int, default=None
        Zero-based index of the channel to use. None averages all channels.
    band : tuple (low, high), default=None
        Range in Hz of the 23 mel filters. None is 20 to ``0.925 * sample_rate / 2``.
    shifted_deltas : tuple (spread, shift, blocks), default=None
        Append `blocks` differences across ±`spread` frames, each `shift` frames after
        the previous one. The usual choice is (1, 3, 7) with 7 coefficients.
    remove_silence : bool, default=False
        Whether to drop frames 30 dB below the recording's 95th percentile of power.
    normalize : {"mean", "mean_variance"}, default=None
        Center, or center and scale, each feature over a recording's remaining frames.
    n_jobs : int, default=None
        Number of threads, or of processes for a list of files that takes over a few
        seconds. None uses the thread count of BLAS.

    See Also
    --------
    GMMTokenizer : Converts these features to tokens.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_phonotactic import MFCCExtractor
    >>> second_of_noise = np.random.default_rng(0).uniform(-1, 1, 16_000)
    >>> (features,) = MFCCExtractor().transform([(second_of_noise, 16_000)])
    >>> features.shape
    (98, 10)
    """

    _parameter_constraints: dict[str, Any] = {
        "n_coefficients": [Interval(Integral, 1, N_MEL_BANDS, closed="left")],
        "sample_rate": [Interval(Integral, 4000, 48_000, closed="both")],
        "channel": [Interval(Integral, 0, None, closed="left"), None],
        "band": [tuple, list, None],
        "shifted_deltas": [tuple, list, None],
        "remove_silence": ["boolean"],
        "normalize": [StrOptions({"mean", "mean_variance"}), None],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        n_coefficients: int = 10,
        *,
        sample_rate: int = 8000,
        channel: int | None = None,
        band: tuple[float, float] | None = None,
        shifted_deltas: tuple[int, int, int] | None = None,
        remove_silence: bool = False,
        normalize: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_coefficients = n_coefficients
        self.sample_rate = sample_rate
        self.channel = channel
        self.band = band
        self.shifted_deltas = shifted_deltas
        self.remove_silence = remove_silence
        self.normalize = normalize
        self.n_jobs = n_jobs

    def transform(self, X: Iterable[Any]) -> list[NDArray]:
        """Compute the features of each recording.

        Parameters
        ----------
        X : iterable of n_utterances recordings
            Paths, `io.AudioSegment` objects, bytes of audio files, binary file objects
            or (samples, sample_rate) pairs. Samples are integers or floats in [-1, 1],
            of shape (n_samples[, n_channels]).

        Returns
        -------
        features : list of n_utterances float32 ndarrays of shape (n_frames, n_features)
            A recording shorter than 25 ms has no frames.
        """
        self._validate_params()
        features: dict[int, NDArray] = {}
        for groups in iter_recording_batches(X):
            for result in map_recording_groups(
                self._transform_group, groups, self.n_jobs
            ):
                features |= result
        return [features[index] for index in range(len(features))]

    def _transform_group(self, group: RecordingGroup) -> dict[int, NDArray]:
        with closing(iter_signals(group, self.sample_rate, self.channel)) as signals:
            return {index: self._extract_features(blocks) for index, blocks in signals}

    def _extract_features(self, blocks: Iterable[NDArray]) -> NDArray:
        analyzer = _get_analyzer(
            self.sample_rate, self._get_band(), self.n_coefficients
        )
        features, power = analyzer.analyze_blocks(blocks)
        if self.shifted_deltas:
            features = append_shifted_deltas(features, *self.shifted_deltas)
        if self.remove_silence:
            features = features[detect_speech(power)]
        if self.normalize and len(features):
            features -= features.mean(axis=0, dtype=np.float64)
            if self.normalize == "mean_variance":
                # Unlike std, einsum makes no float64 copy of the features.
                squares = np.einsum("ij,ij->j", features, features, dtype=np.float64)
                features /= np.maximum(np.sqrt(squares / len(features)), MIN_STD)
        return features

    def _get_band(self) -> tuple[float, ...]:
        default_band = DEFAULT_LOW_HERTZ, PASSBAND_FRACTION * self.sample_rate / 2
        return tuple(self.band or default_band)

    def _validate_params(self) -> None:
        super()._validate_params()
        band, deltas = self._get_band(), self.shifted_deltas
        if not (len(band) == 2 and 0 <= band[0] < band[1] <= self.sample_rate / 2):
            raise ValueError(
                "band must be (low, high) in Hz, up to half of "
                f"sample_rate={self.sample_rate}. Got {self.band!r}."
            )
        if deltas is not None and not (
            len(deltas) == 3 and all(isinstance(n, Integral) and n > 0 for n in deltas)
        ):
            raise ValueError(
                "shifted_deltas must be three positive integers, such as (1, 3, 7). "
                f"Got {deltas!r}."
            )
