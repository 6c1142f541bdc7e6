"""Loaders for the corpora, with the splits that docs/benchmarks.md describes."""

import csv
import gettext
import re
import subprocess
import zlib
from collections import defaultdict
from functools import cache
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.datasets import get_data_home

from sklearn_phonotactic import Lattice
from sklearn_phonotactic.datasets import fetch_arabic_dialects
from sklearn_phonotactic.io import (
    read_labels,
    read_lattices,
    read_symbols,
    read_transcripts,
)

DURATIONS = (30, 10, 3)  # Seconds per development or test segment.
TRAIN_SECONDS = 10
NOISE_PHONE_MAP = {"int": "pau", "spk": "pau"}
LOCALES = "bs cs da es es_AR gl hr id ms nb nn pt pt_BR sk sr_Latn"
MARKUP_PATTERN = re.compile(r"%\(\w+\)\w|%\w|\{\w*\}|<[^>]*>")
HASH_BUCKETS_BY_SUBSET = {"train": (1, 2), "dev": (0,), "test": (3,)}


def load_arabic(data_directory, subset):
    """Return the phone strings and dialects of the official train or test set."""
    return fetch_arabic_dialects(
        subset=subset, data_home=data_directory, return_X_y=True
    )


def load_six_languages(data_directory, subset, seconds=TRAIN_SECONDS):
    """Return the phone strings of the six-language segments, and their languages."""
    transcripts = read_transcripts(_locate_subset(data_directory, subset) / "text")
    segments, y = build_segments(data_directory, subset, seconds)
    sequences = (" ".join(map(transcripts.get, ids)).split() for ids in segments)
    return [" ".join(map(_normalize_phone, phones)) for phones in sequences], y


def load_six_language_lattices(data_directory, subset, seconds=TRAIN_SECONDS):
    """Return the lattices of the six-language segments, and their languages."""
    lattices = _read_lattices(_locate_subset(data_directory, subset))
    segments, y = build_segments(data_directory, subset, seconds)
    return [Lattice.join(map(lattices.get, clip_ids)) for clip_ids in segments], y


def load_all_durations(load_corpus, data_directory, subset):
    """Return the concatenated ``X`` and ``y`` of ``load_corpus`` over `DURATIONS`."""
    parts = [load_corpus(data_directory, subset, seconds) for seconds in DURATIONS]
    return [x for X, _ in parts for x in X], np.concatenate([y for _, y in parts])


def build_segments(data_directory, subset, seconds=TRAIN_SECONDS):
    """Group each speaker's consecutive clips into segments of at least ``seconds``.

    Return the clip ids and the language of each segment. The subset "dev" is the
    first third of each test speaker's clips, and "test" is the remainder.
    """
    languages, speakers, durations = (
        read_labels(_locate_subset(data_directory, subset) / name)
        for name in ("utt2lang", "utt2spk", "utt2dur")
    )
    clip_ids_by_speaker = defaultdict(list)
    for clip_id, speaker in speakers.items():
        clip_ids_by_speaker[speaker].append(clip_id)

    segments = []
    for ids in clip_ids_by_speaker.values():
        dev_count = len(ids) // 3
        ids_by_subset = {"train": ids, "dev": ids[:dev_count], "test": ids[dev_count:]}
        segment, segment_seconds = [], 0.0
        for clip_id in ids_by_subset[subset]:
            segment.append(clip_id)
            segment_seconds += float(durations[clip_id])
            if segment_seconds >= seconds:
                segments.append(segment)
                segment, segment_seconds = [], 0.0
    return segments, np.array([languages[segment[0]] for segment in segments])


def fetch_audio_paths(data_directory):
    """Return the path of each six-language clip, downloading uncached packages."""
    cache_directory = Path(get_data_home(), "six-languages-audio")
    paths = {}
    for subset in "train", "test":
        table = (_locate_subset(data_directory, subset) / "audio.tsv").read_text()
        for row in csv.DictReader(table.splitlines(), delimiter="\t"):
            if not (cache_directory / row["package"]).exists():
                _download_debian_package(row["package"], cache_directory)
            paths[row["utterance"]] = cache_directory / row["package"] / row["file"]
    return paths


def load_translations(subset):
    """Return Django's translations as space-separated characters, and their locales.

    The hash of the source message selects the subset, so no message is in two.
    """
    buckets = {}
    for locale in LOCALES.split():
        for path in sorted(files("django").rglob(f"{locale}/LC_MESSAGES/*.mo")):
            with path.open("rb") as file:
                catalog = gettext.GNUTranslations(file)._catalog
            for source, target in catalog.items():
                text = "_".join(MARKUP_PATTERN.sub(" ", target).split())
                is_translated = isinstance(source, str) and source not in ("", target)
                if is_translated and len(text) > 2:
                    buckets.setdefault((text, locale), zlib.crc32(source.encode()) % 4)
    pairs = [key for key in buckets if buckets[key] in HASH_BUCKETS_BY_SUBSET[subset]]
    texts, locales = zip(*pairs, strict=True)
    return [" ".join(text) for text in texts], np.array(locales)


def _locate_subset(data_directory, subset):
    name = "train" if subset == "train" else "test"
    return Path(data_directory, "six-languages", name)


def _normalize_phone(phone):
    return NOISE_PHONE_MAP.get(phone, phone.replace(":", ""))


@cache
def _read_lattices(subset_directory):
    phones = read_symbols(subset_directory.parent / "phones.txt")
    symbols = {index: _normalize_phone(phone) for index, phone in phones.items()}
    return dict(read_lattices(subset_directory / "lattices", symbols=symbols))


def _download_debian_package(package, cache_directory):
    cache_directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=cache_directory) as staging:
        subprocess.run(["apt-get", "download", "--", package], cwd=staging, check=True)
        archive, contents = next(Path(staging).glob("*.deb")), Path(staging, "files")
        subprocess.run(["dpkg", "-x", archive, contents], check=True)
        contents.rename(cache_directory / package)
