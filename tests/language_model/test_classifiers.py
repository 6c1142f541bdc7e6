import pickle

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    PredefinedSplit,
    train_test_split,
)
from sklearn.pipeline import make_pipeline

from sklearn_phonotactic import (
    MMIBigramClassifier,
    MMINgramClassifier,
    NgramCountVectorizer,
    metrics,
)
from sklearn_phonotactic.language_model._training import MMITrainer

PAPER_PARAMS = {"solver": "growth", "length_exponent": 1, "cv": None, "max_iter": 5}


@pytest.fixture(scope="module")
def split(speech):
    return train_test_split(*speech, random_state=0)


@pytest.fixture(scope="module")
def model(split):
    return MMIBigramClassifier().fit(split[0], split[2])


def make_bursty_corpus(seed, sizes=(900, 300, 600)):
    """Draw similar classes, with high per-utterance variance in three tokens."""
    rng, y = np.random.default_rng(seed), np.arange(3).repeat(sizes)
    logits = np.random.default_rng(99).normal(0, 0.35, (3, 12))[y]
    logits[:, :3] += rng.normal(0, 1.5, (len(y), 3))
    lengths = rng.choice([4, 20, 150], len(y))
    return [
        rng.choice(12, n, p=p)
        for n, p in zip(lengths, softmax(logits, axis=1), strict=True)
    ], y


@pytest.mark.parametrize("solver", ["lbfgs", "growth"])
def test_fit_mmi_on_misspecified_data_lowers_cllr(solver):
    X, y = make_bursty_corpus(1)
    ml, mmi = (
        metrics.cllr(
            y,
            MMIBigramClassifier(solver=solver, max_iter=n)
            .fit(*make_bursty_corpus(0))
            .predict_log_likelihood(X),
        )
        for n in (0, 50)
    )
    assert mmi < 0.95 * ml


def test_fit_auto_length_exponent_calibrates_each_length():
    X, y = make_bursty_corpus(1, [1000] * 3)
    lengths = np.array(list(map(len, X)))

    def compute_max_calibration_gap(**parameters):
        posteriors = (
            MMIBigramClassifier(**parameters)
            .fit(*make_bursty_corpus(0))
            .predict_proba(X)
        )
        gaps = posteriors.max(axis=1) - (posteriors.argmax(axis=1) == y)
        return max(abs(gaps[lengths == n].mean()) for n in (4, 20, 150))

    assert compute_max_calibration_gap() < 0.05
    assert compute_max_calibration_gap(length_exponent=1) > 0.1


def test_predict_proba_with_paper_params_matches_formula():
    X, y = make_bursty_corpus(0)
    model = MMIBigramClassifier(**PAPER_PARAMS).fit(X, y)
    k = model.scale_ / (np.array(list(map(len, X))) - 1)[:, None]
    scores, log_priors = (
        k * model.sequence_log_likelihood(X),
        np.log(np.bincount(y) / len(y)),
    )
    posteriors = softmax(scores + log_priors, axis=1)
    assert_allclose(model.model_priors_, posteriors.mean(axis=0))
    normalized = softmax(np.log(posteriors / model.model_priors_), axis=1)
    assert_allclose(model.predict_proba(X), normalized)
    assert_array_equal(model.detect(X), normalized >= 1 / 3)

    def compute_criterion(factor):
        return np.log(
            softmax(factor * scores + log_priors, axis=1)[np.arange(len(y)), y]
        ).sum()

    assert compute_criterion(1) > max(map(compute_criterion, (0.95, 1.05)))


@pytest.mark.parametrize("orders", [(2, 2), (1, 3)])
def test_predict_proba_on_counts_matches_utterances(split, model, orders):
    train, test, y_train, _ = split
    counts = NgramCountVectorizer(orders).fit_transform(train + test)
    from_counts = MMIBigramClassifier().fit(counts[: len(train)], y_train)
    for X in test, counts[len(train) :]:
        assert_allclose(
            from_counts.predict_proba(X), model.predict_proba(test), atol=1e-6
        )


def test_grid_search_after_pruning_vectorizer_selects_bigrams(split):
    train, test, y_train, y_test = split
    pipeline = make_pipeline(NgramCountVectorizer(min_count=3), MMINgramClassifier())
    search = GridSearchCV(
        pipeline,
        {"mmingramclassifier__order": [1, 2]},
        scoring=metrics.detection_scorer(),
        cv=2,
    )
    assert search.fit(train, y_train).best_index_ == 1
    assert search.best_estimator_.score(test, y_test) > 0.9


def test_fit_integer_sample_weight_equals_repeated_rows():
    X, y = make_bursty_corpus(0, [30] * 3)
    repeats = np.arange(len(y)) % 3
    weighted = MMIBigramClassifier(cv=None, max_iter=5).fit(X, y, repeats)
    rows = np.arange(len(y)).repeat(repeats)
    repeated = clone(weighted).fit([X[i] for i in rows], y[rows])
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-3)


def test_empty_utterance_is_ignored_in_fit_and_gets_priors(split, model):
    train, test, y_train, _ = split
    priors = dict(zip(model.classes_, [1, 2, 3, 4, 0], strict=True))
    padded = MMIBigramClassifier(priors=priors).fit(
        [*train, "", "AA"], [*y_train, "en", "en"]
    )
    assert_allclose(padded.predict_proba(["", "AA"]), [[0.1, 0.2, 0.3, 0.4, 0]] * 2)
    assert_array_equal(padded.predict_llr([""]), np.zeros((1, 5)))
    assert_allclose(
        padded.predict_log_likelihood(test), model.predict_log_likelihood(test)
    )


def test_predict_with_two_unbalanced_classes_recalls_both():
    X, y = make_bursty_corpus(0, [900, 90, 0])
    model = MMIBigramClassifier().fit(X, np.array(["no", "yes"])[y])
    X, y = make_bursty_corpus(1, [500, 500, 0])
    accepted = model.decision_function(X) > 0
    assert_array_equal(model.predict(X), np.where(accepted, "yes", "no"))
    assert min(accepted[y == 1].mean(), 1 - accepted[y == 0].mean()) > 0.55


@pytest.mark.parametrize("solver", ["lbfgs", "growth"])
@pytest.mark.parametrize("sizes", [(1, 1), (1, 3), (2, 2), (9, 9)])
def test_fit_tiny_separable_corpus_keeps_posteriors_below_one(solver, sizes):
    X, y = ["a b a b a"] * sizes[0] + ["c c d c"] * sizes[1], np.repeat([0, 1], sizes)
    model = MMIBigramClassifier(solver=solver).fit(X, y)
    assert model.predict(["b a b a", "c d c c"]).tolist() == [0, 1]
    assert model.predict_proba(X).max() < 1 - 1e-6


@pytest.mark.parametrize("layout", ["duplicated", "joined"])
def test_fit_on_duplicated_or_joined_utterances_stays_calibrated(split, layout):
    train, test, y_train, y_test = split
    X, y = train * 2, np.tile(y_train, 2)
    if layout == "joined":
        y = np.unique(y_train)
        X = [" ".join(np.array(train)[y_train == language]) for language in y]
    model = MMIBigramClassifier().fit(X, y)
    excerpts = [" ".join(text.split()[2:10]) for text in test]
    confidence = model.predict_proba(excerpts).max(axis=1).mean()
    assert confidence == pytest.approx(model.score(excerpts, y_test), abs=0.12)


def test_pickle_size_with_large_inventory_is_linear_in_ngrams():
    X = [np.random.default_rng(i).integers(10_000, size=500) for i in range(4)]
    assert len(pickle.dumps(MMINgramClassifier(5).fit(X, [0, 1, 0, 1]))) < 500 * 2000


def test_predict_applies_token_rules_and_rejects_other_inventory(split):
    train, test, y_train, _ = split
    mapped = MMIBigramClassifier(
        token_map={"AA": "AH"}, ignore=["SIL"], max_iter=0
    ).fit(train, y_train)
    assert not {"AA", "SIL"} & set(mapped.tokens_)
    assert_allclose(*mapped.predict_proba(["SIL K AA SIL T", "K AH T"]))
    lower = [text.lower() for text in test]
    for X in lower, NgramCountVectorizer().fit_transform(lower):
        with pytest.raises(ValueError, match="another phone inventory"):
            mapped.predict(X)


def test_predict_proba_is_invariant_to_batch_container_and_saving(split, model):
    train, test, y_train, _ = split
    expected = model.predict_proba(test)
    assert_allclose(model.predict_proba(iter(test[::-9])), expected[::-9])
    refitted = (
        clone(model)
        .fit(["a b", "b a"], [0, 1])
        .fit(pd.Series(train), pd.Series(y_train))
    )
    saved = skops.io.dumps(refitted)
    loaded = skops.io.loads(saved, ["sklearn_phonotactic.MMIBigramClassifier"])
    assert_array_equal(loaded.predict_proba(test), expected)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (["a b", "b a"], [0, 0], "two languages"),
        (["a b", "ba"], [0, 1], r"classes \[1\] have no utterance"),
        (["", ""], [0, 1], r"classes \[0, 1\] have no utterance"),
        (["a b", "b a"], [0, 1, 1], "inconsistent numbers"),
        (["a b", "b a"], [0.5, 1.5], "Unknown label type"),
        (NgramCountVectorizer().fit_transform(["a b", "b a"]) * 2, [0, 1], "no layout"),
        (NgramCountVectorizer((1, 1)).fit_transform(["a b", "b a"]), [0, 1], "order 2"),
    ],
)
def test_fit_invalid_data_raises_and_leaves_model_unfitted(X, y, message):
    model = MMIBigramClassifier()
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(["a b"])


def test_pipeline_routes_candidates_to_predict(split):
    train, test, y_train, _ = split
    with config_context(enable_metadata_routing=True):
        model = MMIBigramClassifier(max_iter=0).set_predict_request(candidates=True)
        pipeline = make_pipeline(NgramCountVectorizer(), model).fit(train, y_train)
        assert len(set(pipeline.predict(test))) == 5
        assert set(pipeline.predict(test, candidates=["en", "fr"])) == {"en", "fr"}


def test_predict_llr_with_two_candidates_returns_log_odds_in_order(split, model):
    scores = model.predict_log_likelihood(split[1])
    llr = model.predict_llr(split[1], candidates=model.classes_[[2, 0]].tolist())
    assert_allclose(llr, scores[:, [2, 0]] - scores[:, [0, 2]], atol=1e-12)


def test_fit_cv_splits_index_input_rows_including_dropped_ones():
    X, y = make_bursty_corpus(0, [60] * 3)
    folds = np.tile(np.arange(3).repeat(20), 3)  # The folds of cv=3.
    expected = MMIBigramClassifier(cv=3).fit(X, y).predict_proba(X)
    splits = PredefinedSplit([2, 1, *folds]).split()
    weights = [1, 0, *np.ones(len(y))]
    model = MMIBigramClassifier(cv=splits).fit(
        iter([[], X[0], *X]), [0, 1, *y], weights
    )
    assert_allclose(model.predict_proba(X), expected)
    shuffled = MMIBigramClassifier(cv=KFold(3, shuffle=True, random_state=0)).fit(X, y)
    assert not np.allclose(shuffled.predict_proba(X), expected)


def test_fit_cv_splitter_keeps_segments_in_fold_of_their_utterance(monkeypatch):
    trainers, train_models = [], MMITrainer.train_models

    def record_trainer(trainer, max_iter):
        trainers.append(trainer)
        return train_models(trainer, max_iter)

    monkeypatch.setattr(MMITrainer, "train_models", record_trainer)
    X = [np.random.default_rng(n).integers(9, size=n + 1) for n in (600, 700, 900, 50)]
    MMIBigramClassifier(cv=PredefinedSplit([0, 1, 1, 0])).fit(X, [0, 0, 1, 1])
    [trainer] = trainers
    assert len(trainer.folds) > len(X)
    assert np.bincount(trainer.folds, trainer.counts.sum(axis=1)).tolist() == [
        650,
        1600,
    ]


def test_fit_passes_groups_to_cv_splitter():
    X, y = make_bursty_corpus(0, [40] * 3)
    groups = np.arange(len(y)) % 4
    model = MMIBigramClassifier(cv=GroupKFold(2)).fit(X, y, groups=groups)
    splits = list(GroupKFold(2).split(X, y, groups))
    expected = MMIBigramClassifier(cv=splits).fit(X, y).predict_proba(X)
    assert_array_equal(model.predict_proba(X), expected)
