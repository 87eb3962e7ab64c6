"""The words by which a zero-shot model knows the classes of a data set."""

import re
from collections import defaultdict
from collections.abc import Sequence

from retta.data.classes import wordnet_ids
from retta.data.spelling import WORDNET_ID, fold_separators, is_id
from retta.errors import InputError, require, some_of
from retta.models.templates import import_open_clip

_LIST = "in a file, one per line, and give it as data.classes=FILE."
# What folders and lists have around a name: "n02085620-Chihuahua", "001.Albatross", "tench, Tinca".
_AROUND = (rf"^({WORDNET_ID.pattern}|\d+)[._\s-]+", r"\s*,.*$")


def in_words(names: Sequence[str]) -> tuple[str, ...]:
    """Return each class's name as it would stand in a sentence.

    >>> in_words(["001.Sooty_Albatross", "002.Least_Auklet"])
    ('Sooty Albatross', 'Least Auklet')
    """
    require(
        names,
        f"CLIP needs the names of the classes, and this data set gives none. Write them {_LIST} "
        "With Datasets in Python, give model=retta.ZeroShot(clip, class_names).",
    )
    words = [name.replace("_", " ") for name in _trimmed(names)]
    spellings = defaultdict(set)
    for name, word in zip(names, words, strict=True):
        spellings[fold_separators(word)].add(name)
    if alike := next((sorted(same) for same in spellings.values() if len(same) > 1), None):
        raise InputError(f"CLIP cannot tell {some_of(alike)} apart. Spell each class in one way.")
    if any(map(WORDNET_ID.fullmatch, words)):
        usual = dict(zip(wordnet_ids(), import_open_clip().IMAGENET_CLASSNAMES, strict=True))
        words = [usual.get(name.lower(), name) for name in words]
    if ids := [name for name in words if is_id(name)]:
        form = "'n02084071 dog'" if WORDNET_ID.fullmatch(ids[0]) else f"'{ids[0]} dog'"
        raise InputError(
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


def require_same_order(in_model: Sequence[str], in_data: Sequence[str]) -> None:
    """Refuse class names that the user gave the model in another order than the data's."""
    known = list(map(fold_separators, in_model))
    for label, name in enumerate(
        map(fold_separators, in_data) if len(in_data) == len(known) else ()
    ):
        require(
            name == known[label] or name not in known,
            f"The data's class {label} is '{in_data[label]}', and the model's is "
            f"'{in_model[label]}'. Give the names in the data's order: {some_of(in_data)}.",
        )


def _trimmed(names: Sequence[str]) -> Sequence[str]:
    """Drop a number that all names start with, and synonyms, unless names would then be alike."""
    for pattern, needed in zip(_AROUND, (all, any), strict=True):
        shorter = [re.sub(pattern, "", name) for name in names]
        is_met = needed(short != name for short, name in zip(shorter, names, strict=True))
        if is_met and all(shorter) and len(set(shorter)) == len(set(names)):
            names = shorter
    return names
