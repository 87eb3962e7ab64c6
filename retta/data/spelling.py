"""When two ways to write a name or a number mean the same."""

import re
import unicodedata

WORDNET_ID = re.compile(r"[nN][0-9]{8}")
SPLITS = {"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"}
_NUMBER = re.compile(r"(?:tensor\(|\[)?0*([0-9]{1,9}(?:[.,][0-9]+)?(?:[eE]\+0?[0-8])?)[])]?")


def whole_number(text: str) -> int | None:
    """Spreadsheets, numpy and torch write 7 as 007, 7.0, 7.000e+00 and tensor(7)."""
    match = _NUMBER.fullmatch(text)
    number = float(match[1].replace(",", ".")) if match else 0.5
    return int(number) if number.is_integer() else None


def is_number(text: str) -> bool:
    return whole_number(text) is not None


def is_id(text: str) -> bool:
    return is_number(text) or bool(WORDNET_ID.fullmatch(text))


def composed(name: str) -> str:
    """macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", name)


def canonical(name: str) -> str:
    number = whole_number(name)
    return composed(name) if number is None else str(number)


def loose(name: str) -> str:
    """Alarm_Clock is "alarm clock", but C++ is not C, and 1.5 is not 15."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", canonical(name)).casefold())


def plain(name: str) -> str:
    """Without case, spaces or punctuation: "Real World" and real_world are one name."""
    return re.sub(r"[\W_]", "", composed(name).lower())
