"""The Pipelines that the benchmarks share, and those of Soufifar et al.'s Table 1."""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer
from sklearn.svm import LinearSVC

from sklearn_phonotactic import (
    LengthNormalizer,
    NgramCountVectorizer,
    SMMTransformer,
    SnGMTransformer,
)

ALPHA_GRID = (0.01, 0.1, 1, 3, 10, 30)
SVM_C_GRID = (0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10)
PAPER_MAX_ITER = 5
PAPER_SYSTEM = "Regularised SnGM"


def make_sngm_pipeline(ngram_range=(1, 3), **sngm_params):
    """Return the default Pipeline: counts, SnGM iVectors and logistic regression."""
    return make_pipeline(
        NgramCountVectorizer(ngram_range),
        SnGMTransformer(**sngm_params),
        LengthNormalizer(),
        LogisticRegression(),
    )


def make_paper_pipeline(*steps, ngram_range=(3, 3)):
    """Return counting, ``steps``, length normalization and the paper's classifier."""
    classifier = LogisticRegression(solver="liblinear", random_state=0)
    return make_pipeline(
        NgramCountVectorizer(ngram_range),
        *steps,
        LengthNormalizer(),
        OneVsRestClassifier(classifier),
    )


def make_pca_steps(n_components):
    """Return the steps that apply PCA to the square roots of relative frequencies."""
    pca = PCA(n_components, random_state=0)
    return Normalizer("l1"), FunctionTransformer(np.sqrt), pca


def make_tfidf_svm(sublinear_tf=False, C=1):
    """Return a linear SVM on the TF-IDF weights of 1–3-grams."""
    steps = TfidfTransformer(sublinear_tf=sublinear_tf), LinearSVC(C=C, random_state=0)
    return make_pipeline(NgramCountVectorizer(), *steps)


def build_candidates(n_components, alphas, phones):
    """Return the Pipelines to evaluate, as ``{system: {setting: pipeline}}``."""

    def build_regularized(transformer_class, **options):
        return {
            f"λ = {alpha:g}": make_paper_pipeline(
                transformer_class(n_components, alpha=alpha), **options
            )
            for alpha in alphas
        }

    def build_unregularized(transformer_class):
        transformer = transformer_class(n_components, alpha=0, max_iter=PAPER_MAX_ITER)
        return {"": make_paper_pipeline(transformer)}

    max_rank = min(NgramCountVectorizer((3, 3)).fit_transform(phones).shape) - 1
    return {
        "PCA": {"": make_paper_pipeline(*make_pca_steps(min(n_components, max_rank)))},
        "SMM": build_unregularized(SMMTransformer),
        "SnGM": build_unregularized(SnGMTransformer),
        PAPER_SYSTEM: build_regularized(SnGMTransformer),
        "Regularised SMM": build_regularized(SMMTransformer),
        "TF-IDF SVM, 1–3-grams": {
            f"C = {C:g}{', sublinear' * sublinear_tf}": make_tfidf_svm(sublinear_tf, C)
            for sublinear_tf in (False, True)
            for C in SVM_C_GRID
        },
        "Regularised SnGM, 1–3-grams": build_regularized(
            SnGMTransformer, ngram_range=(1, 3)
        ),
    }
