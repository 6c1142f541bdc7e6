import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_phonotactic import CountDamper, NgramCountVectorizer


@parametrize_with_checks([CountDamper()])
def test_count_damper_passes_estimator_checks(estimator, check):
    check(estimator)


def test_transform_compresses_weights_and_normalizes_counts():
    damper = CountDamper(power=0.5, rarity=0.5).fit([[4, 11, 0], [0, 0, 0]])
    damped = damper.transform([[9, 0.4, 7], [0, 0, 7]]).toarray()
    expected = np.array([3 / 3, 0.4 / 4, 0])
    assert_allclose(damped, [expected / np.linalg.norm(expected), [0, 0, 0]], 1e-6)


def test_transform_rejects_different_layout():
    first, second = (NgramCountVectorizer().fit_transform([x]) for x in ("a b", "x y"))
    with pytest.raises(ValueError, match="other n-grams"):
        CountDamper().fit(first).transform(second)
