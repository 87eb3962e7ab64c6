"""Supervised training of the source models that the project provides."""
