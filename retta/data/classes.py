"""ImageNet's classes, and the order of any others where the data alone must settle it."""

import re
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from retta.data.class_lists import ClassList
from retta.data.spelling import SPLITS, WORDNET_ID, canonical, is_number, loose
from retta.errors import InputError, require, some_of

BUNDLED = Path(__file__).parent / "bundled"
NOT_CLASSES = SPLITS | {"images"}
BY_NUMBER = "as a number is taken for the model's output of that number"
_VECTOR = re.compile(r"[\[(]?\s*[0-9.]+((,\s*|\s+)[0-9.]+)+\s*[])]?")


@cache
def wordnet_ids() -> list[str]:
    """ImageNet's 1,000 classes, in the order of a model's outputs."""
    from timm.data import ImageNetInfo  # slow to import, and often not needed

    return list(ImageNetInfo().label_names())


def imagenet_classes() -> ClassList:
    return ClassList([[wnid] for wnid in wordnet_ids()], "in ImageNet's order")


def imagenet_subset(name: str) -> list[int]:
    """The 200 outputs that "imagenet_r" or "imagenet_a" is scored on."""
    return [int(index) for index in (BUNDLED / f"{name}_classes.txt").read_text().split()]


def with_wordnet_ids(listed: ClassList) -> ClassList:
    """A list of ImageNet's names alone, in the usual order, also serves folders named by id."""
    ids = [name for names in listed.classes for name in names if WORDNET_ID.fullmatch(name)]
    if len(listed.classes) != 1000:
        return listed
    if ids:
        is_odd = ids != sorted(ids)  # as in the devkit's map_clsloc.txt
        odd = ", although nearly all ImageNet models have their WordNet ids in sorted order"
        return listed._replace(reason=listed.reason + odd * is_odd)
    from timm.data import ImageNetInfo

    usual = ImageNetInfo().label_descriptions()
    alike = sum(_first_name(a) == _first_name(b) for a, b in zip(listed.names, usual, strict=True))
    both = [[*names, wnid] for names, wnid in zip(listed.classes, wordnet_ids(), strict=True)]
    return listed._replace(classes=both) if alike > 500 else listed


def infer_classes(found: Collection[str], count: int) -> ClassList:
    """All of a model's `count` classes, where the names found in the data settle them."""
    names = sorted({canonical(name): name for name in sorted(found)}.values())
    require_no_splits(names)
    if count == 1000 and any(map(WORDNET_ID.match, names)):
        return imagenet_classes()
    if mostly_numbers(names):
        return ClassList([[str(index)] for index in range(count)], BY_NUMBER)
    require(
        not all(map(_VECTOR.fullmatch, names)),
        f"Labels such as '{names[0]}' hold several numbers. Give each image the number or the "
        "name of one class.",
    )
    if len(names) == count:  # the order that torchvision's ImageFolder trains with
        return ClassList([[name] for name in names], "by sorted order")
    cause = f"The data has {len(names)} classes ({some_of(names)}) and the model has {count}"
    if len(names) > count:
        raise InputError(
            f"{cause}. Remove those that the model lacks, spell each of the others in one way, or "
            "choose a model that was trained for this data."
        )
    deeper = " If the class folders lie one level deeper, give the folder above them as data.root."
    raise InputError(
        f"{cause}, so their order is unknown. List all {count} in a file, one per line, in the "
        "order of the model's outputs and spelt as in the data, and give it as data.classes=FILE."
        + deeper
        * (len(names) == 1)
    )


def mostly_numbers(names: Collection[str]) -> bool:
    return 2 * sum(map(is_number, names)) > len(names)


def require_no_splits(names: Sequence[str]) -> None:
    require(
        not {name.lower() for name in names} <= NOT_CLASSES,
        f"These look like splits, not classes: {some_of(names)}. Give one of them as data.root.",
    )


def _first_name(names: str) -> str:
    return loose(names.partition(",")[0])
