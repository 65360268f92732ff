"""Synthetic tissue, written as real slide files, for the demo and the tests."""
