"""The equivalence of dense and sparse tiles, and the selection between them."""

import tracemalloc
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from sklearn_phonotactic import SnGMTransformer
from sklearn_phonotactic.decomposition import _tiles
from sklearn_phonotactic.decomposition._background import Background
from sklearn_phonotactic.decomposition._kernel import evaluate_tiles
from sklearn_phonotactic.decomposition._tiles import (
    DenseTiles,
    build_sparse_tiles,
    build_tiles,
)

RANK = 5
UNEVEN_WIDTHS = [1, 2, 2, 3, 7, 8, 8, 30, 31, 300]
EMPTY_ROWS = [0, 5, -1]
LIMIT_OVERRIDES = [
    {},
    {"PRODUCT_COLUMNS": 7, "MAX_PADDING": 0, "MAX_BLOCK_ROWS": 4},
    {"MAX_BLOCK_NNZ": 1},
    {"MAX_BLOCK_LOGITS": 1000},
]


class KernelInputs(NamedTuple):
    counts: csr_array
    background: Background
    T: np.ndarray
    W: np.ndarray


def make_kernel_inputs(widths, dtype=np.float64, n_rows=23, density=0.4):
    """Return random inputs with interleaved histories, empty columns and empty rows."""
    rng = np.random.default_rng(0)
    histories = rng.permutation(np.arange(len(widths)).repeat(widths))
    shape = n_rows, len(histories)
    counts = rng.gamma(1, 2, shape) * (rng.random(shape) < density)
    counts[:, ::11] = counts[EMPTY_ROWS] = 0
    counts = csr_array(counts.astype(dtype))
    totals = counts.sum(axis=0, dtype=float)
    with np.errstate(divide="ignore", invalid="ignore"):
        log_prob = np.log(totals / np.bincount(histories, totals)[histories])
    log_prob = np.where(totals > 0, log_prob, -np.inf).astype(dtype)
    background = Background(log_prob, histories)
    T, W = (rng.normal(0, 0.5, (size, RANK)).astype(dtype) for size in shape[::-1])
    return KernelInputs(background.select_free_counts(counts), background, T, W)


@pytest.mark.parametrize("limits", LIMIT_OVERRIDES)
@pytest.mark.parametrize("widths", [UNEVEN_WIDTHS, [400]])
@pytest.mark.parametrize(("dtype", "tol"), [(np.float32, 1e-5), (np.float64, 1e-13)])
def test_evaluate_tiles_dense_matches_sparse(monkeypatch, limits, widths, dtype, tol):
    for name, value in limits.items():
        monkeypatch.setattr(_tiles, name, value)
    counts, background, T, W = make_kernel_inputs(widths, dtype)
    for array in counts.data, counts.indices, counts.indptr, T, W:
        array.flags.writeable = False
    sparse_result, dense_result = (
        evaluate_tiles(tiles, T, W, grad_W=True, grad_T=True)
        for tiles in (
            build_sparse_tiles(counts, background, RANK),
            DenseTiles(counts, background),
        )
    )
    for actual, expected in zip(dense_result, sparse_result, strict=True):
        assert actual.dtype == expected.dtype
        assert_allclose(actual, expected, rtol=0, atol=tol * np.abs(expected).max())
    assert not dense_result.grad_T[~background.is_free].any()
    assert not dense_result.grad_W[EMPTY_ROWS].any()
    assert not dense_result.losses[EMPTY_ROWS].any()


@pytest.mark.parametrize("solver", ["lbfgs", "newton"])
def test_fit_transform_is_independent_of_tile_type(monkeypatch, solver):
    counts, background, _, _ = make_kernel_inputs(UNEVEN_WIDTHS)
    model = SnGMTransformer(3, histories=background.histories, solver=solver)
    monkeypatch.setattr(_tiles, "_is_dense_faster", lambda *_: True)
    dense_ivectors = model.fit_transform(counts)
    monkeypatch.setattr(_tiles, "_is_dense_faster", lambda *_: False)
    assert dense_ivectors.any()
    assert_allclose(dense_ivectors, model.fit_transform(counts), atol=1e-6)


@pytest.mark.parametrize(
    ("widths", "n_rows", "density", "is_dense"),
    [
        ([30] * 100, 300, 0.25, True),
        ([3000], 300, 0.5, True),
        ([30] * 100, 300, 0.01, False),
        ([3000], 300, 0.01, False),
        ([30] * 100, 8, 0.25, False),
        ([30] * 100, 300, 0, False),
    ],
)
def test_build_tiles_selects_type_by_density(widths, n_rows, density, is_dense):
    counts, background, _, _ = make_kernel_inputs(widths, np.float32, n_rows, density)
    assert isinstance(build_tiles(counts, background, 200), DenseTiles) == is_dense


def test_evaluate_tiles_dense_allocates_under_one_byte_per_count(monkeypatch):
    monkeypatch.setattr(_tiles, "MAX_BLOCK_NNZ", 20_000)
    counts, background, T, W = make_kernel_inputs([30] * 30, np.float32, 2000, 0.9)
    tracemalloc.start()
    try:
        tiles = build_tiles(counts, background, RANK)
        evaluate_tiles(tiles, T, W, grad_W=True, grad_T=True)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < counts.nnz
