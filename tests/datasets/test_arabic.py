import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from sklearn_phonotactic.datasets import _arabic, fetch_arabic_dialects

FILES = {
    "EGY.phones": b"one a A $ \ntwo \n",
    "MSA.phones": b"one b\n",
    "EGY.phone_duration": b"two \none a_030 A_1200 $_000 \n",
    "MSA.phone_duration": b"one b_010\n",
}
SHARED_DATA = Path(__file__).parents[3] / "shared" / "data"


@pytest.fixture
def server(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests.append(self.path)
            content = self.server.files.get(Path(self.path).name)
            self.send_response(200 if content else 404)
            self.end_headers()
            self.wfile.write(content or b"")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.files = [], dict(FILES)
        checksums = {
            ("train", suffix): {
                dialect: hashlib.sha256(FILES[f"{dialect}.{suffix}"]).hexdigest()
                for dialect in ("EGY", "MSA")
            }
            for suffix in ("phones", "phone_duration")
        }
        monkeypatch.setattr(_arabic, "CHECKSUMS", checksums)
        base_url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(_arabic, "BASE_URL", base_url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def list_filenames(directory):
    return [path.name for path in directory.rglob("*") if path.is_file()]


def test_fetch_downloads_each_file_once(server, tmp_path):
    for _ in range(2):
        corpus = fetch_arabic_dialects(data_home=tmp_path)
        assert corpus.data == ["a A $", "", "b"]
        assert corpus.target.tolist() == ["EGY", "EGY", "MSA"]
        assert corpus.ids.tolist() == ["one", "two", "one"]
    assert server.requests == ["/train.IS2016/EGY.phones", "/train.IS2016/MSA.phones"]


def test_fetch_returns_durations_in_seconds(server, tmp_path):
    durations = fetch_arabic_dialects(data_home=tmp_path, durations=True).durations
    assert [row.tolist() for row in durations] == [[0.03, 1.2, 0], [], [0.01]]


def test_fetch_downloads_corrupt_cached_file_again(server, tmp_path):
    fetch_arabic_dialects(data_home=tmp_path)
    next(tmp_path.rglob("MSA.phones")).write_bytes(b"thr")
    with pytest.raises(OSError, match=r"MSA\.phones is corrupt"):
        fetch_arabic_dialects(data_home=tmp_path, download_if_missing=False)
    with pytest.warns(UserWarning, match=r"MSA\.phones"):
        assert fetch_arabic_dialects(data_home=tmp_path).data[-1] == "b"
    assert len(server.requests) == 3


@pytest.mark.parametrize(("content", "message"), [(b"three", "SHA256"), (None, "404")])
def test_fetch_reports_and_discards_failed_download(server, tmp_path, content, message):
    server.files["MSA.phones"] = content
    with pytest.raises(OSError, match=rf"MSA\.phones.*{message}"):
        fetch_arabic_dialects(data_home=tmp_path)
    assert list_filenames(tmp_path) == ["EGY.phones"]
    assert len(server.requests) == 2  # No retries.


def test_fetch_sends_no_request_when_offline_or_subset_is_unknown(server, tmp_path):
    with pytest.raises(OSError, match="is missing"):
        fetch_arabic_dialects(data_home=tmp_path, download_if_missing=False)
    with pytest.raises(ValueError, match="subset must be"):
        fetch_arabic_dialects(subset="dev", data_home=tmp_path)
    assert not server.requests


@pytest.mark.skipif(
    not (SHARED_DATA / "arabic-dialects").exists(), reason="needs the corpus"
)
@pytest.mark.parametrize(
    ("subset", "sizes"), [("train", (8225, 960)), ("test", (1562, 6))]
)
def test_fetch_verifies_and_parses_real_corpus(subset, sizes):
    corpus = fetch_arabic_dialects(
        subset=subset, data_home=SHARED_DATA, durations=True, download_if_missing=False
    )
    assert (len(corpus.data), corpus.data.count("")) == sizes
    assert [len(text.split()) for text in corpus.data] == list(
        map(len, corpus.durations)
    )
