import pytest

from sklearn_phonotactic import MMIBigramClassifier
from sklearn_phonotactic._utils import batches


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(batches, "BATCH_SIZE", 10)


@pytest.fixture
def model(speech):
    return MMIBigramClassifier(max_iter=0).fit(*speech)


def test_iter_batches_reads_iterator_one_batch_ahead():
    samples = iter(["a b"] * 95)
    assert len(next(batches.iter_batches(samples))) == 10
    assert len(list(samples)) == 75


def test_predict_accepts_remainder_with_only_unknown_tokens(model, speech):
    assert len(model.predict([*speech[0][:20], "zz qq " * 30])) == 21


def test_predict_with_other_inventory_reports_index_in_whole_input(model, speech):
    X = list(speech[0][:40])
    X[25] = X[25].lower()
    with pytest.raises(ValueError, match="Utterance 25:") as error:
        model.predict(X)
    assert error.value.index == 25


def test_predict_error_reports_batch_offset(model, speech):
    with pytest.raises(ValueError, match="After the first 10 utterances: Sample 10"):
        model.predict([*speech[0][:20], None])
