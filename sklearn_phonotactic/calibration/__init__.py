"""Calibration and fusion of classifier scores."""

lazy from ._calibrator import ScoreCalibrator

__all__ = ["ScoreCalibrator"]
