"""Tokenization of an encoder's frames with k-means."""

from collections.abc import Iterable, Iterator
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.cluster import MiniBatchKMeans
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from .._base import ListTransformer, register_public_class
from .._utils.devices import (
    check_device,
    find_available_device,
    multiply_matrices,
    open_device_map,
    to_device,
    to_numpy,
)
from .._utils.upstream import Interval, fit_context
from ._frames import check_frames, iter_frame_batches, remove_repeats, sample_frames

BLOCK_FRAMES, BATCH_FRAMES = 4096, 1 << 16
KMEANS_EPOCHS = 5
MIN_RELATIVE_VARIANCE = 1e-6  # Whitening would amplify rounding errors below this.


@register_public_class()
class KMeansTokenizer(ListTransformer):
    """Replace each frame by its nearest k-means cluster, which gives phone-like units.

    Frames are whitened by PCA and scaled to unit length first. The tokens are input for
    `NgramCountVectorizer` and the classifiers. `fit` and `transform` read a generator
    once, and hold a bounded number of its frames.

    Parameters
    ----------
    n_clusters : int, default=1000
        The number of distinct tokens.
    n_components : int, default=96
        The maximum number of principal components that are kept.
    center : bool, default=True
        Whether to subtract each utterance's mean frame, which removes much of the voice
        and the channel.
    merge_repeats : bool, default=True
        Whether to replace each run of equal tokens by one token.
    max_frames : int, default=100_000
        The maximum number of frames, sampled uniformly, that `fit` trains on.
    random_state : int, RandomState or None, default=0
        Seeds the frame sample and k-means.
    n_jobs : int, default=None
        The number of threads of `transform`. None uses the thread count of BLAS.
    device : str, default=None
        The PyTorch device of `transform`, such as "cuda". None uses NumPy, as does a
        fitted model on a machine that lacks the device.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,)
        The mean of the sampled frames.
    whitening_ : ndarray of shape (n_features, n_components)
        Maps a frame minus `mean_` to components of variance 1.
    cluster_centers_ : ndarray of shape (n_clusters, n_components)
        The centers of the whitened, unit-length frames.

    See Also
    --------
    SpeechEncoder : Computes the frames.
    GMMTokenizer : The tokenizer for cepstral features.

    Examples
    --------
    >>> from sklearn_phonotactic import KMeansTokenizer
    >>> frames = [[0.0], [0.1], [9.0], [9.1], [0.2]]
    >>> (tokens,) = KMeansTokenizer(2).fit_transform([frames])
    >>> len(tokens), bool(tokens[0] == tokens[2])
    (3, True)
    """

    _parameter_constraints: dict[str, Any] = {
        "n_clusters": [Interval(Integral, 1, 2**15, closed="both")],
        "n_components": [Interval(Integral, 1, None, closed="left")],
        "center": ["boolean"],
        "merge_repeats": ["boolean"],
        "max_frames": [Interval(Integral, 1, None, closed="left")],
        "random_state": ["random_state"],
        "n_jobs": [Integral, None],
        "device": [str, None],
    }

    def __init__(
        self,
        n_clusters: int = 1000,
        *,
        n_components: int = 96,
        center: bool = True,
        merge_repeats: bool = True,
        max_frames: int = 100_000,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_components = n_components
        self.center = center
        self.merge_repeats = merge_repeats
        self.max_frames = max_frames
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Iterable[ArrayLike], y: object = None) -> Self:
        """Fit the whitening and the clusters.

        Parameters
        ----------
        X : iterable of n_utterances arrays of shape (n_frames, n_features)
            Frame features, such as the output of `SpeechEncoder`.
        y : None
            Ignored.

        Returns
        -------
        self : KMeansTokenizer
        """
        check_device(self.device)
        rng = check_random_state(self.random_state)
        utterances = map(self._center_frames, check_frames(X))
        frames = sample_frames(utterances, self.max_frames, rng)
        if len(frames) < self.n_clusters:
            raise ValueError(
                f"n_clusters={self.n_clusters} exceeds the {len(frames)} sampled "
                "frames. Reduce it, pass more audio, or increase max_frames."
            )
        mean = frames.mean(axis=0, dtype=np.float64).astype(np.float32)
        frames -= mean
        variances, axes = np.linalg.eigh(
            (frames.T @ frames).astype(float) / len(frames)
        )
        rank = int(np.sum(variances > MIN_RELATIVE_VARIANCE * variances[-1]))
        if not rank:
            raise ValueError("All sampled frames are equal. Pass audio with speech.")
        kept = slice(-min(rank, self.n_components), None)
        whitening = (axes[:, kept] / np.sqrt(variances[kept])).astype(np.float32)
        # k-means++ and convergence cost many times more, and give no better units.
        kmeans = MiniBatchKMeans(
            self.n_clusters,
            init="random",
            n_init=1,
            max_iter=KMEANS_EPOCHS,
            batch_size=BLOCK_FRAMES,
            compute_labels=False,
            random_state=rng,
        ).fit(_normalize_rows(frames @ whitening))
        with self._restore_on_error():
            self.mean_, self.whitening_ = mean, whitening
            self.cluster_centers_ = kmeans.cluster_centers_
        return self

    def fit_transform(self, X: Iterable[ArrayLike], y: object = None) -> list[NDArray]:
        """Fit, then transform. This keeps all of a generator's frames in memory."""
        X = list(X) if isinstance(X, Iterator) else X
        return self.fit(X).transform(X)

    def transform(self, X: Iterable[ArrayLike]) -> list[NDArray]:
        """Tokenize each utterance.

        Parameters
        ----------
        X : iterable of n_utterances arrays of shape (n_frames, n_features)
            Frame features, extracted with the same parameters as in `fit`.

        Returns
        -------
        tokens : list of n_utterances int16 ndarrays of shape (n_tokens,)
            One token per frame, or fewer with `merge_repeats`.
        """
        check_is_fitted(self)
        device, sequences = find_available_device(self.device), list[NDArray]()
        utterances = check_frames(X, len(self.mean_))
        with open_device_map(device, self.n_jobs) as parallel_map:
            for batch in iter_frame_batches(utterances, BATCH_FRAMES):
                sequences += parallel_map(partial(self._quantize_frames, device), batch)
        return sequences

    def _center_frames(self, frames: NDArray) -> NDArray:
        frames = frames.astype(np.float32)
        if self.center and len(frames):
            frames -= frames.mean(axis=0, dtype=np.float64).astype(np.float32)
        return frames

    def _quantize_frames(self, device: str | None, frames: NDArray) -> NDArray:
        frames, centers = self._center_frames(frames), self.cluster_centers_
        # For x of unit length, the nearest center c maximizes x @ c - c @ c / 2.
        offsets = to_device(np.vecdot(centers, centers) / 2, device)
        tokens = np.empty(len(frames), np.int16)
        for start in range(0, len(frames), BLOCK_FRAMES):
            rows = slice(start, start + BLOCK_FRAMES)
            block = to_device(frames[rows] - self.mean_, device)
            block = _normalize_rows(multiply_matrices(block, self.whitening_))
            scores = multiply_matrices(block, centers.T) - offsets
            tokens[rows] = to_numpy(scores.argmax(axis=1))
        return remove_repeats(tokens) if self.merge_repeats else tokens


def _normalize_rows(rows: Any) -> Any:
    return rows / ((rows * rows).sum(1)[:, None] + 1e-12) ** 0.5
