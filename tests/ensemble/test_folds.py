"""Fold assignment, and the ``cv`` parameter of both classifiers."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    PredefinedSplit,
    RepeatedKFold,
    ShuffleSplit,
    StratifiedShuffleSplit,
    TimeSeriesSplit,
)

from sklearn_phonotactic import MMIBigramClassifier, PhonotacticClassifier, metrics
from sklearn_phonotactic._utils.folds import assign_folds, balance_folds
from sklearn_phonotactic.ensemble._out_of_fold import select_test_rows

CLASSIFIERS = [
    MMIBigramClassifier(),
    PhonotacticClassifier(systems=["ridge", "bigram"]),
]


@pytest.fixture(params=CLASSIFIERS, ids=lambda model: type(model).__name__)
def classifier(request):
    return clone(request.param)


def test_assign_folds_with_several_groups_per_class_keeps_groups_together():
    y, speakers = np.array([0, 0, 0, 0, 1, 1, 2]), np.array(list("ababccd"))
    counts = csr_array(np.eye(7))
    assert assign_folds(counts, y, speakers, 2).tolist() == [0, 1, 0, 1, 0, 1, -1]
    bilingual = np.array([0, 1, 2, 3, 2, 4, 9])
    assert assign_folds(counts, y, bilingual, 4).tolist()[2::2] == [2, 2, -1]
    assert assign_folds(counts, y, None, 2).tolist() == [0, 0, 1, 1, 0, 1, -1]


@pytest.mark.parametrize(
    "cv",
    [
        KFold(3, shuffle=True, random_state=0),
        StratifiedShuffleSplit(1, test_size=0.3, random_state=0),
        ShuffleSplit(3, test_size=0.4, random_state=0),
        RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
    ],
    ids=["partition", "partial_coverage", "overlap", "repeated"],
)
def test_fit_cv_splitter_gives_calibrated_model(classifier, speech, cv):
    X, y = speech
    classifier.set_params(cv=cv).fit(X[::2], y[::2])
    accuracy = classifier.score(X[1::2], y[1::2])
    confidence = classifier.predict_proba(X[1::2]).max(axis=1).mean()
    assert accuracy > 0.9
    assert confidence == pytest.approx(accuracy, abs=0.04)


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        (TimeSeriesSplit(2), "each of the 4 rows of X once"),
        ([([0, 1, 2, 3], [0, 2])], "each of the 4 rows of X once"),
        ([([0, 1], [2, 4])], "Split 0 of cv does not index X"),
        ([], "no test rows"),
        (
            [([3], [0, 1, 2])],
            r"\['x'\] have no utterance in the training set of split 0",
        ),
        (PredefinedSplit([0, 1, -1, -1]), r"\['y'\] have no utterance in any test set"),
        (GroupKFold(2), "groups"),
    ],
)
def test_fit_invalid_cv_raises(classifier, cv, message):
    with pytest.raises(ValueError, match=message):
        classifier.set_params(cv=cv).fit(["a b", "b a", "c d", "d c"], list("xxyy"))


def test_select_test_rows_with_partial_coverage_skips_untested_rows():
    y, folds = np.array([0, 0, 0, 1, 1]), np.array([-1, 0, 1, 0, -1])
    assert select_test_rows(y, folds, np.random.RandomState(0)).tolist() == [1, 2, 3]


def compute_test_cllr(classifier, speech):
    scores = classifier.predict_log_likelihood(speech[0][1::4])
    return metrics.cllr(speech[1][1::4], scores)


@pytest.fixture(scope="module")
def sorted_speech(speech):
    X, y = np.array(speech[0][::2], object), np.array(speech[1][::2])
    order = y.argsort(stable=True)
    return X[order], y[order]


@pytest.mark.parametrize("n_splits", [3, 6])
def test_fit_unshuffled_kfold_on_sorted_labels_is_calibrated(
    classifier, speech, sorted_speech, n_splits
):
    expected = compute_test_cllr(classifier.fit(*sorted_speech), speech)
    classifier.set_params(cv=KFold(n_splits)).fit(*sorted_speech)
    assert compute_test_cllr(classifier, speech) < 1.5 * expected


def test_fit_consecutive_high_weights_calibrate_like_zero_weights(
    classifier, speech, sorted_speech
):
    X, y = sorted_speech
    is_high = abs(np.arange(len(y)) - np.searchsorted(y, y) - 30) < 5
    expected = compute_test_cllr(classifier.fit(X, y, sample_weight=is_high), speech)
    classifier.fit(X, y, sample_weight=is_high + 1e-6)
    assert compute_test_cllr(classifier, speech) < 1.3 * expected


@pytest.mark.parametrize("index", range(4))
def test_assign_folds_with_one_dominant_weight_uses_two_folds(index):
    weights = 1 + 1e9 * np.eye(4)[index]
    folds = assign_folds(csr_array(np.eye(4)), np.zeros(4, int), None, 2, weights)
    assert set(folds) == {0, 1}


def test_balance_folds_moves_only_depleted_class_and_keeps_groups():
    y, speakers = np.repeat([0, 1], 4), np.array(list("ababcddc"))
    folds = np.array([0, 0, 0, 0, 1, 0, 0, 1])
    actual = balance_folds(folds, csr_array(np.eye(8)), y, speakers, np.ones(8))
    assert actual.tolist() == [0, 1, 0, 1, 1, 0, 0, 1]


def test_assign_folds_dense_duplicates_share_fold():
    features = np.random.default_rng(0).normal(size=(11, 37))[np.arange(33) % 11]
    folds = assign_folds(features, np.zeros(33, int), None, 3)
    assert folds.tolist() == folds[:11].tolist() * 3
    assert set(folds) == {0, 1, 2}
