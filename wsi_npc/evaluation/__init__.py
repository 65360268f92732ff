"""Metrics, intervals, calibration, Grad-CAM and complexity."""
