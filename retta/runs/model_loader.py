"""How to load a model, and what that takes from the data."""

from collections.abc import Callable
from dataclasses import dataclass

from retta.models.classifier import Classifier


@dataclass(frozen=True, eq=False)
class ModelLoader:
    """A model that needs neither is loaded once, and serves every data set of a sweep."""

    load: Callable[..., Classifier]  # of the data's `example`, `image_side` and `class_names`
    needs_image_side: bool = False
    needs_class_names: bool = False
