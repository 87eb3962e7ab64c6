"""From class names to the model's outputs. Labels never depend on which classes are present."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from retta.data.lines import read_lines
from retta.errors import InputError, require, some_of, unknown

BUNDLED = Path(__file__).parent / "bundled"
SPLITS = {"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"}


@cache
def wordnet_ids() -> list[str]:
    """ImageNet's 1,000 classes, in the order of a model's outputs."""
    from timm.data import ImageNetInfo  # slow to import, and often not needed

    return list(ImageNetInfo().label_names())


def imagenet_subset(name: str) -> list[int]:
    """The 200 outputs that "imagenet_r" or "imagenet_a" is scored on."""
    return [int(index) for index in (BUNDLED / f"{name}_classes.txt").read_text().split()]


def read_class_list(path: Path) -> list[str]:
    """One name per line, in the order of the model's outputs."""
    names = [line.strip() for line in read_lines(path) if line.strip()]
    require(names, f"{path} is empty. List the model's classes in it, one per line.")
    require(len(set(names)) == len(names), f"{path} names a class twice. List each class once.")
    return names


def infer_classes(found: Sequence[str], count: int) -> list[str]:
    """The names of all of a model's `count` classes, where those found in the data settle them."""
    names = sorted(set(map(_canonical, found)))
    require(
        not {name.lower() for name in names} <= SPLITS,
        f"These look like splits, not classes: {some_of(names)}. Give one of them as data.root.",
    )
    if count == 1000 and any(re.fullmatch(r"n\d{8}", name) for name in names):
        return wordnet_ids()
    if 2 * sum(map(str.isdecimal, names)) > len(names):
        return [str(index) for index in range(count)]
    if len(names) == count:  # the order that torchvision's ImageFolder trains with
        return sorted(set(found))
    raise InputError(
        f"The data has {len(names)} classes ({some_of(names)}) "
        f"and the model has {count}, so their order is unknown. Remove stray folders, or list "
        "all the model's classes in a file, one per line, and give it as data.classes=FILE."
    )


def to_labels(found: Sequence[str], classes: Sequence[str], where: Path) -> list[int]:
    """Each name's position in `classes`. A number that is no name is taken as the position."""
    positions = {str(index): index for index in range(len(classes))}
    positions |= {_canonical(name): index for index, name in enumerate(classes)}
    labels = {name: positions.get(_canonical(name)) for name in set(found)}
    if strays := sorted(name for name, label in labels.items() if label is None):
        hint = unknown("class", strays[0], classes) if len(classes) <= 30 else ""
        if _canonical(strays[0]) == str(len(classes)):
            hint = f"If the labels count from 1, list the numbers 1 to {len(classes)} there."
        raise InputError(
            f"'{strays[0]}' in {where} is not one of the {len(classes)} classes. Remove or rename "
            f"it, or list the model's classes in data.classes=FILE. {hint}".strip()
        )
    numbers = {_canonical(name): label for name, label in labels.items()}
    merged = Counter(label for name, label in numbers.items() if name.isdecimal())
    if twice := sorted(name for name, label in numbers.items() if merged[label] > 1):
        raise InputError(
            f"The labels {some_of(twice)} in {where} would share a class, as data.classes numbers "
            "its lines differently. List the labels there as the data writes them."
        )
    return [labels[name] or 0 for name in found]


def _canonical(name: str) -> str:
    """macOS decomposes accents, and spreadsheets write 7 as 007 or 7.0."""
    number = re.fullmatch(r"0*([0-9]{1,9})([.,]0+)?", name)
    return number[1] if number else unicodedata.normalize("NFC", name)
