"""Every classifier rejects missing labels, and several spellings of one label."""

import numpy as np
import pandas as pd
import pytest

from sklearn_phonotactic import (
    MMINgramClassifier,
    PhonotacticClassifier,
    ScoreCalibrator,
)
from sklearn_phonotactic._utils.validation import check_labels


@pytest.mark.parametrize("container", [list, pd.Series, lambda y: np.array(y, object)])
@pytest.mark.parametrize(
    ("label", "message"),
    [
        *((x, "missing label.*index 2") for x in (np.nan, None, pd.NA, "", "#N/A")),
        ("FRÉ", "'FRÉ' and 'fré' differ only in case"),
        ("fré.", "'fré' and 'fré.'"),
        ("fre\u0301", r"'fre\\u0301' and 'fr\\xe9' differ only in Unicode form"),
        ("en\u200b", r"'en' and 'en\\u200b'"),
    ],
)
def test_check_labels_names_invalid_label(container, label, message):
    with pytest.raises(ValueError, match=message):
        check_labels(container(["en", "fré", label, "en"]))


def test_check_labels_accepts_codes_that_resemble_missing_values():
    assert check_labels(["no", "nan", "NA", "no"])[0].tolist() == ["NA", "nan", "no"]


@pytest.mark.parametrize("label", [None, np.nan, "EN"])
@pytest.mark.parametrize(
    ("classifier", "X"),
    [
        (PhonotacticClassifier, ["a b c"] * 4),
        (MMINgramClassifier, ["a b c"] * 4),
        (ScoreCalibrator, np.eye(4)),
    ],
)
def test_classifier_fit_checks_labels(classifier, X, label):
    with pytest.raises(ValueError, match=r"missing label|differ only"):
        classifier().fit(X, ["en", "fr", label, "fr"])
