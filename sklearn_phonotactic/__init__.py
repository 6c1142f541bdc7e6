"""Phonotactic language and dialect identification with scikit-learn estimators."""

# Lazy, since importing scikit-learn takes a second and ``--help`` does not need it.
lazy from . import datasets, io, metrics, plot
lazy from .audio import (
    CTCRecognizer,
    GMMTokenizer,
    KMeansTokenizer,
    MFCCExtractor,
    PhoneRecognizer,
    SpeechEncoder,
)
lazy from .calibration import ScoreCalibrator
lazy from .decomposition import SMMTransformer, SnGMTransformer
lazy from .ensemble import (
    FusionClassifier,
    LikelihoodPipeline,
    PhonotacticClassifier,
    SpokenLanguageClassifier,
)
lazy from .feature_extraction import NgramCounts, NgramCountVectorizer, NgramLayout
lazy from .language_model import MMIBigramClassifier, MMINgramClassifier
lazy from .lattice import Lattice
lazy from .preprocessing import CountDamper, LengthNormalizer

__version__ = "0.1.0"

__all__ = [
    "CTCRecognizer",
    "CountDamper",
    "FusionClassifier",
    "GMMTokenizer",
    "KMeansTokenizer",
    "Lattice",
    "LengthNormalizer",
    "LikelihoodPipeline",
    "MFCCExtractor",
    "MMIBigramClassifier",
    "MMINgramClassifier",
    "NgramCountVectorizer",
    "NgramCounts",
    "NgramLayout",
    "PhoneRecognizer",
    "PhonotacticClassifier",
    "SMMTransformer",
    "ScoreCalibrator",
    "SnGMTransformer",
    "SpeechEncoder",
    "SpokenLanguageClassifier",
    "datasets",
    "io",
    "metrics",
    "plot",
]
