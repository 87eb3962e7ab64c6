"""From the data's class names to the model's outputs. No two classes ever share one."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from retta.data.classes import wordnet_ids
from retta.data.labels.class_list import ClassList
from retta.data.labels.entries import Labels
from retta.data.samples import UNLABELLED, InputSpec
from retta.data.spelling import (
    SPLITS,
    WORDNET_ID,
    canonical,
    fold_separators,
    is_number,
    nfc,
    whole_number,
)
from retta.errors import InputError, require, some_of

_BY_NUMBER = "as a number is taken for the model's output of that number"
_LIST_THEM = (
    "in a file, one per line, in the order of the model's outputs and spelt as in the data, and "
    "give it as data.classes=FILE."
)
_BETWEEN_NAMES = re.compile(rf"[,;\t]|(?<={WORDNET_ID.pattern}) ")
_CODE = re.compile(r"[A-Za-z]{0,2}[0-9]+")
_PRINTED_ARRAY = re.compile(r"(tensor\(|[\[(])[\d.,\s\[\]]+[])]|[\d.]+([,\s]+[\d.]+)+")


class Labelled(NamedTuple):
    """The model's output that is right for each input."""

    labels: Sequence[int]
    class_names: Sequence[str] = ()  # of all the outputs
    label_of: Mapping[str, int] = {}
    assumptions: Sequence[str] = ()


def labelled(labels: Labels, needs: InputSpec, listed: ClassList | None = None) -> Labelled:
    """Label by the user's class list, or else by the model's names, or else by the data alone."""
    if not any(labels.found):
        names = listed.names if listed else needs.class_names
        return Labelled([UNLABELLED] * len(labels.found), names, {}, labels.assumptions)
    by_number = dict(zip(map(str, range(len(labels.stated))), labels.stated, strict=True))
    if not labels.are_folders and by_number.keys() >= set(labels.found):
        labels = replace(labels, label_names=[by_number[number] for number in labels.found])
    given = listed or ClassList.of(needs.class_names, "by the model's own names for its classes")
    outputs, by_name = _Outputs(given), _by_name(labels)
    if outputs.knows(by_name.found):
        return _matched(by_name, given)
    if listed:
        return _matched(labels, listed)
    labels = by_name if labels.stated else labels
    result = _matched(labels, _inferred(labels, needs.classes))
    label_of = dict(zip(by_name.found, result.labels, strict=True))
    known = [name for name in label_of if outputs.of(name) and not is_number(name)]
    wrong = [name for name in known if label_of[name] not in outputs.of(name)]
    if 100 * len(wrong) > len(known):  # libraries disagree on a few of ImageNet's, such as crane
        raise InputError(
            f"The model calls its class {min(outputs.of(wrong[0]))} '{wrong[0]}', but does not "
            f"know all the classes in {labels.where}. Name them as it does "
            f"({some_of(given.names)}), or list its {needs.classes} classes {_LIST_THEM}"
        )
    return result


def require_models_order(result: Labelled, labels: Labels, needs: InputSpec) -> None:
    """Refuse to pair names that differ, such as `cats` and `owl`, unless both sides sort alike."""
    ours, theirs = result.class_names, needs.class_names
    if not (result.label_of and _are_words(ours) and _are_words(theirs)):
        return
    outputs = _Outputs(ClassList.of(theirs, ""))
    unlike = [label for label, name in enumerate(ours) if label not in outputs.of(name)]
    if labels.stated and 2 * len(unlike) < len(ours):  # two spellings of one published order
        return
    by_ours = sorted(unlike, key=lambda label: fold_separators(ours[label]))
    by_theirs = sorted(unlike, key=lambda label: fold_separators(theirs[label]))
    require(
        by_ours == by_theirs,
        f"The model's classes ({some_of(theirs)}) have other names and another order than those "
        f"in {labels.where} ({some_of(ours)}). Name them as it does, or list its "
        f"{needs.classes} classes {_LIST_THEM}",
    )


def are_outputs(names: Sequence[str], count: int) -> bool:
    """Tell whether the names are numbers of a model's `count` outputs, sorted as folders are."""
    numbers = set(map(whole_number, names))
    return numbers <= set(range(count)) and list(names) == sorted(names)


def in_model(names: Collection[str], needs: InputSpec) -> bool:
    """Tell whether the model calls one of its outputs by any of these names."""
    return any(map(_Outputs(ClassList.of(needs.class_names, "")).of, set(names)))


def all_classes(labels: Sequence[Labels], listed: ClassList | None = None) -> Sequence[str]:
    """Return all the classes of some domains, in the order that `labelled` gives them."""
    if listed:  # words rather than a code such as c0, if the list gives both
        return [
            next((n for n in names if not _CODE.fullmatch(n)), names[0]) for names in listed.classes
        ]
    found = classes_in(*labels)
    count = len(set(map(canonical, found)))
    if labels[0].stated or not found:
        return labels[0].stated
    if not _are_mostly_numbers(found):
        return _inferred(replace(labels[0], every=found), count).names
    pairs = (pair for each in labels for pair in zip(each.found, each.label_names, strict=False))
    names = {whole_number(number): name for number, name in set(pairs)}
    return [names[n] for n in range(count)] if names.keys() == set(range(count)) else sorted(found)


def classes_in(*labels: Labels) -> set[str]:
    return {name for each in labels for name in (*each.found, *each.every)} - {""}


def in_short(label_of: Mapping[str, int]) -> str:
    """Say which label each class has, for the first few and the last.

    >>> in_short({"dog": 1, "cat": 0})
    'cat is 0, dog is 1'
    """
    names = sorted(label_of, key=label_of.__getitem__)
    parts = [f"{name:.40} is {label_of[name]}" for name in names]
    return ", ".join(parts if len(parts) <= 5 else [*parts[:3], "...", parts[-1]])


def _by_name(labels: Labels) -> Labels:
    if not labels.label_names:
        return labels
    found, every = labels.label_names, labels.stated
    return replace(labels, found=found, every=every, label_names=(), are_folders=True)


def _inferred(labels: Labels, count: int) -> ClassList:
    """Return all of a model's `count` classes, where the data alone settles them."""
    if len(labels.stated) == count and not are_outputs(labels.stated, count):
        return ClassList.of(labels.stated, "in the data's own order")
    names = sorted({canonical(name): name for name in sorted(classes_in(labels))}.values())
    _require_no_splits(names)
    if count == 1000 and any(map(WORDNET_ID.match, names)):
        return ClassList.of(wordnet_ids(), "in ImageNet's order")
    if _are_mostly_numbers(names):
        return ClassList.of([str(index) for index in range(count)], _BY_NUMBER)
    require(
        not all(map(_PRINTED_ARRAY.fullmatch, names)),
        f"Labels such as '{names[0]}' are printed arrays, or hold several numbers. Give each image "
        "the plain number or the name of one class.",
    )
    if len(names) == count:  # the order that torchvision's ImageFolder trains with
        return ClassList.of(names, "by sorted order")
    cause = f"The data has {len(names)} classes ({some_of(names)}) and the model has {count}"
    if len(names) > count:
        raise InputError(
            f"{cause}. Remove those that the model lacks, spell each of the others in one way, or "
            "choose a model that was trained for this data."
        )
    message = f"{cause}, so their order is unknown. List all {count} {_LIST_THEM}"
    if len(names) == 1:
        message += " If the class folders lie one level deeper, give the one above as data.root."
    raise InputError(message)


def _matched(labels: Labels, classes: ClassList) -> Labelled:
    names = sorted(set(labels.found))
    outputs = _Outputs(classes, by_position=_are_mostly_numbers(names))
    label_of = {name: _only(name, outputs.of(name), labels, classes) for name in names}
    _require_apart(label_of, labels)
    # Every domain describes the classes of all, so that the run says it once.
    others = {name: min(outputs.of(name)) for name in sorted(labels.every) if outputs.knows([name])}
    return Labelled(
        [label_of[name] for name in labels.found],
        classes.names,
        dict(sorted(label_of.items(), key=lambda item: item[1])),
        [*labels.assumptions, *_described(others | label_of, labels, classes)],
    )


class _Outputs:
    """Finds the outputs that a name may mean, by the closest kind of likeness that finds any."""

    def __init__(self, classes: ClassList, by_position: bool = False) -> None:
        count = len(classes.classes)
        whole = [(name, i) for i, names in enumerate(classes.classes) for name in names if name]
        parts = [(part.strip(' "'), i) for name, i in whole for part in _BETWEEN_NAMES.split(name)]
        parts = [(part, i) for part, i in parts if part and not is_number(part)]
        self._likenesses = [
            _index(whole, nfc),
            _index(parts, nfc),
            _index(whole + parts, fold_separators),
            _index([pair for pair in parts if WORDNET_ID.fullmatch(pair[0])], lambda n: n[:9]),
        ]
        numbers = (whole_number(name) for name, _ in whole)
        if by_position and not any(n is not None and n <= count for n in numbers):
            self._likenesses.append(_index([(str(i), i) for i in range(count)], canonical))

    def of(self, name: str) -> set[int]:
        return next(filter(None, (find(name) for find in self._likenesses)), set())

    def knows(self, names: Collection[str]) -> bool:
        """Tell whether each name means exactly one output."""
        return all(len(self.of(name)) == 1 for name in set(names))


def _index(
    pairs: Sequence[tuple[str, int]], key: Callable[[str], str]
) -> Callable[[str], set[int]]:
    outputs = defaultdict(set)
    for name, output in pairs:
        outputs[key(name)].add(output)
    return lambda name: outputs.get(key(name), set())


def _only(name: str, outputs: set[int], labels: Labels, classes: ClassList) -> int:
    """Return the one output that a name means, or say why there is none."""
    if len(outputs) == 1:
        return min(outputs)
    names, count, file = sorted(set(labels.found)), len(classes.classes), classes.path
    stray = f"'{name:.100}' in {labels.where}"
    if outputs:
        raise InputError(
            f"{stray} may be any of the classes {some_of([*map(str, sorted(outputs))])} of {file}. "
            "Give each class a name of its own there, and use that name in the data."
        )
    _require_no_splits(names)
    if whole_number(name) == count and 0 not in map(whole_number, names):
        remedy = f"If the labels count from 1, write the numbers 1 to {count} {_LIST_THEM}"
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
        remedy = f"Remove it, or spell it as {file.name} does: {some_of(classes.names)}."
    else:
        remedy = f"Remove it, or list all {count} classes {_LIST_THEM}"
    raise InputError(f"{stray} is not one of the {count} classes. {remedy}")


def _are_words(names: Sequence[str]) -> bool:
    """Tell words from codes that differ only in their digits, such as 7, c7 and WordNet ids."""
    return len({re.sub(r"\d", "", name) for name in names}) > 1


def _are_mostly_numbers(names: Collection[str]) -> bool:
    return 2 * sum(map(is_number, names)) > len(names)


def _require_no_splits(names: Sequence[str]) -> None:
    require(
        not {name.lower() for name in names} <= {*SPLITS, "images"},
        f"These look like splits, not classes: {some_of(names)}. Choose one as data.split=NAME, "
        "or give it as data.root.",
    )


def _require_apart(label_of: Mapping[str, int], labels: Labels) -> None:
    """Refuse two classes with one label. A table may write one number in two ways, though."""
    same = nfc if labels.are_folders else canonical
    sharing = defaultdict(set)
    for name, label in label_of.items():
        sharing[label].add(same(name))
    if merged := next((sorted(names) for names in sharing.values() if len(names) > 1), None):
        raise InputError(
            f"{some_of(list(map(repr, merged)))} in {labels.where} would share a class. If they "
            f"are one, give them one name. If not, list the model's classes {_LIST_THEM}"
        )


def _described(label_of: Mapping[str, int], labels: Labels, classes: ClassList) -> Iterator[str]:
    if not all(whole_number(name) == label for name, label in label_of.items()):
        yield f"Classes: {in_short(label_of)}, {classes.reason}."
        return
    yield f"Classes: each keeps its number, {_BY_NUMBER}."
    if 0 not in label_of.values():
        yield "No label is 0, but the labels are taken to count from 0."
    by_text = [label_of[name] for name in sorted(label_of)]
    if labels.are_folders and classes.reason == _BY_NUMBER and by_text != sorted(by_text):
        yield (
            "If the model was trained on these folders with ImageFolder, which sorts 10 before 2, "
            "list them in that order in a file, and give it as data.classes=FILE."
        )
