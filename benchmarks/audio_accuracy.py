"""Measure the accuracy of systems that start from the six-language recordings."""

import numpy as np
from corpora import DURATIONS, build_segments, fetch_audio_paths
from harness import format_percentages, make_parser, print_header, print_row
from pipelines import make_sngm_pipeline
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline

from sklearn_phonotactic import (
    GMMTokenizer,
    MFCCExtractor,
    MMIBigramClassifier,
    MMINgramClassifier,
    PhoneRecognizer,
)
from sklearn_phonotactic.io._audio import load_recording
from sklearn_phonotactic.io._audio_mixing import FULL_SCALE

SAMPLE_RATE = 8000
PAPER_MMI = MMIBigramClassifier(
    solver="growth", length_exponent=1, cv=None, max_iter=10
)
BIGRAM_CLASSIFIERS = {
    "maximum-likelihood bigrams": MMIBigramClassifier(max_iter=0),
    "MMI bigrams": MMIBigramClassifier(),
}
# These parameters were selected on the development set.
TUNED_EXTRACTOR = MFCCExtractor(
    7,
    band=(250, 3400),
    shifted_deltas=(1, 2, 5),
    remove_silence=True,
    normalize="mean_variance",
)


def main(data_directory):
    """Evaluate the paper's front end, a tuned front end and `PhoneRecognizer`."""
    waveforms = {
        clip_id: load_recording(path, 0, SAMPLE_RATE, None) / FULL_SCALE
        for clip_id, path in fetch_audio_paths(data_directory).items()
    }

    def join_waveforms(clip_ids):
        return np.concatenate([waveforms[clip_id] for clip_id in clip_ids]), SAMPLE_RATE

    def evaluate_front_end(name, join_clips, front_end, classifiers):
        segments, y_train = build_segments(data_directory, "train")
        X_train = front_end.fit_transform(list(map(join_clips, segments)))
        test_sets = []
        for seconds in DURATIONS:
            segments, y_test = build_segments(data_directory, "test", seconds)
            X_test = front_end.transform(list(map(join_clips, segments)))
            test_sets.append((X_test, y_test))
        for model_name, model in classifiers.items():
            model.fit(X_train, y_train)
            scores = (
                balanced_accuracy_score(y, model.predict(X)) for X, y in test_sets
            )
            print_row(name, model_name, *format_percentages(scores))

    print_header("Tokens", "Model", "30 s", "10 s", "3 s")
    front_end = make_pipeline(MFCCExtractor(), GMMTokenizer())
    classifiers = BIGRAM_CLASSIFIERS | {"the paper's MMI": PAPER_MMI}
    evaluate_front_end("The paper's", join_waveforms, front_end, classifiers)
    front_end = make_pipeline(TUNED_EXTRACTOR, GMMTokenizer(512, merge_repeats=True))
    evaluate_front_end("Tuned", join_waveforms, front_end, BIGRAM_CLASSIFIERS)

    recordings = ((waveform, SAMPLE_RATE) for waveform in waveforms.values())
    phones = dict(zip(waveforms, PhoneRecognizer().transform(recordings), strict=True))
    evaluate_front_end(
        "`PhoneRecognizer`",
        lambda clip_ids: " ".join(map(phones.get, clip_ids)),
        make_pipeline("passthrough"),
        BIGRAM_CLASSIFIERS
        | {"MMI trigrams": MMINgramClassifier(), "SnGM Pipeline": make_sngm_pipeline()},
    )


if __name__ == "__main__":
    main(make_parser(__doc__).parse_args().data_directory)
