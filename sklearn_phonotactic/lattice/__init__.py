"""Weighted acyclic graphs of alternative token sequences."""

lazy from ._lattice import Lattice

__all__ = ["Lattice"]
