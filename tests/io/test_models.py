"""`load_model` opens ordinary models, and runs nothing that a file chooses.

Each payload only creates a marker in the test's temporary directory.
"""

import os
import pickle
import subprocess
import sys
from fractions import Fraction
from functools import partial
from operator import methodcaller
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_array_equal
from scipy import stats
from sklearn import ensemble, model_selection
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.callback import ScoringMonitor
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import dump_svmlight_file
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest, chi2
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.metrics import f1_score, make_scorer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

from sklearn_phonotactic import LengthNormalizer, ScoreCalibrator, metrics
from sklearn_phonotactic.io import load_model

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SAVED_DIRECTORY = Path(__file__).parents[1] / "saved"
SAVED_PATHS = sorted(
    path for path in SAVED_DIRECTORY.rglob("*") if path.suffix in (".joblib", ".skops")
)
X = pd.DataFrame(np.random.default_rng(0).random((30, 3)), columns=list("abc"))
Y = pd.Series(["cs", "es", "fr"] * 10, dtype="category")
MODELS = [
    make_pipeline(FunctionTransformer(np.log1p), SelectKBest(chi2, k=2), SVC()),
    make_pipeline(LengthNormalizer(), LinearDiscriminantAnalysis(), ScoreCalibrator()),
    make_pipeline(
        make_column_transformer((StandardScaler(), make_column_selector("a|b"))),
        KNeighborsClassifier(),
    ),
    ensemble.RandomForestClassifier(2, random_state=np.random.RandomState(0)),
    ensemble.GradientBoostingClassifier(n_estimators=2),
    ensemble.HistGradientBoostingClassifier(max_iter=2),
    ensemble.StackingClassifier([("sgd", SGDClassifier())], cv=2),
    MLPClassifier(2, max_iter=2),
    CalibratedClassifierCV(SVC(), method="isotonic", cv=2),
    model_selection.RandomizedSearchCV(
        SVC(),
        {"C": stats.loguniform(1, 9), "degree": stats.randint(1, 4)},
        n_iter=2,
        cv=model_selection.RepeatedStratifiedKFold(n_splits=2, n_repeats=1),
        scoring={
            "f1": make_scorer(f1_score, average="macro"),
            "cavg": metrics.detection_scorer(training_priors=Y.value_counts()),
        },
        refit="f1",
    ),
]
WRITERS = {
    "joblib": joblib.dump,
    "zlib": partial(joblib.dump, compress=1),
    "xz": partial(joblib.dump, compress=("xz", 1)),
    "pickle": lambda value, path: path.write_bytes(pickle.dumps(value)),
    "protocol-2": lambda value, path: path.write_bytes(pickle.dumps(value, 2)),
    "protocol-0": lambda value, path: path.write_bytes(pickle.dumps(value, 0)),
}


class Call:
    """An object that is pickled as ``function(*args)``, with an optional state."""

    def __init__(self, function, *args, state=None):
        self.reduction = function, args, state

    def __reduce__(self):
        return self.reduction


def wrap_in_object_array(value):
    array = np.empty(1, object)
    array[0] = value
    return array


def encode_global(module, name):
    """Return the opcodes that push a name, which may be dotted."""
    parts = (pickle.UNICODE + f"{text}\n".encode() for text in (module, name))
    return b"\x80\x04" + b"".join(parts) + pickle.STACK_GLOBAL


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def marker(tmp_path):
    """A path that must not exist after the test."""
    yield str(tmp_path / "marker")
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize("saved_path", SAVED_PATHS, ids=lambda path: path.name)
def test_load_model_opens_released_files(saved_path):
    expected = load_model(saved_path, allow_pickle=True)
    assert type(load_model(saved_path)) is type(expected)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_load_model_reproduces_predictions_in_every_format(path, model):
    model = clone(model).fit(X, Y)
    for write in WRITERS.values():
        write(model, path)
        assert_array_equal(load_model(path).predict(X), model.predict(X))
    clone(load_model(path)).fit(X, Y)


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize("depth", [0, 1, 2])
def test_load_model_rejects_call_at_any_array_depth(path, marker, write, depth):
    payload = Call(os.mkdir, marker)
    for _ in range(depth):
        payload = wrap_in_object_array(payload)
    write(LogisticRegression(class_weight=payload), path)
    with pytest.raises(ValueError, match=r"model: .*\.mkdir.*allow_pickle=True"):
        load_model(path)


def test_load_model_with_allow_pickle_loads_any_type(path):
    for write, file in (joblib.dump, path), (skops.io.dump, path.with_suffix(".skops")):
        write(LogisticRegression(C=Fraction), file)
        with pytest.raises(ValueError, match=r"fractions\.Fraction"):
            load_model(file)
        assert load_model(file, allow_pickle=True).C is Fraction


@pytest.mark.parametrize(
    ("build_payload", "name"),
    [
        (lambda marker: partial(os.mkdir, marker), "mkdir"),
        (lambda marker: Call(getattr, np.zeros(1), "tofile"), "getattr"),
        (lambda marker: str.format, "getattr"),
        (lambda marker: methodcaller("tofile", marker), "methodcaller"),
        (lambda marker: Call(np.save, marker, 0), "numpy.save"),
        (lambda marker: Call(pd.read_pickle, marker), "read_pickle"),
        (lambda marker: Call(dump_svmlight_file, [[1]], [1], marker), "svmlight"),
        (lambda marker: FunctionTransformer(np.savetxt), "savetxt"),
        (lambda marker: Call(partial(Pipeline, memory=marker), []), "call of Pipeline"),
        (lambda marker: Call(type(stats.norm)), "call of norm_gen"),
        (lambda marker: CountVectorizer(input="filename"), "input='filename'"),
    ],
)
def test_load_model_rejects_helper_by_name(path, marker, build_payload, name):
    joblib.dump(build_payload(marker), path)
    with pytest.raises(ValueError, match=f"{name}.*allow_pickle"):
        load_model(path)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("sklearn.pipeline", "Pipeline.fit"),
        ("sklearn.base", "inspect.os.mkdir"),
        ("sklearn.base", "clone"),
        ("sklearn.metrics._classification", "f1_score.__globals__"),
        ("sklearn.conftest", "Pipeline"),
        ("sklearn_phonotactic.__main__", "main"),
        ("numpy", "log.at"),
        ("this", "s"),
    ],
)
def test_load_model_rejects_name_without_importing_it(path, module, name):
    was_imported = module in sys.modules
    path.write_bytes(encode_global(module, name) + pickle.STOP)
    with pytest.raises(ValueError, match=f"{module}.{name}, which is not"):
        load_model(path)
    assert (module in sys.modules) == was_imported


@pytest.mark.parametrize("target", [SVC, model_selection.KFold, f1_score])
def test_load_model_rejects_state_of_class_or_function(path, target):
    state = pickle.dumps((None, {"marker": 1}), 0).removesuffix(pickle.STOP)
    opcodes = encode_global(target.__module__, target.__name__) + state
    path.write_bytes(opcodes + pickle.BUILD + pickle.STOP)
    with pytest.raises(ValueError, match=f"a change to .*{target.__name__}"):
        load_model(path)
    assert not hasattr(target, "marker")


@pytest.mark.parametrize("suffix", [".joblib", ".skops"])
@pytest.mark.parametrize(
    ("name", "value"), [("stack_method_", ["tofile"]), ("predict", np.sqrt)]
)
def test_load_model_rejects_redirected_method(path, suffix, name, value):
    model, path = ensemble.StackingClassifier([]), path.with_suffix(suffix)
    setattr(model, name, value)
    write = skops.io.dump if suffix == ".skops" else joblib.dump
    write(wrap_in_object_array(model), path)
    with pytest.raises(ValueError, match=f"StackingClassifier.{name}="):
        load_model(path)


def test_load_model_ignores_source_text_in_distribution(path, marker):
    distribution = stats.uniform(2, 3)
    distribution.dist._parse_arg_template += f"\nopen({marker!r}, 'w').close()"
    joblib.dump(wrap_in_object_array(distribution), path)
    expected = distribution.rvs(3, random_state=0)
    assert_array_equal(load_model(path)[0].rvs(3, random_state=0), expected)


@pytest.mark.parametrize("make_memory", [str, joblib.Memory])
def test_load_model_drops_memory_and_callbacks(path, tmp_path, make_memory):
    classifier = LogisticRegression(solver="lbfgs")
    classifier.set_callbacks(ScoringMonitor(scoring_train="accuracy"))
    model = make_pipeline(StandardScaler(), classifier).fit(X, Y.cat.codes)
    joblib.dump(model.set_params(memory=make_memory(tmp_path / "cache")), path)
    loaded = load_model(path)
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert loaded.memory is None
    assert b"callback" not in pickle.dumps(loaded.fit(X, Y))


def test_load_model_imports_only_modules_that_file_names(path):
    joblib.dump(StandardScaler(), path)
    program = (
        "import sys; from sklearn_phonotactic.io import load_model; "
        "load_model(sys.argv[1]); assert 'sklearn.ensemble' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, path], check=True)


def test_load_model_opens_vectorizer_with_string_methods(path):
    joblib.dump(CountVectorizer(analyzer=str.split).fit(["a tS:"]), path)
    assert load_model(path).transform(["tS: tS:"]).toarray().tolist() == [[0, 2]]
