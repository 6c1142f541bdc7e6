"""Finding a checkpoint's files, with a temporary cache and a mock of the download."""

import hashlib
import os
import subprocess
import sys
from types import SimpleNamespace

import huggingface_hub
import joblib
import pytest
from huggingface_hub.errors import CachedRepoTreeNotFoundError

from sklearn_phonotactic import CTCRecognizer
from sklearn_phonotactic.audio._checkpoints import locate_checkpoint
from sklearn_phonotactic.io import load_model

FILES = {"config.json": b"{}", "vocab.json": b"{}", "model.safetensors": b"weights"}
COMMITS = "a" * 40, "b" * 40


def write_files(directory, files=FILES):
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (directory / name).write_bytes(content)
    return directory


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The repository "user/model", whose downloads are recorded."""
    hub = SimpleNamespace(main=COMMITS[0], downloads=[])
    repository = tmp_path / "models--user--model"

    def download_snapshot(name, revision, allow_patterns, **options):
        if name != "user/model":
            raise OSError("404 Client Error\nDetails")
        commit = revision if revision in COMMITS else hub.main
        hub.downloads.append(allow_patterns)
        write_files(repository / "refs", {"main": hub.main.encode()})
        files = FILES | {"model.safetensors": commit.encode()}
        return str(write_files(repository / "snapshots" / commit, files))

    def get_tree(name, revision):
        if not hub.downloads:
            raise CachedRepoTreeNotFoundError
        return [SimpleNamespace(path=path) for path in [*FILES, "model.py"]]

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download_snapshot)
    monkeypatch.setattr(huggingface_hub, "get_cached_repo_tree", get_tree)
    return hub


def test_locate_checkpoint_of_directory_returns_digest(tmp_path):
    expected = tmp_path, None, hashlib.sha256(b"weights").hexdigest()
    assert locate_checkpoint(str(write_files(tmp_path)), None) == expected


@pytest.mark.parametrize("filename", ["config.json", "model.safetensors"])
def test_locate_checkpoint_reports_missing_file(tmp_path, filename):
    (write_files(tmp_path) / filename).rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(ValueError, match=f"has no {filename}"):
        locate_checkpoint(tmp_path, None)


def test_locate_checkpoint_downloads_only_data_and_only_once(hub):
    checkpoint = locate_checkpoint("user/model", None)
    assert checkpoint.revision == COMMITS[0]
    assert locate_checkpoint("user/model", COMMITS[0]) == checkpoint
    assert locate_checkpoint("user/model", None) == checkpoint
    [patterns] = hub.downloads
    assert all(name.endswith((".json", ".safetensors")) for name in patterns)


def test_locate_checkpoint_completes_partial_snapshot(hub):
    (locate_checkpoint("user/model", None).directory / "vocab.json").unlink()
    assert (locate_checkpoint("user/model", None).directory / "vocab.json").exists()


def test_locate_checkpoint_reports_failed_download(hub):
    with pytest.raises(ValueError, match=r"'user/other' is not a dir.*Client Error$"):
        locate_checkpoint("user/other", None)


def test_fit_offline_with_empty_cache_reports_checkpoint(tmp_path):
    code = "import sklearn_phonotactic as p; p.CTCRecognizer('user/model').fit()"
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    result = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, check=False
    )
    assert b"'user/model' is not a directory, and cannot be downloaded" in result.stderr


def test_locate_checkpoint_never_downloads_path_object(hub, tmp_path):
    with pytest.raises(ValueError, match="has no config"):
        locate_checkpoint(type(tmp_path)("user/model"), None)
    assert not hub.downloads


@pytest.mark.parametrize("content", [b"{", b"[]", b'{"\xe9": 1}'])
def test_read_json_of_invalid_file_reports_path(tmp_path, content):
    write_files(tmp_path, FILES | {"vocab.json": content})
    checkpoint = locate_checkpoint(tmp_path, None)
    assert checkpoint.read_json("absent.json") == {}
    with pytest.raises(ValueError, match=r"vocab\.json: .*JSON"):
        checkpoint.read_json("vocab.json")


@pytest.mark.parametrize("revision", [None, "main"])
def test_fitted_model_keeps_commit_after_branch_moves(hub, revision):
    model = CTCRecognizer("user/model", revision=revision).fit()
    hub.main = COMMITS[1]
    locate_checkpoint("user/model", COMMITS[1])
    assert model._locate_checkpoint().revision == model.revision_ == COMMITS[0]
    assert model.fit().revision_ == COMMITS[1]


def test_loaded_model_keeps_path_and_rejects_other_weights(tmp_path):
    joblib.dump(CTCRecognizer(write_files(tmp_path)).fit(), tmp_path / "model.joblib")
    model = load_model(tmp_path / "model.joblib")
    assert model._locate_checkpoint().directory == tmp_path
    write_files(tmp_path, {"model.safetensors": b"other weights"})
    with pytest.raises(ValueError, match=f"was fitted with {model.digest_[:12]}"):
        model.transform([])
