"""Training, development and test splits for the experiment of Soufifar et al."""

from itertools import combinations, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from corpora import DURATIONS, load_six_languages

from sklearn_phonotactic.datasets import fetch_arabic_dialects
from sklearn_phonotactic.io import align, read_labels, read_transcripts

# Adjacent utterances come from the same recording, so contiguous blocks are held out.
BLOCKS_PER_LANGUAGE = 25


class Split(NamedTuple):
    """The phone string, language, test condition and group of each utterance."""

    phones: np.ndarray
    languages: np.ndarray
    conditions: np.ndarray
    groups: np.ndarray

    @property
    def lengths(self):
        """The number of phones in each utterance."""
        return np.array([len(text.split()) for text in self.phones])

    @property
    def condition_masks(self):
        """A row mask for each condition, in order of first appearance."""
        names = dict.fromkeys(self.conditions.tolist())
        return {name: self.conditions == name for name in names}

    def select_rows(self, rows):
        """Return the utterances at an index array or a mask."""
        return Split(*(field[rows] for field in self))


class CorpusSplits(NamedTuple):
    """The three splits of a corpus."""

    train: Split
    dev: Split
    test: Split


def make_split(phones, languages, conditions="all", groups=None):
    """Return a `Split`, by default with one condition and a group per utterance."""
    groups = np.arange(len(phones)) if groups is None else np.array(groups)
    conditions = np.broadcast_to(conditions, len(phones))
    return Split(np.array(phones, object), np.array(languages), conditions, groups)


def concatenate_splits(splits):
    """Return one `Split` with the utterances of all ``splits``."""
    return Split(*map(np.concatenate, zip(*splits, strict=True)))


def compute_dev_mask(languages, groups):
    """Return a mask of every fifth block of each language's groups.

    A language with a single group is divided into blocks of utterances instead.
    """
    is_dev = np.zeros(len(languages), bool)
    for language in np.unique(languages):
        rows = np.flatnonzero(languages == language)
        keys = groups[rows] if len(set(groups[rows])) > 1 else rows
        unique_keys = np.unique(keys)
        blocks = np.array_split(unique_keys, min(BLOCKS_PER_LANGUAGE, len(unique_keys)))
        is_dev[rows] = np.isin(keys, np.concatenate(blocks[2::5] or blocks[-1:]))
    return is_dev


def load_arabic_splits(data_directory):
    """Return the Arabic splits, with a fifth of the training set for development."""
    train, test = (
        fetch_arabic_dialects(subset=subset, data_home=data_directory, durations=True)
        for subset in ("train", "test")
    )
    is_dev = compute_dev_mask(train.target, np.arange(len(train.target)))
    return CorpusSplits(
        make_split(train.data, train.target).select_rows(~is_dev),
        _truncate_utterances(train, np.flatnonzero(is_dev)),
        _truncate_utterances(test, range(len(test.data))),
    )


def _truncate_utterances(corpus, rows):
    """Truncate each utterance to each of the `DURATIONS` that it reaches."""
    records = []
    for seconds, row in product(DURATIONS, rows):
        end_times = corpus.durations[row].cumsum()
        if len(end_times) and end_times[-1] >= seconds:
            phone_count = np.searchsorted(end_times, seconds) + 1
            phones = " ".join(corpus.data[row].split()[:phone_count])
            recording_id = corpus.ids[row].partition("__")[0]
            records.append((phones, corpus.target[row], f"{seconds} s", recording_id))
    return make_split(*zip(*records, strict=True))


def load_six_language_splits(data_directory):
    """Return the six-language splits, with one test condition per duration."""
    dev, test = (
        concatenate_splits(
            make_split(*load_six_languages(data_directory, subset, s), f"{s} s")
            for s in DURATIONS
        )
        for subset in ("dev", "test")
    )
    train = make_split(*load_six_languages(data_directory, "train"))
    return CorpusSplits(train, dev, test)


def load_custom_splits(directory):
    """Read and validate the subdirectories train, test and, if it exists, dev."""
    names = ["train", "test"] + ["dev"] * Path(directory, "dev").exists()
    texts = {name: read_transcripts(Path(directory, name, "text")) for name in names}
    for first, second in combinations(names, 2):
        if common_ids := sorted(texts[first].keys() & texts[second].keys()):
            raise ValueError(
                f"{first} and {second} share {len(common_ids)} ids: {common_ids[:5]}. "
                "Each utterance id must be in exactly one set."
            )
    splits = {name: _read_split(Path(directory, name), texts[name]) for name in names}
    train, dev, test = splits["train"], splits.get("dev"), splits["test"]
    if dev is None:
        is_dev = compute_dev_mask(train.languages, train.groups)
        train, dev = train.select_rows(~is_dev), train.select_rows(is_dev)
    for rows in test.condition_masks.values():
        pairs = set(zip(test.languages[rows], test.groups[rows], strict=True))
        if len(pairs) == len(set(test.languages[rows])):
            raise ValueError(
                "Each language has only one test speaker or utterance, so no bootstrap "
                "interval can be computed. Add test data, or remove test/utt2spk to "
                "resample utterances."
            )
    expected = sorted(set(train.languages.tolist()))
    for name, split in ("development", dev), ("test", test):
        for condition, rows in split.condition_masks.items():
            if (actual := sorted(set(split.languages[rows].tolist()))) != expected:
                raise ValueError(
                    f"Condition {condition!r} of the {name} set has the languages "
                    f"{actual}. Expected those of the training set: {expected}."
                )
    return CorpusSplits(train, dev, test)


def _read_aligned_values(path, transcripts):
    table = read_labels(path)
    try:
        return align(transcripts, table)[2]
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _read_split(directory, transcripts):
    optional_fields = {
        field: _read_aligned_values(directory / name, transcripts)
        for field, name in (("conditions", "utt2cond"), ("groups", "utt2spk"))
        if (directory / name).exists()
    }
    languages = _read_aligned_values(directory / "utt2lang", transcripts)
    return make_split(list(transcripts.values()), languages, **optional_fields)
