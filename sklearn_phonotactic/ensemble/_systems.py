"""The systems that `PhonotacticClassifier` fuses."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.linear_model import Ridge

from ..calibration._logistic import compute_balanced_weights
from ..decomposition._estimators import SnGMTransformer
from ..feature_extraction._layout import NgramCounts
from ..feature_extraction._recounting import compute_utterance_lengths
from ..feature_extraction._vectorizer import MAX_ORDER, NgramCountVectorizer
from ..language_model._classifiers import MMINgramClassifier
from ..preprocessing._count_damper import CountDamper
from ..preprocessing._length_normalizer import LengthNormalizer
from ._out_of_fold import SystemScores, stack_scores

SYSTEMS = "ivector", "ridge", "bayes", "bigram", "trigram"
BACKOFF_ORDERS = {"bigram": 2, "trigram": 3}
MAX_SUBSPACE_COLUMNS, MAX_SUBSPACE_ROWS = 20_000, 20_000
MIN_SUBSPACE_COUNT = 5  # Rarer n-grams add time but no accuracy.
RIDGE_TOL = 0.01
BAYES_SMOOTHING = 0.5  # Relative to the mean count of a column in a class.
LONG_QUANTILE = 0.9


class FittedEnsemble(NamedTuple):
    """Fitted steps and systems by name. A linear system has "coef" and "intercept"."""

    steps: dict[str, Any]
    systems: dict[str, Any]

    def extract_ivectors(self, counts: NgramCounts) -> NDArray:
        """Return iVectors of shape (n_utterances, n_components)."""
        pruned = self.steps["pruner"].transform(counts)
        return np.asarray(self.steps["subspace"].transform(pruned))

    def compute_features(
        self, counts: NgramCounts, ivectors: NDArray | None
    ) -> dict[str, Any]:
        """Return the input of each linear system. Extract ``ivectors`` if None."""
        damped = self.steps["damper"].transform(counts)
        if "subspace" not in self.steps:
            return {"ridge": damped, "bayes": damped}
        ivectors = self.extract_ivectors(counts) if ivectors is None else ivectors
        normalized = np.asarray(self.steps["normalizer"].transform(ivectors))
        return {"ridge": damped, "bayes": damped, "ivector": normalized}

    def compute_scores(
        self, counts: NgramCounts, ivectors: NDArray | None = None
    ) -> SystemScores:
        """Return the systems' centered scores, and the lengths in tokens."""
        features = self.compute_features(counts, ivectors)
        blocks = [
            system.predict_log_likelihood(counts)
            if isinstance(system, MMINgramClassifier)
            else features[name] @ system["coef"] + system["intercept"]
            for name, system in self.systems.items()
        ]
        return SystemScores(stack_scores(blocks), compute_utterance_lengths(counts))

    def find_top_columns(
        self, counts: NgramCounts, class_pairs: NDArray, n: int
    ) -> list[list[tuple[int, float]]]:
        """Return each row's largest positive terms of the ridge margin of its pair."""
        damped = self.steps["damper"].transform(counts)
        coef, results = self.systems["ridge"]["coef"], []
        for row, (first, second) in enumerate(class_pairs):
            span = slice(*damped.indptr[row : row + 2])
            columns = damped.indices[span]
            terms = damped.data[span] * (coef[columns, first] - coef[columns, second])
            top = np.argsort(-terms, kind="stable")[: min(n, (terms > 0).sum())]
            results.append([(int(columns[i]), float(terms[i])) for i in top])
        return results


class IvectorFrontEnd(NamedTuple):
    """The fitted steps from counts to iVectors, and the training rows' iVectors."""

    steps: dict[str, Any]
    ivectors: NDArray


@dataclass(frozen=True)
class EnsembleConfig:
    """The systems to train, their unfitted transformers and their hyperparameters."""

    system_names: list[str]
    subspace: SnGMTransformer
    damper: CountDamper
    ridge_alpha: float
    mmi_max_iter: int
    max_subspace_columns: int = MAX_SUBSPACE_COLUMNS

    def fit_front_end(self, counts: NgramCounts, weights: NDArray) -> IvectorFrontEnd:
        """Fit the iVector extractor, which is the slowest step and uses no labels."""
        # The quantile leaves a tiny corpus some columns.
        high_count = float(np.quantile(counts.sum(axis=0), 0.9, method="lower"))
        pruner = NgramCountVectorizer(
            (1, MAX_ORDER),
            min_count=min(MIN_SUBSPACE_COUNT, high_count),
            max_features=self.max_subspace_columns,
            min_known=0,
        )
        pruned, subspace = pruner.fit_transform(counts), clone(self.subspace)
        if len(weights) > MAX_SUBSPACE_ROWS:
            rows = np.linspace(0, len(weights) - 1, MAX_SUBSPACE_ROWS, dtype=int)
            subspace.fit(pruned[rows], sample_weight=weights[rows])
            ivectors = subspace.transform(pruned)
        else:
            ivectors = subspace.fit_transform(pruned, sample_weight=weights)
        ivectors = np.asarray(ivectors)
        normalizer = LengthNormalizer().fit(ivectors, sample_weight=weights)
        steps = {"pruner": pruner, "subspace": subspace, "normalizer": normalizer}
        return IvectorFrontEnd(steps, ivectors)

    def fit_ensemble(
        self,
        counts: NgramCounts,
        y: NDArray,
        weights: NDArray,
        front_end: IvectorFrontEnd | None = None,
    ) -> FittedEnsemble:
        """Fit every system to the class indices ``y``, and ``front_end`` if None."""
        if front_end is None and "ivector" in self.system_names:
            front_end = self.fit_front_end(counts, weights)
        steps, ivectors = front_end or ({}, None)
        ensemble = FittedEnsemble(
            steps | {"damper": clone(self.damper).fit(counts)}, {}
        )
        features = ensemble.compute_features(counts, ivectors)
        # Weight samples by sqrt(length), clipped at LONG_QUANTILE.
        lengths = compute_utterance_lengths(counts)
        lengths = np.minimum(lengths, np.quantile(lengths, LONG_QUANTILE))
        balanced = len(y) * compute_balanced_weights(y, weights * np.sqrt(lengths))
        for name in self.system_names:
            system: Any
            if name in BACKOFF_ORDERS:
                system = self._make_backoff(BACKOFF_ORDERS[name]).fit(
                    counts, y, weights
                )
            elif name == "bayes":
                system = _fit_naive_bayes(features[name], y, balanced)
            else:
                system = _fit_ridge(features[name], y, balanced, self.ridge_alpha)
            ensemble.systems[name] = system
        return ensemble

    def _make_backoff(self, order: int) -> MMINgramClassifier:
        model = MMINgramClassifier(order, length_exponent=0.5, min_known=0, n_jobs=1)
        if self.mmi_max_iter:
            return model.set_params(max_iter=self.mmi_max_iter)
        return model.set_params(max_iter=0, cv=None, scale=1)  # Fusion fits the scale.


def _fit_ridge(
    X: Any, y: NDArray, weights: NDArray, alpha: float
) -> dict[str, NDArray]:
    targets = np.eye(y.max() + 1, dtype=X.dtype)[y]
    model = Ridge(alpha, tol=RIDGE_TOL).fit(X, targets, weights)
    return _pack_linear_system(model.coef_, model.intercept_)


def _fit_naive_bayes(X: Any, y: NDArray, weights: NDArray) -> dict[str, NDArray]:
    # MultinomialNB sums with a dense product, whose cost grows with n_classes.
    totals = (csr_array((weights, (y, np.arange(len(y))))) @ X).toarray()
    totals += BAYES_SMOOTHING * totals.sum() / len(totals) / totals.any(axis=0).sum()
    coef = np.log(totals / totals.sum(axis=1, keepdims=True))
    return _pack_linear_system(coef - coef.mean(axis=0), np.zeros(len(totals)))


def _pack_linear_system(coef: NDArray, intercept: NDArray) -> dict[str, NDArray]:
    return {"coef": np.ascontiguousarray(coef.T, np.float32), "intercept": intercept}
