"""Sublinear scaling and weighting of counts for linear classifiers."""

from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from sklearn.base import OneToOneFeatureMixin
from sklearn.preprocessing import normalize
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._base import NonDataFrameTransformer, register_public_class
from .._utils.upstream import Interval, fit_context
from ..feature_extraction._validation import (
    check_counts,
    check_same_layout,
    get_fingerprint,
)

PSEUDOCOUNT = 5  # Columns with smaller totals all get about the same weight.


@register_public_class()
class CountDamper(
    OneToOneFeatureMixin,
    NonDataFrameTransformer,
    auto_wrap_output_keys=None,  # type: ignore[call-arg]
):
    """Compress counts, downweight frequent columns, and scale rows to unit L2 norm.

    It replaces sublinear TF-IDF, whose logarithm fails on fractional lattice counts.

    Parameters
    ----------
    power : float, default=0.3
        Exponent for counts above 1. Smaller counts are unchanged.
    rarity : float, default=0.25
        Each column is divided by ``(total training count + 5) ** rarity``.

    Attributes
    ----------
    weights_ : ndarray of shape (n_columns,)
        Weight of each column, which is 0 if its total training count is 0.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_columns,)
        Column names, if `fit` received a data frame.

    Examples
    --------
    >>> from sklearn_phonotactic import CountDamper
    >>> CountDamper(power=0.5, rarity=0).fit_transform([[9, 16], [0.1, 0]]).toarray()
    array([[0.6, 0.8],
           [1. , 0. ]], dtype=float32)
    """

    _parameter_constraints: dict[str, Any] = {
        "power": [Interval(Real, 0, 1, closed="both")],
        "rarity": [Interval(Real, 0, 1, closed="both")],
    }

    def __init__(self, *, power: float = 0.3, rarity: float = 0.25) -> None:
        self.power = power
        self.rarity = rarity

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit the weights to counts of shape (n_utterances, n_columns). Ignores `y`."""
        with self._restore_on_error():
            counts = check_counts(self, X, reset=True)
            self._fingerprint = get_fingerprint(X)
            totals = counts.sum(axis=0, dtype=np.float64)
            weights = (totals > 0) * (totals + PSEUDOCOUNT) ** -self.rarity
            self.weights_ = weights.astype(counts.dtype)
        return self

    def transform(self, X: ArrayLike) -> csr_array:
        """Return a CSR array with the shape of `X`. An all-zero row stays zero."""
        check_is_fitted(self)
        check_same_layout(self, self._fingerprint, X)
        counts = check_counts(self, X, reset=False)
        values = np.minimum(counts.data, np.maximum(counts.data, 1) ** self.power)
        values *= self.weights_.take(counts.indices)
        csr_arrays = values, counts.indices.copy(), counts.indptr.copy()
        return normalize(csr_array(csr_arrays, counts.shape), copy=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
