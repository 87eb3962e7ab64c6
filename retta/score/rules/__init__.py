"""How each torch operation acts on jets. Importing a module files its rules."""

from retta.score.rules import activations, attention, composites, fallback, layers, linear, norms

__all__ = ["activations", "attention", "composites", "fallback", "layers", "linear", "norms"]
