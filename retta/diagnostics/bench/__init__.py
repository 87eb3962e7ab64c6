"""Timing and memory, measured side by side: `retta bench`."""
