"""The estimator that calibrates and fuses scores."""

from collections.abc import Collection, Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import metadata_routing
from sklearn.utils.validation import check_is_fitted

from .._base import VersionedEstimator, register_public_class
from .._utils.detection import Clusters, compute_detection_llr
from .._utils.posteriors import (
    compute_log_posteriors,
    expand_log_odds,
    select_labels,
    to_decision_scores,
)
from .._utils.priors import Priors, check_priors, find_candidates, format_stacking_hint
from .._utils.upstream import Interval, fit_context
from .._utils.validation import check_label_values, check_labels, require_all_classes
from ._columns import assign_classes, validate_columns, validate_training_data
from ._gaussian import LinearBackend, fit_gaussian
from ._logistic import (
    DEFAULT_REGULARIZATION,
    AffineFusion,
    Regularization,
    compute_knot_weights,
    fit_fusion,
    make_smoothed_targets,
    select_knots,
)
from ._preprocessing import (
    check_score_types,
    compress_outliers,
    compute_probability_floors,
    fit_outlier_limits,
    split_systems,
    to_log_scores,
)


@register_public_class()
class ScoreCalibrator(ClassifierMixin, VersionedEstimator):
    """Convert the scores of one or more systems to calibrated log-likelihoods.

    A Gaussian model with a shared covariance rescores each system. Class-balanced
    logistic regression then learns one scale per system and one offset per class. Fit
    it on scores of utterances that the systems were not trained on.

    Parameters
    ----------
    n_systems : int, default=1
        The number of equally wide column blocks in `X`, one per system. With two
        classes, a block may be a single column with the score of the second class.
    score_type : {"log", "probability"} or list of those, default="log"
        The score type of all systems, or of each. "log" covers log-likelihoods, log
        probabilities and margins. Scores of the other type raise ``ValueError``.
    gaussian : bool, default=True
        Whether to use the Gaussian model. Without it there are fewer parameters, and
        each block must have one column per class: named after it, or in sorted order.
    priors : dict or array-like of shape (n_classes,), default=None
        The class priors for predictions, at any scale. None gives equal priors.
    out_of_set : label, default=None
        The label in `y` of utterances in none of the target languages. The systems
        need no column for it.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels, including `out_of_set`.
    targets_ : ndarray of shape (n_targets,)
        The sorted labels, excluding `out_of_set`.
    priors_ : ndarray of shape (n_classes,)
        The normalized priors for predictions.
    knots_ : ndarray of shape (n_knots,) or None
        The lengths at which scales and offsets were learned, if `fit` had `lengths`.
    scales_ : ndarray of shape (n_knots, n_systems)
        The weight of each system. It has one row if `knots_` is None.
    offsets_ : ndarray of shape (n_knots, n_classes)
        The offset of each class. It has one row if `knots_` is None.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names, if `fit` was given a data frame.

    See Also
    --------
    metrics.cllr : Measures the quality of calibrated log-likelihoods.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_phonotactic import ScoreCalibrator
    >>> languages = np.repeat(["cs", "fr", "it"], 300)
    >>> noise = np.random.default_rng(0).normal(size=(900, 3))
    >>> overconfident = 50 * (np.eye(3).repeat(300, axis=0) + noise)
    >>> calibrator = ScoreCalibrator().fit(overconfident, languages)
    >>> calibrator.predict_proba([[50, 0, 0]]).round(1)
    array([[0.6, 0.2, 0.2]])
    >>> calibrator.predict([[50, 20, 0]], candidates=["fr", "it"]).tolist()
    ['fr']
    """

    # shrinkage is an option of fit, not metadata for a meta-estimator to route.
    __metadata_request__fit = {"shrinkage": metadata_routing.UNUSED}

    _parameter_constraints: dict[str, Any] = {
        "n_systems": [Interval(Integral, 1, None, closed="left")],
        "score_type": [str, list, tuple],
        "gaussian": ["boolean"],
        "priors": [Mapping, "array-like", None],
        "out_of_set": [str, Integral, None],
    }

    def __init__(
        self,
        n_systems: int = 1,
        *,
        score_type: str | Sequence[str] = "log",
        gaussian: bool = True,
        priors: Priors | None = None,
        out_of_set: str | int | None = None,
    ) -> None:
        self.n_systems = n_systems
        self.score_type = score_type
        self.gaussian = gaussian
        self.priors = priors
        self.out_of_set = out_of_set

    @fit_context(prefer_skip_nested_validation=True)
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        shrinkage: float = 1.0,
    ) -> Self:
        """Learn the calibration.

        Parameters
        ----------
        X : array-like of shape (n_utterances, n_systems * n_scores)
            Scores of development utterances, or cross-validated scores.
        y : array-like of shape (n_utterances,)
            The true languages.
        lengths : array-like of shape (n_utterances,), default=None
            Lengths in seconds or tokens. If given, the calibration depends on the
            length, and every prediction needs lengths in the same unit.
        shrinkage : float, default=1.0
            A factor in [0, 1] that multiplies the fitted `scales_` and `offsets_`.
            Values below 1 move the posteriors towards the priors.

        Returns
        -------
        self : ScoreCalibrator
        """
        if not 0 <= shrinkage <= 1:  # Unlike check_scalar, this rejects NaN.
            raise ValueError(f"shrinkage must be between 0 and 1. Got {shrinkage}.")
        return self._fit(X, y, lengths, shrinkage, DEFAULT_REGULARIZATION)

    def _fit(
        self, X: Any, y: Any, lengths: Any, shrinkage: float, penalties: Regularization
    ) -> Self:
        with self._restore_on_error():
            y = y if y is None else check_label_values(y)
            scores, labels = validate_training_data(self, X, y)
            self.classes_, class_indices = check_labels(labels)
            self.targets_ = self._select_targets()
            self.priors_ = check_priors(self.priors, self.classes_)
            self.knots_ = None
            if lengths is not None:
                lengths = _check_lengths(lengths, len(scores))
                nonempty = lengths > 0
                scores, lengths = scores[nonempty], lengths[nonempty]
                class_indices = class_indices[nonempty]
                require_all_classes(
                    self.classes_, class_indices, "of positive length", "Add some to X."
                )
                self.knots_ = select_knots(lengths, len(self.classes_))
            scales, offsets = fit_fusion(
                self._fit_backends(scores, class_indices),
                self._compute_knot_weights(lengths, len(scores)),
                make_smoothed_targets(class_indices, penalties.label_smoothing),
                regularization=penalties,
            )
            self.scales_, self.offsets_ = scales * shrinkage, offsets * shrinkage
        return self

    def predict_log_likelihood(
        self, X: ArrayLike, lengths: ArrayLike | None = None
    ) -> NDArray:
        """Return calibrated log-likelihoods, which exclude the priors.

        Parameters
        ----------
        X : array-like of shape (n_utterances, n_systems * n_scores)
            The systems' scores.
        lengths : array-like of shape (n_utterances,), default=None
            Required if `fit` had `lengths`. Length 0 gives equal likelihoods.

        Returns
        -------
        log_likelihoods : ndarray of shape (n_utterances, n_classes)
            In nats, normalized so that each row's likelihoods sum to 1.
        """
        check_is_fitted(self, "scales_")
        scores = validate_columns(self, X)
        blocks = split_systems(scores, self._types)
        blocks = to_log_scores(blocks, self._types, self._floors)
        blocks = list(map(compress_outliers, blocks, self._limits, strict=True))
        systems = zip(blocks, self._coefs, self._intercepts, strict=True)
        system_scores = np.array([block @ coef + bias for block, coef, bias in systems])
        knot_weights = self._compute_knot_weights(lengths, len(scores))
        fusion = AffineFusion(self.scales_, self.offsets_)
        return log_softmax(fusion.fuse_scores(system_scores, knot_weights), axis=1)

    def predict_log_proba(
        self,
        X: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        priors: Priors | None = None,
        candidates: Collection[Any] | None = None,
    ) -> NDArray:
        """Return the log posterior probability of each class.

        Parameters
        ----------
        X : array-like of shape (n_utterances, n_systems * n_scores)
            The systems' scores.
        lengths : array-like of shape (n_utterances,), default=None
            Required if `fit` had `lengths`.
        priors : dict or array-like of shape (n_classes,), default=None
            Class priors that override `priors_`.
        candidates : collection of labels, default=None
            The only possible classes. The others get minus infinity.

        Returns
        -------
        log_probabilities : ndarray of shape (n_utterances, n_classes)
        """
        log_likelihoods = self.predict_log_likelihood(X, lengths)
        priors = self.priors_ if priors is None else priors
        return compute_log_posteriors(
            log_likelihoods, self.classes_, priors, candidates
        )

    def predict_proba(
        self,
        X: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        priors: Priors | None = None,
        candidates: Collection[Any] | None = None,
    ) -> NDArray:
        """Return the posterior probability of each class.

        Parameters
        ----------
        X : array-like of shape (n_utterances, n_systems * n_scores)
            The systems' scores.
        lengths : array-like of shape (n_utterances,), default=None
            Required if `fit` had `lengths`.
        priors : dict or array-like of shape (n_classes,), default=None
            Class priors that override `priors_`.
        candidates : collection of labels, default=None
            The only possible classes. The others get probability 0.

        Returns
        -------
        probabilities : ndarray of shape (n_utterances, n_classes)
        """
        return np.exp(
            self.predict_log_proba(X, lengths, priors=priors, candidates=candidates)
        )

    def predict(
        self,
        X: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        priors: Priors | None = None,
        candidates: Collection[Any] | None = None,
    ) -> NDArray:
        """Return the class with the highest posterior probability.

        Parameters
        ----------
        X : array-like of shape (n_utterances, n_systems * n_scores)
            The systems' scores.
        lengths : array-like of shape (n_utterances,), default=None
            Required if `fit` had `lengths`.
        priors : dict or array-like of shape (n_classes,), default=None
            Class priors that override `priors_`.
        candidates : collection of labels, default=None
            The only classes that may be returned.

        Returns
        -------
        labels : ndarray of shape (n_utterances,)
        """
        log_posteriors = self.predict_log_proba(
            X, lengths, priors=priors, candidates=candidates
        )
        return select_labels(log_posteriors, self.classes_)

    def decision_function(
        self, X: ArrayLike, lengths: ArrayLike | None = None
    ) -> NDArray:
        """Return the log posteriors under `priors_`.

        Parameters
        ----------
        X : array-like of shape (n_utterances, n_systems * n_scores)
            The systems' scores.
        lengths : array-like of shape (n_utterances,), default=None
            Required if `fit` had `lengths`.

        Returns
        -------
        scores : ndarray of shape (n_utterances, n_classes) or (n_utterances,)
            With two classes, the log odds of the second.
        """
        return to_decision_scores(self.predict_log_proba(X, lengths))

    def predict_llr(
        self,
        X: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        candidates: Collection[Any] | None = None,
        p_target: float = 0.5,
        p_oos: float = 0.0,
        clusters: Clusters | None = None,
    ) -> NDArray:
        """Return the detection log-likelihood ratios that `metrics.cavg` takes.

        Parameters
        ----------
        X : array-like of shape (n_utterances, n_systems * n_scores)
            The systems' scores.
        lengths : array-like of shape (n_utterances,), default=None
            Required if `fit` had `lengths`.
        candidates : sequence of labels, default=None
            The target languages, in output order. None selects `targets_`.
        p_target, p_oos : float, default=0.5 and 0.0
            The priors of the target and of the out-of-set class in each trial.
        clusters : dict, default=None
            Maps each language to its cluster, to compare it only within that cluster.

        Returns
        -------
        llr : ndarray of shape (n_utterances, n_targets)
        """
        log_likelihoods = self.predict_log_likelihood(X, lengths)
        is_target = np.isin(self.classes_, self.targets_)
        columns = np.flatnonzero(is_target)
        if candidates is not None:
            columns = columns[find_candidates(candidates, self.targets_)]
        labels = self.classes_[columns].tolist()
        if p_oos > 0:
            if is_target.all():
                raise ValueError(
                    f"p_oos={p_oos} needs an out-of-set class. Fit with out_of_set."
                )
            columns = np.append(columns, is_target.argmin())
        return compute_detection_llr(
            log_likelihoods[:, columns], labels, p_target, p_oos, clusters
        )

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
    ) -> float:
        """Return the weighted accuracy of ``predict(X, lengths)`` against `y`."""
        return accuracy_score(y, self.predict(X, lengths), sample_weight=sample_weight)

    def _select_targets(self) -> NDArray:
        labels = self.classes_.tolist()
        if self.out_of_set is not None and self.out_of_set not in labels:
            raise ValueError(
                f"out_of_set={self.out_of_set!r} is not among the labels {labels}. Add "
                f"out-of-set utterances with that label.{format_stacking_hint(labels)}"
            )
        return self.classes_[[label != self.out_of_set for label in labels]]

    def _fit_backends(self, scores: NDArray, class_indices: NDArray) -> NDArray:
        """Fit each system's preprocessing and linear map. Return held-out scores."""
        self._types = check_score_types(self.score_type, self.n_systems)
        is_binary = len(self.targets_) == 2
        blocks = split_systems(scores, self._types, is_binary_fit=is_binary)
        self._floors = compute_probability_floors(blocks)
        blocks = to_log_scores(blocks, self._types, self._floors)
        self._limits = list(map(fit_outlier_limits, blocks))
        fit_backend = fit_gaussian if self.gaussian else self._make_identity_backend
        backends = [
            fit_backend(compress_outliers(block, limits), class_indices)
            for block, limits in zip(blocks, self._limits, strict=True)
        ]
        if not self.gaussian:
            backends = assign_classes(self, backends)
        self._coefs = [backend.coef for backend in backends]
        self._intercepts = [backend.intercept for backend in backends]
        return np.array([backend.held_out_scores for backend in backends])

    def _make_identity_backend(self, scores: NDArray, _: NDArray) -> LinearBackend:
        n_scores, n_classes = scores.shape[1], len(self.classes_)
        coef = expand_log_odds(np.ones(1)) if n_scores == 1 else np.eye(n_scores)
        if coef.shape[1] != n_classes:
            raise ValueError(
                f"With gaussian=False each system needs a score for each of {n_classes}"
                f" classes, but has {self.n_features_in_ // self.n_systems}. Check "
                "n_systems, or set gaussian=True."
            )
        return LinearBackend(coef, np.zeros(n_classes), scores @ coef)

    def _compute_knot_weights(self, lengths: ArrayLike | None, n_rows: int) -> NDArray:
        if lengths is None and self.knots_ is None:
            return np.ones((n_rows, 1))
        if lengths is None or self.knots_ is None:
            preposition = "without" if self.knots_ is None else "with"
            raise ValueError(
                f"This ScoreCalibrator was fitted {preposition} lengths. Pass lengths "
                "both to fit and to the prediction methods, or to neither."
            )
        return compute_knot_weights(_check_lengths(lengths, n_rows), self.knots_)


def _check_lengths(lengths: ArrayLike, n_rows: int) -> NDArray:
    lengths = np.asarray(lengths, dtype=np.float64)
    if lengths.shape != (n_rows,) or not (np.isfinite(lengths) & (lengths >= 0)).all():
        raise ValueError(
            f"lengths must be {n_rows} finite, non-negative numbers, one per row of X. "
            f"Got shape {lengths.shape}: {np.array2string(lengths, threshold=6)}."
        )
    return lengths
