"""Displays in the style of scikit-learn's. They need the ``plot`` extra."""

from ._det import LanguageDetDisplay
from ._histograms import ParameterHistogramDisplay
from ._map import IVectorMapDisplay
from ._markers import MarkerNgramsDisplay
from ._penalty import PenaltyCurveDisplay

__all__ = [
    "IVectorMapDisplay",
    "LanguageDetDisplay",
    "MarkerNgramsDisplay",
    "ParameterHistogramDisplay",
    "PenaltyCurveDisplay",
]
