import subprocess
import sys

import pytest
from numpy.testing import assert_allclose

from sklearn_phonotactic import SnGMTransformer, io

# Saves a checkpoint after every iteration, and exits with status 9 before the fifth.
CRASHING_FIT_SCRIPT = """
import os, sys
from sklearn_phonotactic import SnGMTransformer, io
from sklearn_phonotactic.decomposition import _checkpoint
from sklearn_phonotactic.decomposition._fit_state import FitState

_checkpoint.MAX_OVERHEAD, run = 1e9, FitState.run_iteration
FitState.run_iteration = lambda s: os._exit(9) if len(s.losses) == 4 else run(s)
counts = io.load_counts(sys.argv[1])[1]
SnGMTransformer(8, tol=1e-3).fit(counts, checkpoint=sys.argv[2])
"""


def test_fit_after_crash_resumes_from_checkpoint(tmp_path, counts, capsys):
    counts_path, checkpoint = tmp_path / "counts.npz", tmp_path / "fit.npz"
    io.save_counts(counts_path, counts)
    command = [sys.executable, "-c", CRASHING_FIT_SCRIPT, counts_path, checkpoint]
    assert subprocess.run(command).returncode == 9
    expected_losses = SnGMTransformer(8, tol=1e-3).fit(counts).loss_curve_
    resumed = SnGMTransformer(8, tol=1e-3, verbose=1)
    resumed.fit(io.ShardedCounts(counts_path), checkpoint=checkpoint)
    assert capsys.readouterr().out.startswith("Iteration 5:")
    assert_allclose(resumed.loss_curve_[:4], expected_losses[:4])
    loss_reduction = expected_losses[0] - expected_losses[-1]
    assert resumed.loss_curve_[-1] < expected_losses[-1] + 0.03 * loss_reduction

    # The checkpoint has now converged, so another fit runs no iteration.
    reloaded = SnGMTransformer(8, tol=1e-3, verbose=1)
    reloaded.fit(counts, checkpoint=checkpoint)
    assert not capsys.readouterr().out
    assert_allclose(reloaded.components_, resumed.components_, atol=1e-4)
    assert sorted(tmp_path.iterdir()) == [counts_path, checkpoint]


def test_fit_with_mismatched_checkpoint_raises_and_preserves_file(tmp_path, counts):
    checkpoint, text_path = tmp_path / "fit.npz", tmp_path / "notes.txt"
    SnGMTransformer(2).fit(counts, checkpoint=checkpoint)
    text_path.write_text("unrelated content")
    for model, X, path in (
        (SnGMTransformer(3), counts, checkpoint),
        (SnGMTransformer(2, alpha=1), counts, checkpoint),
        (SnGMTransformer(2), counts[::-1], checkpoint),
        (SnGMTransformer(2), counts, text_path),
    ):
        original_bytes = path.read_bytes()
        with pytest.raises(ValueError, match="not a checkpoint of a fit with these"):
            model.fit(X, checkpoint=path)
        assert path.read_bytes() == original_bytes
