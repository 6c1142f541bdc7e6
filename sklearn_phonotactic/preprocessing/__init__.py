"""Normalization of counts and iVectors for linear classifiers."""

lazy from ._count_damper import CountDamper
lazy from ._length_normalizer import LengthNormalizer

__all__ = ["CountDamper", "LengthNormalizer"]
