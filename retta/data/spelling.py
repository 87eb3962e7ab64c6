"""When two ways to write a name or a number mean the same."""

import re
import unicodedata
from collections.abc import Collection
from typing import Any

from retta.errors import InputError, some_of

WORDNET_ID = re.compile(r"[nN][0-9]{8}")
_SPLIT_OF = {"training": "train", "testing": "test", "valid": "val", "validation": "val"}
SCORED = ("test", "val", "dev", "eval")  # best first
SPLITS = {"train", "trainval", *SCORED, *_SPLIT_OF}
_NUMBER = re.compile(r"0*([0-9]{1,9}(?:[.,][0-9]+)?(?:[eE]\+0?[0-8])?)")


def whole_number(text: str) -> int | None:
    """Return the number that a text spells. Spreadsheets write 7 as 007, 7.0 and 7.00E+00."""
    match = _NUMBER.fullmatch(text)
    number = float(match[1].replace(",", ".")) if match else 0.5
    return int(number) if number.is_integer() else None


def is_number(text: str) -> bool:
    return whole_number(text) is not None


def is_id(text: str) -> bool:
    return is_number(text) or bool(WORDNET_ID.fullmatch(text))


def nfc(name: str) -> str:
    """Join each accent to its letter, which macOS stores apart."""
    return unicodedata.normalize("NFC", name)


def canonical(name: str) -> str:
    number = whole_number(name)
    return nfc(name) if number is None else str(number)


def fold_separators(name: str) -> str:
    """Make Alarm_Clock "alarm clock". C++ still differs from C, and 1.5 from 15."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", canonical(name)).casefold())


def alphanumeric(name: str) -> str:
    """Drop case, spaces and punctuation, so that "Real World" and real_world are one name."""
    return re.sub(r"[\W_]", "", nfc(name).lower())


def class_order(value: Any) -> list[str]:
    """Return what a file or Dataset states as its classes, if that is a list of distinct names."""
    items = value if isinstance(value, list | tuple) else ()
    names = [item.decode() if isinstance(item, bytes) else item for item in items]
    are_names = all(isinstance(name, str) for name in names)
    return names if are_names and len(set(names)) == len(names) else []


def split_key(name: str) -> str:
    """Return what the spellings of one split share, such as "val" for "Validation"."""
    key = alphanumeric(fold_separators(name))
    return _SPLIT_OF.get(key, key)


def splits_named(name: str) -> list[str]:
    """Return the splits among the words of a name such as x_test, PublicTest or val-001.tar."""
    words = re.split(r"[\W_\d]+|(?<=[a-z])(?=[A-Z])", name)
    return [word for word in map(str.lower, words) if word in SPLITS]


def split_in(name: str) -> str:
    """Return the first split that a name holds, if any."""
    return next(iter(splits_named(name)), "")


def choose_split(splits: Collection[str], asked: str | int | None, where: object) -> str:
    """Return the split that is asked for, or else the test, the validation or the only one."""
    if str(asked) in splits:
        return str(asked)
    by_key = {split_key(split): split for split in sorted(splits)}
    wanted = SCORED if asked is None else (split_key(str(asked)),)
    if found := [by_key[key] for key in wanted if key in by_key]:
        return found[0]
    if asked is None and len(by_key) == 1:
        return min(splits)
    lacking = "test or validation split" if asked is None else f"split '{asked}'"
    if names := some_of(sorted(filter(None, splits))):
        raise InputError(f"{where} has no {lacking}. Give one as data.split=NAME, from: {names}.")
    raise InputError(f"{where} names no splits. Leave out data.split.")
