"""Saving and restoring whatever a method in ordinary PyTorch keeps, without pickles."""
