"""From manifests, class lists and the names of folders to a label for each input."""
