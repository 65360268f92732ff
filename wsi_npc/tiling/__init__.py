"""Tissue detection, the patch grid and the patch stream."""
