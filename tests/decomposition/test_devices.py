"""The PyTorch route against the NumPy route. TEST_DEVICE selects the device."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from sklearn_phonotactic import (
    GMMTokenizer,
    NgramCountVectorizer,
    PhonotacticClassifier,
    SMMTransformer,
    SnGMTransformer,
    io,
)
from sklearn_phonotactic.decomposition import EmptySubspaceWarning, _counts, _kernel

DEVICE = os.environ.get("TEST_DEVICE", "cpu")


@pytest.fixture(scope="module")
def float64_counts(speech):
    """Counts with empty rows, and with columns that the fit never sees."""
    vectorizer = NgramCountVectorizer((1, 2), dtype=float).fit(speech[0])
    return vectorizer.transform(["", *speech[0][::20], ""])


def copy_to_device(model):
    return clone(model).set_params(device=DEVICE)


@pytest.mark.parametrize(
    "model",
    [
        SnGMTransformer(4),
        SMMTransformer(4),
        SnGMTransformer(3, l1_ratio=0.5),
        SMMTransformer(3, alpha=0, tol=0.1),
    ],
    ids=repr,
)
def test_device_fit_matches_numpy(float64_counts, model):
    X, weights = float64_counts, np.arange(float64_counts.shape[0]) % 3
    model = clone(model).set_params(warm_start=True)
    device_model = copy_to_device(model)
    for _ in "cold start", "warm start":
        expected = model.fit_transform(X, sample_weight=weights)
        actual = device_model.fit_transform(X, sample_weight=weights)
        assert type(actual) is type(device_model.components_) is np.ndarray
        assert device_model.alpha_ == pytest.approx(model.alpha_)
        assert_allclose(device_model.loss_curve_, model.loss_curve_, rtol=1e-9)
        assert_allclose(device_model.components_, model.components_, atol=1e-6)
        assert_allclose(actual, expected, atol=1e-5)
    assert_allclose(device_model.transform(X), model.transform(X), atol=1e-5)
    assert_allclose(device_model.score_samples(X), model.score_samples(X), atol=1e-5)


def test_device_fit_runs_kernel_on_tensors(counts, monkeypatch):
    operands, compute = [], _kernel.compute_expected_counts

    def record_operands(tile, t, w):
        operands.extend([tile.counts, t, w])
        return compute(tile, t, w)

    monkeypatch.setattr(_kernel, "compute_expected_counts", record_operands)
    SnGMTransformer(2, device=DEVICE).fit(counts[::10]).transform(counts[:3])
    assert {type(operand) for operand in operands} == {torch.Tensor}


@pytest.mark.parametrize("model_class", [SnGMTransformer, SMMTransformer])
def test_device_fit_in_float32_reaches_numpy_loss(counts, model_class):
    model = model_class(5).fit(counts[::5])
    device_model = copy_to_device(model).fit(counts[::5])
    assert device_model.loss_curve_[-1] == pytest.approx(model.loss_curve_[-1], 1e-5)
    ivectors = device_model.transform(counts[:20])
    assert ivectors.dtype == np.float32
    assert_allclose(ivectors, model.transform(counts[:20]), atol=0.05)


@pytest.mark.parametrize("source", ["matrix", "files"])
def test_device_fit_streams_blocks_that_do_not_fit(
    float64_counts, source, monkeypatch, tmp_path
):
    X = float64_counts
    if source == "files":
        for index, rows in enumerate(np.split(np.arange(X.shape[0]), [1, 30])):
            io.save_counts(tmp_path / f"{index}.npz", X[rows])
        X = io.ShardedCounts(tmp_path)
    dense_bytes = 8 * np.prod(X.shape)
    monkeypatch.setattr(_counts, "get_free_memory", lambda _: 4 * dense_bytes)
    model = SnGMTransformer(3, device=DEVICE)
    matrix = model._partition_input(X, DEVICE, reset=True)
    assert {partition.is_resident for partition in matrix.partitions} == {True, False}
    expected = SnGMTransformer(3).fit_transform(float64_counts)
    assert_allclose(model.fit_transform(X), expected, atol=1e-5)


def test_checkpoint_resumes_on_other_device(float64_counts, tmp_path):
    path = tmp_path / "fit.npz"
    first = SnGMTransformer(3, tol=0.5, device=DEVICE)
    first.fit(float64_counts, checkpoint=path)
    second = SnGMTransformer(3, tol=0.01, random_state=1)
    second.fit(float64_counts, checkpoint=path)
    third = SnGMTransformer(3, tol=1e-4, random_state=2, device=DEVICE)
    third.fit(float64_counts, checkpoint=path)
    assert first.n_iter_ < second.n_iter_ < third.n_iter_
    assert_allclose(third.loss_curve_[: first.n_iter_], first.loss_curve_)


@pytest.mark.parametrize(
    ("rows", "alpha", "cause"),
    [([[0, 0]], 1, "do not differ"), ([[9, 1], [1, 9]], 99, "well below 8")],
)
def test_device_fit_explains_empty_subspace(rows, alpha, cause):
    with pytest.warns(EmptySubspaceWarning, match=cause):
        ivectors = SMMTransformer(2, alpha=alpha, device=DEVICE).fit_transform(rows)
    assert not ivectors.any()


def test_saved_device_model_predicts_without_torch(float64_counts):
    model = SnGMTransformer(3, device=DEVICE).fit(float64_counts)
    code = """
import pickle, sys
model, counts = pickle.load(sys.stdin.buffer)
sys.modules["torch"] = None
pickle.dump(model.transform(counts), sys.stdout.buffer)
"""
    serialized = pickle.dumps((model, float64_counts))
    assert b"torch" not in serialized
    output = subprocess.check_output([sys.executable, "-c", code], input=serialized)
    assert_allclose(pickle.loads(output), model.transform(float64_counts), atol=1e-5)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"device": "gpu"}, "device='gpu'"),
        ({"device": "cuda:99"}, "device='cuda:99'"),
        ({"device": DEVICE, "solver": "newton"}, "needs device=None"),
    ],
)
def test_fit_rejects_unusable_device(counts, parameters, message):
    with pytest.raises(ValueError, match=message):
        SnGMTransformer(2, **parameters).fit(counts)


@pytest.fixture
def enabled_tf32():
    matmul = torch.backends.cuda.matmul
    precision, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    yield
    matmul.fp32_precision = precision


@pytest.mark.usefixtures("enabled_tf32")
def test_fit_disables_and_restores_tf32(counts, monkeypatch):
    precisions, compute = set(), _kernel.compute_expected_counts

    def record_precision(*arguments):
        precisions.add(torch.backends.cuda.matmul.fp32_precision)
        return compute(*arguments)

    monkeypatch.setattr(_kernel, "compute_expected_counts", record_precision)
    SnGMTransformer(2, device=DEVICE).fit(counts[::20])
    assert precisions == {"ieee"}
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"


def test_device_classifier_matches_numpy(speech):
    X, y = (part[::20] for part in speech)
    model = PhonotacticClassifier(n_components=3, max_features=2000, cv=2).fit(X, y)
    device_model = copy_to_device(model).fit(X, y)
    assert device_model.steps_["subspace"].device == DEVICE
    assert_allclose(device_model.predict_proba(X), model.predict_proba(X), atol=0.02)


def test_device_tokenizer_matches_numpy():
    rng = np.random.default_rng(0)
    frames = list(rng.normal(5 * rng.integers(2, size=(3, 400, 2))))
    model = GMMTokenizer(4).fit(frames)
    device_model = copy_to_device(model).fit(frames)
    assert_allclose(device_model.means_, model.means_, atol=1e-4)
    assert_array_equal(device_model.transform(frames), model.transform(frames))
