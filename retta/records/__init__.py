"""The files that runs write and reports read. Nothing here needs torch."""
