"""Scoring recordings of any length with fitted speech systems, in bounded memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import batched, chain, groupby, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._utils.progress import open_progress
from ..audio._kmeans_tokenizer import KMeansTokenizer
from ..audio._speech_encoder import EncodedWindow, SpeechEncoder
from ..audio._windows import SAMPLE_RATE
from ..io._audio import check_recording_list
from ._speech_systems import SpeechSystems

SCORING_BATCH_SIZE = 32
NO_TOKENS = np.empty(0, np.int16)


@dataclass(frozen=True, eq=False)
class EncodedRecording:
    """What one fitted `SpokenLanguageClassifier` needs to know of a recording."""

    duration: float  # In seconds.
    signal_seconds: float  # Without the windows of digital silence.
    scores: NDArray | float = field(repr=False)  # 0 if there is no signal.
    tokens: NDArray = field(repr=False)
    systems: dict[str, Any] = field(repr=False)  # Identifies the model.


class _ScoredWindow(NamedTuple):
    recording_index: int
    seconds: float
    scores: NDArray | None
    tokens: NDArray


def score_recordings(
    X: Iterable[Any],
    encoder: SpeechEncoder,
    tokenizer: KMeansTokenizer | None,
    systems: SpeechSystems,
    *,
    verbose: int,
) -> list[EncodedRecording]:
    """Encode and score recordings, unless they are already the output of that."""
    if not isinstance(check_recording_list(X), Iterator):
        X = list(X)  # A wrapper of a generator, such as tqdm, can be read only once.
    recordings = iter(X)
    if not (first := list(islice(recordings, 1))):
        raise ValueError("X has no recordings.")
    if isinstance(first[0], EncodedRecording):
        encoded = [*first, *recordings]
        if all(getattr(x, "systems", None) is systems.systems for x in encoded):
            return encoded
        raise ValueError(
            "X must be either recordings, or the output of this fitted model's encode."
        )
    total = len(X) if isinstance(X, list) else None
    windows = encoder._iter_windows(chain(first, recordings) if total is None else X)
    window_encoder = encoder._make_window_encoder(with_statistics=True)
    encoded_windows = encoder._encode_windows(windows, window_encoder)
    scored = _iter_scored_windows(encoded_windows, tokenizer, systems)
    results: dict[int, EncodedRecording] = {}
    with open_progress("Encoding", total, is_enabled=bool(verbose)) as report:
        for index, group in groupby(scored, lambda window: window.recording_index):
            results[index] = _average_windows(list(group), systems)
            report(len(results))
    return [results[index] for index in range(len(results))]


def _iter_scored_windows(
    windows: Iterable[EncodedWindow],
    tokenizer: KMeansTokenizer | None,
    systems: SpeechSystems,
) -> Iterator[_ScoredWindow]:
    for batch in batched(windows, SCORING_BATCH_SIZE, strict=False):
        results: Iterator[tuple[NDArray, NDArray]] = iter(())
        if entries := [arrays for _, arrays in batch if arrays is not None]:
            frames = [arrays.pop("frames") for arrays in entries]
            tokens = (
                tokenizer.transform(frames) if tokenizer else [NO_TOKENS] * len(frames)
            )
            statistics = {k: np.array([x[k] for x in entries]) for k in entries[0]}
            results = zip(
                systems.score_windows(statistics, tokens), tokens, strict=True
            )
        for window, arrays in batch:
            result = (None, NO_TOKENS) if arrays is None else next(results)
            seconds = len(window.samples) / SAMPLE_RATE
            yield _ScoredWindow(window.recording_index, seconds, *result)


def _average_windows(
    windows: list[_ScoredWindow], systems: SpeechSystems
) -> EncodedRecording:
    scored = [window for window in windows if window.scores is not None]
    seconds, scores = [x.seconds for x in scored], np.array([x.scores for x in scored])
    return EncodedRecording(
        sum(window.seconds for window in windows),
        sum(seconds),
        np.average(scores, axis=0, weights=seconds) if scored else 0.0,
        np.concatenate([window.tokens for window in windows]),
        systems.systems,
    )
