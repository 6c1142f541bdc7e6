"""A ``token_map`` or ``ignore`` that is not meant for the data is refused."""

import pytest
from sklearn.model_selection import cross_val_score

from sklearn_phonotactic import (
    Lattice,
    MMIBigramClassifier,
    NgramCountVectorizer,
    PhonotacticClassifier,
)

TEXTS, LABELS = ["SIL AY Z SH AA SIL", "SIL HH EY Z AA AY"] * 5, [0, 1] * 5


@pytest.mark.parametrize(
    "estimator", [NgramCountVectorizer, MMIBigramClassifier, PhonotacticClassifier]
)
@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"ignore": ["sil", "[noise]"]}, "ignore matches no.*mean 'SIL' for 'sil'"),
        ({"ignore": ["<sil>"]}, "mean 'SIL' for '<sil>'"),
        ({"ignore": ["SIL "]}, "ignore has 'SIL '.*mean 'SIL'"),
        ({"ignore": ["SIL AA"]}, "mean 'SIL' and 'AA'"),
        ({"ignore": ["pau", "+SPN+"]}, "ignore matches no.*such as"),
        ({"ignore": ["AA", "sil"]}, "ignore has 'sil'.*mean 'SIL'"),
        ({"token_map": {"AY": "AA", "ey": "AA"}}, "has 'ey'.*mean 'EY'"),
        ({"ignore": ["pau"]}, "ignore matches no.*such as"),
        ({"token_map": {"AY,": "AA"}}, "token_map matches no.*mean 'AY' for 'AY,'"),
        ({"token_map": {"ay": "AA"}}, "mean 'AY' for 'ay'"),
        ({"token_map": {1: "AA", 2: "AY"}}, "token_map matches no"),
        ({"token_map": {"SIL": ""}}, "list it in ignore"),
        ({"token_map": {"AY": "AA"}, "ignore": ["sil"]}, "ignore matches no"),
    ],
)
def test_fit_with_unmatched_rule_reports_near_miss(estimator, parameters, message):
    for X in TEXTS, [Lattice.from_nbest([text]) for text in TEXTS]:
        with pytest.raises(ValueError, match=message):
            estimator(**parameters).fit(X, LABELS)


@pytest.mark.parametrize(
    "parameters",
    [
        {"ignore": ["SIL", "sil", "pau"]},
        {"token_map": {"AY": "AA", "ax-h": "ah", "ix": "ih"}},
        {"token_map": {"SIL": "pau"}, "ignore": ["pau"]},
        {"token_map": {"AA1": "AA"}},
        {"ignore": ["SIL", "+SPN+"]},
        {"ignore": ["SIL", "z"]},
        {"token_map": {"AY": "AA", "sil": "SIL"}},
        {"ignore": ["<s>", "</s>"]},
        {"ignore": ["sil"], "min_known": 0},
    ],
)
def test_fit_accepts_partly_applicable_rule(parameters):
    assert "Z" in NgramCountVectorizer(**parameters).fit(TEXTS).tokens_


@pytest.mark.parametrize("token", ["ZH", "[laughter]", "+SPN+"])
def test_cross_validation_accepts_fold_without_rare_token(token):
    X = [f"{TEXTS[0]} {token}", *TEXTS[1:]]
    for parameters in {"ignore": [token]}, {"token_map": {token: "SH"}}:
        model = MMIBigramClassifier(max_iter=0, cv=None, **parameters)
        assert cross_val_score(model, X, LABELS, cv=2, error_score="raise").min() == 1


def test_fit_on_counts_does_not_check_rules():
    counts = NgramCountVectorizer(ignore=["SIL"]).fit_transform(TEXTS)
    model = MMIBigramClassifier(ignore=["SIL"], max_iter=0).fit(counts, LABELS)
    assert model.score(TEXTS, LABELS) == 1
