"""The classes of the standard data sets."""

from functools import cache
from pathlib import Path

BUNDLED = Path(__file__).parent / "bundled"
GARMENTS = (
    *("t-shirt", "trouser", "pullover", "dress", "coat"),
    *("sandal", "shirt", "sneaker", "bag", "ankle boot"),
)


@cache
def wordnet_ids() -> list[str]:
    """Return ImageNet's 1,000 classes, in the order of a model's outputs."""
    from timm.data import ImageNetInfo  # slow to import, and often not needed

    return list(ImageNetInfo().label_names())


def imagenet_subset(name: str) -> list[int]:
    """Return the 200 outputs that "imagenet_r" or "imagenet_a" is scored on."""
    return [int(index) for index in (BUNDLED / f"{name}_classes.txt").read_text().split()]


def cifar_classes(count: int) -> list[str]:
    path = BUNDLED / f"cifar{count}_classes.txt"
    return [name.replace("_", " ") for name in path.read_text().split()] if path.exists() else []
