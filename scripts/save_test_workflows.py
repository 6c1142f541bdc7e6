"""Save the files that users' workflows produce, beside their expected results.

Usage: python scripts/save_test_workflows.py OUTPUT_DIRECTORY

The audio model needs the ``espeak-ng`` program. The output directory must not exist.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import numpy as np
import skops.io
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sklearn_phonotactic import (
    Lattice,
    LengthNormalizer,
    NgramCountVectorizer,
    SnGMTransformer,
    io,
)
from sklearn_phonotactic.datasets import load_prompts
from sklearn_phonotactic.metrics import detection_scorer

SMALL_CLASSIFIER = ["--set", "max_features=300", "--set", "n_components=3", "--quiet"]


def load_inputs():
    """Return the training strings, their labels, and the strings to predict."""
    phones, languages = load_prompts(min_seconds=3, return_X_y=True)
    training = [text[:150].rpartition(" ")[0] for text in phones[::20]]
    return training, languages[::20], phones[1::150]


def run_train(*arguments):
    """Run the train command with a small classifier."""
    command = [sys.executable, "-m", "sklearn_phonotactic", "train", *arguments]
    subprocess.run([*command, *SMALL_CLASSIFIER], check=True)


def save_pipelines(directory, X, y, X_test):
    """Save a Pipeline and a search over it, and return their outputs."""
    pipeline = make_pipeline(
        NgramCountVectorizer(max_features=150),
        SnGMTransformer(3, tol=1e-4, max_iter=500),
        LengthNormalizer(),
        LogisticRegression(),
    ).fit(X, y)
    joblib.dump(pipeline, directory / "pipeline.joblib", compress=9)
    skops.io.dump(pipeline, directory / "pipeline.skops", compression=8)
    grid = {"sngmtransformer__alpha": [1, 3]}
    search = GridSearchCV(pipeline, grid, scoring=detection_scorer(), cv=2).fit(X, y)
    joblib.dump(search, directory / "search.joblib", compress=9)
    return {
        "pipeline": pipeline.predict_proba(X_test),
        "search": search.predict_proba(X_test),
        "search_score": search.score(X, y),
    }


def save_command_models(directory, X, y, X_test):
    """Train on transcripts and on synthesized speech, and return the outputs."""
    with TemporaryDirectory() as name:
        text, labels, audio = (Path(name, part) for part in ("text", "labels", "audio"))
        text.write_text("".join(f"u{i} {phones}\n" for i, phones in enumerate(X)))
        labels.write_text("".join(f"u{i} {label}\n" for i, label in enumerate(y)))
        run_train(text, "-l", labels, "-o", directory / "train-text.skops")

        audio.mkdir()
        voices = ["en", "es"] * 6
        for index, voice in enumerate(voices):
            path, number = audio / f"u{index}.wav", str(1_234_567 * (index + 1))
            subprocess.run(["espeak-ng", "-v", voice, "-w", path, number], check=True)
        labels.write_text("".join(f"u{i} {voice}\n" for i, voice in enumerate(voices)))
        output = directory / "train-audio.joblib"
        run_train(audio, "-l", labels, "--front-end", "phones", "-o", output)
    path = directory / "train-text.skops"
    text_model = skops.io.load(path, skops.io.get_untrusted_types(file=path))
    audio_model = joblib.load(directory / "train-audio.joblib")
    return {
        "train_text": text_model.predict_proba(X_test),
        "train_audio": audio_model[-1].predict_proba(X_test),
    }


def save_data(directory, X):
    """Save counts, a checkpoint and input objects, and return the expected values."""
    counts = NgramCountVectorizer(max_features=150).fit_transform(X)
    io.save_counts(directory / "counts.npz", counts, [f"u{i}" for i in range(len(X))])
    model = SnGMTransformer(3).fit(counts, checkpoint=directory / "checkpoint.npz")
    lattice = Lattice.from_nbest(["a b", "a c"], [0, -1]).reweight(acoustic_scale=0.5)
    segment = io.AudioSegment("call.sph", 1.5, 3, channel=1)
    joblib.dump([counts, lattice, segment], directory / "inputs.joblib", compress=9)
    return {
        "counts": counts.toarray(),
        "names": counts.layout.names(),
        "loss_curve": model.loss_curve_,
        "components": model.components_,
        "posteriors": lattice.posteriors(),
    }


def main():
    """Write every file."""
    directory = Path(sys.argv[1])
    directory.mkdir(parents=True)
    X, y, X_test = load_inputs()
    np.savez_compressed(
        directory / "expected.npz",
        X=X,
        y=np.array(list(y)),
        X_test=list(X_test),
        **save_pipelines(directory, X, y, X_test),
        **save_command_models(directory, X, y, X_test),
        **save_data(directory, X),
    )


if __name__ == "__main__":
    main()
