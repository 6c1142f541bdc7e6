import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.preprocessing import normalize
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_phonotactic import LengthNormalizer


@parametrize_with_checks([LengthNormalizer()])
def test_length_normalizer_passes_estimator_checks(estimator, check):
    check(estimator)


@given(st.integers(0, 2**31), st.integers(0, 4))
def test_fit_transform_keeps_zero_rows_and_excludes_them_from_mean(seed, n_empty):
    vectors = np.random.default_rng(seed).normal(3, 1, (6, 3))
    empty = np.zeros((n_empty, 3))
    expected = np.vstack([empty, normalize(vectors - vectors.mean(axis=0))])
    assert_allclose(
        LengthNormalizer().fit_transform(np.vstack([empty, vectors])), expected
    )


def test_fit_transform_of_all_zero_input_returns_zeros():
    assert not LengthNormalizer().fit_transform(np.zeros((3, 2))).any()
