"""Models that earlier releases saved must keep loading. Never rewrite those files."""

import inspect
import pickle

import joblib
import pytest
from numpy.testing import assert_allclose
from save_test_models import SAVED_DIRECTORY, call_method
from sklearn.base import BaseEstimator

import sklearn_phonotactic
from sklearn_phonotactic import _base


@pytest.mark.parametrize(
    "path",
    sorted(SAVED_DIRECTORY.glob("*/*.joblib")),
    ids=lambda p: f"{p.parent.name}/{p.stem}",
)
def test_saved_model_reproduces_recorded_outputs(path):
    record = joblib.load(path)
    model = record["model"]
    assert record["parameters"].items() <= model.get_params().items()
    assert all(hasattr(model, name) for name in record["attributes"])
    if "names" in record:
        assert model.get_feature_names_out().tolist() == record["names"]
    for method, (X, expected) in record["calls"].items():
        actual = call_method(model, method, X)
        if expected.dtype.kind == "U":
            assert actual.tolist() == expected.tolist()
        else:
            assert_allclose(actual, expected, 1e-3, 1e-3)


def test_saved_subspace_accepts_layout_of_saved_vectorizer():
    for directory in SAVED_DIRECTORY.iterdir():
        vectorizer = joblib.load(directory / "NgramCountVectorizer.joblib")
        subspace = joblib.load(directory / "SnGMTransformer.joblib")
        counts = vectorizer["model"].transform(vectorizer["calls"]["transform"][0])
        expected = subspace["calls"]["transform"][1]
        assert_allclose(subspace["model"].transform(counts), expected, atol=1e-3)


def test_every_estimator_has_fixture_in_current_format():
    classes = inspect.getmembers(sklearn_phonotactic, inspect.isclass)
    names = {name for name, cls in classes if issubclass(cls, BaseEstimator)}
    directory = SAVED_DIRECTORY / f"format-{_base.FORMAT_VERSION}"
    assert {path.stem for path in directory.glob("*.joblib")} == names


def test_unpickling_rejects_newer_format_version(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_base, "FORMAT_VERSION", 99)
        saved = pickle.dumps(sklearn_phonotactic.LengthNormalizer())
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        pickle.loads(saved)


@pytest.mark.parametrize("name", ["SnGMTransformer", "PhonotacticClassifier"])
def test_format_1_migration_sets_device_to_none(name):
    model = joblib.load(SAVED_DIRECTORY / "format-1" / f"{name}.joblib")["model"]
    assert model.get_params()["device"] is None


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    "name", ["NgramCountVectorizer", "MMIBigramClassifier", "PhonotacticClassifier"]
)
def test_migration_sets_analyzer_to_token(name, version):
    model = joblib.load(SAVED_DIRECTORY / f"format-{version}/{name}.joblib")["model"]
    assert model.get_params()["analyzer"] == "token"
