from sklearn_phonotactic._utils.text_tables import format_text_table


def test_format_text_table_right_aligns_numeric_columns():
    rows = [["name", "count", "note"], ["a", "1,200", "ok"], ["longer", "5%", ""]]
    assert format_text_table(rows).split("\n") == [
        "name    count  note",
        "a       1,200  ok",
        "longer     5%",
    ]


def test_format_text_table_uses_explicit_alignments():
    rows = [["label", "text"], ["1", "a"]]
    assert format_text_table(rows, "<>") == "label  text\n1         a"


def test_format_text_table_pads_by_display_width():
    rows = [["name", "n"], ["中文", "1"], ["e\u0301", "2"]]
    assert format_text_table(rows) == "name  n\n中文  1\ne\u0301     2"
