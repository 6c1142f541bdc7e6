"""N-gram counts from tokens and lattices, and the layout of their columns."""

lazy from ._layout import NgramCounts, NgramLayout
lazy from ._vectorizer import NgramCountVectorizer

__all__ = ["NgramCountVectorizer", "NgramCounts", "NgramLayout"]
