"""From the data's class names to the model's outputs. No two classes ever share one."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from retta.data.class_lists import ClassList
from retta.data.classes import BY_NUMBER, mostly_numbers, require_no_splits
from retta.data.manifests import Labels
from retta.data.samples import UNLABELLED
from retta.data.spelling import WORDNET_ID, canonical, composed, is_number, loose, whole_number
from retta.errors import InputError, some_of, unknown

_SHOWN = 4
_BETWEEN_NAMES = re.compile(rf"[,;\t]|(?<={WORDNET_ID.pattern}) ")


class Labelled(NamedTuple):
    labels: Sequence[int]
    class_names: Sequence[str]
    label_of: Mapping[str, int]
    assumptions: Sequence[str]


def no_labels(count: int, classes: ClassList | None = None, *assumptions: str) -> Labelled:
    return Labelled([UNLABELLED] * count, classes.names if classes else (), {}, assumptions)


def labelled(labels: Labels, classes: ClassList, every: Collection[str] = ()) -> Labelled:
    """`every` holds the class names of all domains, so that all of them say the same."""
    names, notes = set(labels.found), list(labels.assumptions)
    outputs = _Outputs(classes, mostly_numbers(names))
    if classes.path and labels.twins and all(len(outputs.of(n)) == 1 for n in set(labels.twins)):
        pairs = set(zip(labels.found, labels.twins, strict=True))
        if any(outputs.of(number) != outputs.of(name) for number, name in pairs):
            note = (
                f"{labels.where.name} numbers the classes otherwise than {classes.path.name}, so "
                "they are matched by name."
            )
            return labelled(Labels(labels.twins, labels.where, True, (), [note]), classes)
    label_of = {name: _only(name, outputs.of(name), labels, classes) for name in sorted(names)}
    _require_apart(label_of, labels)
    known = {name: min(own) for name in sorted(every) if len(own := outputs.of(name)) == 1}
    notes += _described(known | label_of if names <= {*known} else label_of, labels, classes)
    in_order = dict(sorted(label_of.items(), key=lambda item: item[1]))
    return Labelled([label_of[name] for name in labels.found], classes.names, in_order, notes)


def in_short(label_of: Mapping[str, int]) -> str:
    """
    >>> in_short({"dog": 1, "cat": 0})
    'cat is 0, dog is 1'
    """
    parts = [
        f"{name:.40} is {label_of[name]}" for name in sorted(label_of, key=label_of.__getitem__)
    ]
    return ", ".join(
        parts if len(parts) <= _SHOWN + 1 else [*parts[: _SHOWN - 1], "...", parts[-1]]
    )


class _Outputs:
    """The outputs that a name may mean, by the closest kind of likeness that finds any."""

    def __init__(self, classes: ClassList, by_position: bool) -> None:
        count = len(classes.classes)
        whole = [(name, i) for i, names in enumerate(classes.classes) for name in names if name]
        parts = [(part.strip(' "'), i) for name, i in whole for part in _BETWEEN_NAMES.split(name)]
        parts = [(part, i) for part, i in parts if part and not is_number(part)]
        self._likenesses = [
            _index(whole, composed),
            _index(parts, composed),
            _index(whole + parts, loose),
            _index([pair for pair in parts if WORDNET_ID.fullmatch(pair[0])], lambda n: n[:9]),
        ]
        numbers = (whole_number(name) for name, _ in whole)
        if by_position and not any(n is not None and n <= count for n in numbers):
            self._likenesses.append(_index([(str(i), i) for i in range(count)], canonical))

    def of(self, name: str) -> set[int]:
        return next(filter(None, (find(name) for find in self._likenesses)), set())


def _index(
    pairs: Sequence[tuple[str, int]], key: Callable[[str], str]
) -> Callable[[str], set[int]]:
    outputs = defaultdict(set)
    for name, output in pairs:
        outputs[key(name)].add(output)
    return lambda name: outputs.get(key(name), set())


def _only(name: str, outputs: set[int], labels: Labels, classes: ClassList) -> int:
    if len(outputs) == 1:
        return min(outputs)
    names, count, file = sorted(set(labels.found)), len(classes.classes), classes.path
    stray = f"'{name:.100}' in {labels.where}"
    if outputs:
        raise InputError(
            f"{stray} may be any of the classes {some_of([*map(str, sorted(outputs))])} of {file}. "
            "Give each class a name of its own there, and use that name in the data."
        )
    require_no_splits(names)
    numbers = {whole_number(each) for each in names}
    if whole_number(name) == count and 0 not in numbers:
        remedy = (
            f"If the labels count from 1, write the numbers 1 to {count} in a file, one per line, "
            "in the order of the model's outputs, and give it as data.classes=FILE."
        )
    elif file and whole_number(name) == 0:
        remedy = (
            f"The labels count from 0, and {file.name} does not. If they are the model's outputs, "
            "leave out data.classes."
        )
    elif len(set(map(canonical, names))) > count:
        remedy = (
            f"The data has {len(names)} classes. Correct or remove those that the model lacks, or "
            "choose a model that was trained for this data."
        )
    elif file:
        remedy = f"Remove it, or write it in {file.name} in the place of its class, spelt the same."
        nearest = str(unknown("class", name, classes.names)).partition("Did you mean")
        remedy += f" {''.join(nearest[1:])}".rstrip()
    else:
        remedy = (
            f"Remove it, or list all {count} classes in a file, one per line, in the order of the "
            "model's outputs and spelt as in the data, and give it as data.classes=FILE."
        )
    raise InputError(f"{stray} is not one of the {count} classes. {remedy}")


def _require_apart(label_of: Mapping[str, int], labels: Labels) -> None:
    """A table may write one number in two ways, but two folders are two classes."""
    same = composed if labels.are_folders else canonical
    sharing = defaultdict(set)
    for name, label in label_of.items():
        sharing[label].add(same(name))
    if merged := next((sorted(names) for names in sharing.values() if len(names) > 1), None):
        raise InputError(
            f"{some_of(list(map(repr, merged)))} in {labels.where} would share a class. If they "
            "are one, give them one name. If not, list the model's classes in data.classes=FILE, "
            "one per line, each spelt exactly as in the data."
        )


def _described(label_of: Mapping[str, int], labels: Labels, classes: ClassList) -> Iterator[str]:
    if not all(whole_number(name) == label for name, label in label_of.items()):
        yield f"Classes: {in_short(label_of)}, {classes.reason}."
        return
    yield f"Classes: each keeps its number, {BY_NUMBER}."
    if 0 not in label_of.values():
        yield "No label is 0, but the labels are taken to count from 0."
    by_text = [label_of[name] for name in sorted(label_of)]
    if labels.are_folders and not classes.path and by_text != sorted(by_text):
        yield (
            "If the model was trained on these folders with ImageFolder, which sorts 10 before 2, "
            "list them in that order in a file, and give it as data.classes=FILE."
        )
