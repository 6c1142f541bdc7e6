import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm
from sklearn import config_context
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import StackingClassifier
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from sklearn_phonotactic import (
    LengthNormalizer,
    NgramCountVectorizer,
    ScoreCalibrator,
    SnGMTransformer,
    metrics,
)

METRIC_NAMES = ["cavg", "min_cavg", "lre17_cost", "eer", "cllr", "min_cllr"]


def sample_scores(seed, sizes):
    """Return features that are the true log-likelihoods, and their classes."""
    y_true = np.arange(len(sizes)).repeat(sizes)
    return np.random.default_rng(seed).normal(np.eye(len(sizes))[y_true]), y_true


@pytest.mark.parametrize(
    "classifier",
    [
        LogisticRegression(),
        LogisticRegression(class_weight="balanced"),
        LinearDiscriminantAnalysis(),
        LinearSVC(),
        make_pipeline(ScoreCalibrator(priors=[1, 50])),
    ],
)
@pytest.mark.parametrize("test_sizes", [(9000, 1000), (5000, 5000)])
def test_scorer_is_invariant_to_training_priors(classifier, test_sizes):
    classifier.fit(*sample_scores(0, (9000, 1000)))
    X, y = sample_scores(1, test_sizes)
    bayes_error = norm.cdf(-(0.5**0.5))
    assert -metrics.detection_scorer()(classifier, X, y) == pytest.approx(
        bayes_error, abs=0.015
    )
    cllr = -metrics.detection_scorer("cllr")(classifier, X, y)
    assert cllr == pytest.approx(metrics.cllr(y, X), abs=0.005)


@pytest.mark.parametrize("name", METRIC_NAMES)
def test_scorer_subtracts_given_log_priors(name):
    sizes = [300, 30, 90]
    model = LogisticRegression().fit(*sample_scores(0, sizes))
    X, y = sample_scores(1, [50] * 3)
    scores = model.predict_log_proba(X) - np.log(sizes)
    expected = getattr(metrics, name)(
        y, scores if "cllr" in name else metrics.detection_llr(scores)
    )
    scorer = metrics.detection_scorer(name, training_priors=sizes)
    assert -scorer(model, X, y) == pytest.approx(expected)


def test_scorer_of_overconfident_model_is_large_and_finite():
    tree = DecisionTreeClassifier(random_state=0).fit(*sample_scores(0, [99] * 3))
    assert (
        2
        < -metrics.detection_scorer("cllr")(tree, *sample_scores(1, [99] * 3))
        < np.inf
    )


@pytest.mark.parametrize("name", ["cavg", "cllr"])
@pytest.mark.parametrize("languages", [["en", "es"], ["en", "es", "fr"]])
def test_grid_search_selects_alpha_on_imbalanced_speech(speech, name, languages):
    phones, y = map(np.array, speech)
    rows = np.isin(y, languages) & ((y != "en") | (np.arange(len(y)) % 5 == 0))
    steps = NgramCountVectorizer(), SnGMTransformer(20), LengthNormalizer()
    search = GridSearchCV(
        make_pipeline(*steps, LogisticRegression()),
        {"sngmtransformer__alpha": [5, 30]},
        scoring=metrics.detection_scorer(name),
        cv=2,
        n_jobs=2,
        error_score="raise",
    )
    assert search.fit(phones[rows], y[rows]).best_index_ == 0


def test_detection_scorer_rejects_invalid_arguments():
    with pytest.raises(ValueError, match="metric must be"):
        metrics.detection_scorer("accuracy")
    with pytest.raises(ValueError, match="open set"):
        metrics.detection_scorer(p_oos=0.2)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: make_pipeline("passthrough", model),
        lambda model: GridSearchCV(make_pipeline(model), {}),
        lambda model: FrozenEstimator(
            make_pipeline(model).fit(*sample_scores(2, [30] * 3))
        ),
        lambda model: StackingClassifier([("svm", LinearSVC())], model),
    ],
    ids=["pipeline", "search", "frozen", "stack"],
)
def test_scorer_finds_priors_inside_meta_estimator(wrap):
    priors = [1, 5, 20]
    model = wrap(ScoreCalibrator(priors=priors)).fit(*sample_scores(0, [30] * 3))
    X, y = sample_scores(1, [30] * 3)
    expected = metrics.detection_scorer("cllr", training_priors=priors)(model, X, y)
    assert metrics.detection_scorer("cllr")(model, X, y) == pytest.approx(expected)


@pytest.mark.parametrize("name", METRIC_NAMES)
@pytest.mark.parametrize(
    "classifier", [LogisticRegression(), LinearSVC(), LinearDiscriminantAnalysis()]
)
def test_scorer_with_weights_equals_repeated_rows(name, classifier):
    classifier.fit(*sample_scores(0, [90, 30, 60]))
    X, y = sample_scores(1, [50] * 3)
    repeats = np.random.default_rng(0).integers(0, 4, len(y))
    scorer = metrics.detection_scorer(name)
    score = scorer(classifier, X, y, sample_weight=repeats)
    expected = scorer(classifier, X.repeat(repeats, axis=0), y.repeat(repeats))
    assert score == pytest.approx(expected, abs=1e-5)
    assert score != pytest.approx(scorer(classifier, X, y), abs=1e-5)


def run_weighted_search(scorer, *, in_dict=False, aliases=("sample_weight",)):
    """Return a search's score on fold 0, and the weighted and unweighted scores."""
    X, y = sample_scores(0, [60] * 3)
    repeats = np.random.default_rng(0).integers(1, 4, len(y))
    folds = np.arange(len(y)) % 2
    search = GridSearchCV(
        LogisticRegression(),
        {},
        scoring={"score": scorer, "accuracy": "accuracy"} if in_dict else scorer,
        cv=PredefinedSplit(folds),
        refit=False,
        error_score="raise",
    )
    results = clone(search).fit(X, y, **dict.fromkeys(aliases, repeats)).cv_results_
    is_test = folds == 0
    model = LogisticRegression().fit(X[~is_test], y[~is_test], repeats[~is_test])
    rows = np.flatnonzero(is_test).repeat(repeats[is_test])
    return {
        "search": results["split0_test_score"][0],
        "weighted": scorer(model, X[rows], y[rows]),
        "unweighted": scorer(model, X[is_test], y[is_test]),
    }


@pytest.mark.parametrize("in_dict", [False, True])
@pytest.mark.parametrize("routing", [False, True])
def test_grid_search_passes_weights_to_scorer(in_dict, routing):
    with config_context(enable_metadata_routing=routing):
        scores = run_weighted_search(metrics.detection_scorer("cllr"), in_dict=in_dict)
    assert_allclose(scores["search"], scores["weighted"], atol=1e-6)
    assert abs(scores["search"] - scores["unweighted"]) > 1e-3


@pytest.mark.parametrize("in_dict", [False, True])
@pytest.mark.parametrize(
    ("alias", "expected"),
    [(True, "weighted"), ("test_weight", "weighted"), (False, "unweighted")],
)
def test_set_score_request_controls_routing_of_weights(in_dict, alias, expected):
    aliases = ["sample_weight", alias] if isinstance(alias, str) else ["sample_weight"]
    with config_context(enable_metadata_routing=True):
        scorer = metrics.detection_scorer("cllr").set_score_request(sample_weight=alias)
        scores = run_weighted_search(scorer, in_dict=in_dict, aliases=aliases)
    assert_allclose(scores["search"], scores[expected], atol=1e-6)


def test_routing_without_auto_requests_rejects_unrequested_weights():
    scorer = metrics.detection_scorer()
    with config_context(
        enable_metadata_routing=True, enable_metadata_auto_requests=False
    ):
        model = LogisticRegression().set_fit_request(sample_weight=True)
        search = GridSearchCV(model, {}, scoring=scorer)
        with pytest.raises(UnsetMetadataPassedError, match="DetectionScorer"):
            search.fit(*sample_scores(0, [9] * 2), sample_weight=np.ones(18))


def test_set_score_request_rejects_disabled_routing_and_invalid_alias():
    scorer = metrics.detection_scorer()
    with pytest.raises(RuntimeError, match="enable_metadata_routing"):
        scorer.set_score_request(sample_weight=True)
    with (
        config_context(enable_metadata_routing=True),
        pytest.raises(ValueError, match="valid identifier"),
    ):
        scorer.set_score_request(sample_weight="not an identifier")


def test_scorer_pickles_under_public_path_with_its_request():
    with config_context(enable_metadata_routing=True):
        scorer = metrics.detection_scorer("cavg", p_target=0.1)
        serialized = pickle.dumps(scorer.set_score_request(sample_weight="weight"))
    assert b"sklearn_phonotactic.metrics" in serialized
    assert b"_scorers" not in serialized
    loaded = pickle.loads(serialized)
    assert loaded.parameters == {"p_target": 0.1}
    assert loaded.get_metadata_routing().score.requests == {"sample_weight": "weight"}
