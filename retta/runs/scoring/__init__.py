"""From a step's logits to a cell's metrics and its growing files."""
