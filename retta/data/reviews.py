"""Amazon reviews in the JSON-lines layouts of 2014, 2018 and 2023."""

import io
import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from retta.data.domain import CLEAN, Domain
from retta.data.formats import format_of, wrong_format
from retta.data.samples import DataSet, InputSpec, Samples
from retta.errors import InputError, require, require_choice, require_count
from retta.system.hashing import digest
from retta.system.lines import encoding_of, lines_of, opened

MAX_LINE_CHARACTERS = 1_000_000
_KEPT_CHARACTERS = 4_000  # far more than 128 tokens can cover
# One for all lines: making one leaves strings in Python's attribute cache, up to 250 kB of them.
_JSON = json.JSONDecoder(strict=False)
_SPLITS = {"all": range(10), "train": range(9), "validation": range(9, 10)}


class Review(NamedTuple):
    line: int
    text: str
    label: int  # 0 for one or two stars, 1 for four or five


@dataclass
class Reviews(DataSet):
    """At most `limit` reviews of one split of `root`: a file, or a folder with one of `names`."""

    root: Path
    names: Sequence[str] = ()
    split: str = "all"
    limit: int = 50_000

    def __post_init__(self) -> None:
        self.root = next(filter(Path.is_file, (self.root / n for n in self.names)), self.root)

    def check(self, domains: Sequence[Domain]) -> None:
        names = {domain.name for domain in domains}
        require(names == {CLEAN}, "Text cannot be corrupted. Set corruption=none.")
        require(
            self.root.is_file(), f"{self.root} is no file of reviews. Give one as data.root=FILE."
        )
        if found := format_of(self.root):
            raise wrong_format(self.root, found, "a file of JSON lines")
        _ = self._samples

    def open(self, needs: InputSpec, domain: Domain, seed: int) -> Samples:
        require(needs.crop is None, "Reviews need a text model, such as model=distilbert.")
        needs.require_classes(2)
        return self._samples

    @cached_property
    def _samples(self) -> Samples:
        lines, texts, labels = zip(*sample_reviews(self.root, self.split, self.limit), strict=True)
        return Samples(
            [f"line {line:09d}" for line in lines],
            np.array(labels, np.int64),
            texts.__getitem__,
            digest([texts, labels]),
            class_names=("negative", "positive"),
        )


def sample_reviews(path: Path, split: str, limit: int) -> list[Review]:
    """Return a fixed, uniform sample of a split; every tenth review belongs to "validation".

    The files are grouped by product, so their first lines would be a biased sample.
    """
    require_choice("split", split, _SPLITS)
    require_count("limit", limit)
    chance, sample = random.Random(0), list[Review]()
    in_split = (review for n, review in enumerate(read_reviews(path)) if n % 10 in _SPLITS[split])
    for seen, review in enumerate(in_split):
        if seen < limit:
            sample.append(review)
        elif (slot := chance.randrange(seen + 1)) < limit:
            sample[slot] = review
    require(sample, f"{path} has no review with a text and 1, 2, 4 or 5 stars in split '{split}'.")
    return sorted(sample)


def _lines(path: Path) -> Iterator[str]:
    """Stream a file that may be far larger than the memory. Its first reviews show its encoding."""
    with opened(path) as file:
        start = file.read(2**16)
        reviews = start[: max(start.rfind(b"}"), 0) // 2 * 2]  # of whole characters, in UTF-16 too
        file.seek(0)
        text = io.TextIOWrapper(file, encoding_of(reviews or start, path), errors="replace")
        yield from lines_of(text, path, MAX_LINE_CHARACTERS)


def read_reviews(path: Path) -> Iterator[Review]:
    """Stream a file, compressed or not, leaving out three-star reviews and empty ones."""
    for number, line in enumerate(_lines(path), 1):
        if not line.strip():
            continue
        try:
            row = _JSON.decode(line)
            stars = float(row["overall"] if "overall" in row else row["rating"])
            text = (row.get("reviewText") or row.get("text") or "").strip()
            require(stars in (1, 2, 3, 4, 5), "stars")
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            raise InputError(
                f"Line {number} of {path} is not a review. Each line must be a JSON object with "
                "1 to 5 stars in 'overall' or 'rating' and a text in 'reviewText' or 'text'."
            ) from None
        if text and stars != 3:
            # Half of a surrogate pair is valid JSON, but tokenizers refuse it.
            text = text[:_KEPT_CHARACTERS].encode(errors="replace").decode()
            yield Review(number, text, int(stars > 3))
