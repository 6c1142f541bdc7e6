"""A calibrator whose scales are given, for a model that needs no training."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._calibrator import ScoreCalibrator


def make_fixed_calibrator(
    classes: NDArray, priors: NDArray, knots: ArrayLike, scales: ArrayLike
) -> ScoreCalibrator:
    """Return a fitted calibrator of one system, with a scale at each of ``knots``."""
    model, n_classes = ScoreCalibrator(gaussian=False, priors=priors), len(classes)
    model.classes_, model.targets_, model.priors_ = classes, classes, priors
    model.knots_, model.scales_ = np.array(knots), np.array(scales)[:, None]
    model.offsets_ = np.zeros((len(model.scales_), n_classes))
    model.n_features_in_, model._types = n_classes, ["log"]
    model._floors, model._limits = np.ones(1), [np.zeros(3)]
    model._coefs, model._intercepts = [np.eye(n_classes)], [np.zeros(n_classes)]
    return model
