import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from sklearn_phonotactic import (
    LengthNormalizer,
    MMIBigramClassifier,
    NgramCountVectorizer,
    PhonotacticClassifier,
    SMMTransformer,
    SnGMTransformer,
    io,
)
from sklearn_phonotactic._utils import batches


def write_shards(directory, counts, split_rows):
    """Write 0.npz, 5.npz, 10.npz, ..., whose numeric and lexical orders differ."""
    for index, rows in enumerate(np.split(np.arange(counts.shape[0]), split_rows)):
        path = directory / f"{5 * index}.npz"
        io.save_counts(path, counts[rows], rows, compress=False)
    return io.ShardedCounts(directory)


@pytest.fixture
def shards(tmp_path, counts):
    return write_shards(tmp_path, counts, [100])


@pytest.fixture(scope="module")
def counts_with_other_layout(speech):
    return NgramCountVectorizer().fit_transform(speech[0][:9])


@pytest.mark.parametrize(
    "model",
    [
        SnGMTransformer(6),
        SMMTransformer(4, l1_ratio=0.5),
        SnGMTransformer(3, alpha=0, tol=0.1),
    ],
)
def test_fit_on_shards_matches_fit_on_matrix(tmp_path, speech, model):
    texts = ["", "", *speech[0][::5], ""]  # The first shard has only empty rows.
    counts = NgramCountVectorizer(dtype=float).fit_transform(texts)
    shards = write_shards(tmp_path, counts, [2, 3, 90])
    weights = np.arange(len(texts)) % 3
    expected_W = model.fit_transform(counts, sample_weight=weights)
    expected_scores, expected_components = (
        model.score_samples(counts),
        model.components_,
    )

    W = model.fit_transform(shards, sample_weight=weights)
    assert_allclose(W, expected_W, atol=1e-6)
    assert_allclose(model.components_, expected_components, atol=1e-6)
    assert_allclose(model.transform(shards), model.transform(counts), atol=1e-9)
    scores = model.score_samples(shards)
    assert_allclose(scores, expected_scores, atol=1e-6)
    # With alpha=0, the score of every nonempty row is minus infinity.
    is_finite = [model.alpha != 0 or not text for text in texts]
    assert np.isfinite(scores).tolist() == is_finite
    assert shards.ids == [str(row) for row in range(len(texts))]
    serialized = pickle.dumps(model)
    assert b"Sharded" not in serialized
    assert b"Partition" not in serialized


def test_fit_transform_does_not_keep_all_shards_in_memory(tmp_path, counts):
    peak_bytes = []
    for n_shards in 2, 8:
        for index in range(n_shards):
            io.save_counts(tmp_path / f"{index:03}.npz", counts, compress=False)
        shards = io.ShardedCounts(tmp_path)
        tracemalloc.start()
        try:
            SnGMTransformer(1, tol=0.9, n_jobs=1).fit_transform(shards)
            peak_bytes.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peak_bytes[1] - peak_bytes[0] < 6 * counts.data.nbytes


def test_predict_from_shards_and_iterators_matches_in_memory_input(
    tmp_path, speech, monkeypatch
):
    X, y = (values[::10] for values in speech)
    counts = NgramCountVectorizer((1, 4), boundaries=True).fit_transform(X)
    shards = write_shards(tmp_path, counts, [30, 70])
    pipeline = make_pipeline(
        SnGMTransformer(5), LengthNormalizer(), LogisticRegression()
    )
    assert pipeline.fit(shards, y).score(shards, y) == pipeline.score(counts, y)
    for model in MMIBigramClassifier(), PhonotacticClassifier(n_components=4):
        model.fit(X, y)
        text_proba, counts_proba = model.predict_proba(X), model.predict_proba(counts)
        with monkeypatch.context() as patch:
            patch.setattr(batches, "BATCH_SIZE", 16)
            assert_allclose(model.predict_proba(iter(X)), text_proba, atol=1e-3)
            for source in shards, io.ShardedCounts(counts), counts:
                assert_allclose(model.predict_proba(source), counts_proba, atol=1e-3)


def test_unsupported_operations_on_shards_raise(shards, speech):
    with pytest.raises(ValueError, match="cannot select rows"):
        cross_val_score(SnGMTransformer(2), shards, error_score="raise")
    with pytest.raises(ValueError, match="needs a matrix"):
        SnGMTransformer(solver="newton").fit(shards)
    with pytest.raises(ValueError, match="only for prediction"):
        MMIBigramClassifier().fit(shards, speech[1][::3])


def test_fit_rejects_checkpoint_in_shard_directory(tmp_path, shards):
    with pytest.raises(ValueError, match="would be read as a shard"):
        SnGMTransformer(2).fit(shards, checkpoint=tmp_path / "fit.npz")


@pytest.mark.usefixtures("shards")
def test_sharded_counts_rejects_duplicate_ids(tmp_path):
    with pytest.raises(ValueError, match="'0' is in several files"):
        io.ShardedCounts([tmp_path / "0.npz"] * 2)


def test_transform_rejects_shards_with_other_layout(shards, counts_with_other_layout):
    model = SnGMTransformer(2).fit(counts_with_other_layout)
    with pytest.raises(ValueError, match="other n-grams"):
        model.transform(shards)


def test_replaced_shard_error_reports_path(tmp_path, shards, counts_with_other_layout):
    io.save_counts(tmp_path / "5.npz", counts_with_other_layout)
    with pytest.raises(ValueError, match=r"5\.npz: it has changed"):
        SnGMTransformer(2).fit(shards)
    message = r"5\.npz: its columns are not those of.*0\.npz"
    with pytest.raises(ValueError, match=message):
        io.ShardedCounts(tmp_path)
