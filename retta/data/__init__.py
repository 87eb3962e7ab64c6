"""Data sets, corruptions and stream orders."""
