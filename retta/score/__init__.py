"""Exact score matching: second-order jets, the estimators built on them, a slow reference."""
