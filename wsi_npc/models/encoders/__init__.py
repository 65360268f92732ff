"""Encoders, which turn pixels into features. Only `catalogue` and `hub` can be imported without torch."""
