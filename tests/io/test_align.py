import pandas as pd
import pytest

from sklearn_phonotactic.io import align
from sklearn_phonotactic.io._align import map_paths_to_ids

TEXT = {"b": "x y", "a": "", "c": "z"}
LANGUAGES = {"a": "en", "b": "fr", "c": "cs"}


def test_align_orders_tables_by_utterances():
    seconds = pd.Series({"c": 3.0, "a": 1.0, "b": 2.0})
    ids, X, y, durations = align(iter(TEXT.items()), LANGUAGES, seconds)
    assert (ids, X) == (["b", "a", "c"], ["x y", "", "z"])
    assert (y.tolist(), durations.tolist()) == (["fr", "en", "cs"], [2, 1, 3])
    assert align(TEXT) == (ids, X)


def test_align_drops_missing_and_extra_ids_independently():
    table = {"a": "en", "b": float("nan"), "d": "nl"}
    with pytest.raises(ValueError, match=r"Table 2 .*'b', 'c'.*\nTable 2 .*'d'"):
        align(TEXT, LANGUAGES, table)
    with pytest.raises(ValueError, match="extra='drop'"):
        align(TEXT, table, missing="drop")
    with pytest.raises(ValueError, match="missing='drop'"):
        align(TEXT, table, extra="drop")
    ids, X, y, _ = align(TEXT, LANGUAGES, table, missing="drop", extra="drop")
    assert (ids, X, y.tolist()) == (["a"], [""], ["en"])


@pytest.mark.parametrize(
    ("utterances", "table", "message"),
    [
        ([("a", 1), ("b", 2), ("a", 3)], LANGUAGES, r"repeats 1 id \('a'\)"),
        (TEXT, pd.Series([1, 2], ["a", "a"]), "Table 1 repeats"),
        (TEXT, {"a.wav": "en"}, r"Table 1 leaves no utterance.*'a'.*'a\.wav'"),
        (TEXT, "utt2lang", "must be a dict"),
        (TEXT, ["en", "fr", "cs"], "must be a dict"),
    ],
)
def test_align_rejects_invalid_input_despite_drop(utterances, table, message):
    with pytest.raises(ValueError, match=message):
        align(utterances, table, missing="drop", extra="drop")


def test_align_matches_ids_in_any_unicode_form():
    ids, _, y = align({"e\u0301": "a"}, {"é\u200b": "fr"})
    assert (ids, y.tolist()) == (["é"], ["fr"])


@pytest.mark.parametrize(
    ("keys", "paths", "expected"),
    [
        (["es/1", "cs/1", "1"], {"1": "/c/es/1.wav"}, {"1": "es/1"}),
        (
            ["/old/es/1.mp3", "/old/cs/1.mp3"],
            {"1": "/c/es/1.wav"},
            {"1": "/old/es/1.mp3"},
        ),
        (["es/1", "cs/1"], {"1": "/c/fr/1.wav"}, {}),
        (["clips/a.wav", "b"], {"a": "a", "b": "b"}, {"a": "clips/a.wav", "b": "b"}),
        (["a.mp3"], {"a.wav": "/a.wav", "a.mp3": "/a.mp3"}, {"a.mp3": "a.mp3"}),
        (["a"], {"a.wav": "/a.wav", "a.mp3": "/a.mp3"}, {"a.wav": "a", "a.mp3": "a"}),
        (["1"], {"es/1": "/es/1.wav", "cs/1": "/cs/1.wav"}, {}),
    ],
)
def test_map_paths_to_ids_takes_longest_common_ending(keys, paths, expected):
    table = map_paths_to_ids({key: key for key in keys}, paths)
    assert {key: table[key] for key in paths if key in table} == expected
