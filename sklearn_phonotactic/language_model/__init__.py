"""Back-off n-gram classifiers, trained by maximum mutual information (MMI)."""

lazy from ._bigram import MMIBigramClassifier
lazy from ._classifiers import MMINgramClassifier

__all__ = ["MMIBigramClassifier", "MMINgramClassifier"]
