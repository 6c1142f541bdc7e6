"""The metrics as scorers for scikit-learn's model selection."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import get_config
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import (
    UNCHANGED,
    MetadataRequest,
    MethodMetadataRequest,
)
lazy from sklearn.ensemble import StackingClassifier

from .._base import register_public_class
from .._utils.posteriors import expand_log_odds
from .._utils.priors import Priors, check_priors
from .._utils.protocols import FittedSearch
from ..calibration._logistic import calibrate_in_sample
from ._costs import cavg, eer, lre17_cost, min_cavg
from ._likelihoods import cllr, detection_llr, min_cllr
from ._validation import check_labeled_scores

METRICS: dict[str, Callable[..., float]] = {
    metric.__name__: metric
    for metric in (cavg, min_cavg, lre17_cost, eer, cllr, min_cllr)
}


# make_scorer does not fit: its metric cannot see the estimator's classes or priors.
@register_public_class("metrics")
@dataclass(eq=False)
class DetectionScorer:
    """A scikit-learn scorer that returns minus a cost. `detection_scorer` creates it.

    Attributes
    ----------
    metric : str
        The name of the cost function.
    training_priors : dict, array-like of shape (n_classes,) or None
        The priors to remove from the classifier's posteriors.
    parameters : dict
        Keyword arguments of the cost function.
    """

    metric: str
    training_priors: Priors | None
    parameters: dict[str, Any]
    _weight_request: bool | str | None = field(default=UNCHANGED, repr=False)

    def __call__(
        self, estimator: Any, X: Any, y: ArrayLike, *, sample_weight: Any = None
    ) -> float:
        """Return minus the cost of a fitted classifier on `X` and `y`."""
        metric, labels = METRICS[self.metric], estimator.classes_
        parameters = self.parameters
        if sample_weight is not None:
            parameters = parameters | {"sample_weight": sample_weight}
        scores = self._predict_log_likelihood(estimator, X, y, sample_weight)
        if metric not in (cllr, min_cllr):
            clusters = parameters.get("clusters")
            scores = detection_llr(scores, labels=labels, clusters=clusters)
        return -metric(y, scores, labels=labels, **parameters)

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Set whether metadata routing passes ``sample_weight`` to this scorer.

        Parameters
        ----------
        sample_weight : bool, str or None
            True requests it, False ignores it, None makes passing it an error, and a
            string requests it under that alias.

        Returns
        -------
        self : DetectionScorer
        """
        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError(
                "set_score_request needs metadata routing. Call "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        self._build_request(sample_weight)  # Validates the alias.
        self._weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """Return the scorer's request for ``sample_weight``."""
        return self._build_request(self._weight_request)

    def _build_request(self, alias: bool | str | None) -> MetadataRequest:
        request = MetadataRequest(owner=self)
        request.score = MethodMetadataRequest(self, "score", {"sample_weight": None})
        request.score.add_auto_request("sample_weight")
        if alias != UNCHANGED:
            request.score.add_request(param="sample_weight", alias=alias)
        return request

    def _accept_sample_weight(self) -> bool:
        # Without routing, scikit-learn calls this on each scorer of a scoring dict.
        return True

    def _predict_log_likelihood(
        self, estimator: Any, X: Any, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> NDArray:
        priors, classes = self.training_priors, estimator.classes_
        # Not a Protocol, which would ignore the conditions of available_if.
        has_posteriors = hasattr(estimator, "predict_proba")
        if has_posteriors:
            proba = estimator.predict_proba(X)
            # One posterior of 0 would make the cost infinite.
            scores = np.log(np.maximum(proba, np.finfo(proba.dtype).tiny), dtype=float)
            priors = _get_fitted_priors(estimator) if priors is None else priors
        else:
            scores = estimator.decision_function(X)
            scores = expand_log_odds(scores) if scores.ndim == 1 else scores
        data = check_labeled_scores(y, scores, classes, sample_weight, is_llr=False)
        if priors is None:
            return calibrate_in_sample(
                data.scores,
                data.class_indices,
                data.weights,
                fit_scale=not has_posteriors,
            )
        class_priors = check_priors(priors, classes)
        if not class_priors.all():
            raise ValueError(
                "The training priors must be positive to convert posteriors to "
                f"likelihoods. Got {class_priors.tolist()}."
            )
        return data.scores - np.log(class_priors)


def detection_scorer(
    metric: str = "cavg", *, training_priors: Priors | None = None, **parameters: Any
) -> DetectionScorer:
    """Make a ``scoring`` argument that returns minus a cost, so that higher is better.

    The metrics need likelihoods, but a classifier returns posteriors. The scorer
    divides them by `training_priors`, or else by the classifier's ``priors_``. If there
    are neither, it fits one offset per class on the scored utterances. For margins,
    such as an SVM's, it also fits a scale.

    Parameters
    ----------
    metric : {"cavg", "min_cavg", "lre17_cost", "eer", "cllr", "min_cllr"}
        The cost, on the closed set of the classifier's classes.
    training_priors : dict or array-like of shape (n_classes,), default=None
        The priors in the classifier's posteriors, such as the training class sizes.
        If given, nothing is fitted on the scored utterances.
    **parameters
        Passed to the metric, such as ``p_target`` or ``clusters``.

    Returns
    -------
    scorer : DetectionScorer
        Called as ``scorer(estimator, X, y, sample_weight=None)``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import cross_val_score
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_phonotactic.metrics import detection_scorer
    >>> X, y = load_iris(return_X_y=True)
    >>> costs = -cross_val_score(GaussianNB(), X, y, scoring=detection_scorer("cavg"))
    >>> bool(costs.mean() < 0.05)
    True
    """
    if metric not in METRICS:
        raise ValueError(f"metric must be one of {list(METRICS)}. Got {metric!r}.")
    if parameters.get("p_oos") or "labels" in parameters:
        raise ValueError(
            "detection_scorer takes neither p_oos nor labels, since its targets are "
            "the classifier's classes. For an open set, call the metric on predict_llr."
        )
    return DetectionScorer(metric, training_priors, parameters)


# Searches saved by release 0.1.0 contain functools.partial(_negative_cost, metric,
# training_priors, parameters). Never change this module path, name or signature.
def _negative_cost(
    metric: str, training_priors: Any, parameters: Any, estimator: Any, X: Any, y: Any
) -> float:
    return DetectionScorer(metric, training_priors, parameters)(estimator, X, y)


def _get_fitted_priors(estimator: Any) -> NDArray | None:
    """Return ``priors_`` of the classifier inside any meta-estimators, or None."""
    match estimator:
        case (
            Pipeline(steps=[*_, (_, inner)])
            | FrozenEstimator(estimator=inner)
            | FittedSearch(best_estimator_=inner)
            | StackingClassifier(final_estimator_=inner)
        ):
            return _get_fitted_priors(inner)
    return getattr(estimator, "priors_", None)
