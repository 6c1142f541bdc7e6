import numpy as np
import pytest
from scale import compute_background_loss, measure_fit
from synthetic_counts import SyntheticModel

from sklearn_phonotactic import SnGMTransformer


@pytest.mark.parametrize("lattice", [False, True])
def test_fit_on_sampled_counts_recovers_true_subspace(lattice):
    true_model = SyntheticModel(n_tokens=8, n_components=4)
    counts = true_model.sample_counts(400, lattice=lattice)
    assert (counts.dtype, counts.indices.dtype) == (np.float32, np.int32)
    fitted_components = SnGMTransformer(4).fit(counts).components_
    assert true_model.compute_recovered_variance(fitted_components) > 0.95
    random_components = SyntheticModel(8, 4, seed=1).components
    assert true_model.compute_recovered_variance(random_components) < 0.1


def test_sample_counts_for_lattice_covers_all_histories_and_quarter_of_columns():
    counts = SyntheticModel(n_components=4).sample_counts(20, lattice=True).toarray()
    assert counts.reshape(20, 33**2, 33).any(axis=2).all()
    assert 0.22 < (counts > 0).mean() < 0.3


@pytest.mark.parametrize("n_components", [4, 12, 30])
def test_measure_fit_extended_reports_iteration_count_of_default_fit(n_components):
    counts = SyntheticModel(n_tokens=8, n_components=n_components).sample_counts(200)
    model = SnGMTransformer(n_components).fit(counts)
    is_observed = np.isfinite(model.feature_log_prob_)
    expected = -counts.sum(axis=0)[is_observed] @ model.feature_log_prob_[is_observed]
    assert compute_background_loss(counts) == pytest.approx(expected, rel=1e-5)
    measurement = measure_fit(counts, n_components, extended=True)
    assert measurement.n_iter == model.n_iter_
    assert 0.9 < measurement.gain_fraction <= 1
