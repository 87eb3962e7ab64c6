"""Choosing each method's settings on held-out domains, with one budget for all."""
