"""The commands return the same results as the library."""

import json
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from sklearn_phonotactic import (
    MMIBigramClassifier,
    NgramCountVectorizer,
    PhonotacticClassifier,
    SnGMTransformer,
    io,
    metrics,
)
from sklearn_phonotactic._cli.commands import demo

TRAIN = "train train.txt -l train.lang -o new"
EVALUATE = "evaluate model test.txt -l test.lang"


def read_subset(subset):
    return io.align(
        io.read_transcripts(f"{subset}.txt"), io.read_labels(f"{subset}.lang")
    )


def parse_json_lines(result):
    return list(map(json.loads, result.out.splitlines()))


def test_train_logs_progress_and_matches_library_fit(run_cli):
    result = run_cli(TRAIN)
    assert not result.out
    assert "30 utterances in 3 languages" in result.err
    model, X = joblib.load("new"), read_subset("test")[1]
    expected = PhonotacticClassifier().fit(*read_subset("train")[1:])
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-5)
    assert not model.verbose


def test_train_passes_options_to_classifier(run_cli, monkeypatch):
    calls = []
    monkeypatch.setattr(
        PhonotacticClassifier, "fit", lambda *a, **k: calls.append((a, k))
    )
    rows = [
        f"{name};{x};v{name[-1]}\n"
        for name, _, x in zip(*read_subset("train"), strict=True)
    ]
    Path("all.csv").write_text("id;language;voice\n" + "".join(rows))
    Path("map").write_text("# a\nb a\n")
    result = run_cli(
        "train train.txt -l all.csv --groups-column voice -o new -q --ignore 'f e' "
        "--token-map map --seed 3 --set priors=[1,2,3] --lattice-scale 0.5"
    )
    assert not result.err
    (((model, _, y, groups), _),) = calls
    assert (model.ignore, model.token_map) == (["f", "e"], {"#": "a", "b": "a"})
    assert (model.random_state, model.lattice_scale) == (3, 0.5)
    assert model.priors == [1, 2, 3]
    assert (y[11], groups[11]) == ("es", "v1")
    run_cli(
        "train train.txt -l train.lang -o new --dev test.txt --dev-labels test.lang"
    )
    assert calls[-1][1]["X_dev"] == read_subset("test")[1]


def test_predict_matches_library_scores_and_ngrams(run_cli):
    (ids, X, y), model = read_subset("test"), joblib.load("model")
    rows = run_cli("predict model test.txt --scores probabilities").rows
    assert rows[0] == ["id", "language", "probability", "p(cs)", "p(es)", "p(fr)"]
    assert [row[:2] for row in rows[1:]] == np.c_[ids, y].tolist()
    printed = np.array(rows)[1:, 3:].astype(float)
    assert_allclose(printed, model.predict_proba(X), atol=1e-4)

    lines = parse_json_lines(
        run_cli("predict model test.txt --json --scores llr --candidates fr,cs")
    )
    assert {line["language"] for line in lines} == {"cs", "fr"}
    llr = [[line["llr"][name] for name in ("fr", "cs")] for line in lines]
    assert_allclose(llr, model.predict_llr(X, candidates=["fr", "cs"]))

    line = parse_json_lines(run_cli("predict model test.txt --json --explain 2"))[0]
    assert list(map(tuple, line["ngrams"])) == model.explain(X, n=2)[0]


def test_predict_on_tty_aligns_columns_and_escapes_control_characters(
    run_cli, monkeypatch
):
    Path("special_ids").write_text("\x1b[2J a b c\n日本 a b c\nempty\n", "utf-8")
    assert "\x1b" not in run_cli("predict model special_ids --json").out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    lines = run_cli("predict model special_ids").out.splitlines()
    assert [line[:9] for line in lines] == [
        "id       ",
        r"\x1b[2J  ",
        "日本     cs",
        "empty    ",
    ]


def test_extract_matches_library_in_every_output_format(run_cli):
    ids, X, _ = read_subset("test")
    expected = joblib.load("model").extract_ivectors(X)
    rows = np.array(run_cli("extract model test.txt").rows)[1:]
    assert rows[:, 0].tolist() == ids
    assert_allclose(rows[:, 1:].astype(float), expected, 1e-6)
    lines = parse_json_lines(run_cli("extract model test.txt --json"))
    assert_allclose([line["ivector"] for line in lines], expected, 1e-6)
    assert not run_cli("extract model test.txt -o w.npz").out
    with np.load("w.npz") as saved:
        assert_allclose(saved["ivectors"], expected)


def test_evaluate_matches_library_metrics(run_cli):
    Path("test.lang").write_text(Path("test.lang").read_text().replace("0 cs", "0 fr"))
    (_, X, y), model = read_subset("test"), joblib.load("model")
    (result,) = parse_json_lines(run_cli(f"{EVALUATE} --json"))
    assert result["accuracy"] == pytest.approx(14 / 15)
    assert result["cavg"] == pytest.approx(metrics.cavg(y, model.predict_llr(X)))
    cllr = metrics.cllr(y, model.predict_log_likelihood(X))
    assert result["cllr"] == pytest.approx(cllr)
    assert [entry["utterances"] for entry in result["languages"]] == [4, 5, 6]
    table = run_cli(EVALUATE).out
    assert all(x in table for x in ("93.3%", "Cavg", f"{cllr:.3f}", "false alarm"))


def test_evaluate_with_absent_languages_adds_note(run_cli):
    lines = Path("test.lang").read_text().splitlines(keepends=True)
    for count, has_costs in (10, True), (5, False):
        Path("test.lang").write_text("".join(lines[:count]))
        (result,) = parse_json_lines(run_cli(f"{EVALUATE} --missing drop --json"))
        assert (result["utterances"], "cavg" in result) == (count, has_costs)
        assert "fr" in result["notes"][0]


def test_evaluate_with_out_of_set_languages_needs_drop_others_or_p_oos(
    run_cli, get_error
):
    assert "5 utterances in es" in get_error(f"{EVALUATE} --candidates cs,fr")
    assert "Remove it" in get_error(f"{EVALUATE} --p-oos 0.2")
    Path("test.lang").write_text(Path("test.lang").read_text().replace("0 cs", "0 nl"))
    assert "--drop-others" in get_error(EVALUATE)
    (result,) = parse_json_lines(run_cli(f"{EVALUATE} --drop-others --json"))
    assert (result["utterances"], result["accuracy"]) == (14, 1)
    (result,) = parse_json_lines(run_cli(f"{EVALUATE} --p-oos 0.2 --json"))
    _, X, y = read_subset("test")
    llr = joblib.load("model").predict_llr(X)
    expected = metrics.cavg(y, llr, labels=["cs", "es", "fr"], p_oos=0.2)
    assert result["cavg"] == pytest.approx(expected)


def test_commands_accept_models_saved_from_python(run_cli, get_error):
    _, X, y = read_subset("train")
    steps = NgramCountVectorizer(), SnGMTransformer(3, alpha=1), LogisticRegression()
    search = GridSearchCV(make_pipeline(*steps), {}, cv=2)
    joblib.dump(search.fit(X, y), "search")
    assert run_cli("predict search test.txt").rows[1][:2] == ["cstest0", "cs"]
    assert run_cli("extract search test.txt").rows[0] == ["id", "w0", "w1", "w2"]
    assert (
        "need log-likelihoods" in run_cli("evaluate search test.txt -l test.lang").out
    )
    assert "no predict_llr" in get_error("predict search test.txt --scores llr")
    assert "takes no --candidates" in get_error(
        "predict search test.txt --candidates cs,es"
    )

    joblib.dump(make_pipeline(steps[0], LinearSVC()).fit(X, y), "svm")
    assert run_cli("predict svm test.txt").rows[1] == ["cstest0", "cs"]
    # Its class defines predict_proba, but the hinge loss disables that.
    joblib.dump(make_pipeline(steps[0], SGDClassifier(random_state=0)).fit(X, y), "sgd")
    assert run_cli("predict sgd test.txt").rows[0] == ["id", "language"]
    assert "no predict_proba" in get_error(
        "predict sgd test.txt --scores probabilities"
    )
    joblib.dump(make_pipeline(*steps[:2]).fit(X), "extractor")
    assert len(run_cli("extract extractor test.txt").rows) == 16
    assert "is not a classifier" in get_error("predict extractor test.txt")

    numbers = {"cs": 2, "es": 10, "fr": 33}  # Their order differs as strings.
    joblib.dump(MMIBigramClassifier().fit(X, [numbers[x] for x in y]), "mmi")
    ids, _, y_test = read_subset("test")
    pairs = zip(ids, y_test, strict=True)
    Path("numbers").write_text("".join(f"{i} {numbers[x]}\n" for i, x in pairs))
    (result,) = parse_json_lines(run_cli("evaluate mmi test.txt -l numbers --json"))
    assert (result["accuracy"], result["min_cavg"]) == (1, pytest.approx(0))
    assert "no step that makes iVectors" in get_error("extract mmi test.txt")


def test_model_without_ivectors_fails_extract_but_writes_report(run_cli, get_error):
    run_cli(f"{TRAIN} --set systems=bigram,bayes --set ngram_range=1,2 -j 1")
    assert joblib.load("new").vectorizer_.n_jobs is None
    assert "no step that makes iVectors" in get_error("extract new test.txt")
    run_cli("evaluate new test.txt -l test.lang --report r.html")
    assert Path("r.html").read_text().count("<img") == 1


def test_demo_runs_without_extras(run_cli, get_error, monkeypatch):
    for extra in (
        "matplotlib",
        "av",
        "torch",
        "praatio",
        "pocketsphinx",
        "skops",
        "rich",
    ):
        monkeypatch.setitem(sys.modules, extra, None)
    monkeypatch.setattr(demo, "MIN_SECONDS", 6)
    out = run_cli("demo --keep kept").out
    assert all(x in out for x in ("Cavg", "one speaker per language"))
    suggestion = out.split("sklearn-phonotactic ")[1].strip()
    assert run_cli(suggestion).rows[0][-1] == "ngrams"
    assert "not empty" in get_error("demo --keep kept")
    assert ".[plot]" in get_error("demo --report r.html")
