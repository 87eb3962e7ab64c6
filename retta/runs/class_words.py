"""The words by which a zero-shot model knows the classes of a data set."""

import re
from collections.abc import Sequence

from retta.data.classes import wordnet_ids
from retta.data.spelling import WORDNET_ID, is_id
from retta.errors import require, some_of
from retta.models.templates import import_open_clip

_LIST = "in a file, one per line, and give it as data.classes=FILE."
# What folders and lists have around a name: "n02085620-Chihuahua", "001.Albatross", "tench, Tinca".
_AROUND = (rf"^({WORDNET_ID.pattern}|\d+)[._\s-]+", r"\s*,.*$")


def in_words(names: Sequence[str]) -> tuple[str, ...]:
    """
    >>> in_words(["001.Sooty_Albatross", "002.Least_Auklet"])
    ('Sooty Albatross', 'Least Auklet')
    """
    require(
        names,
        f"CLIP needs the names of the classes, and this data set gives none. Write them {_LIST}",
    )
    words = [name.replace("_", " ") for name in _trimmed(names)]
    if any(map(WORDNET_ID.fullmatch, words)):
        usual = dict(zip(wordnet_ids(), import_open_clip().IMAGENET_CLASSNAMES, strict=True))
        words = [usual.get(name.lower(), name) for name in words]
    if ids := [name for name in words if is_id(name)]:
        form = "'n02084071 dog'" if WORDNET_ID.fullmatch(ids[0]) else f"'{ids[0]} dog'"
        require(
            False,
            f"CLIP needs words for the classes, and there are none for {some_of(ids, 4)}. Name the "
            f"folders in words, or write each class's id and words, as in {form}, {_LIST}",
        )
    require(
        len(words) > 1,
        f"The data has only the class '{words[0]}', so there is nothing to choose between. If the "
        "class folders lie one level deeper, give the folder above them as data.root. Or write "
        f"all the classes {_LIST}",
    )
    return tuple(words)


def _trimmed(names: Sequence[str]) -> Sequence[str]:
    """A number is taken off only if all have one, and nothing that tells two names apart."""
    for pattern, needed in zip(_AROUND, (all, any), strict=True):
        shorter = [re.sub(pattern, "", name) for name in names]
        is_met = needed(short != name for short, name in zip(shorter, names, strict=True))
        if is_met and all(shorter) and len(set(shorter)) == len(set(names)):
            names = shorter
    return names
