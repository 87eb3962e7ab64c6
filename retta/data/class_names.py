"""All the classes of a data set, for a model that has none of its own."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from retta.data.class_lists import class_count
from retta.data.classes import infer_classes, mostly_numbers
from retta.data.listing import FileLists
from retta.data.manifests import Labels
from retta.data.spelling import canonical, whole_number

_CODE = re.compile(r"[A-Za-z]{1,2}[0-9]{1,4}")


def all_classes(
    files: FileLists, labels: Sequence[Labels], classes: Path | None, others: Collection[str] = ()
) -> Sequence[str]:
    """In the order that labelling gives them. Numbers go by the names that stand beside them."""
    found = {*others, *(name for own in labels for name in own.found)} - {""}
    if classes:
        listed = files.classes(classes, class_count(files.class_table(classes), found), found)
        return [_in_words(names) for names in listed.classes]
    count = len(set(map(canonical, found)))
    if not mostly_numbers(found):
        return infer_classes(found, count).names if found else ()
    pairs = (pair for own in labels if own.twins for pair in zip(own.found, own.twins, strict=True))
    names = {whole_number(number): name for number, name in pairs}
    if names.keys() != set(range(count)):
        return sorted(found)
    return [names[label] for label in range(count)]


def _in_words(names: Sequence[str]) -> str:
    """Rather than a code such as c0, if the list gives both."""
    return names[1] if _CODE.fullmatch(names[0]) and len(names) > 2 else names[0]
