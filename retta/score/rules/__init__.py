"""How each torch operation acts on jets. Importing a module files its rules."""

from retta.score.rules import (  # noqa: F401
    activations,
    attention,
    composites,
    fallback,
    layers,
    linear,
    norm_layers,
)
