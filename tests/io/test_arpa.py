from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from sklearn_phonotactic import (
    MMIBigramClassifier,
    MMINgramClassifier,
    NgramCountVectorizer,
)
from sklearn_phonotactic.io import write_arpa

FIT_OPTIONS = [
    {"max_iter": 0},
    {"max_iter": 5, "cv": None, "scale": 1},
    {"max_iter": 5, "cv": None, "scale": 1, "solver": "growth"},
]


def make_utterances(seed, n, tokens=("a", "A", "t͡ʃ", "$", "7")):
    rng = np.random.default_rng(seed)
    return [rng.choice(tokens, rng.integers(4, 12)).tolist() for _ in range(n)]


def fit_model(order, options):
    # One token only starts an utterance, and one only ends it.
    train = [*make_utterances(0, 11), ["first", "a", "a", "$", "last"]]
    model = MMINgramClassifier(order, **options).fit(train, ["x", "y", "z"] * 4)
    assert bool(model.n_iter_) == bool(options["max_iter"])
    return model


def read_entries(path):
    rows = (line.split("\t") for line in path.read_text("utf-8").splitlines())
    return {
        tuple(row[1].split()): (float(row[0]), float(row[2]) if row[2:] else 0)
        for row in rows
        if row[1:]
    }


def load_reference_scorer(path):
    """Return the natural log-probability of an n-gram, by the ARPA back-off rule."""
    table = read_entries(path)

    def score_ngram(ngram):
        if ngram in table:
            return table[ngram][0]
        return table.get(ngram[:-1], (0, 0))[1] + score_ngram(ngram[1:])

    return lambda ngram: score_ngram(tuple(ngram)) * np.log(10)


def load_pocketsphinx_scorer(path):
    pocketsphinx = pytest.importorskip("pocketsphinx")
    log_math = pocketsphinx.LogMath(1.000001)
    model = pocketsphinx.NGramModel(pocketsphinx.Config(), log_math, str(path))
    return lambda ngram: log_math.log_to_ln(model.prob(list(ngram)[::-1]))


@pytest.mark.parametrize(
    "load_scorer", [load_reference_scorer, load_pocketsphinx_scorer]
)
@pytest.mark.parametrize("options", FIT_OPTIONS)
@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_write_arpa_scores_match_classifier_and_are_normalized(
    tmp_path, order, options, load_scorer
):
    model = fit_model(order, options)
    vocabulary = [*model.tokens_, "<unk>"]
    test = make_utterances(1, 20, vocabulary)
    expected = model.set_params(min_known=0).sequence_log_likelihood(test)
    for language, path in enumerate(write_arpa(model, tmp_path).values()):
        score = load_scorer(path)
        actual = [
            sum(score(u[i - order : i]) for i in range(order, len(u) + 1)) for u in test
        ]
        assert_allclose(actual, expected[:, language], atol=1e-4)
        for n in range(order):
            for history in product(vocabulary, repeat=n):
                total = sum(np.exp(score([*history, token])) for token in vocabulary)
                assert abs(total - 1) < 1e-5


@pytest.mark.parametrize("boundaries", [False, True])
def test_write_arpa_lists_markers_affixes_and_counts(tmp_path, boundaries):
    counts = NgramCountVectorizer(boundaries=boundaries, min_count=2).fit_transform(
        make_utterances(0, 20)
    )
    model = MMINgramClassifier().fit(counts, [1, 2] * 10)
    path = write_arpa(model, tmp_path / "new" / "directory")[2]
    table, text = read_entries(path), path.read_text("utf-8")
    assert {("<s>",), ("</s>",), ("<unk>",)} <= set(table)
    assert all(g[1:] in table and g[:-1] in table for g in table if len(g) > 1)
    assert sum("\t" in line for line in text.splitlines()) == len(table)
    for n in (1, 2, 3):
        assert f"\nngram {n}={sum(len(g) == n for g in table)}\n" in text
    assert sum(10 ** table[g][0] for g in table if len(g) == 1) == pytest.approx(1)


def test_write_arpa_any_label_gets_unique_file_in_output_directory(tmp_path):
    valid_labels = ["cs", "pt-BR", "čeština", "a_b"]
    invalid_labels = [
        "../up",
        "a/b",
        "a\\b",
        "",
        ".",
        "en",
        "EN",
        "con",
        "-x",
        "x" * 300,
        "a\nb",
    ]
    labels = valid_labels + invalid_labels
    y = np.arange(len(labels))
    model = MMIBigramClassifier(max_iter=0).fit(make_utterances(0, len(y)), y)
    model.classes_ = np.array(sorted(labels))  # fit rejects some; old models have them.
    paths = write_arpa(model, tmp_path / "models")
    assert sorted(paths.values()) == sorted(tmp_path.glob("*/*"))
    assert len({path.name.lower() for path in paths.values()}) == len(labels)
    assert [paths[label].stem for label in valid_labels] == valid_labels
    assert all(paths[label].name[0].isdigit() for label in invalid_labels)


@pytest.mark.parametrize("token", ["<unk>", "<UNK>", " "])
def test_write_arpa_reserved_token_raises_before_writing(tmp_path, token):
    model = MMIBigramClassifier().fit([["a", token], ["a", "a"]], ["x", "y"])
    with pytest.raises(ValueError, match="token_map"):
        write_arpa(model, tmp_path)
    assert not list(tmp_path.iterdir())


def test_write_arpa_unfitted_model_or_pipeline_raises(tmp_path):
    with pytest.raises(NotFittedError):
        write_arpa(MMIBigramClassifier(), tmp_path)
    with pytest.raises(ValueError, match="last step"):
        write_arpa(make_pipeline(MMIBigramClassifier()), tmp_path)


def test_write_arpa_accepts_any_object_with_export_backoff_model(tmp_path):
    class UnigramModel:
        def export_backoff_model(self):
            return {
                "classes": ["x"],
                "tokens": ["a"],
                "ngrams": [np.array([[0], [1]])],
                "log_probs": [np.log([[0.1], [0.01]])],
                "log_backoffs": [],
            }

    assert read_entries(write_arpa(UnigramModel(), tmp_path)["x"]) == {
        ("<s>",): (-99, 0),
        ("</s>",): (-99, 0),
        ("a",): (-1, 0),
        ("<unk>",): (-2, 0),
    }
