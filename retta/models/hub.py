"""Classifiers from Hugging Face's transformers, which is an optional dependency."""

from pathlib import Path
from typing import Any

from retta.errors import InputError, first_line, require


def import_transformers() -> Any:
    try:
        import transformers
    except ImportError as error:
        raise InputError(
            "This model needs the transformers package. Install it: pip install transformers"
        ) from error
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def from_pretrained(auto_class: str, name: str | Path, **options: Any) -> Any:
    """A model, tokenizer or configuration, by its name on the hub or its folder."""
    loader = getattr(import_transformers(), auto_class)
    try:
        return loader.from_pretrained(str(name), **options)
    except Exception as error:  # each library on the way to the hub has exceptions of its own
        raise InputError(
            f"Cannot load '{name}': {first_line(error)}. Check the name. Without internet, give "
            "the path of a folder written by save_pretrained."
        ) from error


def trained_model(auto_class: str, name: str | Path, **options: Any) -> Any:
    """Transformers fills in missing weights at random; that is refused here."""
    model, report = from_pretrained(
        auto_class, name, output_loading_info=True, dtype="float32", **options
    )
    missing = sorted(report["missing_keys"])
    require(
        not missing,
        f"'{name}' has no trained weights for {', '.join(missing[:3])}. "
        "Choose a checkpoint that was fine-tuned for classification.",
    )
    return model
