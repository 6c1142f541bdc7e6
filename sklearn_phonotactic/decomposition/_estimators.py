"""The subspace n-gram model, and the subspace multinomial model."""

from collections.abc import Hashable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._base import register_public_class
from .._utils.upstream import Interval
from ..feature_extraction._layout import require_layout
from ._base import SubspaceTransformer


@register_public_class()
class SnGMTransformer(SubspaceTransformer):
    """Phonotactic iVectors from the regularized subspace n-gram model.

    Each utterance has its own n-gram model: for each history, a softmax of
    ``m + T w``. The background m and the subspace T are learned without labels, and
    w is the utterance's iVector.

    Parameters
    ----------
    n_components : int, default=200
        The length of an iVector.
    alpha : float or "auto", default="auto"
        The weight λ of the penalty on T and on each w. "auto" estimates it from the
        sampling noise of the counts. With 0 an optimum need not exist, and an iVector
        is the result of 8 steps from zero.
    l1_ratio : float, default=0.0
        The L1 fraction of the penalty on T, from 0 to 1. Above 0, `components_` has
        exact zeros, and "auto" selects a smaller λ. The penalty on w is always L2.
    histories : int or array-like of shape (n_columns,), default=None
        Which columns share a history: a label for each, or the size of consecutive
        blocks. None takes the layout that `NgramCountVectorizer` puts on its output.
    solver : {"lbfgs", "newton"}, default="lbfgs"
        "newton" is the procedure of Soufifar et al. It is far slower, and has no L1.
    max_iter : int, default=100
        The maximum number of training iterations.
    tol : float, default=0.01
        Training stops when an iteration adds less than this fraction to the gain over
        the background. An iVector's error is less than this fraction of its norm.
    warm_start : bool, default=False
        Whether `fit` starts from the fitted subspace. The columns must be the same.
    random_state : int, RandomState or None, default=0
        Seeds the starting subspace.
    n_jobs : int, default=None
        The number of threads, which does not change the result. None takes as many
        as BLAS may use.
    verbose : int, default=0
        Whether to print the loss after each iteration.
    device : str, default=None
        A PyTorch device such as "cuda", which needs the ``gpu`` extra. None uses NumPy,
        as does a fitted model on a machine that lacks the device.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_columns)
        T transposed, in float64 if the training counts were, and else in float32.
        The components are in order of their Fisher information. Without an L1
        penalty, their signs do not depend on the seed.
    feature_log_prob_ : ndarray of shape (n_columns,)
        The background m. It is minus infinity where training had no count.
    histories_ : ndarray of shape (n_columns,)
        Each column's history, numbered from 0.
    rank_ : int
        The number of non-zero components. The others are zero in every iVector too.
    curvature_ : ndarray of shape (rank_,)
        The Fisher information per count of each component or, under an L1 penalty, of
        each column of `rotation_`.
    rotation_ : ndarray of shape (rank_, rank_) or None
        Under an L1 penalty, the eigenvectors of the Fisher information, as columns.
        Otherwise None, since the components themselves are those axes.
    alpha_ : float
        The penalty used.
    n_iter_ : int
        The number of training iterations.
    loss_curve_ : list of float
        The penalized negative log-likelihood after each iteration.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_columns,)
        Their names, if `fit` was given a data frame.

    See Also
    --------
    SMMTransformer : The same model with one softmax over all columns.

    References
    ----------
    Soufifar, Burget, Plchot, Cumani and Černocký, "Regularized Subspace n-Gram Model
    for Phonotactic iVector Extraction".

    Examples
    --------
    >>> from sklearn_phonotactic import NgramCountVectorizer, SnGMTransformer
    >>> phones = ["t a t a t a t a k", "t i t i t i t i k", ""]
    >>> counts = NgramCountVectorizer().fit_transform(phones)
    >>> ivectors = SnGMTransformer(n_components=1).fit_transform(counts)
    >>> ivectors.shape
    (3, 1)
    >>> bool(ivectors[0, 0] * ivectors[1, 0] < 0), float(ivectors[2, 0])
    (True, 0.0)
    """

    _parameter_constraints: dict[str, Any] = {
        **SubspaceTransformer._parameter_constraints,
        "histories": [Interval(Integral, 2, None, closed="left"), "array-like", None],
    }

    def __init__(
        self,
        n_components: int = 200,
        *,
        alpha: float | str = "auto",
        l1_ratio: float = 0.0,
        histories: int | ArrayLike | None = None,
        solver: str = "lbfgs",
        max_iter: int = 100,
        tol: float = 0.01,
        warm_start: bool = False,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
        verbose: int = 0,
        device: str | None = None,
    ) -> None:
        super().__init__(
            n_components,
            alpha=alpha,
            l1_ratio=l1_ratio,
            solver=solver,
            max_iter=max_iter,
            tol=tol,
            warm_start=warm_start,
            random_state=random_state,
            n_jobs=n_jobs,
            verbose=verbose,
            device=device,
        )
        self.histories = histories

    def _assign_histories(self, X: Any, n_columns: int) -> NDArray:
        histories: Any = self.histories
        if histories is None:
            alternative = "Or set histories= to one label per column, or a block size."
            return require_layout(X, "X", alternative).histories
        if isinstance(histories, Integral):
            block_size = min(int(histories), n_columns)
            return np.arange(n_columns, dtype=np.int32) // block_size
        is_hashable = all(isinstance(label, Hashable) for label in histories)
        if len(histories) != n_columns or not is_hashable:
            raise ValueError(
                f"histories has {len(histories)} entries, and X has {n_columns} "
                "columns. Pass one label per column (a number, a string or a tuple), "
                "or a block size."
            )
        indices = {label: i for i, label in enumerate(dict.fromkeys(histories))}
        return np.array([indices[label] for label in histories], np.int32)


@register_public_class()
class SMMTransformer(SubspaceTransformer):
    """iVectors from the subspace multinomial model, for any non-negative counts.

    This is `SnGMTransformer` with one softmax over all columns. It needs no layout,
    so it also takes word counts.

    Parameters
    ----------
    n_components : int, default=200
        The length of an iVector.
    alpha : float or "auto", default="auto"
        The weight λ of the penalty on T and on each w. "auto" estimates it from the
        sampling noise of the counts. With 0 an optimum need not exist, and an iVector
        is the result of 8 steps from zero.
    l1_ratio : float, default=0.0
        The L1 fraction of the penalty on T, from 0 to 1. Above 0, `components_` has
        exact zeros, and "auto" selects a smaller λ. The penalty on w is always L2.
    solver : {"lbfgs", "newton"}, default="lbfgs"
        "newton" is the procedure of Soufifar et al. It is far slower, and has no L1.
    max_iter : int, default=100
        The maximum number of training iterations.
    tol : float, default=0.01
        Training stops when an iteration adds less than this fraction to the gain over
        the background. An iVector's error is less than this fraction of its norm.
    warm_start : bool, default=False
        Whether `fit` starts from the fitted subspace. The columns must be the same.
    random_state : int, RandomState or None, default=0
        Seeds the starting subspace.
    n_jobs : int, default=None
        The number of threads, which does not change the result. None takes as many
        as BLAS may use.
    verbose : int, default=0
        Whether to print the loss after each iteration.
    device : str, default=None
        A PyTorch device such as "cuda", which needs the ``gpu`` extra. None uses NumPy,
        as does a fitted model on a machine that lacks the device.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_columns)
        T transposed, in float64 if the training counts were, and else in float32.
        The components are in order of their Fisher information. Without an L1
        penalty, their signs do not depend on the seed.
    feature_log_prob_ : ndarray of shape (n_columns,)
        The background m. It is minus infinity where training had no count.
    histories_ : ndarray of shape (n_columns,)
        All zero, since the columns form one multinomial.
    rank_ : int
        The number of non-zero components. The others are zero in every iVector too.
    curvature_ : ndarray of shape (rank_,)
        The Fisher information per count of each component or, under an L1 penalty, of
        each column of `rotation_`.
    rotation_ : ndarray of shape (rank_, rank_) or None
        Under an L1 penalty, the eigenvectors of the Fisher information, as columns.
        Otherwise None, since the components themselves are those axes.
    alpha_ : float
        The penalty used.
    n_iter_ : int
        The number of training iterations.
    loss_curve_ : list of float
        The penalized negative log-likelihood after each iteration.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_columns,)
        Their names, if `fit` was given a data frame.

    See Also
    --------
    SnGMTransformer : The same model with one softmax per n-gram history.

    Examples
    --------
    >>> from sklearn_phonotactic import SMMTransformer
    >>> counts = [[90, 10, 0], [10, 90, 0], [50, 50, 0]]
    >>> model = SMMTransformer(n_components=1, alpha=0.1)
    >>> model.inverse_transform(model.fit_transform(counts)).round(1)
    array([[0.9, 0.1, 0. ],
           [0.1, 0.9, 0. ],
           [0.5, 0.5, 0. ]], dtype=float32)
    """

    def _assign_histories(self, X: Any, n_columns: int) -> NDArray:
        return np.zeros(n_columns, np.int32)
