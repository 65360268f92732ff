"""Recipes, sampling, augmentation and the training loop."""
