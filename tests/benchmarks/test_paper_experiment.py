import numpy as np
import paper_experiment
import pytest
from paper_data import compute_dev_mask, make_split

SMALL_RUN_ARGS = ["--custom-corpus", "--components", "8", "--alphas", "3", "500"]


@pytest.fixture
def corpus_directory(tmp_path, speech):
    rows = np.flatnonzero(np.isin(speech[1], ["en", "ru"]))
    for subset, subset_rows in ("train", rows[::2]), ("test", rows[1::8]):
        (tmp_path / subset).mkdir()
        for table, values in zip(("text", "utt2lang"), speech, strict=True):
            lines = (f"u{row} {values[row]}\n" for row in subset_rows)
            (tmp_path / subset / table).write_text("".join(lines))
    return tmp_path


def test_main_with_custom_corpus_prints_table_and_saves_figures(
    corpus_directory, capsys
):
    figure_directory = corpus_directory / "figures"
    paper_experiment.main(
        [str(corpus_directory), *SMALL_RUN_ARGS, "--figures", str(figure_directory)]
    )
    lines = capsys.readouterr().out.splitlines()
    _header, *rows = [line[2:].split(" | ") for line in lines if line.startswith("| ")]
    table = {system: (setting, cost) for system, setting, cost in rows}
    expected = {"PCA", "SMM", "SnGM", "Regularised SMM", "TF-IDF SVM, 1–3-grams"}
    assert expected < set(table)
    setting, cost = table["Regularised SnGM, 1–3-grams"]
    assert setting == "λ = 3"
    assert float(cost.split()[0]) < 15
    assert len(list(figure_directory.glob("custom-*.png"))) == 5


@pytest.mark.parametrize(
    ("invalid_line", "message"),
    [
        (b"new A B\n", "utt2lang: Table 1 has no value for 1 id ('new')"),
        (b"u1 A B\n", "'u1': this id is also in"),
        (b"u0 A B\n", "train and test share 1 ids"),
        (b"new \xe9\n", "not UTF-8"),
    ],
)
def test_main_with_invalid_table_exits_with_message(
    corpus_directory, capsys, invalid_line, message
):
    with (corpus_directory / "test" / "text").open("ab") as file:
        file.write(invalid_line)
    with pytest.raises(SystemExit, match="1"):
        paper_experiment.main([str(corpus_directory), *SMALL_RUN_ARGS])
    assert message in capsys.readouterr().err


def test_limit_per_language_excludes_empty_utterances():
    split = make_split(["", "", "a", "b", "c", "d", "e"], list("xxxxyyy"))
    limited = paper_experiment.limit_per_language(split, 2)
    assert limited.languages.tolist() == list("xxyy")
    assert all(limited.phones)


def test_compute_dev_mask_holds_out_whole_speakers():
    languages = np.repeat(["x", "y", "z"], 50)
    speakers = np.arange(150) % np.repeat([10, 2, 1], 50)
    is_dev = compute_dev_mask(languages, speakers)
    assert is_dev.reshape(3, 50).sum(axis=1).tolist() == [10, 25, 10]
    assert not set(speakers[:50][is_dev[:50]]) & set(speakers[:50][~is_dev[:50]])
