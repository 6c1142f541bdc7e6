"""Subspace models that turn count vectors into iVectors."""

lazy from ._base import EmptySubspaceWarning
lazy from ._estimators import SMMTransformer, SnGMTransformer

__all__ = ["EmptySubspaceWarning", "SMMTransformer", "SnGMTransformer"]
