"""What several methods share. `retta.kit` is its public face."""
