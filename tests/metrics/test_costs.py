"""Compare the detection metrics with loop implementations of their definitions."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from sklearn_phonotactic import metrics

SCORING_DIRECTORY = Path(__file__).parents[3] / "shared" / "data" / "scoring"
seeds = st.integers(0, 2**31)


def sample_tied_scores(seed, n_targets, n_out_of_set=0):
    """Return imbalanced labels, and scores rounded to integers so that many tie."""
    rng = np.random.default_rng(seed)
    n_languages = n_targets + n_out_of_set
    y_true = rng.permutation(
        np.arange(n_languages).repeat(rng.integers(1, 7, n_languages))
    )
    return y_true, rng.normal(2 * np.eye(n_languages, n_targets)[y_true] - 1, 2).round()


def compute_reference_cavg(
    y_true, llr, targets, threshold, p_target=0.5, p_oos=0, c_miss=1, c_fa=1
):
    p_nontarget = (1 - p_target - p_oos) / (len(targets) - 1)
    total = 0
    for target in targets:
        accepted = llr[:, target] >= threshold
        total += c_miss * p_target * (1 - accepted[y_true == target].mean())
        for other in set(targets) - {target}:
            total += c_fa * p_nontarget * accepted[y_true == other].mean()
        if p_oos:
            total += c_fa * p_oos * accepted[y_true >= llr.shape[1]].mean()
    return total / len(targets)


@given(
    seeds,
    st.integers(2, 5),
    st.sampled_from([0.1, 0.5]),
    st.sampled_from([0, 0.2]),
    st.sampled_from([(1, 1), (10, 1), (1, 3)]),
)
def test_cavg_min_cavg_and_report_match_reference(
    seed, n_targets, p_target, p_oos, costs
):
    y_true, llr = sample_tied_scores(seed, n_targets, 2 if p_oos else 0)
    options = {
        "p_target": p_target,
        "p_oos": p_oos,
        "c_miss": costs[0],
        "c_fa": costs[1],
    }
    targets = list(range(n_targets))
    bayes_threshold = np.log(costs[1] * (1 - p_target) / (costs[0] * p_target))
    expected, *all_costs = (
        compute_reference_cavg(y_true, llr, targets, threshold, **options)
        for threshold in (bayes_threshold, *np.unique(llr), np.inf)
    )
    assert metrics.cavg(y_true, llr, labels=targets, **options) == pytest.approx(
        expected
    )
    assert metrics.min_cavg(y_true, llr, labels=targets, **options) == pytest.approx(
        min(all_costs)
    )
    report = metrics.detection_report(
        y_true, llr, labels=targets, output_dict=True, **options
    )
    for target, row in report.items():
        assert row["miss"] == pytest.approx(
            np.mean(llr[y_true == target, target] < bayes_threshold)
        )
        parts = (
            costs[0] * p_target * row["miss"],
            costs[1] * (1 - p_target) * row["false alarm"],
        )
        assert row["cost"] == pytest.approx(sum(parts))
    assert np.mean([row["cost"] for row in report.values()]) == pytest.approx(expected)


@given(seeds)
def test_cavg_with_clusters_averages_cluster_costs(seed):
    y_true, llr = sample_tied_scores(seed, 5)
    clusters = dict(enumerate("abaab"))

    def compute_cost(threshold):
        return np.mean(
            [
                compute_reference_cavg(y_true, llr, c, threshold)
                for c in ([0, 2, 3], [1, 4])
            ]
        )

    assert metrics.cavg(y_true, llr, clusters=clusters) == pytest.approx(
        compute_cost(0)
    )
    min_cost = min(map(compute_cost, [*np.unique(llr), np.inf]))
    assert metrics.min_cavg(y_true, llr, clusters=clusters) == pytest.approx(min_cost)


@pytest.mark.skipif(
    not SCORING_DIRECTORY.exists(), reason="shared/data/scoring is missing"
)
@pytest.mark.parametrize(
    ("name", "p_oos", "nist_costs"),
    [("closed-set", 0, (0.1494444, 0.1466667)), ("open-set", 0.2, (0.1553, 0.1477278))],
)
def test_cavg_matches_nist_scorer(name, p_oos, nist_costs):
    header, *rows = csv.reader(
        (SCORING_DIRECTORY / f"{name}.csv").read_text().splitlines()
    )
    y_true, llr = [row[0] for row in rows], np.array([row[1:] for row in rows], float)
    for metric, expected in zip(
        (metrics.cavg, metrics.min_cavg), nist_costs, strict=True
    ):
        assert metric(y_true, llr, labels=header[1:], p_oos=p_oos) == pytest.approx(
            expected, abs=1e-6
        )


@given(seeds)
def test_lre17_cost_weights_false_alarms_by_one_and_nine(seed):
    y_true, llr = sample_tied_scores(seed, 4)
    costs = [
        2 * compute_reference_cavg(y_true, llr, range(4), np.log(b), c_fa=b)
        for b in (1, 9)
    ]
    assert metrics.lre17_cost(y_true, llr) == pytest.approx(np.mean(costs))


def test_lre17_cost_weights_sources_equally():
    parts = sample_tied_scores(0, 3), sample_tied_scores(1, 3)
    y_true, llr = map(np.concatenate, zip(*parts, strict=True))
    sources = np.repeat(["phone", "video"], [len(part[0]) for part in parts])
    expected = np.mean([metrics.lre17_cost(*part) for part in parts])
    assert metrics.lre17_cost(y_true, llr, sources=sources) == pytest.approx(expected)


def test_eer_of_gaussian_scores_matches_theory():
    y_true = np.repeat([0, 1, 2], [40_000, 10_000, 20_000])
    llr = np.random.default_rng(0).normal(2 * np.eye(3)[y_true])
    assert metrics.eer(y_true, llr) == pytest.approx(norm.cdf(-1), abs=0.003)


@pytest.mark.parametrize(("llr", "rate"), [([0, 0], 0.5), ([-1, 1], 0), ([1, -1], 1)])
def test_eer_of_degenerate_scores_is_exact(llr, rate):
    assert metrics.eer([0, 1], llr) == rate


WEIGHTED_METRICS = [
    metrics.cavg,
    metrics.min_cavg,
    metrics.eer,
    metrics.cllr,
    metrics.min_cllr,
]


@pytest.mark.parametrize("metric", WEIGHTED_METRICS)
def test_metric_is_invariant_to_input_representation(metric):
    y_true, llr = sample_tied_scores(3, 3)
    repeats = 1 + np.arange(len(y_true)) % 3
    expected = metric(y_true.repeat(repeats), llr.repeat(repeats, axis=0))
    assert metric(y_true, llr, sample_weight=repeats) == pytest.approx(expected)

    names = np.array(["a", "b", "c"])
    expected = pytest.approx(metric(y_true, llr))
    assert metric(names[y_true], llr[:, ::-1], labels=names[::-1]) == expected
    assert (
        metric(
            pd.Series(names[y_true]), pd.DataFrame(llr[:, ::-1], columns=names[::-1])
        )
        == expected
    )

    log_odds, is_second_class = llr[:, 1], y_true == 1
    columns = np.column_stack([0 * log_odds, log_odds])
    if "cllr" not in metric.__name__:
        columns = metrics.detection_llr(columns)
    assert metric(is_second_class, log_odds) == pytest.approx(
        metric(is_second_class, columns)
    )


@pytest.mark.parametrize(
    "metric", [*WEIGHTED_METRICS, metrics.lre17_cost, metrics.detection_report]
)
@pytest.mark.parametrize(
    ("y_true", "scores", "labels", "message"),
    [
        ("ab", [[1, 2], [np.nan, 3]], None, "row 1, column 0 is NaN"),
        ("aa", [[1, 2], [2, 3]], "ab", r"\['b'\] have no utterance"),
        ("aa", [[1, 2], [2, 3]], None, "2 columns, but y_true has"),
        ("ab", [[1, 2], [2, 3]], "aa", "one distinct language per column"),
        ("abc", [[1, 2]] * 3, "ab", r"\['c'\], which are not among"),
        ("ab", [[1, 2], [2, 3]], [0, 1], "not among the labels"),
        ("abb", [[1, 2], [2, 3]], None, "3 utterances, but the data has 2"),
        (["a", None], [[1, 2], [2, 3]], None, "missing labels"),
        ("ab", [[0.9, 0.1], [0.2, 0.8]], None, "look like probabilities"),
        ("ab", [0.1, 0.8], None, "look like probabilities"),
    ],
)
def test_metric_rejects_invalid_scores_and_labels(
    metric, y_true, scores, labels, message
):
    with pytest.raises(ValueError, match=message):
        metric(list(y_true), scores, labels=labels and list(labels))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"p_target": 1}, "strictly between"),
        ({"p_oos": -0.1}, "p_oos between"),
        ({"p_oos": 0.2}, "Add out-of-set utterances"),
        ({"c_fa": 0}, "must be positive"),
        ({"clusters": {0: "x"}}, "dict with a key for each"),
        ({"clusters": {0: "x", 1: "y"}}, "at least 2 target languages"),
    ],
)
def test_cavg_rejects_invalid_cost_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        metrics.cavg([0, 1], [-1, 1], **options)


def test_cavg_uses_column_names_and_rejects_conflicts():
    frame = pd.DataFrame([[0, 3], [2, 0]], columns=["fr", "cs"])
    assert metrics.cavg(["cs", "fr"], metrics.detection_llr(frame)) == 0
    with pytest.raises(ValueError, match="columns are named"):
        metrics.cavg(["cs", "fr"], frame, labels=["cs", "fr"])
    with pytest.raises(ValueError, match="not among the labels"):
        metrics.cavg(["cs", "fr"], frame.rename(columns={"fr": "fra"}))


def test_cavg_rejects_posteriors():
    y_true, scores = np.arange(30) % 3, np.random.default_rng(0).dirichlet([1] * 3, 30)
    with pytest.raises(ValueError, match="Apply detection_llr"):
        metrics.cavg(y_true, np.log(scores))
    with pytest.raises(ValueError, match="look like probabilities"):
        metrics.cavg(y_true, scores.round(2))


def test_lre17_cost_with_sources_and_weights_equals_repeated_rows():
    y_true, llr = sample_tied_scores(3, 3)
    y_true, llr = np.tile(y_true, 3), np.vstack([llr, llr + 1, llr - 1])
    rows = np.arange(len(y_true))
    sources = rows % 2
    repeats = np.where((y_true == 0) & (sources == 0), 0, 1 + rows % 3)
    rows = rows.repeat(repeats)
    expected = metrics.lre17_cost(y_true[rows], llr[rows], sources=sources[rows])
    cost = metrics.lre17_cost(y_true, llr, sources=sources, sample_weight=repeats)
    assert cost == pytest.approx(expected)
