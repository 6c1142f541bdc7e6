"""Integration of the estimators with scikit-learn's meta-estimators."""

import json
import subprocess
import sys

import joblib
import numpy as np
import pytest
import skops.io
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline, make_union

from sklearn_phonotactic import (
    LengthNormalizer,
    NgramCountVectorizer,
    SMMTransformer,
    SnGMTransformer,
)


def make_ivector_pipeline(**parameters):
    steps = NgramCountVectorizer(), SnGMTransformer(20), LengthNormalizer()
    return make_pipeline(*steps, LogisticRegression(), **parameters)


@pytest.fixture(scope="module")
def speech_split(speech):
    return train_test_split(*speech, random_state=0)


def test_saved_grid_search_result_predicts_identically_in_new_process(
    speech_split, tmp_path
):
    X_train, X_test, y_train, y_test = speech_split
    grid = {
        "ngramcountvectorizer__ngram_range": [(1, 2), (3, 3)],
        "sngmtransformer__alpha": [1, "auto"],
    }
    search = GridSearchCV(
        make_ivector_pipeline(), grid, cv=2, n_jobs=2, error_score="raise"
    )
    assert search.fit(X_train, y_train).score(X_test, y_test) > 0.8

    joblib.dump(search.best_estimator_, tmp_path / "model.joblib")
    program = (
        "import json, sys, joblib;"
        "model = joblib.load(sys.argv[1], mmap_mode='r');"
        "print(model.predict_proba(json.load(sys.stdin)).tolist())"
    )
    command = [sys.executable, "-c", program, tmp_path / "model.joblib"]
    output = subprocess.check_output(command, input=json.dumps(X_test), text=True)
    assert_array_equal(json.loads(output), search.predict_proba(X_test))


def test_pipeline_memory_preserves_count_layout(speech_split, tmp_path):
    X_train, X_test, y_train, _ = speech_split
    make_ivector_pipeline(memory=str(tmp_path)).fit(X_train, y_train)
    cached, uncached = (
        make_ivector_pipeline(memory=memory)
        .set_params(sngmtransformer__alpha=3)
        .fit(X_train, y_train)
        for memory in (str(tmp_path), None)
    )
    assert_array_equal(cached.predict_proba(X_test), uncached.predict_proba(X_test))


def test_feature_union_returns_named_data_frame_columns(speech):
    union = make_union(SnGMTransformer(2), SMMTransformer(1))
    pipeline = make_pipeline(NgramCountVectorizer(), union, LengthNormalizer())
    frame = pipeline.set_output(transform="pandas").fit_transform(speech[0])
    assert list(frame) == [
        "sngmtransformer__sngmtransformer0",
        "sngmtransformer__sngmtransformer1",
        "smmtransformer__smmtransformer0",
    ]
    assert list(pipeline.transform(speech[0][:2])) == list(
        pipeline.get_feature_names_out()
    )


def test_pipeline_fits_with_global_pandas_output(speech_split):
    X_train, X_test, y_train, y_test = speech_split
    with config_context(transform_output="pandas"):
        assert make_ivector_pipeline().fit(X_train, y_train).score(X_test, y_test) > 0.8


def test_metadata_routing_passes_sample_weight_to_subspace(speech):
    weights = np.arange(len(speech[0])) % 3
    counts = NgramCountVectorizer().fit_transform(speech[0])
    expected = SnGMTransformer(2).fit_transform(counts, sample_weight=weights)
    with config_context(enable_metadata_routing=True):
        subspace = SnGMTransformer(2).set_fit_request(sample_weight=True)
        pipeline = make_pipeline(NgramCountVectorizer(), subspace)
        assert_array_equal(
            pipeline.fit_transform(speech[0], sample_weight=weights), expected
        )


def test_skops_loads_pipeline_trusting_only_public_classes(speech_split):
    X_train, X_test, y_train, _ = speech_split
    pipeline = make_ivector_pipeline().fit(X_train, y_train)
    class_names = ["LengthNormalizer", "NgramCountVectorizer", "SnGMTransformer"]
    trusted = [f"sklearn_phonotactic.{name}" for name in class_names]
    loaded = skops.io.loads(skops.io.dumps(pipeline), trusted=trusted)
    assert_array_equal(loaded.predict_proba(X_test), pipeline.predict_proba(X_test))
