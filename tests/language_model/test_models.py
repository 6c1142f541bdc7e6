"""The back-off models and the criterion, against reference implementations."""

from collections import Counter
from itertools import islice, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.sparse import csr_array
from scipy.special import log_softmax, softmax

from sklearn_phonotactic import MMINgramClassifier, NgramCountVectorizer
from sklearn_phonotactic.language_model._backoff import RowGrouping
from sklearn_phonotactic.language_model._objective import (
    MMICriterion,
    fit_likelihood_scaling,
)
from sklearn_phonotactic.language_model._solvers import (
    PenalizedCriterion,
    iter_growth_steps,
)

seeds = st.integers(0, 2**31)


def make_corpus(seed):
    rng = np.random.default_rng(seed)
    alphabets = ["aabc", "abbd", "aacd"] * 4
    return [rng.choice(list(a), rng.integers(4, 12)).tolist() for a in alphabets], [
        0,
        1,
        2,
    ] * 4


def list_ngrams(tokens, order):
    return list(zip(*(tokens[i:] for i in range(order)), strict=False))


def compute_witten_bell(counts, ngram, n_tokens):
    if not ngram:
        return 1 / (n_tokens + 1)
    successors = Counter()
    for other, n in counts.items():
        if other[len(other) - len(ngram) : -1] == ngram[:-1]:
            successors[other[-1]] += n
    lower = compute_witten_bell(counts, ngram[1:], n_tokens)
    types = sum(min(n, 1) for n in successors.values())
    return (
        (successors[ngram[-1]] + types * lower) / (successors.total() + types)
        if types
        else lower
    )


@given(seeds, st.integers(1, 4), st.sampled_from([1, 0.3]))
def test_fit_without_iterations_matches_witten_bell(seed, order, fraction):
    X, y = make_corpus(seed)
    counts = NgramCountVectorizer((order, order), dtype=float).fit_transform(X)
    counts.data *= fraction
    model = MMINgramClassifier(order, max_iter=0).fit(counts, y)
    X_test = [*make_corpus(seed + 1)[0][:3], list("ab?ab??c"), ["a"]]
    for language, scores in enumerate(model.sequence_log_likelihood(X_test).T):
        class_counts = Counter(
            ngram for tokens in X[language::3] for ngram in list_ngrams(tokens, order)
        )
        class_counts = {ngram: fraction * n for ngram, n in class_counts.items()}
        expected = [
            sum(
                np.log(compute_witten_bell(class_counts, ngram, len(model.tokens_)))
                for ngram in list_ngrams(tokens, order)
            )
            for tokens in X_test
        ]
        assert_allclose(scores, expected)


@given(
    seeds,
    st.integers(1, 3),
    st.sampled_from(["lbfgs", "growth"]),
    st.sampled_from([0, 2, 99]),
)
def test_fit_keeps_distributions_normalized_and_increases_criterion(
    seed, order, solver, max_iter
):
    model = MMINgramClassifier(
        order, solver=solver, max_iter=max_iter, cv=None, scale=1, min_known=0
    )
    tokens = [*model.fit(*make_corpus(seed)).tokens_, "?"]
    scores = model.sequence_log_likelihood(list(product(tokens, repeat=order)))
    assert np.isfinite(scores).all()
    assert_allclose(np.exp(scores).reshape(-1, len(tokens), 3).sum(axis=1), 1)
    assert (np.diff(model.criterion_curve_) > 0).all()
    assert min(max_iter, 2) <= model.n_iter_ <= max_iter


def make_random_criterion(seed):
    rng = np.random.default_rng(seed)
    counts, k = rng.gamma(1, 1, (8, 5)), rng.uniform(0.1, 1, (8, 1))
    targets = np.eye(3)[np.arange(8) % 3] * rng.uniform(0.5, 2, (8, 1))
    offsets = rng.normal(size=(8, 3))
    log_probs = np.log(rng.uniform(0.05, 0.3, (5, 3)))
    criterion = MMICriterion(csr_array(counts), targets, k, offsets)
    return (
        criterion,
        log_probs,
        RowGrouping.from_indices(np.array([0, 1, 0, 1, 0])),
        (counts, targets, k, offsets),
    )


@given(seeds)
def test_penalized_criterion_gradient_matches_finite_differences(seed):
    criterion, start, histories, (counts, targets, k, offsets) = make_random_criterion(
        seed
    )
    penalized = PenalizedCriterion(criterion, start, histories, 0.5)

    def compute_reference(flat):
        odds = np.exp(start + flat.reshape(5, 3))
        same_history = histories.indices[:, None] == histories.indices
        probs = odds / (same_history @ odds + 1 - same_history @ np.exp(start))
        posteriors = log_softmax(k * (counts @ np.log(probs)) + offsets, axis=1)
        return (targets * posteriors).sum() - penalized.penalty / 2 * flat @ flat

    shifts = np.random.default_rng(seed).normal(size=(5, 3))
    step, gradient = penalized(shifts)
    assert step.value == pytest.approx(compute_reference(shifts.ravel()))
    assert_allclose(
        gradient.ravel(), approx_fprime(shifts.ravel(), compute_reference), atol=1e-4
    )


@given(seeds)
def test_iter_growth_steps_first_step_matches_update_formula(seed):
    criterion, start, histories, (counts, targets, k, offsets) = make_random_criterion(
        seed
    )
    _, step = islice(iter_growth_steps(criterion, start, histories), 2)
    posteriors = (
        softmax(k * (counts @ start) + offsets, axis=1) * targets.sum(axis=1)[:, None]
    )
    difference = counts.T @ (k * targets) - counts.T @ (k * posteriors)
    # The escape has no counts, so it shrinks by D over the normalizer.
    shrinkage = np.exp(step.log_backoff_shifts)[histories.indices]
    D = difference / (np.exp(step.log_probs) / shrinkage - np.exp(start))
    assert (D > 0).all()
    assert_allclose(D, D[histories.indices], rtol=1e-5)


def test_fit_likelihood_scaling_recovers_synthetic_parameters():
    rng = np.random.default_rng(0)
    lengths, log_priors = rng.integers(1, 500, 20_000), np.log([0.6, 0.3, 0.1])
    logits = rng.normal(0, 2, (20_000, 3))
    targets = np.eye(3)[
        (logits + log_priors + rng.gumbel(size=logits.shape)).argmax(axis=1)
    ]
    scores = logits * lengths[:, None] ** 0.4 / 3
    for fixed in (None, None), (3, None), (None, 0.4):
        scaling, _ = fit_likelihood_scaling(
            scores, lengths, targets, log_priors, *fixed
        )
        assert scaling == pytest.approx((3, 0.4), rel=0.1)
