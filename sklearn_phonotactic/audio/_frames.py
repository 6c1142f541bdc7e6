"""Validation, batching and sampling of frame features, for the tokenizers."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray


def check_frames(X: Iterable[Any], n_features: int | None = None) -> Iterator[NDArray]:
    """Yield each utterance as a finite array of shape (n_frames, n_features)."""
    for index, frames in enumerate(map(np.asarray, X)):
        if frames.ndim != 2 or frames.dtype.kind not in "iuf" or not frames.shape[1]:
            raise ValueError(
                f"Utterance {index} is not a matrix of shape (n_frames, n_features). "
                "Pass a list with one matrix per utterance, as MFCCExtractor and "
                "SpeechEncoder return."
            )
        n_features = n_features or frames.shape[1]
        if frames.shape[1] != n_features:
            raise ValueError(
                f"Utterance {index} has {frames.shape[1]} features, but {n_features} "
                "are expected. Extract all utterances with the same parameters."
            )
        if not np.isfinite(frames).all():
            raise ValueError(f"Utterance {index} has NaN or inf. Drop those frames.")
        yield frames


def iter_frame_batches(
    utterances: Iterable[NDArray], min_frames: int
) -> Iterator[list[NDArray]]:
    """Yield lists of utterances. All but the last have ``min_frames`` or more."""
    batch, frame_count = [], 0
    for frames in utterances:
        batch.append(frames)
        frame_count += len(frames)
        if frame_count >= min_frames:
            yield batch
            batch, frame_count = [], 0
    if batch:
        yield batch


def sample_frames(
    utterances: Iterable[NDArray], max_frames: int, rng: np.random.RandomState
) -> NDArray:
    """Return a uniform reservoir sample of at most ``max_frames`` frames."""
    reservoir, keys = np.empty((0, 0)), np.empty(0)
    for batch in iter_frame_batches(utterances, max_frames):
        reservoir = np.concatenate([reservoir, *batch] if len(keys) else batch)
        keys = np.append(keys, rng.random_sample(len(reservoir) - len(keys)))
        if len(keys) > max_frames:
            sampled_indices = np.sort(np.argpartition(keys, max_frames)[:max_frames])
            reservoir, keys = reservoir[sampled_indices], keys[sampled_indices]
    return reservoir


def remove_repeats(tokens: NDArray) -> NDArray:
    """Replace each run of equal tokens by one token."""
    return tokens[np.diff(tokens, prepend=-1) != 0]
