"""Classifiers that fuse several systems on out-of-fold scores."""

lazy from ._fusion import FusionClassifier
lazy from ._phonotactic import PhonotacticClassifier
lazy from ._pipeline import LikelihoodPipeline
lazy from ._spoken_language import SpokenLanguageClassifier

__all__ = [
    "FusionClassifier",
    "LikelihoodPipeline",
    "PhonotacticClassifier",
    "SpokenLanguageClassifier",
]
