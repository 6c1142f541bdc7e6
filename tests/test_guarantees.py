"""Invariants of every estimator."""

import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from sys import setprofile

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from save_test_models import call_method
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from whisper_checkpoint import synthesize_tones

import sklearn_phonotactic as package
from sklearn_phonotactic import Lattice, NgramCountVectorizer
from sklearn_phonotactic._utils import partitions
from sklearn_phonotactic.audio import _mixture, _phone_recognizer
from sklearn_phonotactic.feature_extraction import _counter, _expected_counts

rng = np.random.default_rng(0)
LABELS = np.arange(60) % 3
TOKENS = [rng.choice(9, 80, p=rng.dirichlet(np.ones(9))) + y for y in LABELS]
INPUTS = {
    "tokens": TOKENS,
    "lattices": [Lattice.from_nbest([x, x[::-2]], [0, -2]) for x in TOKENS],
    "streams": [{"tokens": x, "scores": np.bincount(x)[:3] * 1.0} for x in TOKENS],
    "counts": NgramCountVectorizer((1, 2)).fit_transform(TOKENS),
    "scores": rng.normal(np.eye(3)[LABELS]),
    "frames": list(rng.normal(size=(60, 40, 3)).astype("f4")),
    "audio": [(samples, 8000) for samples in rng.normal(0, 0.1, (4, 2000))],
    "tones": synthesize_tones(LABELS, 0.1),
}
MEMBERS = [
    ("bigram", package.MMIBigramClassifier(max_iter=0, cv=None), "tokens"),
    ("scores", "precomputed", "scores"),
]
STEPS = [("bigram", package.MMIBigramClassifier(max_iter=0, cv=None))]
CASES = [
    ("NgramCountVectorizer", {}, "tokens", "transform"),
    ("NgramCountVectorizer", {"boundaries": True}, "lattices", "transform"),
    ("NgramCountVectorizer", {"min_count": 9}, "counts", "transform"),
    ("CountDamper", {}, "counts", "transform"),
    ("SnGMTransformer", {"n_components": 4}, "counts", "transform"),
    ("SMMTransformer", {"n_components": 4, "l1_ratio": 1}, "counts", "transform"),
    ("LengthNormalizer", {}, "scores", "transform"),
    ("ScoreCalibrator", {}, "scores", "predict_proba"),
    ("MMIBigramClassifier", {}, "counts", "predict_proba"),
    ("MMINgramClassifier", {}, "lattices", "predict_proba"),
    ("PhonotacticClassifier", {"n_components": 4, "cv": 2}, "tokens", "predict_proba"),
    ("FusionClassifier", {"estimators": MEMBERS, "cv": 2}, "streams", "predict_proba"),
    ("LikelihoodPipeline", {"steps": STEPS}, "tokens", "predict_llr"),
    ("GMMTokenizer", {"n_components": 4}, "frames", "transform"),
    ("KMeansTokenizer", {"n_clusters": 4}, "frames", "transform"),
    ("SpeechEncoder", {}, "audio", "transform"),
    ("SpokenLanguageClassifier", {"cv": 2}, "tones", "predict_proba"),
    ("MFCCExtractor", {}, "audio", "transform"),
    ("CTCRecognizer", {}, "audio", "transform"),
    ("PhoneRecognizer", {"n_jobs": 1}, "audio", "transform"),
]
PARALLEL_CASES = [
    case
    for case in CASES
    if "n_jobs" in getattr(package, case[0])().get_params()
    and (case[0], case[2])
    != ("NgramCountVectorizer", "counts")  # Recounting is serial.
]


def format_case_id(case):
    return f"{case[0]}-{case[2]}"


@pytest.fixture(params=CASES, ids=format_case_id)
def case(request):
    name, parameters, input_kind, method = request.param
    if "checkpoint" in inspect.signature(getattr(package, name)).parameters:
        fixture = "ctc_checkpoint" if name == "CTCRecognizer" else "whisper_checkpoint"
        parameters = parameters | {"checkpoint": request.getfixturevalue(fixture)}
    return getattr(package, name)(**parameters), INPUTS[input_kind], method


def test_cases_cover_every_estimator():
    classes = inspect.getmembers(package, inspect.isclass)
    names = {name for name, cls in classes if issubclass(cls, BaseEstimator)}
    assert names == {case[0] for case in CASES}


@pytest.mark.parametrize("case", PARALLEL_CASES, ids=format_case_id, indirect=True)
def test_output_is_independent_of_n_jobs(case, monkeypatch):
    model, X, method = case
    monkeypatch.setattr(partitions, "MAX_PARTITION_ROWS", 16)
    monkeypatch.setattr(_counter, "BLOCK_TOKENS", 500)
    monkeypatch.setattr(_expected_counts, "BLOCK_ARCS", 500)
    monkeypatch.setattr(_mixture, "BLOCK_VALUES", 256)
    expected = call_method(clone(model).set_params(n_jobs=1).fit(X, LABELS), method, X)

    tasks = []

    def record_tasks(submit):
        return lambda *args: tasks.append(args) or submit(*args)

    submit, delayed = ThreadPoolExecutor.submit, _phone_recognizer.delayed
    monkeypatch.setattr(ThreadPoolExecutor, "submit", record_tasks(submit))
    monkeypatch.setattr(_phone_recognizer, "delayed", record_tasks(delayed))
    actual = call_method(model.set_params(n_jobs=2).fit(X, LABELS), method, X)
    assert len(tasks) > 1, "The input is one block, so both runs were serial."
    assert_array_equal(actual, expected)


def test_fit_accepts_memory_mapped_input_and_does_not_modify_input(case, tmp_path):
    model, X, method = case
    joblib.dump((X, LABELS), tmp_path / "inputs")
    mapped, labels = joblib.load(tmp_path / "inputs", mmap_mode="r")
    writable = joblib.load(tmp_path / "inputs")[0]
    expected = call_method(clone(model).fit(writable, LABELS), method, writable)
    assert_array_equal(call_method(model.fit(mapped, labels), method, mapped), expected)
    if issparse(X):
        for name in "data", "indices", "indptr":
            assert_array_equal(getattr(writable, name), getattr(mapped, name))
    else:
        assert joblib.hash(writable) == joblib.hash(joblib.load(tmp_path / "inputs")[0])


def test_unpickled_model_is_thread_safe(case):
    model, X, method = case
    batches = [X[i::4] for i in range(4)]
    shared = pickle.loads(pickle.dumps(model.fit(X, LABELS)))
    with ThreadPoolExecutor(4) as executor:
        results = list(
            executor.map(lambda batch: call_method(shared, method, batch), batches)
        )
    for batch, result in zip(batches, results, strict=True):
        assert_array_equal(result, call_method(model, method, batch))


def run_interrupted_fit(model, X, y, call_index):
    """Interrupt fit at call ``call_index`` into the package; return the call count."""
    calls = count()

    def profile_call(frame, event, _):
        code = frame.f_code
        if event != "call" or "sklearn_phonotactic" not in code.co_filename:
            return
        if code.co_name == "__exit__":  # Skipping it would affect the other tests.
            return
        # An exception in a generator that is being closed would only be printed.
        if not code.co_flags & inspect.CO_GENERATOR and next(calls) == call_index:
            raise KeyboardInterrupt

    setprofile(profile_call)
    try:
        model.fit(X, y)
    except KeyboardInterrupt:
        pass
    finally:
        setprofile(None)
    return next(calls)


@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.9])
def test_interrupted_fit_restores_previous_state(case, fraction):
    model, X, method = case
    other_data = X[:30], LABELS[:30][::-1]
    call_index = int(
        fraction * (run_interrupted_fit(clone(model), *other_data, None) - 1)
    )
    unfitted, expected = clone(model), call_method(model.fit(X, LABELS), method, X)
    for estimator in model, unfitted:
        run_interrupted_fit(estimator, *other_data, call_index)
    assert_array_equal(call_method(model, method, X), expected)
    if unfitted.__sklearn_tags__().requires_fit:
        with pytest.raises(NotFittedError):
            call_method(unfitted, method, X)
