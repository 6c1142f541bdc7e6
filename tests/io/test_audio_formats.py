import io
import os
import socket
import struct
import tempfile
import threading
from contextlib import suppress
from functools import cache

import av
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_phonotactic._utils.errors import FileError
from sklearn_phonotactic.io._audio import check_recording, load_recording

RATE = 16_000
SAMPLES = np.random.default_rng(0).normal(0, 0.1, 2 * RATE).astype(np.float32)
ID3V1_TAG = b"TAG" + b"Title".ljust(125, b"\0")
# Like cover art, its content has bytes that resemble MP3 frame headers.
ID3V2_TAG = b"ID3\3\0\0\0\0\x20\0" + b"\xff\xfb\x90\x64" * 1024
LIST_CHUNK = b"LIST" + struct.pack("<I", 4000) + b"INFO".ljust(4000, b"x")
SOUNDFILE_FORMATS = "WAV WAVEX RF64 W64 AIFF AU CAF NIST FLAC OGG MP3".split()  # noqa: SIM905


class Pipe(io.BytesIO):
    """A file object that cannot seek."""

    def seekable(self):
        return False

    def seek(self, *args):
        raise io.UnsupportedOperation("seek")


@cache
def write_soundfile(file_format, rate=RATE, channel_count=1, subtype=None):
    samples = np.tile(np.resize(SAMPLES, 2 * rate)[:, None], channel_count)
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=file_format)
    return file.getvalue()


@cache
def write_pyav(muxer, codec, streamed=False, **options):
    file = Pipe() if streamed else io.BytesIO()
    with av.open(file, "w", muxer, options=options) as container:
        stream = container.add_stream(codec, RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(SAMPLES[None], "flt", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


CHECKED_WRITERS = {
    **{name: lambda name=name: write_soundfile(name) for name in SOUNDFILE_FORMATS},
    "adpcm-wav": lambda: write_soundfile("WAV", subtype="MS_ADPCM"),
    "gsm-wav": lambda: write_soundfile("WAV", subtype="GSM610"),
    "mp3-wav": lambda: write_pyav("wav", "libmp3lame"),
    "opus": lambda: write_pyav("ogg", "libopus"),
    "m4a": lambda: write_pyav("ipod", "aac"),
    "fragmented-mp4": lambda: write_pyav("mp4", "aac", True, movflags="empty_moov"),
    "webm": lambda: write_pyav("webm", "libopus"),
    "live-webm": lambda: write_pyav("webm", "libopus", True, live="1"),
    "streamed-flac": lambda: write_pyav("flac", "flac", True),
    "streamed-mp3": lambda: write_pyav("mp3", "libmp3lame", True),
    "aac": lambda: write_pyav("adts", "aac"),
    "flv": lambda: write_pyav("flv", "aac"),
    "mpegts": lambda: write_pyav("mpegts", "aac"),
    "wavpack": lambda: write_pyav("wv", "wavpack"),
}


def load_samples(recording):
    return load_recording(recording, 0, RATE, None) / 32768


def measure_duration(recording):
    return len(load_samples(recording)) / RATE


@pytest.mark.parametrize("name", CHECKED_WRITERS)
def test_load_recording_reads_whole_file_and_rejects_truncated_copies(tmp_path, name):
    content = CHECKED_WRITERS[name]()
    (path := tmp_path / "clip").write_bytes(content)
    check_recording(path, 0)
    assert 2 <= measure_duration(path) < 2.15
    for size in len(content) // 3 + 1, len(content) * 9 // 10 + 1, len(content) - 101:
        path.write_bytes(content[:size])
        with pytest.raises(FileError, match=r"clip: .*truncated"):
            load_samples(path)


@pytest.mark.parametrize("name", SOUNDFILE_FORMATS)
def test_load_recording_matches_libsndfile(name):
    content = write_soundfile(name)
    expected = soundfile.read(io.BytesIO(content))[0]
    assert_allclose(load_samples(content), expected, atol=1e-4)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_24", "PCM_32", "DOUBLE", "ALAW"])
def test_load_recording_scales_each_sample_format(subtype):
    content = write_soundfile("WAV", RATE, 2, subtype)
    expected = soundfile.read(io.BytesIO(content))[0][:, 0]
    assert_allclose(load_samples(content), expected, atol=1e-6)


@pytest.mark.parametrize("name", SOUNDFILE_FORMATS)
def test_check_recording_rejects_truncated_file_and_missing_channel(tmp_path, name):
    (path := tmp_path / "clip").write_bytes(write_soundfile(name))
    with pytest.raises(FileError, match=r"clip: it has 1 channel.*channel=1"):
        check_recording(path, 1)
    path.write_bytes(write_soundfile(name)[:-500])
    with pytest.raises(FileError, match=r"clip: .*truncated"):
        check_recording(path, None)


def test_load_recording_rejects_truncation_at_frame_or_page_boundary():
    ogg, mp3 = write_soundfile("OGG"), write_pyav("mp3", "libmp3lame")
    with av.open(io.BytesIO(mp3)) as container:
        frame_offset = [packet.pos for packet in container.demux()][30]
    for content in ogg[: ogg.rindex(b"OggS")], mp3[:frame_offset]:
        for suffix in b"", content:
            with pytest.raises(FileError, match="truncated"):
                load_samples(content + suffix)


@pytest.mark.parametrize("name", ["OGG", "FLAC", "MP3"])
def test_load_recording_rejects_file_with_overwritten_range(name):
    content = bytearray(write_soundfile(name))
    middle = len(content) * 2 // 3
    content[middle : middle + 2000] = bytes(2000)
    with pytest.raises(FileError, match="truncated"):
        load_samples(content)


@pytest.mark.parametrize("muxer", ["wav", "w64", "aiff", "au", "caf"])
def test_load_recording_reads_pcm_written_to_pipe(muxer):
    content = write_pyav(muxer, "pcm_s16le" if "w" in muxer else "pcm_s16be", True)
    assert_allclose(load_samples(content), SAMPLES, atol=1e-4)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
@pytest.mark.parametrize("size", [0, 1602, 63_000, 0x7FFFF000, 0xFFFFFFFF])
def test_load_recording_ignores_stale_wav_size(subtype, size):
    content = write_soundfile("WAV", subtype=subtype)
    stale = b"RIFF" + bytes(4) + content[8:40] + struct.pack("<I", size) + content[44:]
    assert_array_equal(load_samples(stale), load_samples(content))


def test_load_recording_reads_samples_that_resemble_chunk_after_stale_size():
    header = write_soundfile("WAV")[:40] + bytes(4)
    samples = b"abcd" + struct.pack("<I", 100) + bytes(8 * RATE - 8)
    assert measure_duration(header + samples) == 4


def test_load_recording_reads_chained_ogg_after_padding():
    content = write_soundfile("OGG")
    assert measure_duration(content + bytes(100) + content) == 4


def test_load_recording_rejects_ape_tag_that_is_larger_than_file():
    footer = b"APETAGEX" + struct.pack("<4I8x", 2000, 2**30, 0, 0)
    with pytest.raises(FileError, match="truncated"):
        load_samples(write_soundfile("FLAC")[:-500] + footer)


@pytest.mark.parametrize(
    ("name", "prefix", "suffix"),
    [
        ("WAV", b"", LIST_CHUNK),
        ("WAV", b"", b"id3 " + struct.pack("<I", len(ID3V2_TAG)) + ID3V2_TAG),
        *((name, ID3V2_TAG, ID3V1_TAG) for name in ("WAV", "FLAC", "OGG", "MP3")),
        ("MP3", ID3V2_TAG + bytes(700), bytes(700)),
        ("MP3", b"junk" * 300, b"junk"),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_load_recording_ignores_metadata(name, prefix, suffix):
    content = write_soundfile(name)
    assert_array_equal(load_samples(prefix + content + suffix), load_samples(content))


@pytest.mark.parametrize("name", ["OGG", "MP3", "FLAC", "WAV", "AIFF"])
def test_load_recording_reads_concatenated_files_of_different_formats(name):
    parts = [write_soundfile(name, *x) for x in [(RATE, 1), (RATE, 1), (22_050, 2)]]
    expected = np.concatenate([load_samples(part) for part in parts])
    assert_allclose(load_samples(b"".join(parts)), expected, atol=1e-6)
    if name == "MP3":
        tagged = b"".join(ID3V2_TAG + part + ID3V1_TAG for part in parts)
        assert_allclose(load_samples(tagged), expected, atol=1e-6)


@pytest.mark.parametrize("name", ["opus", "m4a", "webm", "live-webm", "streamed-mp3"])
def test_load_recording_reads_file_concatenated_with_itself(name):
    content = CHECKED_WRITERS[name]()
    assert measure_duration(content * 2) == 2 * measure_duration(content)


@pytest.mark.parametrize("name", ["WAV", "m4a"])
def test_load_recording_accepts_buffers_and_file_objects(name):
    content = CHECKED_WRITERS[name]()
    embedded, just_written = io.BytesIO(b"prefix" + content), io.BytesIO()
    embedded.seek(6)
    just_written.write(content)
    for recording in (
        *(bytearray(content), memoryview(content), Pipe(content)),
        *(embedded, embedded, just_written),
    ):
        assert_array_equal(load_samples(recording), load_samples(content))
    assert embedded.tell() == 6
    with pytest.raises(FileError, match=r"Recording 0: .*binary mode"):
        load_samples(io.StringIO("text"))


def test_load_recording_accepts_file_proxy():
    with tempfile.NamedTemporaryFile() as file:
        file.write(content := write_soundfile("FLAC"))
        assert_array_equal(load_samples(file), load_samples(content))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="Needs named pipes.")
def test_check_recording_does_not_consume_named_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    content = write_soundfile("FLAC")
    threading.Thread(target=path.write_bytes, args=[content], daemon=True).start()
    check_recording(path, None)
    assert measure_duration(path) == 2


@pytest.mark.parametrize("name", ["list.m3u8", "list.ffconcat", "list.wav"])
@pytest.mark.parametrize(
    "template",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile {}\n",
    ],
    ids=["hls", "ffconcat"],
)
def test_load_recording_opens_nothing_that_playlist_names(
    tmp_path, monkeypatch, name, template
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.aac").write_bytes(write_pyav("adts", "aac"))
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/other.aac"
        for target in "other.aac", tmp_path / "other.aac", url:
            (tmp_path / name).write_text(template.format(target))
            with pytest.raises(FileError, match="not audio in a supported format"):
                load_samples(name)
        with pytest.raises(OSError, match="other"):
            load_samples(url)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("name", CHECKED_WRITERS)
def test_load_recording_of_damaged_header_raises_only_file_error(name):
    rng = np.random.default_rng(0)
    for _ in range(8):
        content = np.frombuffer(CHECKED_WRITERS[name](), np.uint8).copy()
        content[rng.integers(0, 100, 3)] = rng.choice([0, 255, 7], 3)
        with suppress(FileError):
            load_samples(content.tobytes())


def test_load_recording_reads_short_gsm_and_rejects_partial_frame():
    soundfile.write(file := io.BytesIO(), SAMPLES[:480], 8000, "GSM610", format="RAW")
    assert measure_duration(file.getvalue()) == 0.06
    with pytest.raises(FileError, match="truncated"):
        load_samples(file.getvalue()[:-1])


def test_load_recording_of_empty_wav_has_no_samples():
    soundfile.write(file := io.BytesIO(), np.zeros(0), RATE, format="WAV")
    assert measure_duration(file.getvalue()) == 0


def test_load_recording_rejects_text_with_audio_suffix(tmp_path):
    (path := tmp_path / "a.gsm").write_text("<html>Not found</html>" * 99)
    with pytest.raises(FileError, match=r"a\.gsm: .*not audio"):
        load_samples(path)
