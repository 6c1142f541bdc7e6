"""MMI training, with the iteration count, C and γ selected by cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import softmax

from .._utils.folds import NO_FOLD
from .._utils.parallel import ParallelMap
from ._backoff import BackoffTables, NgramIndex
from ._objective import LikelihoodScaling, MMICriterion, fit_likelihood_scaling
from ._solvers import MMIIterate, MMISolver

N_ITER_NO_CHANGE = 4  # Early stopping: iterations without a lower held-out loss.


class MMIResult(NamedTuple):
    """The output of `MMITrainer.train_models`."""

    tables: BackoffTables
    scaling: LikelihoodScaling
    model_priors: NDArray
    criterion_curve: list[float]


@dataclass
class MMITrainer:
    """The data and settings of a fit. A ``scale`` or ``exponent`` of None is fitted.

    If all ``folds`` are `NO_FOLD`, training scores replace the held-out scores.
    """

    index: NgramIndex
    counts: csr_array
    targets: NDArray
    folds: NDArray
    solver: MMISolver
    scale: float | None
    exponent: float | None
    parallel_map: ParallelMap

    def __post_init__(self) -> None:
        self.priors = self.targets.sum(axis=0) / self.targets.sum()
        self._lengths = self.counts.sum(axis=1)
        self._masks, self._fold_counts, self._class_counts = {}, {}, {}
        for fold in np.unique(self.folds).tolist():
            self._masks[fold] = mask = self.folds == fold
            self._fold_counts[fold] = self.counts[mask]
            self._class_counts[fold] = self._fold_counts[fold].T @ self.targets[mask]
        self._test_folds = [fold for fold in self._masks if fold != NO_FOLD]

    def train_models(self, max_iter: int) -> MMIResult:
        """Train on all utterances, for the cross-validated number of iterations."""
        scores = self._compute_held_out_scores()
        factors = self._fit_scaling(scores)[0].compute_factors(self._lengths)
        if self._test_folds and max_iter:
            max_iter, scores = self._select_iteration_count(factors, scores, max_iter)
        curve = []
        for iterate in islice(self._start_solver(factors), max_iter + 1):
            curve.append(iterate.value)
        tables = self._estimate_tables()
        tables.log_probs[-1] = iterate.log_probs
        tables.log_backoffs[-1] += iterate.log_backoff_shifts
        if not self._test_folds:
            scores = self.counts @ iterate.log_probs

        scaling = self._fit_scaling(scores)[0]
        logits = scaling.compute_factors(self._lengths) * scores + np.log(self.priors)
        model_priors = np.average(softmax(logits, axis=1), 0, self.targets.sum(axis=1))
        return MMIResult(tables, scaling, model_priors, curve)

    def _estimate_tables(self, *excluded: int) -> BackoffTables:
        """Estimate maximum-likelihood models without the ``excluded`` folds.

        A class that would have no counts keeps the last excluded fold.
        """
        folds, counts = list(self._class_counts), self._class_counts.values()
        is_included = np.array([fold not in excluded for fold in folds])[:, None]
        is_last = np.array([fold in excluded[-1:] for fold in folds])[:, None]
        has_class = np.array([fold_counts.any(axis=0) for fold_counts in counts])
        mask = is_included | (is_last & ~(is_included & has_class).any(axis=0))
        totals: Any = sum(map(np.multiply, counts, mask, strict=True))
        return self.index.estimate_tables(totals)

    def _compute_held_out_scores(self, *excluded: int) -> NDArray:
        """Score each fold with the maximum-likelihood models of the other folds."""
        scores = np.zeros(self.targets.shape)
        for fold in set(self._masks) - set(excluded):
            held_out = excluded if fold == NO_FOLD else (*excluded, fold)
            log_probs = self._estimate_tables(*held_out).log_probs[-1]
            scores[self._masks[fold]] = self._fold_counts[fold] @ log_probs
        return scores

    def _start_solver(self, factors: NDArray, *excluded: int) -> Iterator[MMIIterate]:
        """Return the solver's iterates on all but the ``excluded`` folds.

        Training scores are too optimistic to give a useful gradient, so a fixed
        offset makes each utterance's initial score equal its held-out score.
        """
        mask = ~np.isin(self.folds, excluded)
        counts, factors = self.counts[mask], factors[mask]
        log_probs = self._estimate_tables(*excluded).log_probs[-1]
        shifts = self._compute_held_out_scores(*excluded)[mask] - counts @ log_probs
        offsets = np.log(self.priors) + factors * shifts
        criterion = MMICriterion(counts, self.targets[mask], factors, offsets)
        return self.solver(criterion, log_probs, self.index.top_histories)

    def _fit_scaling(self, scores: NDArray) -> tuple[LikelihoodScaling, float]:
        rows = self.folds != NO_FOLD if self._test_folds else slice(None)
        data = (
            scores[rows],
            self._lengths[rows],
            self.targets[rows],
            np.log(self.priors),
        )
        return fit_likelihood_scaling(*data, self.scale, self.exponent)

    def _select_iteration_count(
        self, factors: NDArray, scores: NDArray, max_iter: int
    ) -> tuple[int, NDArray]:
        """Advance all folds in lockstep. Return the best iteration and its scores."""
        start_solver = partial(self._start_solver, factors)
        solvers = list(self.parallel_map(start_solver, self._test_folds))
        best_loss, best_iteration, best_scores = np.inf, 0, scores
        for iteration in range(max_iter + 1):
            scores = scores.copy()
            iterates = self.parallel_map(lambda solver: next(solver, None), solvers)
            for fold, iterate in zip(self._test_folds, iterates, strict=True):
                if iterate:
                    counts = self._fold_counts[fold]
                    scores[self._masks[fold]] = counts @ iterate.log_probs
            loss = self._fit_scaling(scores)[1]
            if loss < best_loss:
                best_loss, best_iteration, best_scores = loss, iteration, scores
            elif iteration - best_iteration >= N_ITER_NO_CHANGE:
                break
        return best_iteration, best_scores
