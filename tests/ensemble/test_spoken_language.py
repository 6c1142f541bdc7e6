"""SpokenLanguageClassifier's inputs and state, on a tiny random checkpoint."""

import shutil
import tracemalloc
from io import BytesIO

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    ShuffleSplit,
    cross_val_score,
)
from whisper_checkpoint import LANGUAGE_CODES, save_whisper, synthesize_tones

from sklearn_phonotactic import (
    FusionClassifier,
    KMeansTokenizer,
    SpokenLanguageClassifier,
    io,
)
from sklearn_phonotactic.ensemble import _encoded_recording, _encoded_set
from sklearn_phonotactic.ensemble._speech_systems import SPEECH_SYSTEMS

CLASS_INDICES = np.arange(12) % 3
X_TRAIN = synthesize_tones(CLASS_INDICES, np.resize([0.5, 2], 12))
X_TEST = synthesize_tones([0, 1, 2], 1, seed=1)
LABELS = np.array(["north", "south", "west"])
Y_TRAIN = LABELS[CLASS_INDICES]
NO_SIGNAL = [(np.zeros(8000), 8000), (np.zeros(0), 8000), *synthesize_tones([0], 0.05)]


@pytest.fixture(scope="module")
def fitted(whisper_checkpoint):
    model = SpokenLanguageClassifier(whisper_checkpoint, cv=2, int8=False)
    return model.fit(X_TRAIN, Y_TRAIN)


@pytest.fixture
def model(fitted):
    return clone(fitted)


def assert_same_predictions(model, expected_model, X=X_TEST):
    expected = expected_model.predict_log_proba(X_TEST)
    assert_allclose(model.predict_log_proba(X), expected, rtol=1e-3, atol=1e-3)


def test_default_fit_trains_systems_and_clone_is_unfitted(fitted):
    assert tuple(fitted.systems_) == SPEECH_SYSTEMS[1:]
    assert_array_equal(fitted.predict(X_TEST), LABELS)
    assert repr(clone(fitted)) == repr(fitted)
    for method in "predict", "encode", "tokenize", "explain":
        with pytest.raises(NotFittedError):
            getattr(clone(fitted), method)(X_TEST)


@pytest.mark.parametrize("system", SPEECH_SYSTEMS[1:])
def test_each_trained_system_predicts_alone(model, system):
    model.set_params(systems=system).fit(X_TRAIN, Y_TRAIN)
    assert list(model.systems_) == [system]
    assert model.score(X_TRAIN, Y_TRAIN) > 0.6


@pytest.mark.parametrize("labels", [[7, -1], [False, True], ["en-US", "en_GB"]])
def test_two_classes_that_checkpoint_cannot_distinguish(model, labels):
    model.fit(synthesize_tones([0, 1] * 3), labels * 3)
    assert "checkpoint" not in model.systems_
    assert model.predict(X_TEST[:2]).tolist() == labels
    assert model.decision_function(X_TEST).shape == (3,)


@pytest.mark.parametrize(
    ("class_indices", "seconds"),
    [
        ([0, 1], 0.1),
        ([0, 1], 3),
        ([0, 1], 25),
        ([0, 1], [25, 1]),
        ([0, 1, 0, 1], 0.3),
        ([0, 1, 1], 2),
        ([0, *[1] * 11], [25, *[0.5] * 11]),
    ],
)
def test_fit_on_tiny_corpus_predicts_its_classes(model, class_indices, seconds):
    X = synthesize_tones(class_indices, seconds)
    assert model.fit(X, class_indices).predict(X[:2]).tolist() == [0, 1]


def test_unit_sample_has_class_whose_training_fold_is_small(model, monkeypatch):
    monkeypatch.setattr(_encoded_set, "MAX_UNIT_WINDOWS", 1)
    monkeypatch.setattr(_encoded_set, "MAX_CLASS_EXCERPTS", 1)
    model.set_params(systems=["ridge", "bayes"]).fit(X_TRAIN, Y_TRAIN)
    assert np.isfinite(model.predict_log_proba(X_TEST)).all()


def test_fit_ignores_recordings_of_weight_zero(model, fitted):
    weights = [0] + [3] * len(X_TRAIN)
    model.fit(["missing.wav", *X_TRAIN], ["fr", *Y_TRAIN], sample_weight=weights)
    assert_same_predictions(model, fitted)


def test_recordings_without_signal_are_ignored_and_get_priors(model):
    model.set_params(priors=[1, 1, 2]).fit(NO_SIGNAL + X_TRAIN, [*LABELS, *Y_TRAIN])
    assert_array_equal(model.predict(X_TEST, priors=[1, 1, 1]), LABELS)
    assert_allclose(model.predict_proba(NO_SIGNAL), [[0.25, 0.25, 0.5]] * 3)
    assert [len(x) > 0 for x in model.tokenize([X_TEST[0], NO_SIGNAL[0]])] == [1, 0]
    assert model.explain(NO_SIGNAL) == [[], [], []]
    assert [x.duration for x in model.encode(NO_SIGNAL)] == [1, 0, 0.05]


def test_every_kind_of_recording_and_container_gives_same_model(
    model, fitted, tmp_path
):
    def convert_recordings(pairs, name):
        path, stops = tmp_path / f"{name}.wav", np.cumsum([len(x) for x, _ in pairs])
        soundfile.write(path, np.concatenate([x for x, _ in pairs]), 16_000, "DOUBLE")
        bounds = zip([0, *stops[:-1]], stops, strict=True)
        recordings = [io.AudioSegment(path, a / 16_000, b / 16_000) for a, b in bounds]
        soundfile.write(file := BytesIO(), *pairs[1], "DOUBLE", format="WAV")
        return [recordings[0], file, *recordings[2:]]

    index = np.arange(len(X_TRAIN))[::-1]
    X = pd.Series(convert_recordings(X_TRAIN, "train"), index)
    model.fit(X, pd.Series(Y_TRAIN, index, "category"))
    X_test = convert_recordings(X_TEST, "test")
    assert_same_predictions(model, fitted, X_test)
    assert_same_predictions(model, fitted, pd.Series(X_test, [5, 0, 1]))
    assert_same_predictions(model.fit(iter(X_TRAIN), Y_TRAIN), fitted, iter(X_test))


def test_predict_reads_sized_wrapper_of_generator_once(fitted):
    class ProgressBar:
        recordings = iter(X_TEST)

        def __len__(self):
            return len(X_TEST)

        def __iter__(self):
            return self.recordings

    assert_same_predictions(fitted, fitted, ProgressBar())


@pytest.mark.parametrize(
    ("cv", "arguments"),
    [
        (5, {"groups": np.arange(12) // 3}),
        (GroupKFold(2), {"groups": np.arange(12) // 3}),
        (KFold(2), {"sample_weight": np.arange(1, 13)}),
        (ShuffleSplit(1, test_size=0.5, random_state=1), {}),
        (5, {"X_dev": X_TEST + NO_SIGNAL, "y_dev": [*LABELS] * 2}),
    ],
)
def test_fit_accepts_groups_splitters_weights_and_development_set(model, cv, arguments):
    model.set_params(cv=cv).fit(X_TRAIN, Y_TRAIN, **arguments)
    assert_array_equal(model.predict(X_TEST), LABELS)


@pytest.mark.parametrize(
    ("parameters", "X", "y", "message"),
    [
        ({"systems": []}, X_TEST, LABELS, "nonempty subset"),
        ({"systems": ["ivector"]}, X_TEST, LABELS, "nonempty subset"),
        ({"systems": "checkpoint"}, X_TEST, [0, 1, 2], "support only"),
        ({"device": "cuda:99"}, X_TEST, LABELS, "device='cuda:99'"),
        ({}, "speech.wav", LABELS, "Expected a list of recordings"),
        ({}, X_TEST, LABELS[:2], "inconsistent numbers"),
        ({}, NO_SIGNAL, LABELS, "0.1 s or more of sound"),
        ({}, [*X_TEST[:2], NO_SIGNAL[0]], LABELS, "'west'"),
    ],
)
def test_fit_reports_invalid_input(model, parameters, X, y, message):
    with pytest.raises(ValueError, match=message):
        model.set_params(**parameters).fit(X, y)
    assert not hasattr(model, "encoder_")


def test_fit_reports_missing_file_before_encoding(model, network_inputs):
    with pytest.raises(FileNotFoundError, match=r"missing\.wav"):
        model.set_params(n_jobs=1).fit([*X_TRAIN, "missing.wav"], [*Y_TRAIN, "west"])
    assert not network_inputs


def test_encode_output_replaces_recordings_for_same_model(
    fitted, model, network_inputs
):
    encoded = fitted.encode(X_TEST)
    assert_array_equal(fitted.predict(encoded), LABELS)
    for tokens, row in zip(
        fitted.tokenize(encoded), fitted.explain(encoded, 2), strict=True
    ):
        assert len(row) == 2
        assert row[0][1] >= row[1][1] > 0
        assert f" {row[0][0]} " in f" {' '.join(map(str, tokens))} "
    assert len(network_inputs) == len(X_TEST)
    model.set_params(systems="states").fit(X_TEST, LABELS)
    with pytest.raises(ValueError, match="this fitted model's encode"):
        model.predict(encoded)
    with pytest.raises(ValueError, match="no 'ridge' system"):
        model.tokenize(X_TEST)
    with pytest.raises(ValueError, match="no recordings"):
        model.predict([])


def test_search_with_cache_encodes_no_window_twice(model, network_inputs, tmp_path):
    model.set_params(cache_directory=tmp_path)
    search = GridSearchCV(model, {"systems": ["states", "bayes"]}, cv=KFold(2))
    assert search.fit(X_TRAIN, Y_TRAIN).best_score_ > 0.6
    assert cross_val_score(model, X_TRAIN, Y_TRAIN, cv=2).mean() > 0.6
    assert len(set(network_inputs)) == len(network_inputs) > len(X_TRAIN)


@pytest.mark.parametrize("kind", ["english", "encoder", "wav2vec2"])
def test_checkpoint_without_languages_skips_their_systems(
    model, kind, ctc_checkpoint, tmp_path
):
    is_whisper = kind != "wav2vec2"
    directory = save_whisper(tmp_path, kind=kind) if is_whisper else ctc_checkpoint
    model.set_params(checkpoint=directory).fit(X_TRAIN, Y_TRAIN)
    expected = ["activations"] * is_whisper + ["states", "ridge", "bayes"]
    assert list(model.systems_) == expected
    assert_array_equal(model.predict(X_TEST), LABELS)
    with pytest.raises(ValueError, match="knows no languages"):
        SpokenLanguageClassifier.from_pretrained(checkpoint=directory)


def test_fusion_member_takes_recordings_with_gaps(model):
    scores = np.random.default_rng(0).normal(size=(len(X_TRAIN) + 2, 3))
    X = {"audio": [*X_TRAIN, None, NO_SIGNAL[0]], "scores": scores}
    members = [("audio", model, "audio"), ("scores", "precomputed", "scores")]
    fusion = FusionClassifier(members, cv=2).fit(X, [*Y_TRAIN, *LABELS[:2]])
    X_test = {"audio": X_TEST, "scores": np.zeros((3, 3))}
    assert_array_equal(fusion.predict(X_test), LABELS)


@pytest.mark.parametrize("is_pretrained", [False, True])
@pytest.mark.parametrize(
    ("name", "dump"), [("model.joblib", joblib.dump), ("model.skops", skops.io.dump)]
)
def test_load_model_restores_predictions_from_file_without_weights(
    fitted, whisper_checkpoint, tmp_path, name, dump, is_pretrained
):
    if is_pretrained:
        fitted = SpokenLanguageClassifier.from_pretrained(
            checkpoint=whisper_checkpoint, cache_directory=tmp_path
        )
    dump(fitted, path := tmp_path / name)
    assert_same_predictions(io.load_model(path), fitted)
    weights = (whisper_checkpoint / "model.safetensors").read_bytes()
    assert weights[-64:] not in path.read_bytes()
    assert path.stat().st_size < len(weights)


def test_predict_follows_moved_checkpoint_and_rejects_other_weights(
    model, fitted, whisper_checkpoint, tmp_path
):
    directory = shutil.copytree(whisper_checkpoint, tmp_path / "old")
    model.set_params(checkpoint=directory).fit(X_TRAIN, Y_TRAIN)
    directory.rename(tmp_path / "new")
    with pytest.raises(ValueError, match=r"old' has no config\.json"):
        model.predict(X_TEST)
    save_whisper(directory, seed=1)
    with pytest.raises(ValueError, match="SHA-256"):
        model.predict(X_TEST)
    assert_same_predictions(model.set_params(checkpoint=tmp_path / "new"), fitted)


def test_predict_falls_back_from_missing_device(model, fitted):
    model.fit(X_TRAIN, Y_TRAIN).device = model.encoder_.device = "cuda:99"
    assert_same_predictions(model, fitted)


def test_from_pretrained_has_all_codes_and_applies_priors(whisper_checkpoint):
    model = SpokenLanguageClassifier.from_pretrained(
        checkpoint=whisper_checkpoint, priors=[1, 2, 3, 4]
    )
    assert model.classes_.tolist() == LANGUAGE_CODES
    assert_allclose(model.predict_proba(NO_SIGNAL[:1]), [[0.1, 0.2, 0.3, 0.4]])


@pytest.mark.parametrize(
    ("languages", "message"),
    [
        ("en", "two or more"),
        (["en", "en"], "two or more"),
        (["en", "Klingon"], "does not know the language 'Klingon'"),
        (["en", 3], "does not know the language 3"),
        (["de", "German"], "one language, 'de'"),
    ],
)
def test_from_pretrained_reports_invalid_languages(
    whisper_checkpoint, languages, message
):
    with pytest.raises(ValueError, match=message):
        SpokenLanguageClassifier.from_pretrained(
            languages, checkpoint=whisper_checkpoint
        )


def test_memory_of_fit_and_predict_is_independent_of_file_length(
    model, tmp_path, monkeypatch
):
    monkeypatch.setitem(KMeansTokenizer.__init__.__kwdefaults__, "max_frames", 2000)
    monkeypatch.setattr(_encoded_recording, "SCORING_BATCH_SIZE", 2)
    ((samples, rate),) = synthesize_tones([0], 100)
    model.set_params(systems=["states", "bayes"], n_jobs=1)
    model.fit(X_TEST, LABELS)  # Loads the network.

    def measure_peak_bytes(repeats):
        soundfile.write(path := tmp_path / "long.wav", np.tile(samples, repeats), rate)
        tracemalloc.start()
        try:
            model.fit([path, *X_TEST[1:]], LABELS).predict([path])
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    added_bytes = 2 * len(samples) * np.float32().itemsize
    assert measure_peak_bytes(3) - measure_peak_bytes(1) < added_bytes / 3
