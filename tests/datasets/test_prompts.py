import pytest

from sklearn_phonotactic.datasets import load_prompts


def test_load_prompts_returns_aligned_fields():
    prompts = load_prompts(min_seconds=3)
    assert (
        len({len(prompts[key]) for key in ("data", "target", "prompt", "seconds")}) == 1
    )
    assert prompts.seconds.min() >= 3
    phones_per_second = (
        sum(len(text.split()) for text in prompts.data) / prompts.seconds.sum()
    )
    assert 5 < phones_per_second < 15


def test_load_prompts_description_states_confound_and_license():
    description = load_prompts().DESCR
    assert "confounded" in description
    assert "CC BY-SA 3.0" in description


def test_load_prompts_rejects_min_seconds_above_all_durations():
    with pytest.raises(ValueError, match="shorter than min_seconds=1000000"):
        load_prompts(min_seconds=1e6)
