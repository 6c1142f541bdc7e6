"""The alternative implementations that the benchmarks compare the library with."""

import gzip
import time
from collections import defaultdict
from graphlib import TopologicalSorter
from math import exp, inf, log1p
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.feature_extraction.text import CountVectorizer
lazy import fasttext
lazy import torch

# The best Adagrad settings found among batch sizes of 128 to 2,048, learning rates of
# 0.05 to 0.2, and initial scales of 0.01 and 0.1.
BATCH_SIZE, LEARNING_RATE, INITIAL_SCALE = 256, 0.1, 0.01
LABEL_PREFIX = "__label__"
EPSILON = "0"


def make_count_vectorizer(ngram_range):
    """Return scikit-learn's vectorizer for case-sensitive, space-separated tokens."""
    return CountVectorizer(
        ngram_range=ngram_range,
        tokenizer=str.split,
        token_pattern=None,
        lowercase=False,
    )


class FastTextClassifier(ClassifierMixin, BaseEstimator):
    """fastText's supervised model over token n-grams."""

    def __init__(self, order=3, n_epochs=25, learning_rate=0.5):
        self.order, self.n_epochs, self.learning_rate = order, n_epochs, learning_rate

    def fit(self, X, y):
        """Train on shuffled samples, as stochastic gradient descent requires."""
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        rows = np.random.default_rng(0).permutation(len(class_indices))
        lines = (f"{LABEL_PREFIX}{class_indices[row]} {X[row]}\n" for row in rows)
        with TemporaryDirectory() as directory:
            path = Path(directory, "train.txt")
            path.write_text("".join(lines))
            self.model_ = fasttext.train_supervised(
                str(path),
                wordNgrams=self.order,
                epoch=self.n_epochs,
                lr=self.learning_rate,
                dim=32,
                bucket=1_000_000,
                thread=1,
                verbose=0,
            )
        return self

    def decision_function(self, X):
        """Return the logits. fastText's probabilities are clipped."""
        vectors = np.array([self.model_.get_sentence_vector(text) for text in X])
        indices = [int(name.removeprefix(LABEL_PREFIX)) for name in self.model_.labels]
        return vectors @ self.model_.get_output_matrix()[np.argsort(indices)].T

    def predict(self, X):
        """Return the class with the highest logit."""
        return self.classes_[self.decision_function(X).argmax(axis=1)]


def train_autograd_smm(
    counts,
    n_components,
    alpha,
    device="cpu",
    batch_size=BATCH_SIZE,
    learning_rate=LEARNING_RATE,
):
    """Train SMM with Adagrad, and yield the elapsed seconds and loss of each step.

    Each step uses all rows. The gradient is accumulated over batches of dense rows,
    which is faster than a single matrix product.
    """
    torch.manual_seed(0)  # Also completes the lazy import, which must not be timed.
    start_time = time.perf_counter()
    entries = counts[np.diff(counts.indptr) > 0].tocoo()
    counts = torch.zeros(entries.shape, device=device)
    counts[entries.coords] = torch.tensor(entries.data, device=device)
    background = torch.log(counts.sum(0) / counts.sum())
    T, W = (
        (INITIAL_SCALE * torch.randn(n, n_components, device=device)).requires_grad_()
        for n in counts.shape[::-1]
    )
    optimizer = torch.optim.Adagrad([T, W], lr=learning_rate)
    while True:
        optimizer.zero_grad()
        penalty = alpha / 2 * (T.square().sum() + W.square().sum())
        penalty.backward()
        loss = penalty.detach().double()
        for start in range(0, len(W), batch_size):
            rows = slice(start, start + batch_size)
            log_prob = torch.log_softmax(torch.addmm(background, W[rows], T.T), dim=1)
            batch_loss = -(counts[rows] * log_prob).sum()
            batch_loss.backward()
            loss += batch_loss.detach()
        loss = loss.item()  # Waits for the device.
        yield time.perf_counter() - start_time, loss
        optimizer.step()


class DictLattice(NamedTuple):
    """A lattice in pure Python. ``arcs[source]`` lists (target, token, score)."""

    start_node: str
    arcs: dict
    final_scores: dict


def read_kaldi_archive(path):
    """Yield a `DictLattice` for each CompactLattice of a gzipped text archive."""
    with gzip.open(path, "rt") as lines:
        for _utterance_id in lines:
            arcs, final_scores, start_node = defaultdict(list), {}, None
            for line in lines:
                if not (fields := line.split()):
                    break
                score = 0
                if len(fields) in (2, 4):
                    graph_cost, acoustic_cost, _ = fields[-1].split(",")
                    score = -float(graph_cost) - float(acoustic_cost)
                if len(fields) > 2:
                    arcs[fields[0]].append((fields[1], fields[2], score))
                else:
                    final_scores[fields[0]] = score
                start_node = start_node or fields[0]
            yield DictLattice(start_node, arcs, final_scores)


def compute_expected_counts(lattice, scale, order):
    """Return the expected count of each n-gram up to ``order``, by forward-backward."""
    start_node, arcs, final_scores = lattice
    successors = {node: [arc[0] for arc in outgoing] for node, outgoing in arcs.items()}
    reverse_order = list(TopologicalSorter(successors).static_order())
    beta = {}
    for node in reverse_order:
        total = scale * final_scores.get(node, -inf)
        for target, _, score in arcs[node]:
            suffix_score = scale * score + beta[target]
            total = max(total, suffix_score) + log1p(exp(-abs(total - suffix_score)))
        beta[node] = total

    counts = defaultdict(float)
    histories = defaultdict(lambda: defaultdict(float), {start_node: {(): 1.0}})
    for node in reversed(reverse_order):
        source_histories = histories.pop(node).items()
        for target, token, score in arcs[node]:
            arc_prob = exp(scale * score + beta[target] - beta[node])
            target_histories = histories[target]
            for history, mass in source_histories:
                ngram = history if token == EPSILON else (*history, token)
                if token != EPSILON:
                    counts[ngram] += mass * arc_prob
                target_histories[ngram[1 - order :]] += mass * arc_prob
    for ngram, count in list(counts.items()):
        for start in range(1, len(ngram)):
            counts[ngram[start:]] += count
    return counts
