import pickle

import numpy as np
import pytest
from scipy.sparse import hstack
from sklearn.model_selection import train_test_split

from sklearn_phonotactic import NgramCountVectorizer


@pytest.fixture
def counts():
    return NgramCountVectorizer((1, 1)).fit_transform(["a b b", "c", "a c c c"])


@pytest.mark.parametrize(
    "operation",
    [
        lambda X: X[1:],
        lambda X: X[[2, 0], :],
        lambda X: X[np.array([True, False, True])],
        lambda X: X.astype(float),
        lambda X: X.copy(),
        lambda X: train_test_split(X, random_state=0)[0],
        lambda X: pickle.loads(pickle.dumps(X)),
    ],
)
def test_row_selection_and_pickling_keep_layout(counts, operation):
    assert operation(counts).layout.names() == ["a", "b", "c"]


@pytest.mark.parametrize(
    "operation",
    [
        lambda X: X[:, ::-1],
        lambda X: X[:, [1, 2, 0]],
        lambda X: X[..., [1, 2, 0]],
        lambda X: X[:, [1, 2, 0], ...],
        lambda X: X.T.tocsr(),
        lambda X: X @ X,
        lambda X: hstack([X[:, 1:], X[:, :1]]),
    ],
)
def test_column_operations_drop_layout(counts, operation):
    assert getattr(operation(counts), "layout", None) is None


def test_layout_histories_have_one_id_per_history(speech):
    layout = NgramCountVectorizer(min_count=5).fit_transform(speech[0]).layout
    names = [name.rpartition(" ")[0] for name in layout.names()]
    pairs = set(zip(names, layout.histories, strict=True))
    assert len(pairs) == len(set(names)) == len(set(layout.histories))
