"""Trigram counts sampled from a known subspace model, at Soufifar et al.'s size."""

from itertools import product

import numpy as np
from scipy.sparse import csr_array

from sklearn_phonotactic import NgramCountVectorizer

N_TOKENS, N_COMPONENTS, N_UTTERANCES, MEAN_LENGTH = 33, 600, 9763, 1400
BLOCK_ROWS = 128
LOGIT_OFFSET_RMS = 0.8  # Between an utterance's logits and the background's.
LATTICE_DENSITY = 0.25
ALTERNATIVE_MASS = 0.4  # The fraction of a lattice's counts outside its best path.


class SyntheticModel:
    """A background trigram model and a subspace, from which to sample utterances.

    Each utterance samples its histories from the background's stationary distribution,
    and their successors from its utterance-specific model.

    Attributes
    ----------
    history_prob : ndarray of shape (n_tokens ** 2,)
        The stationary distribution of the histories.
    log_prob : ndarray of shape (n_tokens ** 3,)
        The background log probabilities m.
    components : ndarray of shape (n_components, n_tokens ** 3)
        T transposed. The variance of component k is proportional to 1 / (k + 5).
    """

    def __init__(self, n_tokens=N_TOKENS, n_components=N_COMPONENTS, seed=0):
        self.n_tokens, rng = n_tokens, np.random.default_rng(seed)
        # Zipfian unigram logits, plus random bigram and trigram terms.
        logits = -0.7 * np.log(np.arange(n_tokens) + 2)
        logits = logits + rng.normal(0, 0.9, (n_tokens,) * 2)
        weights = np.exp(logits + rng.normal(0, 0.7, (n_tokens,) * 3))
        prob = weights / weights.sum(axis=2, keepdims=True)
        history_prob = np.full((n_tokens,) * 2, n_tokens**-2)
        for _ in range(50):
            history_prob = np.einsum("ab,abc->bc", history_prob, prob)
        self.history_prob = history_prob.ravel()
        self.log_prob = np.log(prob, dtype=np.float32).ravel()
        variances = 1 / (np.arange(n_components, dtype=np.float32) + 5)
        scales = LOGIT_OFFSET_RMS * np.sqrt(variances / variances.sum())
        self.components = rng.standard_normal((n_components, prob.size), np.float32)
        self.components *= scales[:, None]

    def sample_counts(self, n_utterances, *, lattice=False, seed=1):
        """Return float32 `NgramCounts` with a column for every trigram.

        With ``lattice=True`` the counts are fractional, and nonzero in every history
        and in about `LATTICE_DENSITY` of the columns.
        """
        rng, blocks = np.random.default_rng(seed), []
        for start in range(0, n_utterances, BLOCK_ROWS):
            n_rows = min(BLOCK_ROWS, n_utterances - start)
            lengths = rng.gamma(4, MEAN_LENGTH / 4, n_rows).astype(int) + 1
            prob = self._sample_trigram_prob(n_rows, rng)
            counts = _sample_best_paths(prob, lengths, rng)
            if lattice:
                masses = ALTERNATIVE_MASS * lengths
                counts *= 1 - ALTERNATIVE_MASS
                counts += self._sample_alternatives(prob, masses, rng)
            blocks.append(_to_csr(counts))
        return self._stack_blocks(blocks)

    def compute_recovered_variance(self, components, n_leading=None):
        """Return the fraction of the true variance in the span of ``components``.

        Only the first ``n_leading`` true components count. The metric is the Fisher
        information, which ignores a constant added to the logits of a history.
        """
        true_components = self._whiten_components(self.components[:n_leading])
        estimates = self._whiten_components(components[components.any(axis=1)])
        projections = true_components @ np.linalg.qr(estimates.T).Q
        return float(np.square(projections).sum() / np.square(true_components).sum())

    def _whiten_components(self, components):
        prob = np.exp(self.log_prob, dtype=float).reshape(-1, self.n_tokens)
        offsets = components.reshape(-1, *prob.shape)
        offsets = offsets - np.vecdot(offsets, prob)[:, :, None]
        offsets *= np.sqrt(self.history_prob[:, None] * prob)
        return offsets.reshape(len(components), prob.size)

    def _sample_trigram_prob(self, n_rows, rng):
        W = rng.standard_normal((n_rows, len(self.components)), np.float32)
        weights = np.exp(W @ self.components + self.log_prob)
        weights = weights.reshape(n_rows, -1, self.n_tokens)
        scales = self.history_prob.astype(np.float32) / np.einsum("shl->sh", weights)
        weights *= scales[:, :, None]
        return weights.reshape(n_rows, -1)

    def _sample_alternatives(self, prob, masses, rng):
        """Distribute each row's mass over the trigrams that pass randomized pruning."""
        # The square root flattens the distribution, so some rare trigrams pass too.
        scores = np.sqrt(prob) / (rng.random(prob.shape, np.float32) + 1e-6)
        sample = scores[:, rng.integers(prob.shape[1], size=1000)]
        thresholds = np.quantile(sample, 1 - LATTICE_DENSITY, axis=1, keepdims=True)
        mask = (scores > thresholds).reshape(-1, self.n_tokens)
        mask[np.arange(len(mask)), scores.reshape(mask.shape).argmax(axis=1)] = True
        counts = prob * mask.reshape(prob.shape)
        counts *= (masses / counts.sum(axis=1)).astype(np.float32)[:, None]
        return counts

    def _stack_blocks(self, blocks):
        tokens = [f"p{index:02}" for index in range(self.n_tokens)]
        trigrams = list(product(tokens, repeat=3))
        template = NgramCountVectorizer((3, 3)).fit_transform(trigrams)
        sizes = np.concatenate([[0], *(np.diff(block.indptr) for block in blocks)])
        indptr = sizes.cumsum(dtype=np.int32)
        data, indices = np.empty(indptr[-1], np.float32), np.empty(indptr[-1], np.int32)
        stop = len(data)
        while blocks:  # Free each block after copying it, to limit the peak memory.
            block = blocks.pop()
            entries = slice(stop - block.nnz, stop)
            data[entries], indices[entries] = block.data, block.indices
            stop = entries.start
        shape = len(sizes) - 1, len(trigrams)
        counts = type(template)((data, indices, indptr), shape)
        counts.layout = template.layout
        return counts


def _sample_best_paths(prob, lengths, rng):
    counts = np.zeros_like(prob)
    for row, row_prob, length in zip(counts, prob, lengths, strict=True):
        cdf = row_prob.cumsum(dtype=float)
        samples = np.sort(rng.random(length)) * cdf[-1]
        np.add.at(row, cdf.searchsorted(samples), np.float32(1))
    return counts


def _to_csr(counts):
    """Return ``csr_array(counts)``, several times faster than that constructor."""
    flat_indices, width = np.flatnonzero(counts > 0), counts.shape[1]
    row_starts = np.arange(len(counts) + 1) * width
    indptr = flat_indices.searchsorted(row_starts).astype(np.int32)
    columns = flat_indices.astype(np.int32) % width
    return csr_array((counts.take(flat_indices), columns, indptr), counts.shape)
