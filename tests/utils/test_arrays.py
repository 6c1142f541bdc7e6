import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_phonotactic._utils.arrays import add_rows


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_add_rows_matches_add_at(dtype):
    rng = np.random.default_rng(0)
    rows, vectors = rng.integers(5, size=(3, 4)), rng.random((3, 4, 2), dtype)
    actual, expected = np.ones((2, 5, 2), dtype)
    add_rows(actual, rows, vectors)
    np.add.at(expected, rows, vectors)
    assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("target", "rows", "error"),
    [
        (np.zeros((5, 2)), [5], IndexError),
        (np.zeros((5, 2)), [-1], IndexError),
        (np.zeros((5, 2)), [0, 1], ValueError),
        (np.zeros((5, 2), order="F"), [0], ValueError),
    ],
)
def test_add_rows_rejects_out_of_bounds_write(target, rows, error):
    with pytest.raises(error):
        add_rows(target, np.array(rows), np.ones((1, 2)))
    assert not target.any()
