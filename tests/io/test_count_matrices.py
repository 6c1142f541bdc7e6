import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import load_npz, save_npz

from sklearn_phonotactic import NgramCounts, NgramCountVectorizer
from sklearn_phonotactic.io import load_counts, save_counts, stack_counts

PHONES = ["a t͡ʃ a t͡ʃ a b", "", "b a c a"]


def count_ngrams(utterances=PHONES, **options):
    return NgramCountVectorizer(**options).fit_transform(utterances)


def assert_counts_equal(actual, expected):
    assert type(actual) is NgramCounts
    assert actual.layout.fingerprint == expected.layout.fingerprint
    assert actual.layout.tokens == expected.layout.tokens
    for name in ("data", "indices", "indptr"):
        assert_array_equal(getattr(actual, name), getattr(expected, name), strict=True)


@pytest.fixture
def path(tmp_path):
    save_counts(tmp_path / "counts.npz", count_ngrams(), ["x", "y", "z"])
    return tmp_path / "counts.npz"


@pytest.mark.parametrize("options", [{}, {"min_count": 2}, {"dtype": np.int64}])
def test_load_counts_returns_saved_counts(tmp_path, options):
    path, counts = tmp_path / "counts", count_ngrams(**options)
    save_counts(path, counts, ["é 1", np.int64(2), ""])
    ids, loaded = load_counts(path)
    assert ids == ["é 1", "2", ""]
    assert_counts_equal(loaded, counts)
    assert_array_equal(load_npz(path).toarray(), counts.toarray())
    save_counts(path, counts[:0])
    ids, loaded = load_counts(path)
    assert (ids, loaded.shape) == (None, (0, counts.shape[1]))


def test_save_counts_error_keeps_existing_file(path):
    before, negative, too_large = path.read_bytes(), count_ngrams(), count_ngrams()
    negative.data[0], too_large.data[0] = -1, 2e12
    for arguments, message in [
        ((count_ngrams() * 2,), "no layout"),
        ((count_ngrams(), ["x"]), "1 ids for 3 rows"),
        ((negative,), "Negative"),
        ((too_large,), r"1e\+12"),
        ((count_ngrams(["a\0 b"]),), "NUL"),
    ]:
        with pytest.raises(ValueError, match=message):
            save_counts(path, *arguments)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("indices", lambda a: a + 1, "column index is out of range"),
        ("indices", lambda a: a - 1, "column index is out of range"),
        ("indices", lambda a: a * 1.0, "wrong type"),
        ("indptr", lambda a: a + np.array([0, 99, 0, 0]), "row pointers"),
        ("indptr", lambda a: a[:0], "disagree"),
        ("data", lambda a: a[1:], "row pointers"),
        ("data", lambda a: a * np.nan, "NaN"),
        ("data", lambda a: -a, "Negative"),
        ("data", lambda a: a * 2e12, r"1e\+12"),
        ("data", lambda a: a.astype(np.float16), "float16"),
        ("shape", lambda a: a * 10**9, "disagree"),
        ("ids", lambda a: a[1:], "disagree"),
        ("ids", lambda a: a.astype(object), "plain arrays"),
        ("tokens", lambda a: a[1:], "token index is out of range"),
        ("tokens", lambda a: a[[0, 0, 1, 2]], "repeated"),
        ("ngrams", lambda a: a[:, ::-1], "gap"),
        ("ngrams", lambda a: a * 0, "two columns"),
        ("ngrams", lambda a: a[:, :0], "empty"),
        ("ngram_counts_version", lambda a: a + 1, "format 2.*Upgrade"),
    ],
)
def test_load_counts_rejects_inconsistent_arrays(path, name, corrupt, message):
    with np.load(path) as file:
        arrays = dict(file)
    np.savez(path, **arrays | {name: corrupt(arrays[name])})
    with pytest.raises(ValueError, match=rf"counts\.npz: .*{message}"):
        load_counts(path)


def test_load_counts_rejects_missing_ids_array(path):
    path.write_bytes(path.read_bytes().replace(b"ids.npy", b"ids.np_"))
    with pytest.raises(ValueError, match="'ids' is missing"):
        load_counts(path)


def test_load_counts_reads_format_1(path):
    arrays = {"data": [2.5], "indices": [1], "indptr": [0, 1], "shape": [1, 2]}
    layout = {"tokens": ["a"], "ngrams": [[0, -1], [0, -2]]}
    np.savez(path, ngram_counts_version=1, ids=["x"], **arrays, **layout)
    ids, counts = load_counts(path)
    assert (ids, counts.layout.names()) == (["x"], ["a", "a <other>"])
    assert counts.toarray().tolist() == [[0, 2.5]]


def test_load_counts_rejects_scipy_npz(path):
    save_npz(path, count_ngrams())
    with pytest.raises(ValueError, match="save_counts did not write"):
        load_counts(path)


def test_load_counts_mutated_file_is_unchanged_or_rejected(path):
    rng, original, expected, errors = (
        random.Random(0),
        path.read_bytes(),
        count_ngrams(),
        [],
    )
    for _ in range(400):
        data, offset = bytearray(original), rng.randrange(len(original))
        data[offset : offset + rng.choice([1, 1, 1, 4, 9999])] = rng.randbytes(1)
        path.write_bytes(data)
        try:
            ids, counts = load_counts(path)
        except ValueError as error:
            errors.append(str(error))
        else:
            assert ids == ["x", "y", "z"]
            assert_counts_equal(counts, expected)
    assert all(error.startswith(str(path)) for error in errors)


def test_stack_counts_keeps_shared_layout():
    counts = count_ngrams(min_count=2)
    assert_counts_equal(stack_counts(counts[[i]] for i in range(3)), counts)


@pytest.mark.parametrize("options", [{}, {"ngram_range": (2, 3)}, {"boundaries": True}])
def test_stack_counts_union_equals_joint_counting(speech, options):
    batches = [[*speech[0][:9], ""], ["x y"], list(speech[0][-9:])]
    expected = count_ngrams(
        [utterance for batch in batches for utterance in batch], **options
    )
    assert_counts_equal(
        stack_counts([count_ngrams(batch, **options) for batch in batches]), expected
    )


def test_stack_counts_merges_reordered_columns():
    pruned = count_ngrams(min_count=2)
    reordered = count_ngrams(vocabulary=pruned.layout.names()[::-1])
    assert_counts_equal(stack_counts([reordered, pruned]), pruned[[0, 1, 2, 0, 1, 2]])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (count_ngrams(min_count=2), "Matrix 1 was pruned"),
        (count_ngrams(ngram_range=(1, 2)), r"matrix 1 counts orders \[1, 2\]"),
        (count_ngrams(boundaries=True), "matrix 1 counts .* with boundary"),
        (NgramCountVectorizer().fit(["a b c"]).transform(PHONES), "empty columns"),
        (count_ngrams()[:, :3], "Matrix 1 has no layout"),
    ],
)
def test_stack_counts_rejects_inexact_union(other, message):
    with pytest.raises(ValueError, match=message):
        stack_counts([count_ngrams(), other])


@pytest.mark.parametrize("matrices", [[], count_ngrams()])
def test_stack_counts_rejects_empty_list_or_matrix(matrices):
    with pytest.raises(ValueError, match="Pass a list"):
        stack_counts(matrices)
