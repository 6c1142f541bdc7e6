import sys

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy.stats import norm, ttest_ind
from sklearn.neighbors import NearestCentroid

from sklearn_phonotactic import NgramCountVectorizer, SnGMTransformer, metrics, plot


@pytest.fixture
def languages(speech):
    return speech[1][::3]


def get_legend_texts(display):
    return [text.get_text() for text in display.ax_.get_legend().get_texts()]


def test_det_curves_pass_through_reported_rates():
    y_true = np.repeat([0, 1, 2], [3000, 1000, 9000])
    llr = np.random.default_rng(0).normal(2 * np.eye(3)[y_true] - [1, 0.5, 1.5])
    display = plot.LanguageDetDisplay.from_predictions(y_true, llr)
    report = metrics.detection_report(y_true, llr, output_dict=True)
    for target, row in report.items():
        assert_allclose(display.decisions[target], [row["false alarm"], row["miss"]])
        false_alarms, misses = display.displays_[target].line_.get_data()
        plotted_miss = np.interp(
            norm.ppf(row["false alarm"]), false_alarms[::-1], misses[::-1]
        )
        assert norm.cdf(plotted_miss) == pytest.approx(row["miss"], abs=0.005)
    assert get_legend_texts(display) == ["0", "1", "2"]


def test_det_display_with_many_languages_uses_distinct_styles():
    llr = np.random.default_rng(0).normal(size=(230, 23))
    display = plot.LanguageDetDisplay.from_predictions(np.arange(230) % 23, llr)
    lines = [curve.line_ for curve in display.displays_]
    assert len({(line.get_color(), line.get_linestyle()) for line in lines}) == 23


def test_legend_with_long_labels_widens_figure_and_keeps_axes():
    names = [f"{'Long name ' * 4}{i:02}" for i in range(23)]
    llr = np.random.default_rng(0).normal(size=(230, 23))
    display = plot.LanguageDetDisplay.from_predictions(names * 10, llr)
    display.figure_.draw_without_rendering()
    assert display.ax_.bbox.width > 4 * display.figure_.dpi
    assert (
        display.ax_.get_legend().get_window_extent().x1 <= display.figure_.bbox.x1 + 1
    )


def test_penalty_display_sorts_alphas_and_marks_minima():
    display = plot.PenaltyCurveDisplay(
        [10, 1, 3], {"3 s": [5, 9, 7]}, {"3 s": [8, 9, 6]}
    ).plot()
    assert [line.get_ydata().tolist() for line in display.lines_] == [
        [9, 7, 5],
        [9, 6, 8],
    ]
    assert [line.get_markevery() for line in display.lines_] == [[2], [1]]
    with pytest.raises(ValueError, match="positive numbers"):
        plot.PenaltyCurveDisplay([0, 1], {"3 s": [1, 2]}).plot()
    with pytest.raises(ValueError, match="one cost for each"):
        plot.PenaltyCurveDisplay([1, 2], {"3 s": [1]}).plot()


def test_histogram_of_gaussian_components_matches_normal_density():
    values = np.random.default_rng(0).normal(size=(50_000, 4)) * [1, 9, 0.1, 0]
    values[::2] = 0
    ax = plot.ParameterHistogramDisplay(values, values).plot().axes_[1]
    density, edges, _ = ax.patches[0].get_data()
    assert_allclose(density, norm.pdf((edges[1:] + edges[:-1]) / 2), atol=0.02)


def test_map_display_clusters_languages(counts, languages):
    ivectors = SnGMTransformer(10).fit_transform(counts)
    display = plot.IVectorMapDisplay.from_ivectors(ivectors, languages, max_points=150)
    assert sum(len(scatter.get_offsets()) for scatter in display.scatters_) == 150
    embedding = display.points, display.languages
    assert NearestCentroid().fit(*embedding).score(*embedding) > 0.6


def test_marker_scores_equal_welch_t(counts, languages):
    markers = plot.MarkerNgramsDisplay.from_counts(
        counts, languages, n_ngrams=3
    ).markers
    dense = counts.toarray().astype(float)
    roots = np.sqrt(dense / dense.sum(axis=1, keepdims=True))
    for language, top_ngrams in markers.items():
        is_member = languages == language
        t = ttest_ind(roots[is_member], roots[~is_member], equal_var=False).statistic
        top_columns = np.argsort(-t)[:3]
        assert [name for name, _ in top_ngrams] == [
            counts.layout.names()[j] for j in top_columns
        ]
        assert_allclose([score for _, score in top_ngrams], t[top_columns], rtol=1e-5)


def test_displays_escape_mathtext_in_labels():
    phones, names = ["$ ^ $ a", "$ ^ $", "a b", "b a b"], ["_x", "_x", "$\\y$", "$\\y$"]
    counts = NgramCountVectorizer().fit_transform(phones)
    markers = plot.MarkerNgramsDisplay.from_counts(counts, names)
    det = plot.LanguageDetDisplay.from_predictions(names, [1, 2, -1, 3])
    for display in markers, det:
        display.figure_.draw_without_rendering()  # Raises on malformed mathtext.
    assert "$ ^ $" in dict(markers.markers["_x"])
    assert get_legend_texts(det)[1] == "_x"


def test_plot_uses_given_axes(counts):
    figure, axes = pyplot.subplots(1, 2)
    model = SnGMTransformer(3).fit(counts)
    assert (
        plot.ParameterHistogramDisplay.from_estimator(model, counts, ax=axes).figure_
        is figure
    )
    with pytest.raises(ValueError, match="needs 2 axes"):
        plot.ParameterHistogramDisplay.from_estimator(model, counts, ax=axes[0])


def test_plot_without_matplotlib_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"\.\[plot\]"):
        plot.PenaltyCurveDisplay([1], {"": [1]}).plot()


def test_marker_display_rejects_counts_without_layout(counts, languages):
    with pytest.raises(ValueError, match="counts has no layout"):
        plot.MarkerNgramsDisplay.from_counts(counts.toarray(), languages)
