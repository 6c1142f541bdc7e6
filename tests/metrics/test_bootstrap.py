import numpy as np
import pandas as pd
import pytest

from sklearn_phonotactic.metrics import bootstrap_difference, bootstrap_interval, cavg

Y_TRUE = np.repeat(["a", "b"], [300, 100])


def make_llr(is_error):
    return np.where((Y_TRUE == "b") ^ is_error, 1.0, -1.0)


def get_width(interval):
    return interval.high - interval.low


def test_interval_width_matches_binomial_formula():
    interval = bootstrap_interval(cavg, Y_TRUE, make_llr(np.arange(400) % 5 == 0))
    error = np.sqrt(0.2 * 0.8 * (1 / 300 + 1 / 100)) / 2
    assert interval.estimate == pytest.approx(0.2)
    assert get_width(interval) == pytest.approx(2 * 1.96 * error, rel=0.1)


def test_interval_with_groups_ignores_duplicated_rows():
    llr = make_llr(np.arange(400) % 5 == 0)
    duplicated = Y_TRUE.repeat(4), llr.repeat(4)
    grouped = bootstrap_interval(
        cavg, *duplicated, groups=np.arange(400).repeat(4), n_resamples=99
    )
    assert grouped == pytest.approx(
        bootstrap_interval(cavg, Y_TRUE, llr, n_resamples=99)
    )
    assert get_width(
        bootstrap_interval(cavg, *duplicated, n_resamples=99)
    ) < 0.7 * get_width(grouped)


def test_difference_is_significant_where_intervals_overlap():
    is_error = np.arange(400) % 5 == 0
    first, second = make_llr(is_error), make_llr(is_error | (np.arange(400) % 40 == 1))
    assert bootstrap_interval(cavg, Y_TRUE, first).high > cavg(Y_TRUE, second)
    difference = bootstrap_difference(cavg, Y_TRUE, first, second)
    assert difference.estimate == pytest.approx(
        cavg(Y_TRUE, first) - cavg(Y_TRUE, second)
    )
    assert difference.high < 0


def test_interval_resamples_weights_and_keeps_column_names():
    is_error = np.arange(400) % 5 == 0
    llr = pd.DataFrame({"b": make_llr(is_error), "a": -make_llr(is_error)})
    interval = bootstrap_interval(
        cavg, Y_TRUE, llr, sample_weight=~is_error, n_resamples=20
    )
    assert interval == pytest.approx((0, 0, 0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": Y_TRUE}, "single utterance or group"),
        ({"groups": [1, 2]}, "groups has 2"),
        ({"confidence_level": 95}, "between 0 and 1"),
        ({"n_resamples": 1}, "n_resamples == 1, must be >= 2"),
    ],
)
def test_interval_rejects_invalid_options(options, message):
    with pytest.raises(ValueError, match=message):
        bootstrap_interval(cavg, Y_TRUE, make_llr(False), **options)


def test_interval_with_few_groups_warns():
    with pytest.warns(UserWarning, match="only 2 group") as record:
        bootstrap_interval(
            cavg, Y_TRUE, make_llr(False), groups=np.arange(400) % 2, n_resamples=2
        )
    assert record[0].filename == __file__
