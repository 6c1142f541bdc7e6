"""Synthesized speech through openai/whisper-tiny, which encodes each window once."""

import shutil
import subprocess
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from sklearn_phonotactic import (
    KMeansTokenizer,
    LengthNormalizer,
    MMIBigramClassifier,
    NgramCountVectorizer,
    SnGMTransformer,
    SpeechEncoder,
    SpokenLanguageClassifier,
)

pytestmark = pytest.mark.skipif(
    not shutil.which("espeak-ng"), reason="espeak-ng is not installed."
)

CHECKPOINT = "openai/whisper-tiny"
SENTENCES = {
    "de": [
        "Ich habe gestern mit meiner Schwester über das Wetter gesprochen.",
        "Die Kinder gehen nach der Schule nicht gleich nach Hause.",
        "Wir müssen morgen früh mit dem Zug nach München fahren.",
        "Er wollte wissen, warum ich noch nicht geschrieben habe.",
        "Im Winter ist es in den Bergen schon sehr früh dunkel.",
        "Sie hat sich ein neues Buch über die Geschichte gekauft.",
    ],
    "en": [
        "I would like to know what time the next train leaves.",
        "There are three people waiting for you in the other room.",
        "We should have thought about that before we started.",
        "The children were playing in the garden all afternoon.",
        "She told me that they would not be here until Thursday.",
        "What do you think we should do with the rest of the money?",
    ],
    "es": [
        "Mis padres viven en una casa pequeña cerca de la playa.",
        "Todos los días tomamos el autobús para ir al trabajo.",
        "No sabemos cuándo van a llegar los otros estudiantes.",
        "La semana pasada estuvimos comiendo con unos amigos.",
        "Quiero comprar un regalo para el cumpleaños de mi hermana.",
        "Los niños están jugando en el parque desde esta mañana.",
    ],
}
VOICES = ["m1", "f1", "m3", "f3", "m2", "f2"]  # One for each sentence.
TRAINING_VOICE_COUNT = 4


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """The test set has other voices and other sentences than the training set."""
    directory, paths, labels = tmp_path_factory.mktemp("speech"), [], []
    for (index, voice), language in product(enumerate(VOICES), SENTENCES):
        paths.append(directory / f"{language}-{voice}.wav")
        labels.append(language)
        command = ["espeak-ng", "-v", f"{language}+{voice}", "-w", paths[-1], "--stdin"]
        subprocess.run(command, input=SENTENCES[language][index].encode(), check=True)
    count = TRAINING_VOICE_COUNT * len(SENTENCES)
    return SimpleNamespace(
        train=(paths[:count], np.array(labels[:count])),
        test=(paths[count:], np.array(labels[count:])),
        parameters={"checkpoint": CHECKPOINT, "cache_directory": directory / "cache"},
    )


@pytest.mark.parametrize(
    ("names", "is_known"),
    [
        (["de", "en", "es"], True),
        (["ger", "English", "unlisted"], True),
        ([2, 0, 1], False),
        (["BE", "BS", "LU"], False),  # Swiss cantons, and codes of other languages.
    ],
    ids=["codes", "partly-known", "integers", "misleading-codes"],
)
def test_classifier_identifies_languages_in_new_voices(corpus, names, is_known):
    (X, y), (X_test, y_test) = corpus.train, corpus.test
    rename = np.vectorize(dict(zip(SENTENCES, names, strict=True)).get)
    model = SpokenLanguageClassifier(**corpus.parameters, cv=2).fit(X, rename(y))
    assert ("checkpoint" in model.systems_) == is_known
    encoded = model.encode(X_test)
    assert model.score(encoded, rename(y_test)) == 1
    assert model.predict_proba(encoded).max(axis=1).mean() > 0.6


def test_pretrained_and_checkpoint_system_identify_languages(corpus):
    model = SpokenLanguageClassifier.from_pretrained(SENTENCES, **corpus.parameters)
    assert model.score(*corpus.test) == 1
    model = clone(model).set_params(systems="checkpoint").fit(*corpus.train)
    assert model.score(*corpus.test) == 1


@pytest.mark.parametrize(
    "backend_steps",
    [
        [MMIBigramClassifier()],
        [
            NgramCountVectorizer((1, 2)),
            SnGMTransformer(8),
            LengthNormalizer(),
            LogisticRegression(),
        ],
    ],
    ids=["mmi", "ivectors"],
)
def test_pipeline_on_units_identifies_languages(corpus, backend_steps):
    encoder = SpeechEncoder(**corpus.parameters, layers=4)
    tokenizer = KMeansTokenizer(64, n_components=32, center=False)
    pipeline = make_pipeline(encoder, tokenizer, *backend_steps)
    pipeline.set_output(transform="pandas").fit(*corpus.train)
    X_test, y_test = corpus.test
    is_true_class = y_test[:, None] == pipeline.classes_
    assert pipeline.predict_proba(X_test)[is_true_class].mean() > 0.45  # Chance is 1/3.


def test_int8_frames_are_close_to_float32(corpus):
    X = corpus.test[0][:2]
    quantized, exact = (
        np.concatenate(SpeechEncoder(CHECKPOINT, int8=int8).transform(X), dtype=float)
        for int8 in (True, False)
    )
    assert np.mean(quantized * exact) > 0.98  # The correlation, as variances are 1.
