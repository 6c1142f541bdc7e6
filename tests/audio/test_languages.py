import pytest
from transformers.models.whisper.tokenization_whisper import LANGUAGES

from sklearn_phonotactic.audio._languages import UNKNOWN_LANGUAGE, match_languages

CODES = sorted(LANGUAGES.keys() - {"yue"})  # Only large-v3 has Cantonese.
LABELS = {
    "de": ["DE", " de ", "deu", "ger", "de-CH", "German"],
    "fa": ["fas", "per", "pes", "Farsi"],
    "he": ["iw", "heb"],
    "ht": ["Haitian Creole", "haitian_creole"],
    "jw": ["jv", "jav", "Javanese"],
    "nn": ["nno", "nn-NO"],
    "no": ["nb", "nob", "nb_NO", "nor", "Norwegian"],
    "pt": ["pt_BR", "por"],
    "sr": ["sr-Latn", "srp"],
    "tl": ["fil", "tgl", "fil_PH", "Filipino"],
    "zh": ["cmn", "zh-Hant-TW", "cmn_hans_cn", "Mandarin", "chi"],
}


@pytest.mark.parametrize("code", LABELS)
def test_match_languages_accepts_codes_tags_and_names(code):
    labels = LABELS[code]
    indices = match_languages(labels, CODES).tolist()
    assert indices == [CODES.index(code)] * len(labels)


def test_match_languages_finds_every_name_of_whisper():
    indices = match_languages([LANGUAGES[code].title() for code in CODES], CODES)
    assert indices.tolist() == list(range(len(CODES)))


def test_match_languages_returns_unknown_for_other_labels():
    labels = [0, 1.5, None, "", "-", "und", "x-de", "gsw", "yue", "Cantonese", "日本語"]
    assert set(match_languages(labels, CODES)) == {UNKNOWN_LANGUAGE}
    assert match_languages(["en"], []).tolist() == [UNKNOWN_LANGUAGE]
