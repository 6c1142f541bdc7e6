"""Named score columns are matched or refused, and log-likelihoods are not ratios."""

import unicodedata
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax

from sklearn_phonotactic import ScoreCalibrator, metrics
from sklearn_phonotactic.plot import LanguageDetDisplay

CLASSES, ORDER = np.array(["czech", "español", "urdu"]), [2, 0, 1]
CLASS_INDICES = np.arange(90) % 3
Y = CLASSES[CLASS_INDICES]
NOISE = np.random.default_rng(0).normal(size=(3, 90, 3))
SCORES, OTHER_SCORES = 2 * np.eye(3)[CLASS_INDICES] + NOISE[:2]
LLR = metrics.detection_llr(SCORES)
SPELLINGS = {
    "exact": str,
    "case": str.upper,
    "spaces": " {}\xa0".format,
    "decomposed": partial(unicodedata.normalize, "NFD"),
    "affixes": "llr({})".format,
}


def get_det_decisions(y, llr):
    display = LanguageDetDisplay.from_predictions(y, llr, ax=Figure().add_subplot())
    return dict(zip(display.curves, display.decisions[:, 1], strict=True))


def get_interval(y, llr):
    return tuple(metrics.bootstrap_interval(metrics.cavg, y, llr, n_resamples=5))


def get_report_costs(y, llr):
    report = metrics.detection_report(y, llr, output_dict=True)
    return {label: entry["cost"] for label, entry in report.items()}


THRESHOLD_METRICS = [
    metrics.cavg,
    metrics.lre17_cost,
    get_report_costs,
    get_interval,
    get_det_decisions,
]
RATIO_METRICS = [*THRESHOLD_METRICS, metrics.min_cavg, metrics.eer]
ALL_METRICS = [*RATIO_METRICS, metrics.cllr, metrics.min_cllr]


def make_frame(scores, order=ORDER, format_name=str, classes=CLASSES):
    names = [format_name(label) for label in classes[order].tolist()]
    return pd.DataFrame(scores[:, order], columns=names)


@pytest.mark.parametrize("metric", ALL_METRICS)
def test_metric_matches_or_rejects_column_names(metric):
    expected = pytest.approx(metric(Y, LLR), abs=1e-5)
    for format_name in SPELLINGS.values():
        assert metric(Y, make_frame(LLR, ORDER, format_name)) == expected
    assert metric(Y, pd.DataFrame(LLR).add_prefix("x")) == expected
    with pytest.raises(ValueError, match="none is among the languages"):
        metric(Y, make_frame(LLR, ORDER, lambda name: name[:2]))
    with pytest.raises(ValueError, match="not among the labels"):
        metric(Y, make_frame(LLR).rename(columns={"urdu": "ur"}))


@pytest.mark.parametrize("format_name", [int, str, "{:.1f}".format, "p_{}".format])
def test_numeric_labels_match_their_names(format_name):
    classes = np.array([1, 2, 10])
    y, frame = classes[CLASS_INDICES], make_frame(LLR, ORDER, format_name, classes)
    assert metrics.cavg(y, frame) == pytest.approx(metrics.cavg(y, LLR))
    calibrator = ScoreCalibrator(gaussian=False)
    expected = calibrator.fit(LLR, y).predict_proba(LLR)
    assert_allclose(calibrator.fit(frame, y).predict_proba(frame), expected, atol=1e-6)


def test_cavg_with_labels_accepts_unrelated_names_and_other_spellings():
    expected = pytest.approx(metrics.cavg(Y, LLR))
    for format_name in str.title, lambda name: name[:2]:
        frame = make_frame(LLR, ORDER, format_name)
        assert metrics.cavg(Y, frame, labels=CLASSES[ORDER]) == expected


def test_detection_llr_matches_names_to_clusters():
    clusters = {"a": 0, "b": 0, "c": 1, "d": 1}
    scores, order = np.hstack([SCORES, OTHER_SCORES[:, :1]]), [0, 2, 1, 3]
    frame = make_frame(scores, order, str.upper, np.array(list(clusters)))
    expected = metrics.detection_llr(scores, clusters=clusters)[:, order]
    assert_allclose(metrics.detection_llr(frame, clusters=clusters), expected)


def test_single_column_named_after_first_class_is_its_score():
    y, log_odds = Y[CLASS_INDICES < 2], np.diff(SCORES[CLASS_INDICES < 2, :2])
    frame = pd.DataFrame(-log_odds, columns=["Czech"])
    assert metrics.cavg(y, frame["Czech"]) == metrics.cavg(y, log_odds.ravel())
    calibrator = ScoreCalibrator(gaussian=False)
    expected = calibrator.fit(log_odds, y).predict_proba(log_odds)
    assert_allclose(calibrator.fit(frame, y).predict_proba(frame), expected, atol=1e-6)


@pytest.mark.parametrize("gaussian", [False, True])
@pytest.mark.parametrize("keys", [None, ["first", "second"]])
def test_calibrator_matches_names_of_each_system(gaussian, keys):
    def join_systems(first_order, second_order, format_name):
        first = make_frame(SCORES, first_order, format_name)
        second = make_frame(softmax(OTHER_SCORES, axis=1), second_order, format_name)
        return pd.concat([first, second], axis=1, keys=keys)

    calibrator = ScoreCalibrator(
        2, score_type=["log", "probability"], gaussian=gaussian
    )
    array = join_systems([0, 1, 2], [0, 1, 2], str).to_numpy()
    expected = calibrator.fit(array, Y).predict_proba(array)
    calibrator.fit(join_systems(ORDER, [1, 0, 2], str), Y)
    frame = join_systems([2, 1, 0], ORDER, str.upper)
    assert_allclose(calibrator.predict_proba(frame), expected, atol=1e-5)
    with pytest.raises(ValueError, match="no column names"):
        calibrator.predict(array)
    with pytest.raises(ValueError, match="Rename them"):
        calibrator.predict(frame.rename(columns={"URDU": "hindi"}))


def test_calibrator_fitted_on_array_reorders_or_rejects_names():
    calibrator = ScoreCalibrator(gaussian=False).fit(SCORES, Y)
    expected = calibrator.predict_proba(SCORES)
    assert_allclose(calibrator.predict_proba(make_frame(SCORES)), expected)
    with pytest.raises(ValueError, match="fit was given no column names"):
        ScoreCalibrator().fit(SCORES, Y).predict(make_frame(SCORES))


def test_calibrator_needs_class_names_only_without_gaussian_model():
    frame = make_frame(SCORES, ORDER, lambda name: name[:2])
    assert ScoreCalibrator().fit(frame, Y).score(frame, Y) > 0.8
    with pytest.raises(ValueError, match="not distinct classes"):
        ScoreCalibrator(gaussian=False).fit(frame, Y)


@pytest.mark.parametrize("metric", RATIO_METRICS)
@pytest.mark.parametrize("mean", [-500, 0])
def test_metric_rejects_log_likelihoods_with_row_offsets(metric, mean):
    with pytest.raises(ValueError, match=r"unnormalized.*Apply detection_llr"):
        metric(Y, SCORES + mean + 50 * NOISE[2, :, :1])


@pytest.mark.parametrize("metric", THRESHOLD_METRICS)
def test_metric_rejects_one_signed_log_likelihoods(metric):
    log_posteriors = log_softmax(SCORES, axis=1)
    for scores in SCORES - 9, SCORES + 9, LLR - 500, log_posteriors.round(2):
        with pytest.raises(ValueError, match="Apply detection_llr"):
            metric(Y, scores)


def test_cavg_accepts_badly_calibrated_and_tiny_systems():
    for llr in LLR - 30, 0.01 * LLR + 5, 0 * LLR, np.eye(3)[SCORES.argmax(axis=1)]:
        assert metrics.cavg(Y, llr) == pytest.approx(0.5)
    for llr in 1000 * LLR, LLR - 3, SCORES - 3, LLR + np.arange(3) * 9, NOISE[2]:
        assert metrics.cavg(Y, llr) > 0
    assert metrics.cavg(["cs", "fr"], [[-1, -2], [-6, -3]]) == 0.5
    with pytest.raises(ValueError, match="unnormalized"):
        metrics.cavg(["cs", "fr"], [[-310, -320], [-95, -90]])


def test_bootstrap_accepts_every_resample_of_accepted_scores():
    llr = SCORES - np.sort(SCORES, axis=None)[-2]  # One score is positive.
    assert metrics.bootstrap_interval(metrics.cavg, Y, llr, n_resamples=20).high > 0.4


def test_cllr_of_two_classes_equals_binary_cllr():
    is_target, log_odds = CLASS_INDICES == 1, LLR[:, 1]
    losses = np.log2(1 + np.exp(np.where(is_target, -log_odds, log_odds)))
    expected = (losses[is_target].mean() + losses[~is_target].mean()) / 2
    assert metrics.cllr(is_target, log_odds) == pytest.approx(expected)
