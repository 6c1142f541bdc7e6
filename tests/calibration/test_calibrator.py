import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax, softmax
from sklearn.ensemble import RandomForestClassifier, StackingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_phonotactic import ScoreCalibrator, metrics

parametrize_gaussian = pytest.mark.parametrize("gaussian", [True, False])


def sample_scores(seed, sizes=(3000, 600, 1500), separation=1.5):
    """Return true log-likelihoods and their classes."""
    y_true = np.arange(len(sizes)).repeat(sizes)
    separation = np.reshape(separation, (-1, 1))
    means = separation * np.eye(len(sizes))[y_true]
    return separation * np.random.default_rng(seed).normal(means), y_true


@parametrize_with_checks([ScoreCalibrator()])
def test_calibrator_passes_estimator_checks(estimator, check):
    check(estimator)


@parametrize_gaussian
@pytest.mark.parametrize(
    ("score_type", "distort"),
    [
        ("log", lambda x: 40 * x + [100, -7, 0]),
        ("log", lambda x: 1e-9 * x),
        ("log", lambda x: x - x.mean(axis=1, keepdims=True)),
        ("log", lambda x: x - 1e4 * (1 + np.sin(np.arange(len(x))))[:, None]),
        ("log", lambda x: log_softmax(x / 3, axis=1)),
        ("probability", lambda x: softmax(x / 3 + [2, 0, 0], axis=1)),
    ],
    ids=[
        "affine",
        "tiny",
        "singular",
        "row offsets",
        "log posteriors",
        "probabilities",
    ],
)
def test_fit_recovers_true_likelihoods_from_distorted_scores(
    gaussian, score_type, distort
):
    (dev, y_dev), (test, y) = sample_scores(0), sample_scores(1, [4000] * 3)
    model = ScoreCalibrator(score_type=score_type, gaussian=gaussian).fit(
        distort(dev), y_dev
    )
    cllr = metrics.cllr(y, model.predict_log_likelihood(distort(test)))
    assert cllr == pytest.approx(metrics.cllr(y, test), abs=0.01)
    llr = model.predict_llr(distort(test))
    assert metrics.cavg(y, llr) < 1.05 * metrics.min_cavg(y, llr)


@parametrize_gaussian
def test_fusion_sums_independent_systems_and_ignores_noise(gaussian):
    def sample_systems(seed):
        (first, y), (second, _) = (
            sample_scores(seed),
            sample_scores(seed + 1, separation=1),
        )
        noise = np.random.default_rng(seed + 2).normal(size=first.shape)
        return np.hstack([9 * first, second, noise]), y, first + second

    model = ScoreCalibrator(3, gaussian=gaussian).fit(*sample_systems(0)[:2])
    X, y, log_likelihoods = sample_systems(10)
    cllr = metrics.cllr(y, model.predict_log_likelihood(X))
    assert cllr == pytest.approx(metrics.cllr(y, log_likelihoods), abs=0.01)


@parametrize_gaussian
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    ("second", "score_type"),
    [
        (GaussianNB(), "probability"),
        (RandomForestClassifier(10, random_state=0), "probability"),
        (LinearSVC(), ["probability", "log"]),
    ],
)
def test_stacking_with_calibrator_reaches_optimal_cllr(
    gaussian, n_classes, second, score_type
):
    sizes = (600, 150, 300)[:n_classes]
    final = ScoreCalibrator(2, score_type=score_type, gaussian=gaussian)
    stack = StackingClassifier([("a", LogisticRegression()), ("b", second)], final)
    X, y = sample_scores(1, [2000] * n_classes)
    cllr = -metrics.detection_scorer("cllr")(stack.fit(*sample_scores(0, sizes)), X, y)
    assert cllr == pytest.approx(metrics.cllr(y, X), abs=0.04)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("n_systems", [1, 2])
def test_fit_rejects_stacked_probabilities_as_log_scores(n_classes, n_systems):
    estimators = [("a", LogisticRegression()), ("b", GaussianNB())]
    with pytest.raises(ValueError, match="look like probabilities"):
        StackingClassifier(estimators, ScoreCalibrator(n_systems)).fit(
            *sample_scores(0, [50] * n_classes)
        )


def test_predict_rejects_wrong_score_type():
    X, y = sample_scores(0)
    with pytest.raises(ValueError, match="look like probabilities"):
        ScoreCalibrator().fit(X, y).predict(softmax(X, axis=1))
    with pytest.raises(ValueError, match="not probabilities"):
        ScoreCalibrator(score_type="probability").fit(softmax(X, axis=1), y).predict(X)


@parametrize_gaussian
def test_fit_with_lengths_calibrates_each_length(gaussian):
    def sample_normalized_scores(seed):
        seconds = np.resize([3, 10, 30], 9000)
        log_likelihoods, y = sample_scores(seed, [3000] * 3, np.sqrt(seconds / 5))
        return log_likelihoods / seconds[:, None], y, seconds, log_likelihoods

    *dev, seconds, _ = sample_normalized_scores(0)
    with_lengths = make_pipeline(ScoreCalibrator(gaussian=gaussian))
    with_lengths = with_lengths.fit(*dev, scorecalibrator__lengths=seconds)
    without_lengths = ScoreCalibrator(gaussian=gaussian).fit(*dev)
    X, y, seconds, log_likelihoods = sample_normalized_scores(1)
    for rows in seconds == 3, seconds == 30:
        optimal_cllr = metrics.cllr(y[rows], log_likelihoods[rows])
        scores = with_lengths.predict_log_proba(X[rows], lengths=seconds[rows])
        assert metrics.cllr(y[rows], scores) == pytest.approx(optimal_cllr, abs=0.01)
        assert (
            metrics.cllr(y[rows], without_lengths.predict_log_proba(X[rows]))
            > optimal_cllr + 0.05
        )

    lengths = [0, 1, 3, 30, 999]
    confidence = with_lengths.predict_proba([[0.3, 0, 0]] * 5, lengths=lengths)[:, 0]
    assert confidence[0] == pytest.approx(1 / 3)
    assert_array_equal(np.sign(np.diff(confidence)), [1, 1, 1, 0])
    with pytest.raises(ValueError, match="fitted with lengths"):
        with_lengths.predict(X)
    with pytest.raises(ValueError, match="fitted without lengths"):
        without_lengths.predict(X, seconds)


def test_fit_with_lengths_removes_length_dependent_bias():
    (X, y), seconds = sample_scores(0, [2000] * 3), np.resize([3, 30], 6000)
    biased = X + np.outer(seconds == 30, [2, 0, -1])
    model = ScoreCalibrator().fit(biased, y, seconds)
    cllr = metrics.cllr(y, model.predict_log_likelihood(biased, seconds))
    assert cllr < metrics.cllr(y, X) + 0.05


def test_fit_with_lengths_excludes_length_prior():
    X, y = sample_scores(0, [2000] * 3)
    seconds = np.random.default_rng(0).uniform(np.where(y == 0, 8, 3), 30)
    model = ScoreCalibrator().fit(X, y, seconds)
    short = model.predict_log_likelihood(X, np.full(len(y), 4))
    assert metrics.cllr(y, short) == pytest.approx(metrics.cllr(y, X), abs=0.02)


@parametrize_gaussian
@pytest.mark.parametrize(
    "outlier", [[0, -1e10, 0], [0, 1e10, 0], [-90, 150, 70], [1e9] * 3]
)
def test_fit_is_robust_to_one_outlier_row(gaussian, outlier):
    (dev, y_dev), (X, y) = sample_scores(0, [300] * 3), sample_scores(1)
    dev[0] = outlier
    model = ScoreCalibrator(gaussian=gaussian).fit(dev, y_dev)
    assert metrics.cllr(y, model.predict_log_likelihood(X)) < metrics.cllr(y, X) + 0.03
    assert model.predict([[3, -1e10, 0], [0, -1e10, 3]]).tolist() == [0, 2]


def test_predict_llr_with_clusters_equals_llr_of_candidates():
    X, y = sample_scores(0, [99] * 4)
    model, clusters = ScoreCalibrator().fit(X, y), dict(enumerate("abba"))
    expected = model.predict_llr(X, candidates=[1, 2])
    assert_allclose(model.predict_llr(X, clusters=clusters)[:, 1:3], expected)


def test_predict_with_priors_and_candidates_follows_bayes_rule():
    X, y_true = sample_scores(0)
    model = ScoreCalibrator(priors={"c": 1, "b": 2, "a": 7}).fit(
        X, np.array(list("abc"))[y_true]
    )
    likelihoods = np.exp(model.predict_log_likelihood(X))
    for options, weights in [
        ({}, [7, 2, 1]),
        ({"priors": [0, 1, 3]}, [0, 1, 3]),
        ({"candidates": ["c", "a"]}, [7, 0, 1]),
    ]:
        joint = likelihoods * weights
        assert_allclose(
            model.predict_proba(X, **options), joint / joint.sum(axis=1)[:, None]
        )
        assert_array_equal(
            model.predict(X, **options), model.classes_[joint.argmax(axis=1)]
        )
    odds = np.log(likelihoods[:, 2] / likelihoods[:, 0])
    assert_allclose(
        model.predict_llr(X, candidates=["c", "a"]), np.outer(odds, [1, -1])
    )


def test_predict_llr_with_p_oos_lowers_open_set_cost():
    def sample_open_set(seed):
        X, y_true = sample_scores(seed, [2000] * 5)
        return X[:, :3], np.array(["cs", "fr", "ru", "other", "other"])[y_true]

    model = ScoreCalibrator(out_of_set="other").fit(*sample_open_set(0))
    X, y = sample_open_set(1)
    options = {"labels": model.targets_, "p_oos": 0.3}
    llr = model.predict_llr(X, p_oos=0.3)
    cost = metrics.cavg(y, llr, **options)
    assert cost < 0.95 * metrics.cavg(y, model.predict_llr(X), **options)
    assert cost < 1.05 * metrics.min_cavg(y, llr, **options)


@parametrize_gaussian
@pytest.mark.parametrize("noise", [0, 0.01])
def test_fit_on_separable_scores_gives_laplace_probability(gaussian, noise):
    y = np.arange(3).repeat(18)
    X = np.random.default_rng(0).normal(5 * np.eye(3)[y], noise)
    probabilities = ScoreCalibrator(gaussian=gaussian).fit(X, y).predict_proba(X)
    assert_allclose(probabilities[np.arange(len(y)), y], 19 / 20, atol=0.01)


@parametrize_gaussian
def test_fit_on_constant_scores_predicts_priors(gaussian):
    model = ScoreCalibrator(gaussian=gaussian).fit(np.full((9, 3), -2), [0, 1, 2] * 3)
    assert_allclose(model.predict_proba([[-2, -2, -2], [5, 0, 0]]), 1 / 3, atol=1e-6)


@parametrize_gaussian
@pytest.mark.parametrize(("size", "margin"), [(1, 1.3), (2, 1.1), (5, 0.5)])
def test_fit_on_few_utterances_keeps_cllr_bounded(gaussian, size, margin):
    X, y = sample_scores(99, [500] * 6, 2)
    models = [
        ScoreCalibrator(gaussian=gaussian).fit(*sample_scores(s, [size] * 6, 2))
        for s in range(9)
    ]
    costs = [metrics.cllr(y, model.predict_log_likelihood(X)) for model in models]
    assert max(costs) < np.log2(6) + 0.01
    assert np.mean(costs) < metrics.cllr(y, X) + margin


@pytest.mark.parametrize(
    ("parameters", "lengths", "message"),
    [
        ({"n_systems": 2}, None, "not a multiple of n_systems=2"),
        ({"n_systems": 3, "gaussian": False}, None, "a score for each of 3"),
        ({"score_type": "logit"}, None, "score_type must be"),
        ({"score_type": ["log", "log"]}, None, "score_type must be"),
        ({"priors": [1, 1]}, None, "3 non-negative"),
        ({"priors": {0: 1}}, None, "Give each class"),
        ({"out_of_set": 7}, None, "not among the labels.*StackingClassifier"),
        ({}, [1, 2], "lengths must be 6"),
        ({}, [1, 1, 1, 1, 1, -1], "non-negative"),
        ({}, [1, 1, 1, 1, 0, 0], r"\[2\] have no utterance of positive length"),
    ],
)
def test_fit_error_names_cause_and_keeps_previous_model(parameters, lengths, message):
    X, y = sample_scores(0, [2] * 3)
    model = ScoreCalibrator().fit(X, y)
    expected = model.predict_proba(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**parameters).fit(X, y, lengths)
    assert_array_equal(model.predict_proba(X), expected)


def test_predict_rejects_invalid_options():
    X, y = sample_scores(0, [9] * 3)
    model = ScoreCalibrator().fit(X, y)
    with pytest.raises(ValueError, match="candidates must be a non-empty subset"):
        model.predict(X, candidates=[5])
    with pytest.raises(ValueError, match="Fit with out_of_set"):
        model.predict_llr(X, p_oos=0.2)


def test_skops_round_trip_keeps_probabilities():
    X, y = sample_scores(0)
    model = ScoreCalibrator().fit(X, y)
    loaded = skops.io.loads(
        skops.io.dumps(model), ["sklearn_phonotactic.ScoreCalibrator"]
    )
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_fit_shrinkage_multiplies_scales_and_offsets():
    X, y = sample_scores(0, [99] * 3)
    lengths = np.resize([3, 10, 30], len(y))
    unshrunk = ScoreCalibrator().fit(X, y, lengths)
    shrunk = ScoreCalibrator().fit(X, y, lengths, shrinkage=0.3)
    assert_array_equal(shrunk.scales_, 0.3 * unshrunk.scales_)
    assert_array_equal(shrunk.offsets_, 0.3 * unshrunk.offsets_)
    assert vars(shrunk).keys() == vars(unshrunk).keys()


@pytest.mark.parametrize("shrinkage", [-0.1, 1.1, np.nan])
def test_fit_rejects_shrinkage_outside_unit_interval(shrinkage):
    with pytest.raises(ValueError, match="shrinkage must be between 0 and 1"):
        ScoreCalibrator().fit(*sample_scores(0, [9] * 3), shrinkage=shrinkage)


def test_metadata_routing_of_fit_excludes_shrinkage():
    assert ScoreCalibrator().get_metadata_routing().fit.requests == {"lengths": None}
