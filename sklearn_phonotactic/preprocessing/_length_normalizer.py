"""Length normalization of iVectors."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from .._base import VersionedEstimator, register_public_class
from .._utils.upstream import check_sample_weight

FLOAT_DTYPES = [np.float64, np.float32]


@register_public_class()
class LengthNormalizer(OneToOneFeatureMixin, TransformerMixin, VersionedEstimator):
    """Subtract the training mean from each iVector, then scale it to unit length.

    An all-zero row is an empty utterance. It stays zero and is excluded from the mean.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,)
        Mean of the training rows that are not all zero.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Column names, if `fit` received a data frame.

    Examples
    --------
    >>> from sklearn_phonotactic import LengthNormalizer
    >>> LengthNormalizer().fit_transform([[4.0, 5.0], [-2.0, -3.0], [0.0, 0.0]])
    array([[ 0.6,  0.8],
           [-0.6, -0.8],
           [ 0. ,  0. ]])
    """

    def fit(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Compute the mean.

        Parameters
        ----------
        X : array-like of shape (n_utterances, n_features)
            The training iVectors.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_utterances,), default=None
            Weight of each row in the mean.

        Returns
        -------
        self : LengthNormalizer
        """
        vectors = validate_data(self, X, dtype=FLOAT_DTYPES)
        weights = check_sample_weight(
            sample_weight, vectors, dtype=np.float64, ensure_non_negative=True
        )
        weights = weights * vectors.any(axis=1)
        mean = np.einsum("s,sk->k", weights / (weights.sum() or 1), vectors)
        self.mean_ = mean.astype(vectors.dtype)
        return self

    def transform(self, X: ArrayLike) -> NDArray:
        """Center and scale each row.

        Parameters
        ----------
        X : array-like of shape (n_utterances, n_features)
            The iVectors.

        Returns
        -------
        normalized : ndarray of shape (n_utterances, n_features)
            Rows of length 1, or 0 where the input was zero or equal to the mean.
        """
        check_is_fitted(self, "mean_")
        vectors = validate_data(self, X, dtype=FLOAT_DTYPES, reset=False)
        centered = vectors - self.mean_.astype(vectors.dtype, copy=False)
        lengths = np.sqrt(np.einsum("sk,sk->s", centered, centered, dtype=np.float64))
        lengths[(lengths == 0) | ~vectors.any(axis=1)] = np.inf
        centered /= lengths[:, None]
        centered += 0  # Converts -0.0 to 0.0.
        return centered

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
