"""Data sets, their domains, and corruptions."""
