import pytest
from hypothesis import settings
lazy from wav2vec2_checkpoint import save_checkpoint
lazy from whisper_checkpoint import save_whisper

from sklearn_phonotactic import NgramCountVectorizer
from sklearn_phonotactic.datasets import load_prompts
lazy from sklearn_phonotactic.audio._networks import WindowEncoder

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def speech():
    """Real phone strings of two seconds or more, and their languages."""
    return load_prompts(min_seconds=2, return_X_y=True)


@pytest.fixture(scope="session")
def counts(speech):
    return NgramCountVectorizer().fit_transform(speech[0][::3])


@pytest.fixture(scope="session")
def ctc_checkpoint(tmp_path_factory):
    """The directory of a tiny wav2vec2 model with random weights."""
    return save_checkpoint(tmp_path_factory.mktemp("wav2vec2"))


@pytest.fixture(scope="session")
def whisper_checkpoint(tmp_path_factory):
    """The directory of a tiny multilingual Whisper model with random weights."""
    return save_whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture
def network_inputs(monkeypatch):
    """The bytes of each window that the encoder did not find in its cache."""
    encode, inputs = WindowEncoder._encode_windows, []

    def record_windows(self, windows):
        inputs.extend(samples.tobytes() for samples in windows)
        return encode(self, windows)

    monkeypatch.setattr(WindowEncoder, "_encode_windows", record_windows)
    return inputs
