import numpy as np
import pytest
import skops.io
import soundfile
from numpy.testing import assert_array_equal
from scipy.signal import lfilter
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from sklearn_phonotactic import (
    GMMTokenizer,
    MFCCExtractor,
    MMIBigramClassifier,
    NgramCountVectorizer,
    SnGMTransformer,
)


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """Two languages with the same three sounds, in opposite orders."""
    directory, rng = tmp_path_factory.mktemp("audio"), np.random.default_rng(0)
    paths = [directory / f"{index}.wav" for index in range(16)]
    languages = np.resize([1, -1], 16)
    for path, direction in zip(paths, languages, strict=True):
        feedback = np.resize([-1.6, 0, 1.6][::direction], 18)
        sounds = [lfilter([1], [1, a, 0.9], rng.normal(0, 0.02, 640)) for a in feedback]
        soundfile.write(path, np.concatenate(sounds), 8000)
    return paths, languages


@pytest.mark.parametrize(
    "backend_steps",
    [
        [MMIBigramClassifier()],
        [NgramCountVectorizer((2, 2)), SnGMTransformer(2), LogisticRegression()],
    ],
    ids=["mmi", "ivectors"],
)
def test_pipeline_classifies_audio_files_and_round_trips_through_skops(
    recordings, backend_steps
):
    pipeline = make_pipeline(
        MFCCExtractor(), GMMTokenizer(3, merge_repeats=True), *backend_steps
    )
    pipeline.set_output(transform="pandas")
    assert cross_val_score(pipeline, *recordings, cv=2).min() == 1

    serialized = skops.io.dumps(pipeline.fit(*recordings))
    trusted = [f"sklearn_phonotactic.{type(step).__name__}" for step in pipeline]
    loaded = skops.io.loads(serialized, trusted)
    assert_array_equal(
        loaded.predict_proba(recordings[0]), pipeline.predict_proba(recordings[0])
    )
