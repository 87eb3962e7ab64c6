"""The evaluation loop, and the folders, checkpoints and records around it."""
