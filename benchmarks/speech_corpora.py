"""Loaders for the corpora of recordings that docs/speech.md describes."""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np
from corpora import build_segments, fetch_audio_paths
from harness import make_parser

from sklearn_phonotactic.io._audio import load_recording
from sklearn_phonotactic.io._audio_mixing import FULL_SCALE

CORPORA = "voxlingua-13", "common-voice-28", "accents-9"
SAMPLE_RATE = 16_000


class SpeechCorpus(NamedTuple):
    """Arrays with an item for each recording. No speaker is in two folds."""

    paths: np.ndarray
    y: np.ndarray
    speakers: np.ndarray
    folds: np.ndarray
    seconds: np.ndarray

    def select_rows(self, rows):
        """Return the corpus of ``rows``, a mask or indices."""
        return SpeechCorpus(*(field[rows] for field in self))

    def iter_splits(self):
        """Yield the training corpus and the test mask of each fold."""
        for fold in np.unique(self.folds):
            yield self.select_rows(self.folds != fold), self.folds == fold


def make_speech_parser(description, parts):
    """Return a parser for the options that the benchmarks on recordings share."""
    parser = make_parser(description, parts=parts)
    parser.add_argument(
        "--audio",
        type=Path,
        required=True,
        help="directory with a subdirectory of recordings for each corpus",
    )
    parser.add_argument("--corpora", nargs="+", choices=CORPORA, default=CORPORA)
    parser.add_argument("--checkpoint", default="openai/whisper-base")
    parser.add_argument("--cache", type=Path, help="directory for the encoder's output")
    parser.add_argument(
        "--development",
        action="store_true",
        help="use only the data on which defaults are chosen",
    )
    return parser


def iter_corpora(args):
    """Yield the name and the content of each selected corpus."""
    for name in args.corpora:
        table = (args.data_directory / "speech" / f"{name}.tsv").read_text()
        rows = list(csv.DictReader(table.splitlines(), delimiter="\t"))
        corpus = SpeechCorpus(
            np.array([str(args.audio / name / row["path"]) for row in rows], object),
            np.array([row["label"] for row in rows]),
            np.array([row["speaker"] for row in rows]),
            np.array([row["fold"] for row in rows], int),
            np.array([row["seconds"] for row in rows], float),
        )
        yield name, corpus.select_rows(corpus.folds >= args.development)


def load_samples(recording):
    """Return a recording as mono floats at `SAMPLE_RATE`."""
    return load_recording(recording, 0, SAMPLE_RATE, None) / FULL_SCALE


def load_six_language_audio(data_directory, subset):
    """Return the 10 s segments as (samples, sample_rate) pairs, and their languages."""
    paths = fetch_audio_paths(data_directory)
    segments, y = build_segments(data_directory, subset, 10)
    signals = (np.hstack([load_samples(paths[x]) for x in ids]) for ids in segments)
    return [(signal, SAMPLE_RATE) for signal in signals], y
