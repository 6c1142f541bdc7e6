"""Cutting recordings into windows, and mapping a function over those."""

from itertools import count, islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_phonotactic.audio._windows import (
    FRAME_SAMPLES,
    MIN_SAMPLES,
    Window,
    iter_windows,
    map_windows,
    merge_windows,
    select_device,
    split_signal,
)

NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, 80_000).astype(np.float32)


def count_samples(batch):
    return list(map(len, batch))


@given(st.integers(0, len(NOISE)), st.integers(2, 60), st.integers(1, 30))
def test_split_signal_is_lossless_and_independent_of_blocks(
    length, max_frames, block_count
):
    signal, max_samples = NOISE[:length], max_frames * FRAME_SAMPLES
    parts = list(split_signal(np.array_split(signal, block_count), max_frames))
    assert_array_equal(np.concatenate(parts), signal)
    lengths = count_samples(parts)
    assert lengths == count_samples(split_signal([signal], max_frames))
    assert min(length, max_samples / 3) <= min(lengths) <= max(lengths) <= max_samples


def test_split_signal_cuts_after_quietest_frame():
    signal = NOISE.copy()
    signal[93 * FRAME_SAMPLES : 94 * FRAME_SAMPLES] = 0
    assert len(next(split_signal([signal], 100))) == 94 * FRAME_SAMPLES


def test_iter_windows_yields_scaled_channel_with_offsets():
    X = [(np.column_stack([0 * x, x]), 16_000) for x in (NOISE, NOISE[:0])]
    *windows, empty_window = iter_windows(X, 1, 2)
    assert (empty_window.recording_index, len(empty_window.samples)) == (1, 0)
    assert sum(len(window.samples) for window in windows) == len(NOISE)
    for index, start, samples in windows:
        assert (index, samples.dtype) == (0, np.float32)
        assert_allclose(samples, NOISE[start : start + len(samples)], atol=1e-6)


@pytest.mark.parametrize(("batch_size", "n_jobs"), [(None, 1), (2, 3), (9, 2)])
def test_map_windows_keeps_order_and_skips_windows_without_signal(batch_size, n_jobs):
    signals = NOISE, NOISE[: MIN_SAMPLES - 1], np.ones(9000), NOISE[:MIN_SAMPLES]
    windows = [Window(index, 0, signal) for index, signal in enumerate(signals)]
    pairs = map_windows(count_samples, windows, "cpu", batch_size, n_jobs)
    assert [result for _, result in pairs] == [len(NOISE), None, None, MIN_SAMPLES]


def test_map_windows_reads_bounded_number_of_windows_ahead():
    indices = count()
    windows = (Window(index, 0, NOISE) for index in indices)
    pairs = map_windows(count_samples, windows, "cpu", None, 2)
    assert len(list(islice(pairs, 5))) == 5
    pairs.close()
    assert next(indices) < 20


def test_map_windows_restores_torch_threads_after_error(request):
    def raise_thread_count(batch):
        raise RuntimeError(f"{torch.get_num_threads()} thread")

    thread_count = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(thread_count))
    torch.set_num_threads(3)
    with pytest.raises(RuntimeError, match="1 thread"):
        list(map_windows(raise_thread_count, [Window(0, 0, NOISE)] * 4, "cpu", None, 2))
    assert torch.get_num_threads() == 3


def test_merge_windows_restores_input_order():
    results = [(2, "a"), (2, None), (2, "b"), (0, None), (1, "c")]
    pairs = [(Window(index, 0, NOISE), result) for index, result in results]
    assert merge_windows(pairs, "".join) == ["", "c", "ab"]


def test_select_device_without_gpu_returns_cpu_and_rejects_unknown_name(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert select_device(None) == "cpu"
    with pytest.raises(ValueError, match="device='gpu'"):
        select_device("gpu")
