"""Tokenization of frames with a Gaussian mixture."""

import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning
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
from ._mixture import DiagonalMixture, compute_moments, iter_em_steps, split_blocks

BATCH_FRAMES = 1 << 18


class _FrameQuantizer(NamedTuple):
    """The mixture over standardized frames, on which float32 is accurate enough."""

    center: NDArray  # (n_features,)
    scale: NDArray  # (n_features,)
    coefficients: NDArray  # (1 + 2 * n_features, n_components)

    def quantize_frames(self, device: str | None, frames: NDArray) -> NDArray:
        """Return the index of each frame's most probable component."""
        moments = compute_moments(
            to_device((frames - self.center) / self.scale, device)
        )
        scores = multiply_matrices(moments, self.coefficients)
        return to_numpy(scores.argmax(axis=1)).astype(np.int16)


@register_public_class()
class GMMTokenizer(ListTransformer):
    """Replace each frame by the index of its most probable Gaussian in a mixture.

    The tokens are input for the MMI classifiers and `NgramCountVectorizer`. `fit` and
    `transform` read a generator once, and hold a bounded number of its frames.

    Parameters
    ----------
    n_components : int, default=200
        Number of diagonal Gaussians, which is the number of distinct tokens.
    merge_repeats : bool, default=False
        Whether to replace each run of equal tokens by one token.
    max_frames : int, default=300_000
        Maximum number of frames, sampled uniformly, that `fit` trains on.
    max_iter : int, default=100
        Maximum number of expectation-maximization (EM) iterations.
    tol : float, default=1e-3
        EM stops when the mean log-likelihood per frame improves by less than this.
    random_state : int, RandomState or None, default=0
        Seed for the frame sample and the k-means++ initialization.
    n_jobs : int, default=None
        Number of threads. None uses the thread count of BLAS.
    device : str, default=None
        A PyTorch device such as "cuda", which needs the ``gpu`` extra. None uses NumPy,
        as does a fitted model on a machine that lacks the device.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        Mixture weights.
    means_, variances_ : ndarray of shape (n_components, n_features)
        Mean and variance of each feature in each component.
    log_likelihood_ : float
        Mean log-likelihood of the sampled frames before the last iteration.
    n_iter_ : int
        Number of EM iterations that ran.

    Examples
    --------
    >>> from sklearn_phonotactic import GMMTokenizer
    >>> frames = [[0.0], [0.1], [9.0], [9.1], [0.2]]
    >>> (tokens,) = GMMTokenizer(2, merge_repeats=True).fit_transform([frames])
    >>> len(tokens), bool(tokens[0] == tokens[2])
    (3, True)
    """

    _parameter_constraints: dict[str, Any] = {
        "n_components": [Interval(Integral, 1, 2**15, closed="both")],
        "merge_repeats": ["boolean"],
        "max_frames": [Interval(Integral, 1, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "random_state": ["random_state"],
        "n_jobs": [Integral, None],
        "device": [str, None],
    }

    def __init__(
        self,
        n_components: int = 200,
        *,
        merge_repeats: bool = False,
        max_frames: int = 300_000,
        max_iter: int = 100,
        tol: float = 1e-3,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.merge_repeats = merge_repeats
        self.max_frames = max_frames
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Iterable[ArrayLike], y: object = None) -> Self:
        """Fit the mixture.

        Parameters
        ----------
        X : iterable of n_utterances arrays of shape (n_frames, n_features)
            Frame features, such as the output of `MFCCExtractor`.
        y : None
            Ignored.

        Returns
        -------
        self : GMMTokenizer
        """
        rng, device = check_random_state(self.random_state), check_device(self.device)
        frames = sample_frames(check_frames(X), self.max_frames, rng)
        if len(frames) < self.n_components:
            raise ValueError(
                f"n_components={self.n_components} exceeds the {len(frames)} sampled "
                "frames. Reduce it, pass more audio, or increase max_frames."
            )
        center, scale = frames.mean(0, dtype=float), frames.std(0, dtype=float)
        scale[scale == 0] = 1
        standardized = ((frames - center) / scale).astype(np.float32)

        log_likelihoods = [-np.inf]
        with open_device_map(device, self.n_jobs) as parallel_map:
            steps = iter_em_steps(
                standardized, self.n_components, rng, parallel_map, device
            )
            for _ in range(self.max_iter):
                mixture, log_likelihood = next(steps)
                log_likelihoods.append(log_likelihood)
                if log_likelihood - log_likelihoods[-2] < self.tol:
                    break
            else:
                warnings.warn(
                    f"GMMTokenizer did not converge to tol={self.tol} within "
                    f"max_iter={self.max_iter}. Increase max_iter or tol.",
                    ConvergenceWarning,
                    stacklevel=3,
                )
        with self._restore_on_error():
            self.weights_ = mixture.weights
            self.means_ = center + scale * mixture.means
            self.variances_ = scale**2 * mixture.variances
            self.log_likelihood_ = float(log_likelihood - np.log(scale).sum())
            self.n_iter_ = len(log_likelihoods) - 1
            self._derived = self._build_derived_state()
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
        n_components, n_features = self.means_.shape
        sequences, device = [], find_available_device(self.device)
        quantize = partial(self._derived.quantize_frames, device)
        with open_device_map(device, self.n_jobs) as parallel_map:
            for batch in iter_frame_batches(check_frames(X, n_features), BATCH_FRAMES):
                blocks = split_blocks(
                    np.concatenate(batch), n_components // 4 + 1, device
                )
                block_tokens = parallel_map(quantize, blocks)
                tokens = np.concatenate([np.empty(0, np.int16), *block_tokens])
                sequences += np.split(tokens, np.cumsum(list(map(len, batch)))[:-1])
        return list(map(remove_repeats, sequences)) if self.merge_repeats else sequences

    def _build_derived_state(self) -> _FrameQuantizer:
        center = (self.weights_ @ self.means_).astype(np.float32)
        scale = np.sqrt(self.weights_ @ self.variances_).astype(np.float32)
        means, variances = (self.means_ - center) / scale, self.variances_ / scale**2
        mixture = DiagonalMixture(self.weights_, means, variances)
        return _FrameQuantizer(center, scale, mixture.compute_coefficients().T.copy())
