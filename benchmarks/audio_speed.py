"""Time the audio Pipeline against kaldi-native-fbank with `GaussianMixture`."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import kaldi_native_fbank as kaldi
import numpy as np
from corpora import fetch_audio_paths
from harness import (
    make_parser,
    measure_seconds,
    print_speedup,
    print_speedup_header,
    run_in_subprocess,
)
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline

from sklearn_phonotactic import GMMTokenizer, MFCCExtractor, MMIBigramClassifier
from sklearn_phonotactic.io import read_labels
from sklearn_phonotactic.io._audio import load_recording

SAMPLE_RATE = 8000
TRAIN_FRAME_COUNT = 300_000


def tokenize_with_kaldi(paths, mixture):
    """Return the tokens of each file. The library does the decoding and resampling."""
    options = kaldi.MfccOptions()
    options.frame_opts.samp_freq, options.frame_opts.dither = SAMPLE_RATE, 0
    options.mel_opts.high_freq, options.num_ceps = 3700, 11
    sequences = []
    for path in paths:
        mfcc = kaldi.OnlineMfcc(options)
        waveform = load_recording(path, 0, SAMPLE_RATE, None)
        mfcc.accept_waveform(SAMPLE_RATE, waveform.tolist())
        mfcc.input_finished()
        frames = np.array([mfcc.get_frame(i) for i in range(mfcc.num_frames_ready)])
        tokens = mixture.predict(frames[:, 1:]) if len(frames) else np.zeros(0, int)
        sequences.append(tokens)
    return sequences


def to_gaussian_mixture(tokenizer):
    """Return a `GaussianMixture` with the parameters of a fitted `GMMTokenizer`."""
    mixture = GaussianMixture(len(tokenizer.weights_), covariance_type="diag")
    mixture.weights_, mixture.means_ = tokenizer.weights_, tokenizer.means_
    mixture.precisions_cholesky_ = tokenizer.variances_**-0.5
    return mixture


def benchmark_training(features):
    """Time `GMMTokenizer` to the log-likelihood that `GaussianMixture` reaches."""
    rng = np.random.default_rng(0)
    frames = rng.permutation(np.concatenate(features))[:TRAIN_FRAME_COUNT]
    baseline = GaussianMixture(
        200, covariance_type="diag", reg_covar=1e-3, random_state=0
    )
    baseline_seconds = measure_seconds(lambda: baseline.fit(frames), repeat=1)
    for tol in 1e-3, 3e-4, 1e-4:
        tokenizer = GMMTokenizer(tol=tol, max_iter=1000)
        seconds = measure_seconds(partial(tokenizer.fit, [frames]), repeat=1)
        if to_gaussian_mixture(tokenizer).score(frames) >= baseline.score(frames):
            label = f"Tokenizer training (`tol={tol}`), against `GaussianMixture`"
            return print_speedup(label, baseline_seconds, seconds, min_speedup=2)
    raise RuntimeError(f"GMMTokenizer(tol={tol}) scores below GaussianMixture.")


def benchmark_prediction(pipeline, paths, format_name):
    """Time prediction from files, and return the seconds that ``pipeline`` takes."""
    mixture, core_count = to_gaussian_mixture(pipeline[1]), joblib.cpu_count()

    def predict_baseline(n_jobs):
        batches = joblib.Parallel(n_jobs)(
            joblib.delayed(tokenize_with_kaldi)(batch, mixture)
            for batch in np.array_split(paths, 8 * core_count)
        )
        return pipeline[2].predict([tokens for batch in batches for tokens in batch])

    assert np.mean(predict_baseline(core_count) == pipeline.predict(paths)) > 0.99
    seconds = measure_seconds(lambda: pipeline.predict(paths))
    for label, n_jobs in (
        (f"{format_name} files to predictions, against one process", 1),
        (f"The same against {core_count} processes", core_count),
    ):
        baseline_seconds = measure_seconds(partial(predict_baseline, n_jobs), repeat=1)
        print_speedup(label, baseline_seconds, seconds, min_speedup=3)
    return seconds


def _run_saved_model(model_path, paths):
    joblib.load(model_path).predict(paths)


def main(data_directory):
    """Fit on the training clips, and predict the test clips."""
    audio_paths = fetch_audio_paths(data_directory)
    train_labels, test_labels, test_durations = (
        read_labels(data_directory / "six-languages" / name)
        for name in ("train/utt2lang", "test/utt2lang", "test/utt2dur")
    )
    features = MFCCExtractor().transform([audio_paths[key] for key in train_labels])
    classifier = make_pipeline(GMMTokenizer(), MMIBigramClassifier())
    classifier.fit(features, list(train_labels.values()))
    pipeline = make_pipeline(MFCCExtractor(), *classifier)

    print_speedup_header()
    benchmark_training(features)
    paths = [audio_paths[key] for key in test_labels]
    ogg_paths = [path for path in paths if path.suffix == ".ogg"]
    other_paths = [path for path in paths if path.suffix != ".ogg"]
    seconds = benchmark_prediction(pipeline, ogg_paths, "Ogg Vorbis")
    seconds += benchmark_prediction(pipeline, other_paths, "8 kHz WAV and GSM")
    audio_seconds = sum(map(float, test_durations.values()))
    with TemporaryDirectory() as directory:
        joblib.dump(pipeline, model_path := Path(directory, "model.joblib"))
        _, peak_gb = run_in_subprocess(_run_saved_model, model_path, paths)
    print(
        f"{audio_seconds / 3600:.1f} hours: real-time factor "
        f"{seconds / audio_seconds:.2g}, peak memory {peak_gb:.2f} GB"
    )


if __name__ == "__main__":
    main(make_parser(__doc__).parse_args().data_directory)
